"""Brax's own trainers on our tasks."""

import importlib

import pytest

from acdc_envs import make_brax

SIZES = {
    "ppo": {"batch_size": 32, "num_minibatches": 2, "unroll_length": 8, "learning_rate": 3e-3},
    "sac": {"batch_size": 64, "min_replay_size": 256, "reward_scaling": 100, "learning_rate": 1e-3},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SIZES)
def test_brax_trains_on_a_task(name):
    returns = []
    importlib.import_module(f"brax.training.agents.{name}.train").train(
        make_brax("probes:Point", reward_type="dense"),
        num_timesteps=40_000,
        episode_length=8,
        num_envs=32,
        num_evals=2,
        normalize_observations=True,
        progress_fn=lambda _, metrics: returns.append(float(metrics["eval/episode_reward"])),
        **SIZES[name],
    )
    before, after = returns
    assert after > 0.8 * before  # Returns are negative.
