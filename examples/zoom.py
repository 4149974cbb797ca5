"""A teacher of your own: start with any context, and close in on the task's own as returns allow.

acdc check examples.zoom:Zoom
acdc train point_mass --teacher examples.zoom:Zoom --zoom-step 0.001
"""

import jax
import jax.numpy as jnp

from acdc_envs import setting
from acdc_jax import Attempt, Student, Teacher


class Zoom(Teacher):
    """Its state is one number: how much of the way from a uniform context to a target it goes."""

    zoom_step: float = setting(0.002, "how far one episode moves the teacher", above=0)

    def init(self, key: jax.Array) -> jax.Array:
        return jnp.zeros(())

    def propose(self, state: jax.Array, number: jax.Array, key: jax.Array) -> jax.Array:
        uniform_key, target_key = jax.random.split(key)
        start, target = self.space.uniform(uniform_key), self.task.sample_context(target_key)
        return start + state * (target - start)

    def observe(
        self, state: jax.Array, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        mastered = self.score(attempt) >= self.space.solved_return
        state += jnp.where(mastered, self.zoom_step, -self.zoom_step)
        return state.clip(0, 1), {"mastered_share": mastered}

    def metrics(self, state: jax.Array) -> dict[str, jax.Array]:
        return {"zoom": state}
