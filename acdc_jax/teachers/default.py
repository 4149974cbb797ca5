"""No curriculum: the task's own contexts from the start."""

from typing import Any

import jax

from acdc_jax.teachers.base import Teacher


class Default(Teacher):
    """`default`: draws contexts from the task's own distribution, with no curriculum."""

    needs_context_space = False

    def propose(self, state: Any, number: jax.Array, key: jax.Array) -> jax.Array:
        return self.task.sample_context(key)
