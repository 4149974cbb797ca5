"""Reading the checkpoints of earlier format versions."""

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
