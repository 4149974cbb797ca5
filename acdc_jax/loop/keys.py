"""Every random key comes from the seed, a purpose and a count, so a resumed run needs none."""

import enum
from typing import Any

import jax


class Purpose(enum.IntEnum):
    """What a key is for. The numbers are part of every stored run, so they never change."""

    AGENT = 0
    REPLAY = 1
    EXPLORATION = 2
    EVALUATION = 3
    LEARNING = 4
    TEACHER = 5
    TEACHING = 6
    FIRST_EPISODES = 7
    MINIBATCH = 8
    DATASET = 9


def key_for(seed: Any, purpose: Any, *counts: Any) -> jax.Array:
    """Return the key that a run with this `seed` uses for `purpose` at these `counts`."""
    key = jax.random.key(seed)
    for count in (purpose, *counts):
        key = jax.random.fold_in(key, count)
    return key
