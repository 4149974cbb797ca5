"""The values for a Gymnasium environment, of which only the horizon is known."""

from acdc_envs.settings import PresetValues
from acdc_envs.task import Task

_AT_ONCE = 20
_EPOCHS, _STEPS_PER_EPOCH = 15, 30_000
_STEPS_PER_UPDATE = 16


def preset_values(task: Task, replays: bool) -> PresetValues:
    """Return what each preset sets. It asks for about the same work whatever the horizon."""
    horizon = task.spec.horizon
    if not replays:
        return {}
    episodes = _AT_ONCE * max(1, round(_STEPS_PER_EPOCH / horizon / _AT_ONCE))
    fast = {
        "epochs": _EPOCHS,
        "anneal_episodes": _EPOCHS * episodes,
        "num_envs": _AT_ONCE,
        "episodes_per_epoch": episodes,
        "updates_per_episode": max(1, round(horizon / _STEPS_PER_UPDATE)),
        "batch_size": 256,
        "hidden_size": 128,
        "discount": 0.95 if horizon <= 50 else 0.98,
        "target_period": 2,
        "actor_averaging": 0.97,
        "action_penalty": 0.2,
        "noise_hold": max(1, horizon // 12),
        "set_sample": 32,
    }
    return {"fast": fast}
