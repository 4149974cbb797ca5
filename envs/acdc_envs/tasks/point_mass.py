"""Point Mass (Klink et al. 2020): steer through a gate in a wall, to the goal behind it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.contexts import ContextSpace
from acdc_envs.settings import setting
from acdc_envs.task import Observation, Outcome, State, Task, TaskSpec

_START, _GOAL = np.array([0.0, 3.0]), np.array([0.0, -3.0])
_ARENA = 4.0
_SUBSTEPS, _SUBSTEP_SECONDS = 10, 0.01
_ACCELERATION_PER_ACTION = 1.5
_REWARD_DECAY = 0.6
_TARGET_POSITION, _TARGET_WIDTH, _TARGET_STD = 3.0, 0.5, 0.01


class Flight(NamedTuple):
    """The hidden state of a Point Mass episode: its noise key, and whether it has crashed."""

    noise_key: jax.Array  # Its raw data, which a checkpoint can hold.
    crashed: jax.Array


class PointMass(Task):
    """A task in which a point mass must pass through a gate in a wall to reach a fixed position.

    The context is the gate's centre and width. The observation is x, vx, y, vy and the context.
    """

    spec = TaskSpec(
        observation_size=6,
        goal_size=0,
        action_size=2,
        horizon=100,
        step_seconds=_SUBSTEPS * _SUBSTEP_SECONDS,
        action_limit=10.0,
        shortest_episode=7,
    )
    has_known_units = True
    tolerance = 0.25
    return_discount = 0.95
    return_with_noise = True
    ignores = frozenset({"reward_type"})

    force_noise: float = setting(
        0.05, "standard deviation of the point's random acceleration", at_least=0
    )

    @property
    def context_space(self) -> ContextSpace:
        return ContextSpace(np.array([-4.0, 0.5]), np.array([4.0, 8.0]), solved_return=4.0)

    def sample_context(self, key: jax.Array) -> jax.Array:
        """Draw a narrow gate, far to the left or right, and no narrower than the target width."""
        side_key, noise_key = jax.random.split(key)
        shift, slack = _TARGET_STD * jax.random.normal(noise_key, (2,))
        position = _TARGET_POSITION * jax.random.rademacher(side_key, ())
        return jnp.array([position + shift, _TARGET_WIDTH + jnp.abs(slack)])

    def context_metrics(self, contexts: jax.Array) -> dict[str, jax.Array]:
        return {
            "gate_position_distance": jnp.abs(jnp.abs(contexts[..., 0]) - _TARGET_POSITION),
            "gate_width_distance": jnp.abs(contexts[..., 1] - _TARGET_WIDTH),
        }

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        flight = Flight(jax.random.key_data(key), jnp.zeros((), bool))
        return _state(flight, jnp.asarray(_START), jnp.zeros(2), jnp.asarray(context, float))

    def step(self, state: State, action: jax.Array) -> State:
        position, velocity, gate = _parts(state)
        key, noise_key = jax.random.split(jax.random.wrap_key_data(state.sim.noise_key))
        push = _ACCELERATION_PER_ACTION * self.spec.clip_action(action)
        path = [position]
        for noise in self.force_noise * jax.random.normal(noise_key, (_SUBSTEPS, 2)):
            path.append(jnp.clip(path[-1] + _SUBSTEP_SECONDS * velocity, -_ARENA, _ARENA))
            velocity += _SUBSTEP_SECONDS * (push + noise)
        crashed, wreck = _first_crash(jnp.stack(path), gate)
        # A wreck stays where it is, for a caller that steps on.
        position = jnp.select([state.sim.crashed, crashed], [position, wreck], path[-1])
        crashed |= state.sim.crashed
        flight = Flight(jax.random.key_data(key), crashed)
        return _state(flight, position, jnp.where(crashed, 0, velocity), gate)

    def outcome(self, state: State) -> Outcome:
        distance = jnp.linalg.norm(_parts(state)[0] - _GOAL)
        reward = jnp.exp(-_REWARD_DECAY * distance)
        return Outcome(reward, distance < self.tolerance, state.sim.crashed)

    def without_context(self, observations: jax.Array) -> jax.Array:
        return observations[..., :4]


def _first_crash(path: jax.Array, gate: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether a substep crosses y = 0 beside the gate, and where the first such does."""
    (x0, y0), (x1, y1) = path[:-1].T, path[1:].T
    crosses = ((y0 >= 0) & (y1 < 0)) | ((y0 <= 0) & (y1 > 0))
    crossing = x0 + (x1 - x0) * y0 / jnp.where(crosses, y0 - y1, 1)
    hits = crosses & (jnp.abs(crossing - gate[0]) > gate[1] / 2)
    return hits.any(), jnp.array([crossing[hits.argmax()], 0])


def _parts(state: State) -> tuple[jax.Array, jax.Array, jax.Array]:
    seen = state.obs.observation
    return seen[0:4:2], seen[1:4:2], seen[4:]


def _state(flight: Flight, position: jax.Array, velocity: jax.Array, gate: jax.Array) -> State:
    seen = jnp.concatenate([jnp.stack([position, velocity], axis=1).ravel(), gate])
    return State(flight, Observation(seen, jnp.zeros(0), jnp.zeros(0)))
