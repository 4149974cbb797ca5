"""The ids under which Gymnasium knows our tasks, such as `acdc/FetchPush-v4`. This loads no JAX."""

import gymnasium

_FETCH = [f"Fetch{name}-v4" for name in ("Reach", "Push", "Slide", "PickAndPlace")]
_OBJECTS = (
    "Block", "BlockFull", "BlockRotateXYZ", "BlockRotateZ", "BlockRotateParallel",
    "Egg", "EggFull", "EggRotate", "Pen", "PenFull", "PenRotate",
)  # fmt: skip
_PORTS = dict.fromkeys([*_FETCH, "HandReach-v3"], 50)
_PORTS |= {f"HandManipulate{name}-v1": 100 for name in _OBJECTS}
_PORTS |= {stock_id.replace("-v", "Dense-v"): steps for stock_id, steps in _PORTS.items()}
# For each id, the task's name and its horizon.
IDS = {f"acdc/{stock_id}": (stock_id, steps) for stock_id, steps in _PORTS.items()} | {
    "acdc/FetchStack-v0": ("fetch_stack", 50),
    "acdc/PointMass-v0": ("point_mass", 100),
    "acdc/WalkerTrivial-v0": ("walker_trivial", 2000),
    "acdc/WalkerInfeasible-v0": ("walker_infeasible", 2000),
}


def register() -> None:
    """Add every id to Gymnasium's registry, for both `make` and `make_vec`."""
    for env_id, (name, steps) in IDS.items():
        gymnasium.register(
            env_id,
            entry_point="acdc_envs.adapters.gymnasium_env:TaskEnv",
            vector_entry_point="acdc_envs.adapters.gymnasium_vector:TaskVectorEnv",
            max_episode_steps=steps,
            disable_env_checker=True,
            kwargs={"name": name, "backend": "auto"},
        )
