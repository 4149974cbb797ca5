"""Reading the settings and the checkpoints that earlier releases stored."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_ADAM = r"^agent\.optimizer\.inner_states\.(\w+)\.inner_state\.0\."
# Format 1's names of arrays in a state, and today's. No later name matches one of the patterns.
_RENAMED = {
    _ADAM + r"(mu|nu)\.\1": r"agent.optimizer.\1.0.\2",
    _ADAM + "count": r"agent.optimizer.\1.0.count",
    r"^streams\.lanes\.": "streams.envs.",
    r"^streams\.recent\.sound$": "streams.recent.valid",
}
# These switches chose among kernels for the same arithmetic, and are gone.
_REMOVED = ("fused_solver", "triton_products")


def with_current_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the contents of a config.json as today's release would have written them."""

    def kept(settings: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in settings.items() if not (k in _REMOVED and isinstance(v, bool))}

    current = kept(config) | ({"given": kept(config["given"])} if "given" in config else {})
    if current.get("sizes", "auto") == "auto":
        # Then a GPU's sizes went to every run of `fast` whose steps were taken on a GPU.
        on_device = config.get("backend") != "native" or "updates_per_step" in config
        on_gpu = on_device and config.get("device", "cpu") != "cpu"
        current["sizes"] = "gpu" if on_gpu and config.get("preset") == "fast" else "cpu"
    return current


def with_current_names(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays of a stored state under the names that today's state gives them."""

    def current(name: str) -> str:
        for pattern, replacement in _RENAMED.items():
            name = re.sub(pattern, replacement, name)
        return name

    renamed = {current(name): array for name, array in arrays.items()}
    # Running statistics had their count in two halves, and a constant that was always zero.
    for owner in ("agent.normalizer", "agent.extra"):
        if renamed.pop(f"{owner}.std_eps", None) is not None:
            high, low = (int(renamed.pop(f"{owner}.count.{half}")) for half in ("hi", "lo"))
            renamed[f"{owner}.count"] = np.array(high * 2**32 + low, np.float32)
    return renamed
