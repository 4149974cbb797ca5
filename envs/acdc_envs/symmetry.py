"""What a task may say of its own symmetry, for a learner to use if it is asked to."""

from typing import NamedTuple

import numpy as np


class Reflection(NamedTuple):
    """A reflection that maps a vector `x` to `signs * x + offsets`."""

    signs: np.ndarray
    offsets: np.ndarray


class Mirror(NamedTuple):
    """Reflections that turn a transition into another possible one with the same reward."""

    observation: Reflection
    goal: Reflection
    action: Reflection


class Symmetry(NamedTuple):
    """A task's mirrors, and which entries of its observations and goals are absolute positions."""

    mirrors: tuple[Mirror, ...] = ()
    # Entries that only say where in the world things are, given the rest and the goal's offset.
    absolute_observations: tuple[int, ...] = ()
    absolute_goals: tuple[int, ...] = ()
