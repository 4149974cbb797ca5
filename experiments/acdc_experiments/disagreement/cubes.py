"""Fetch pick-and-place with a cube of any size, in place of CausalWorld's TriFinger."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from acdc_envs.task import Observation, State, Task
from acdc_envs.tasks.fetch.tasks import FetchPickAndPlace
from acdc_jax.teachers.causal_models import Experience

_TABLE_TOP = 0.4
_USUAL_EDGE = 0.05


def overlap(cube: jax.Array, goal: jax.Array, edge: float) -> jax.Array:
    """Return the share of the box at `goal` that an upright cube at `cube` fills.

    Both have sides of length `edge`.
    """
    return jnp.prod(jnp.maximum(1 - jnp.abs(cube - goal) / edge, 0), axis=-1)


@functools.cache
def with_cube(edge: float, **settings: Any) -> Task:
    """Return Fetch pick-and-place with a cube of side `edge` in metres, which keeps its mass."""
    usual = FetchPickAndPlace.scene
    assert usual.object_position is not None
    position = (*usual.object_position[:2], _TABLE_TOP + edge / 2)

    class Resized(FetchPickAndPlace):
        scene = dataclasses.replace(usual, object_position=position)

        def edit_model(self, spec: mujoco.MjSpec) -> None:
            spec.geom("object0").size = [edge / 2] * 3

    return Resized(**settings)


@functools.partial(jax.jit, static_argnums=(0, 3))
def random_episodes(
    edge: float, action_scale: float, keys: jax.Array, settings: tuple = ()
) -> Experience:
    """Return an episode of random actions for each of `keys`, along the axes [episodes, steps].

    The cube has side `edge`, and the actions are uniform within ±`action_scale`. The robot clips
    them, but they are returned as they were drawn. `settings` are the task's, as pairs.
    """
    task = with_cube(edge, **dict(settings))

    def episode(key: jax.Array) -> Experience:
        def step(state: State, action: jax.Array) -> tuple[State, Observation]:
            return (after := task.step(state, action)), after.obs

        start_key, action_key = jax.random.split(key)
        shape, start = (task.spec.horizon, task.spec.action_size), task.start(start_key)
        drawn = action_scale * jax.random.uniform(action_key, shape, minval=-1)
        later = jax.lax.scan(step, start, drawn)[1]
        seen = jnp.vstack([start.obs.observation, later.observation])
        states = jnp.pad(seen, ((0, 0), (0, 1)), constant_values=edge / _USUAL_EDGE)
        reward = overlap(later.achieved_goal, later.desired_goal, edge)
        return Experience(states[:-1], drawn, states[1:], reward, jnp.ones(len(drawn), bool))

    return jax.vmap(episode)(keys)
