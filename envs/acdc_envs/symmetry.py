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
    """The mirrors in which a task's transitions stay possible."""

    mirrors: tuple[Mirror, ...] = ()
