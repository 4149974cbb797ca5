"""Finding the folder of a run whose preset has been retuned since it began.

A default folder is named for the settings that differ from the preset's. So after a retuning, the
same command may give another name, and another command the old one.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from acdc_envs.errors import UsageError
from acdc_jax.config.config import Config
from acdc_jax.config.naming import GPU_MARK, digest, method_name
from acdc_jax.runs.folder import RunFolder


class BegunRuns:
    """The runs in some folders that have default names. A renamed copy is none of them."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.stored: dict[Path, dict[str, Any]] = {}
        for folder in sorted(folders):
            if re.fullmatch(r".+-seed\d+", folder.name):
                with contextlib.suppress(UsageError):  # `Run` explains a fault, if it matters.
                    self.stored[folder] = RunFolder(folder).read_config()
        self._by_request = {
            _request(stored.get("given", {})): folder for folder, stored in self.stored.items()
        }

    def folder_of(self, config: Config) -> Path:
        """Return the folder of the run that `config` began, or else the one to begin it in."""
        there = self.stored.get(config.folder)
        if there and config.wrote(there):
            return config.folder
        begun = self._by_request.get(_request(config.old_given))
        if begun and re.fullmatch(_name(config, f"({GPU_MARK})?(-[0-9a-f]{{8}})?"), begun.name):
            return begun
        if there and there.get("backend") == config["backend"] and config.differs_from(there):
            but_seed = {key: value for key, value in config.old_given.items() if key != "seed"}
            mark = GPU_MARK if config.sizes == "gpu" else ""
            return config.folder.with_name(_name(config, f"{mark}-{digest(but_seed)}"))
        return config.folder


def _name(config: Config, middle: str) -> str:
    return f"{method_name(config)}{middle}-seed{config['seed']}"


def _request(given: Mapping[str, Any]) -> str:
    return json.dumps({"teacher": "default", **given}, sort_keys=True)
