"""Getting a policy out of a run, and into and out of an `.npz` file."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.files import replace_file
from acdc_jax.policy import Policy
from acdc_jax.run_folder import FORMAT_VERSION, RunFolder, require_known_format


def load_policy(run: str | os.PathLike[str]) -> Policy:
    """The latest policy of a run folder, or the one in an exported file."""
    path = Path(run)
    if path.is_file():
        return _read_export(path)
    from acdc_jax import checkpoint  # An export loads without JAX and Orbax.

    folder = RunFolder(path)
    folder.read_config()
    return checkpoint.restore_policy(folder.checkpoints)


def export_policy(policy: Policy, file: Path) -> None:
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, **policy.arrays}
    np.savez(archive := io.BytesIO(), **arrays)
    try:
        if file.exists() and file.stat().st_size:
            _read_export(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, archive.getvalue())
    except UsageError as error:
        raise UsageError(f"{file} exists and is not an export, so it stays as it is") from error
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error


def _read_export(file: Path) -> Policy:
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version"))
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise UsageError(f"{file} is neither a run folder nor an exported policy") from error
    require_known_format(version, file)
    return Policy(arrays)
