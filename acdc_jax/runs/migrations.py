"""Translating whatever earlier releases stored into today's format, as it is read."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.settings import settings_of
from acdc_envs.tasks.gym.rewards import Terms

_ADAM = r"^agent\.optimizer\.inner_states\.(\w+)\.inner_state\.0\."
# Earlier names of arrays in a state, and today's. No later name matches one of the patterns.
_RENAMED = {
    _ADAM + r"(mu|nu)\.\1": r"agent.optimizer.\1.0.\2",
    _ADAM + "count": r"agent.optimizer.\1.0.count",
    r"^streams\.lanes\.": "streams.envs.",
    r"^streams\.recent\.sound$": "streams.recent.valid",
    r"^(buffer\.episodes)\.(length|terminated|reward_terms)$": r"\1.ending.\2",
}
_ADDED_AS_ZEROS = (
    r"^streams\.envs\.state\.sim\.(ticket|status\.(scale|offset|bonus|lingering))$"
    r"|^agent\.(params\.model|optimizer\.model\.0\.(mu|nu))\.rest\."
)
_LOOKAHEAD = "agent.params.model.change.params.layer_0.kernel"
# What formats 1 and 2 held in place of the actions after a Gymnasium episode's end.
_STOPPED, _FAILED = 2.0, 3.0
_ANY = object()
# Each setting that is gone, and the value with which it changed nothing. A run that had another
# value keeps it in its config, where it tells runs apart, and can be read but not trained.
REMOVED: dict[str, Any] = {
    "fused_solver": _ANY,  # These two chose among kernels for the same arithmetic.
    "triton_products": _ANY,
    "encoder_goal": False,
    "norm_power": 1,
    "relative_inputs": False,
}
_NETWORKS = "lookahead|mlp|mrn|normalized|residual|.+:.+"
# In formats 1 and 2, a user's class could have a setting under one of these names of ours. Only
# these values can be ours.
_OURS = {
    "actor": _NETWORKS,
    "critic": _NETWORKS,
    "keep": "checkpoint|policy",
    "sizes": "auto|cpu|gpu",
} | dict.fromkeys(("code", "dataset", "observation_noise", "action_delay", "history_steps"), "(?!)")
# Every study once had the paper's window by default, which suits the paper's length.
_PAPER_WINDOW, _PAPER_EPOCHS = 20, 100


def current_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the contents of a config.json as today's release would have written them."""
    current = {"teacher": "default", **config}
    given = {k: v for k, v in config.get("given", {}).items() if (k, v) != ("sizes", "auto")}
    if config["format_version"] < 3:
        taken = [k for k in _OURS if k in config and not re.fullmatch(_OURS[k], str(config[k]))]
        taken += ["init_from"] if config.get("init_from") and "started_from" not in config else []
        current, given = (
            {f"own_{key}" if key in taken else key: value for key, value in one.items()}
            for one in (current, given)
        )
        if config.get("replay") != "none":  # Every network was an MLP before there was a choice.
            current = {"actor": "mlp", "critic": "mlp"} | current
        # A lambda's or a local class's name ended in a digest of a few of its values.
        ends = {key: re.search(r":.*<.*-(\w{8})$", str(value)) for key, value in config.items()}
        current |= {"code": {role: f"unknown-{end[1]}" for role, end in ends.items() if end}}
    if current.get("sizes", "auto") == "auto":
        # Then a GPU's sizes went to every run of `fast` whose steps were taken on a GPU.
        on_device = config.get("backend") != "native" or "updates_per_step" in config
        on_gpu = on_device and config.get("device", "cpu") != "cpu"
        current["sizes"] = "gpu" if on_gpu and config.get("preset") == "fast" else "cpu"
    return _without_removed(current) | {"given": _without_removed(given)}


def _without_removed(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k not in REMOVED or REMOVED[k] not in (_ANY, v)}


def removed_from(config: Mapping[str, Any]) -> list[str]:
    """Return a phrase for each setting that is gone, and that the current `config` has on."""
    return [f"{key} = {config[key]!r}" for key in REMOVED if key in config]


