"""How much is collected, stored and learned, and when."""

import abc
import math

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.settings import Need, setting
from acdc_jax.core.component import Component

_BUFFER_HELP = "transitions that the buffer holds, in all"
_MOST_IN_AN_EPOCH = 10**9


class Schedule(Component, abc.ABC):
    """The sizes of a loop's work. An epoch is some cycles of collecting and then learning."""

    num_envs: int = setting(20, "episodes simulated at once", at_least=1)
    batch_size: int = setting(2560, "transitions in a gradient step, in all", at_least=1)
    eval_episodes: int = setting(100, "noise-free episodes after each epoch", at_least=1)
    quick_compile: bool = setting(False, "compile in half the time, into slower code")
    one_thread: bool = setting(False, "keep a lone run's arithmetic on one CPU thread")
    loops_in_graphs: bool = setting(
        False, "on a GPU, capture whole loops in CUDA graphs; gpu-check times it", needs=Need.GPU
    )

    @abc.abstractmethod
    def work_after(self, epochs: int) -> dict[str, int]:
        """Return the counts of steps, updates and so on that a run has after `epochs` epochs."""

    @property
    @abc.abstractmethod
    def evaluated(self) -> int:
        """The episodes that an evaluation really runs."""

    @property
    @abc.abstractmethod
    def steps_in_flight(self) -> int:
        """The transitions that a cycle collects before it learns from them."""

    @property
    @abc.abstractmethod
    def logged_rows(self) -> int:
        """The episodes or steps whose contexts an epoch holds until it sums them up."""

    @property
    @abc.abstractmethod
    def updates_per_cycle(self) -> int:
        """The gradient steps that follow each cycle's collecting."""

    @property
    @abc.abstractmethod
    def steps_per_rollout(self) -> int:
        """The control steps that each environment takes without a pause."""

    @abc.abstractmethod
    def describe(self) -> str:
        """Return an epoch's work in words, for the start of training."""

    def _require_countable(self, rows_setting: str, updates_setting: str) -> None:
        """The compiled loop counts an epoch's work in 32 bits."""
        counts = {
            "eval_episodes": self.evaluated,
            rows_setting: self.logged_rows,
            updates_setting: self.work_after(1)["updates"],
        }
        for name, count in counts.items():
            if count > _MOST_IN_AN_EPOCH:
                raise UsageError(
                    f"{name} asks for {count:.3g} episodes, steps or updates in one epoch, and the "
                    f"most is {_MOST_IN_AN_EPOCH:.0e}: lower it, and raise epochs"
                )


class EpisodeSchedule(Schedule):
    """A schedule whose cycle is `num_envs` whole episodes.

    Updates are set per episode, so their ratio to episodes is the same for any `num_envs`.
    """

    episodes_per_epoch: int = setting(
        1000, "episodes between evaluations, rounded up to whole cycles", at_least=1
    )
    updates_per_episode: float = setting(
        2.0, "gradient steps for each episode", static=True, above=0
    )
    buffer_size: int = setting(10_000_000, _BUFFER_HELP, at_least=1)
    noise_hold: int = setting(1, "steps for which a draw of exploration noise lasts", at_least=1)
    overlap: bool = setting(False, "take a cycle's updates while its episodes are collected")
    dataset: str = setting(
        "", "a Minari dataset to start the buffer with, or to learn from in --offline-epochs"
    )
    offline_epochs: int = setting(
        0, "first epochs that learn without collecting", needs="dataset", at_least=0
    )
    keep_dataset: bool = setting(
        False, "never overwrite the dataset's episodes in the buffer", needs="dataset"
    )

    @property
    def cycles(self) -> int:
        """The cycles in an epoch."""
        return math.ceil(self.episodes_per_epoch / self.num_envs)

    @property
    def eval_rounds(self) -> int:
        """The rounds of `num_envs` episodes that an evaluation takes."""
        return math.ceil(self.eval_episodes / self.num_envs)

    @property
    def rounds(self) -> int:
        """The rounds of episodes in an epoch: its cycles, and then its evaluation's."""
        return self.cycles + self.eval_rounds

    @property
    def updates_per_cycle(self) -> int:
        return round(self.updates_per_episode * self.num_envs)

    @property
    def steps_per_rollout(self) -> int:
        return self.task.spec.horizon

    @property
    def capacity(self) -> int:
        """The number of episodes that the buffer holds."""
        return self.buffer_size // self.task.spec.horizon

    @property
    def evaluated(self) -> int:
        return self.eval_rounds * self.num_envs

    @property
    def steps_in_flight(self) -> int:
        return self.num_envs * self.task.spec.horizon

    @property
    def logged_rows(self) -> int:
        return self.cycles * self.num_envs + self.evaluated

    def describe(self) -> str:
        return (
            f"{self.cycles} cycles; each cycle {self.num_envs} episodes and "
            f"{self.updates_per_cycle} updates of batch {self.batch_size:,}; "
            f"buffer {self.buffer_size:,} transitions"
        )

    def work_after(self, epochs: int) -> dict[str, int]:
        episodes = max(epochs - self.offline_epochs, 0) * self.cycles * self.num_envs
        return {
            "epoch": epochs,
            "episodes": episodes,
            "env_steps": episodes * self.task.spec.horizon,
            "updates": max(epochs * self.cycles - self.overlap, 0) * self.updates_per_cycle,
        }

    def check(self) -> None:
        self._require_countable("episodes_per_epoch", "updates_per_episode")
        _require_whole_updates(self, "updates_per_episode", "num_envs")
        _require_capacity(self.buffer_size, self.num_envs * self.task.spec.horizon)
        if not self.dataset and (self.offline_epochs or self.keep_dataset):
            raise UsageError("offline_epochs and keep_dataset need a dataset: give --dataset ID")


