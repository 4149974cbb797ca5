"""Reading the settings and the checkpoints that earlier releases stored."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from acdc_envs.tasks.gym.rewards import Terms

_ADAM = r"^agent\.optimizer\.inner_states\.(\w+)\.inner_state\.0\."
# Format 1's names of arrays in a state, and today's. No later name matches one of the patterns.
_RENAMED = {
    _ADAM + r"(mu|nu)\.\1": r"agent.optimizer.\1.0.\2",
    _ADAM + "count": r"agent.optimizer.\1.0.count",
    r"^streams\.lanes\.": "streams.envs.",
    r"^streams\.recent\.sound$": "streams.recent.valid",
}
_ADDED_AS_ZEROS = (
    r"^streams\.envs\.state\.sim\.(ticket|status\.(scale|offset|bonus|lingering))$"
    r"|^agent\.(params\.model|optimizer\.model\.0\.(mu|nu))\.rest\."
)
_LOOKAHEAD = "agent.params.model.change.params.layer_0.kernel"
# What formats 1 and 2 held in place of the actions after a Gymnasium episode's end.
_STOPPED, _FAILED = 2.0, 3.0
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
    if "agent.changes.std" not in renamed and _LOOKAHEAD in renamed:
        # The lookahead kept its statistics where a user's agent keeps its own arrays.
        return {name.replace("agent.extra.", "agent.changes."): x for name, x in renamed.items()}
    return renamed


def with_gym_arrays(arrays: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored state with what format 3 added to the runs of Gymnasium environments.

    `wanted` has the shapes of today's state, by name. What the stored steps paid beyond their
    goals is not known, and counts as nothing.
    """
    current, episodes = dict(arrays), "buffer.episodes."
    missing = {name: leaf for name, leaf in wanted.items() if name not in arrays}
    if episodes + "length" in missing:  # The actions beyond an episode's end were marks.
        actions = arrays[episodes + "action"]
        is_real = actions[..., 0] < _STOPPED
        current |= {
            episodes + "action": actions * is_real[..., None],
            episodes + "length": is_real.sum(axis=1, dtype=np.int32),
            episodes + "terminated": actions[:, -1, 0] == _FAILED,
            episodes + "reward_terms": np.tile(np.array(Terms(), "f"), (*is_real.shape, 1)),
        }
    for name, leaf in missing.items():
        # Without a ticket, an episode under way is played again from its seed.
        if re.search(_ADDED_AS_ZEROS, name):
            current[name] = np.zeros(leaf.shape, leaf.dtype)
        # The lookahead's new network could not learn with hidden layers of zeros.
        if re.fullmatch(r"agent\.params\.model\.rest\.params\.layer_[01]\.kernel", name):
            weights = np.random.default_rng(0).normal(0, leaf.shape[0] ** -0.5, leaf.shape)
            current[name] = weights.astype(leaf.dtype)
    return current
