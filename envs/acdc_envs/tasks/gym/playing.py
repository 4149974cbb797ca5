"""A policy's episodes in a Gymnasium environment itself, one after another."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium

from acdc_envs.tasks.gym.probe import success_in


class Ending(NamedTuple):
    """An episode's last observation, its success at that step, and the sum of its rewards."""

    obs: dict[str, Any]
    success: bool
    total_reward: float


def play_episodes(
    env: gymnasium.Env,
    policy: Callable[[Any], Any],
    episodes: int,
    horizon: int,
    seed: int,
    watch: Callable[[], Any] = lambda: None,
) -> Iterator[Ending]:
    """Yield how each episode ends. Only the first is seeded. `watch` is called in every state."""
    for episode in range(episodes):
        obs, info = env.reset(seed=None if episode else seed)
        total, _ = 0.0, watch()
        for _ in range(horizon):
            obs, reward, terminated, truncated, info = env.step(policy(obs))
            total, _ = total + float(reward), watch()
            if terminated or truncated:
                break
        yield Ending(obs, success_in(info), total)