def require_repeatable(config: Mapping[str, Any], run: Any) -> None:
    """Refuse to train as `run` did, whose current `config` this is, if a setting of it is gone."""
    if gone := removed_from(config):
        raise UsageError(
            f"{run} was trained with {' and '.join(gone)}, which this release no longer has. It "
            "can still be scored, exported and reported, and the release that began it can finish "
            "it. To train afresh without that setting, choose another --out."
        )


def as_if_never_set(
    arrays: Mapping[str, Any], config: Mapping[str, Any], task: Any
) -> dict[str, Any]:
    """Return a run's arrays in a form that acts alike without the settings that are gone."""
    current = dict(arrays)
    if config.get("relative_inputs") and (name := "agent.normalizer.std") in arrays:
        # It hid the x and y of the Fetch's gripper, object and goal. The goal came after the state.
        if task.family != "fetch":
            raise UsageError("relative_inputs is gone, and only its runs on Fetch can still act")
        goal = task.spec.observation_size
        current[name] = np.array(arrays[name])
        current[name][[0, 1, 3, 4, goal, goal + 1]] = np.inf  # So these standardise to zero.
    if config.get("encoder_goal") and (name := "replay.learner.frames") in arrays:
        # A stored run is read for its scores, and its encoder is never run again.
        size = arrays[name].shape[-1]
        current[name] = arrays[name][..., : size // 2]
        for name in arrays:
            if re.fullmatch(r"replay\.learner\.encoder\..*\.(i[a-z]|Conv_0)\.kernel", name):
                current[name] = arrays[name][..., : size // 2, :]
    return current


def with_missing_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config.json, with the default of each built-in setting that was added after it."""
    from acdc_envs.registry import TASKS  # Not above, since an export loads without JAX.
    from acdc_jax.config.methods import PLUGGABLE, SCHEDULES

    named = {"task": TASKS} | {role: known for role, (_, known) in PLUGGABLE.items()}
    classes = [known[config[key]] for key, known in named.items() if config.get(key) in known]
    schedule = max(SCHEDULES, key=lambda cls: len(settings_of(cls).keys() & config))
    settings = {key: one for cls in (schedule, *classes) for key, one in settings_of(cls).items()}
    return {key: setting.default for key, setting in settings.items()} | dict(config)


def model_hash_after(epochs: int, began: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Return both hashes as one if a run without physics.json goes on with another, or else None.

    `began` is its config.json, and `now` what a new run would record. A user cannot undo what a
    release changed, so the run goes on, and reports keep it apart.
    """
    old, new = began.get("model_hash"), now.get("model_hash")
    return None if old in (None, new) else f"{old} until epoch {epochs}, then {new}"


def model_was_edited(began: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Say whether such a run of a user's task has another hash, and yet the same MuJoCo."""
    mujocos = {one.get("versions", {}).get("mujoco-core") for one in (began, now)}
    return len(mujocos) == 1 and began.get("model_hash") not in (None, now.get("model_hash"))


def lacks_agent(policy: Mapping[str, Any]) -> bool:
    """Say whether these are a policy's arrays of format 1, which kept the agent's in the state."""
    return not any(name.startswith("agent.") for name in policy)


def current_manifest(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the contents of a sweep's list of runs as today's release would have written them."""
    current = {"widths": {}, "labels": {}, "auto": {}, **record}
    # An older file does not say whether its 20 was chosen. On a short run it spans the curve.
    may_be_default = record["last_epochs"] == _PAPER_WINDOW and "last_epochs_given" not in record
    if may_be_default and any(int(epochs) < _PAPER_EPOCHS for epochs in record["runs"].values()):
        current["last_epochs"] = 0
    return current


def current_search(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the contents of a search's list of trials as today's release would have them."""
    return {"drawing": {}, **record}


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
    if episodes + "ending.length" in missing:  # The actions beyond an episode's end were marks.
        actions = arrays[episodes + "action"]
        is_real = actions[..., 0] < _STOPPED
        current |= {
            episodes + "action": actions * is_real[..., None],
            episodes + "ending.length": is_real.sum(axis=1, dtype=np.int32),
            episodes + "ending.terminated": actions[:, -1, 0] == _FAILED,
            episodes + "ending.reward_terms": np.tile(np.array(Terms(), "f"), (*is_real.shape, 1)),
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
