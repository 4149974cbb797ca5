"""How much is collected, stored and learned, and when."""

import math
from typing import Literal

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.component import Component


class Schedule(Component):
    """Work is set per episode, so changing `num_envs` alone keeps the update-to-data ratio."""

    num_envs: int = setting(20, "episodes simulated at once: one cycle", at_least=1)
    episodes_per_epoch: int = setting(
        1000, "episodes between evaluations, rounded up to whole cycles", at_least=1
    )
    updates_per_episode: float = setting(
        2.0, "gradient steps for each episode", static=True, above=0
    )
    batch_size: int = setting(2560, "transitions in a gradient step, in all", at_least=1)
    buffer_size: int = setting(10_000_000, "transitions that the buffer holds, in all", at_least=1)
    noise_hold: int = setting(1, "steps for which a draw of exploration noise lasts", at_least=1)
    eval_episodes: int = setting(100, "noise-free episodes after each epoch", at_least=1)
    normalizer_data: Literal["buffer", "new"] = setting(
        "buffer", "whether input statistics sample the whole buffer or each cycle's new episodes"
    )

    @property
    def cycles(self) -> int:
        return math.ceil(self.episodes_per_epoch / self.num_envs)

    @property
    def eval_rounds(self) -> int:
        return math.ceil(self.eval_episodes / self.num_envs)

    @property
    def updates_per_cycle(self) -> int:
        return round(self.updates_per_episode * self.num_envs)

    @property
    def capacity(self) -> int:
        """Episodes that the buffer holds."""
        return self.buffer_size // self.task.spec.horizon

    def work_after(self, epochs: int) -> dict[str, int]:
        episodes = epochs * self.cycles * self.num_envs
        return {
            "epoch": epochs,
            "episodes": episodes,
            "env_steps": episodes * self.task.spec.horizon,
            "updates": epochs * self.cycles * self.updates_per_cycle,
        }

    def check(self) -> None:
        updates = self.updates_per_episode * self.num_envs
        if not math.isclose(updates, self.updates_per_cycle):
            raise UsageError(
                f"updates_per_episode ({self.updates_per_episode}) times num_envs "
                f"({self.num_envs}) must be a whole number of updates, not {updates:g}"
            )
        if self.capacity < self.num_envs:
            raise UsageError(
                f"buffer_size must hold one cycle, {self.num_envs * self.task.spec.horizon} "
                f"transitions, not {self.buffer_size}"
            )
