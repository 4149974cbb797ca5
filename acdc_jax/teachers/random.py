"""Contexts from anywhere in their bounds."""

from typing import Any

import jax

from acdc_jax.teachers.base import Teacher


class Random(Teacher):
    """`random`: draws contexts uniformly from within their bounds."""

    def propose(self, state: Any, number: jax.Array, key: jax.Array) -> jax.Array:
        return self.space.uniform(key)
