"""The values that the presets give to every agent that replays. docs/presets.md says why."""

from acdc_envs.settings import PresetValues

_FAST = {
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "target_rate": 0.05,
    "target_period": 5,
    "actor_averaging": 0.995,
}
WITH_GOALS: PresetValues = {
    "fast": _FAST | {"goal_difference": True},
    "fast_on_gpu": {"network_precision": "tensorfloat32"},
    "smoke": {"target_period": 5},
}
WITHOUT_GOALS: PresetValues = WITH_GOALS | {
    "fast": _FAST | {"hidden_size": 128, "hidden_layers": 2, "discount": 0.99},
    # TeachMyAgent's student, but for the departures in docs/walker.md.
    "paper": {
        "hidden_size": 400,
        "last_hidden_size": 300,
        "hidden_layers": 2,
        "discount": 0.99,
        "actor_lr": 1e-3,
        "critic_lr": 1e-3,
        "target_rate": 0.005,
        "target_period": 1,
    },
}