class StepSchedule(Schedule):
    """A schedule whose cycle is a number of steps. Episodes run on from one cycle into the next."""

    steps_per_cycle: int = setting(
        4096, "steps between updates, in all, with PPO or without goals", at_least=1
    )
    cycles_per_epoch: int = setting(1, "such cycles between evaluations", at_least=1)
    teacher_period: int = setting(
        128, "most steps of an environment before the teacher sees what has ended in it", at_least=1
    )

    @property
    def steps_per_rollout(self) -> int:
        """The most steps within `teacher_period` that divide an environment's part of a cycle."""
        steps = self.steps_per_cycle // self.num_envs
        return next(n for n in range(min(steps, self.teacher_period), 0, -1) if steps % n == 0)

    @property
    def segments(self) -> int:
        """The pauses in a cycle, at each of which the teacher sees the episodes that ended."""
        return self.steps_per_cycle // self.num_envs // self.steps_per_rollout

    @property
    def steps_per_epoch(self) -> int:
        """The training steps in an epoch, over all environments."""
        return self.cycles_per_epoch * self.steps_per_cycle

    @property
    def evaluated(self) -> int:
        return self.eval_episodes * (1 + self.task.return_with_noise)

    @property
    def eval_envs(self) -> int:
        """The environments that evaluate: so few that they idle for less than an epoch in all."""
        return max(1, self.steps_per_epoch // self.task.spec.horizon)

    @property
    def steps_in_flight(self) -> int:
        return self.steps_per_cycle

    @property
    def logged_rows(self) -> int:
        return self.steps_per_epoch + self.evaluated

    def cycles_of(self, epoch: jax.Array) -> jax.Array:
        """Return the numbers, counted from the run's start, of this epoch's cycles."""
        return epoch * self.cycles_per_epoch + jnp.arange(self.cycles_per_epoch)

    def describe(self) -> str:
        return (
            f"{self.cycles_per_epoch} cycles; each cycle {self.steps_per_cycle:,} steps in "
            f"{self.num_envs} environments and {self.updates_per_cycle} updates of "
            f"batch {self.batch_size}"
        )

    def work_after(self, epochs: int) -> dict[str, int]:
        return {
            "epoch": epochs,
            "env_steps": epochs * self.steps_per_epoch,
            "updates": epochs * self.cycles_per_epoch * self.updates_per_cycle,
        }

    def check(self) -> None:
        self._require_divisor("num_envs")

    def _require_divisor(self, name: str) -> None:
        if self.steps_per_cycle % (size := getattr(self, name)):
            raise UsageError(
                f"steps_per_cycle ({self.steps_per_cycle}) must be a multiple of {name} ({size})"
            )


class OnPolicySchedule(StepSchedule):
    """A schedule in which an on-policy agent makes several passes over each cycle's steps."""

    passes: int = setting(10, "passes over a cycle's steps", at_least=1)

    @property
    def updates_per_cycle(self) -> int:
        return self.passes * self.steps_per_cycle // self.batch_size

    def check(self) -> None:
        super().check()
        self._require_divisor("batch_size")
        self._require_countable("steps_per_cycle or cycles_per_epoch", "passes")


class GoalFreeSchedule(StepSchedule):
    """A schedule of uniform replay of single steps, with TeachMyAgent's student's defaults."""

    ignores = frozenset(
        {
            "random_episodes",
            "goal_difference",
            "mirror",
            "normalizer_data",
            "distance_hints",
        }
    )

    updates_per_step: float = setting(
        0.1, "without goals, gradient steps for each step", static=True, above=0
    )
    buffer_size: int = setting(2_000_000, _BUFFER_HELP, at_least=1)
    random_steps: int = setting(
        10_000, "without goals, steps of uniform actions at the start", at_least=0
    )
    return_steps: int = setting(1, "rewards in a critic's target, before it bootstraps", at_least=1)
    largest_penalty: float = setting(
        1e6, "without goals, the agent learns as if no step cost more than this", at_least=0
    )
    normalize_inputs: bool = setting(False, "without goals, standardise the networks' inputs")

    @property
    def updates_per_cycle(self) -> int:
        return round(self.updates_per_step * self.steps_per_cycle)

    def describe(self) -> str:
        return f"{super().describe()}; buffer {self.buffer_size:,} transitions"

    def check(self) -> None:
        super().check()
        self._require_countable("steps_per_cycle or cycles_per_epoch", "updates_per_step")
        _require_whole_updates(self, "updates_per_step", "steps_per_cycle")
        _require_capacity(self.buffer_size, self.steps_per_cycle)


def _require_whole_updates(schedule: Schedule, rate: str, size: str) -> None:
    first, second = getattr(schedule, rate), getattr(schedule, size)
    if not math.isclose(first * second, round(first * second)):
        raise UsageError(
            f"{rate} ({first}) times {size} ({second}) must be a whole number of updates, "
            f"not {first * second:g}"
        )


def _require_capacity(buffer_size: int, cycle: int) -> None:
    if buffer_size < cycle:
        raise UsageError(f"buffer_size must hold one cycle, {cycle} transitions, not {buffer_size}")
