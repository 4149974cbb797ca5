"""How much is collected, stored and learned, and when."""

import abc
import math
from typing import Any, Literal

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_envs.task import Task
from acdc_jax.component import Component


class Schedule(Component, abc.ABC):
    num_envs: int = setting(20, "episodes simulated at once", at_least=1)
    batch_size: int = setting(2560, "transitions in a gradient step, in all", at_least=1)
    eval_episodes: int = setting(100, "noise-free episodes after each epoch", at_least=1)
    quick_compile: bool = setting(False, "compile in half the time, into slower code")

    @abc.abstractmethod
    def work_after(self, epochs: int) -> dict[str, int]:
        """The totals that are known beforehand."""

    @property
    @abc.abstractmethod
    def evaluated(self) -> int:
        """The episodes that an evaluation really runs."""

    @property
    @abc.abstractmethod
    def stored_steps(self) -> int: ...

    @abc.abstractmethod
    def describe(self) -> str:
        """An epoch's work, in words."""


class OffPolicySchedule(Schedule):
    """A cycle is `num_envs` episodes. Work is set per episode, so the width keeps its ratio."""

    episodes_per_epoch: int = setting(
        1000, "episodes between evaluations, rounded up to whole cycles", at_least=1
    )
    updates_per_episode: float = setting(
        2.0, "gradient steps for each episode", static=True, above=0
    )
    buffer_size: int = setting(10_000_000, "transitions that the buffer holds, in all", at_least=1)
    noise_hold: int = setting(1, "steps for which a draw of exploration noise lasts", at_least=1)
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

    @property
    def evaluated(self) -> int:
        return self.eval_rounds * self.num_envs

    @property
    def stored_steps(self) -> int:
        return self.buffer_size

    def describe(self) -> str:
        return (
            f"{self.cycles} cycles; each cycle {self.num_envs} episodes and "
            f"{self.updates_per_cycle} updates of batch {self.batch_size:,}; "
            f"buffer {self.buffer_size:,} transitions"
        )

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


class OnPolicySchedule(Schedule):
    """A cycle is a number of steps. Episodes run on from one into the next."""

    steps_per_cycle: int = setting(4096, "steps between PPO's updates, in all", at_least=1)
    cycles_per_epoch: int = setting(1, "PPO's updates between evaluations", at_least=1)
    passes: int = setting(10, "over a cycle's steps, in each of PPO's updates", at_least=1)
    teacher_period: int = setting(
        128, "most steps of an episode's lane before PPO's teacher sees what has ended", at_least=1
    )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return {"num_envs": 1, "batch_size": 128}

    @property
    def stretch(self) -> int:
        """The longest within `teacher_period` that divides a lane's part of a cycle."""
        steps = self.steps_per_cycle // self.num_envs
        return next(n for n in range(min(steps, self.teacher_period), 0, -1) if steps % n == 0)

    @property
    def stretches(self) -> int:
        return self.steps_per_cycle // self.num_envs // self.stretch

    @property
    def updates_per_cycle(self) -> int:
        return self.passes * self.steps_per_cycle // self.batch_size

    @property
    def evaluated(self) -> int:
        return self.eval_episodes * (1 if self.task.has_goals else 2)

    @property
    def stored_steps(self) -> int:
        """A step is kept with both its observations, and a cycle's again as samples."""
        whole_episodes = 2 * self.num_envs + self.evaluated
        return 3 * self.steps_per_cycle + whole_episodes * self.task.spec.horizon

    def describe(self) -> str:
        return (
            f"{self.cycles_per_epoch} cycles; each cycle {self.steps_per_cycle:,} steps in "
            f"{self.num_envs} lanes and {self.updates_per_cycle} updates of batch {self.batch_size}"
        )

    def work_after(self, epochs: int) -> dict[str, int]:
        cycles = epochs * self.cycles_per_epoch
        return {
            "epoch": epochs,
            "env_steps": cycles * self.steps_per_cycle,
            "updates": cycles * self.updates_per_cycle,
        }

    def check(self) -> None:
        for name in ("num_envs", "batch_size"):
            if self.steps_per_cycle % (size := getattr(self, name)):
                raise UsageError(
                    f"steps_per_cycle ({self.steps_per_cycle}) must be a multiple of "
                    f"{name} ({size})"
                )
