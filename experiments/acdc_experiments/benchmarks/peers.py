"""Stable-Baselines3, and its JAX port SBX, learning Push with HER in stock Gymnasium-Robotics."""

import importlib
from typing import Any

import numpy as np

from acdc_envs.adapters.stock import make_stock
from acdc_envs.registry import make
from acdc_experiments.benchmarks.measuring import Effort, Rows, seconds, summary
from acdc_experiments.rows import Row
from acdc_jax.config.config import Config
from acdc_jax.policy.scoring import evaluate_in_stock

LIBRARIES = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
_MOST_STEPS = 500_000


def peer_speed(peer: str, config: Config, repeats: int) -> Row:
    """Return the steps a second of `peer`'s DDPG, with the networks and updates of `config`.

    It never stops to evaluate.
    """
    from stable_baselines3.common.noise import NormalActionNoise

    task, episodes = config.make_task(), min(config["num_envs"], 40)
    steps, noise = episodes * task.spec.horizon, np.full(task.spec.action_size, 1.0)
    with make_stock(task) as env:
        model = _with_her(
            importlib.import_module(LIBRARIES[peer]).DDPG,
            env,
            buffer_size=config["buffer_size"],
            batch_size=config["batch_size"],
            policy_kwargs={"net_arch": [config["hidden_size"]] * config["hidden_layers"]},
            action_noise=NormalActionNoise(0 * noise, config["action_noise"] * noise),
            train_freq=(episodes, "episode"),
            gradient_steps=round(episodes * config["updates_per_episode"]),
        ).learn(steps)
        rates = [steps / _seconds_to_learn(model, steps) for _ in range(repeats)]
    return {"trainer": f"{peer}, her"} | summary("steps_per_second", rates)


def sbx_learning(effort: Effort, seed: int, target: float) -> Rows:
    """Yield the success of SBX's TQC every 10,000 steps, until it reaches `target`.

    The seconds are those of training alone. It takes an update for each step, and a whole
    episode's at once, which SBX compiles into one loop.
    """
    import sbx
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    task, took = make("fetch_push"), 0.0
    period, episodes, width = (100, 2, 16) if effort.toy else (10_000, 100, 256)
    env = VecNormalize(DummyVecEnv([lambda: make_stock(task)]), norm_reward=False)
    model = _with_her(
        sbx.TQC,
        env,
        seed=seed,
        gamma=0.95,
        tau=0.05,
        learning_rate=1e-3,
        policy_kwargs={"net_arch": [width] * 2},
        train_freq=(1, "episode"),
        gradient_steps=task.spec.horizon,
    )

    def policy(obs: Any) -> np.ndarray:
        return model.predict(env.normalize_obs(obs), deterministic=True)[0]

    for steps in range(period, 1 + (period if effort.toy else _MOST_STEPS), period):
        took += _seconds_to_learn(model, period)
        rate = float(evaluate_in_stock(task, policy, episodes).success.mean())
        yield {"seed": seed, "env_steps": steps, "seconds": took, "success_rate": rate}
        yield {}
        if rate >= target:
            return


def _with_her(agent: Any, env: Any, **settings: Any) -> Any:
    from stable_baselines3 import HerReplayBuffer

    shared = {"replay_buffer_class": HerReplayBuffer, "learning_starts": 0, "seed": 0}
    # SBX's DDPG has no name for it, but its one policy flattens a dictionary as the others do.
    policy = agent.policy_aliases.get("MultiInputPolicy", agent.policy_aliases["MlpPolicy"])
    return agent(policy, env, **shared | settings)


def _seconds_to_learn(model: Any, steps: int) -> float:
    return seconds(lambda: model.learn(steps, reset_num_timesteps=False).num_timesteps)
