"""HandReach, version 3."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs.physics.base import Sim
from acdc_envs.settings import Need, setting
from acdc_envs.task import Observation, State, TaskSpec
from acdc_envs.tasks import lean
from acdc_envs.tasks.hand import model as hand
from acdc_envs.tasks.hand.base import Hand

# Joint angles at the start: wrist, first, middle, ring and little finger, thumb.
_START = np.array([
    -0.1651434, -0.3197329,
    0.1434051, 0.3202821, 0.7126054, 0.6705281,
    0.0002464, 0.3152655, 0.7659800, 0.7323157,
    0.0003852, 0.3674355, 0.7119514, 0.6699446,
    0.0525442, -0.1361553, 0.3987203, 0.7415570, 0.7040964,
    0.0036738, 0.5506291, -0.0145152, -0.0015229, -0.7894883,
])  # fmt: skip
_FINGERS = ("first", "middle", "ring", "little")
_THUMB = 4
# So that the shaped reward suits the same action penalty as the binary one.
_METRES_PER_UNIT_OF_REWARD = 0.1


class HandReach(Hand):
    """The Hand task of touching the thumb to one finger above the palm.

    The other fingertips must stay where they began. A goal is the positions of all five tips.
    """

    stock_id = "HandReach-v3"
    spec = TaskSpec(
        observation_size=63, goal_size=15, action_size=20, horizon=50, goal_type="points"
    )
    file = "reach.xml"

    shaped_reward: bool = setting(
        False, "train on the distance to the goal, and not on success", needs=Need.REPLAY
    )

    def show_goal(self, data: mujoco.MjData, goal: np.ndarray) -> None:
        for index, position in enumerate(goal.reshape(-1, 3)):
            lean.move_marker(data.model, f"target{index}", position)
            data.model.site(f"finger{index}").rgba[3] = 0

    def sample_context(self, key: jax.Array) -> jax.Array:
        finger_key, meeting_key, rest_key = jax.random.split(key, 3)
        tips, palm = self._start_pose
        meeting = palm + jnp.array([0, -0.09, 0.05]) + 0.005 * jax.random.normal(meeting_key, (3,))
        towards = meeting - tips
        touching = meeting - 0.005 * towards / jnp.linalg.norm(towards, axis=1, keepdims=True)
        index = jnp.arange(len(tips))
        moves = (index == _THUMB) | (index == jax.random.randint(finger_key, (), 0, _THUMB))
        moves &= ~jax.random.bernoulli(rest_key, 0.1)
        return jnp.where(moves[:, None], touching, tips).ravel()

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        return self._observe(self.physics.initial(qpos=self._start_qpos), context)

    def step(self, state: State, action: jax.Array) -> State:
        return self._observe(self.actuate(state, action), state.obs.desired_goal)

    def replay_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        if not self.shaped_reward:
            return self.reward(achieved, desired)
        return -self.distance(achieved, desired) / _METRES_PER_UNIT_OF_REWARD

    @property
    def reward_range(self) -> tuple[float, float]:
        return (-jnp.inf, 0.0) if self.shaped_reward else super().reward_range

    def notes(self) -> list[str]:
        shaped = "Replay pays a reward shaped by distance; success is judged by stock's test"
        return super().notes() + [shaped] * self.shaped_reward

    def critic_hints(self, obs: Observation) -> jax.Array:
        """Return the distance to the goal, and its logarithm, which magnifies small ones."""
        distance = jnp.sqrt(jnp.square(obs.desired_goal - obs.achieved_goal).sum() + 1e-6)
        return jnp.stack([distance, jnp.log(distance + self.tolerance)])

    def evaluation_metrics(self, last: Observation) -> dict[str, jax.Array]:
        """Add the success rate on the goals in which each finger must meet the thumb."""
        if self.spec.goal_size != HandReach.spec.goal_size:  # A subclass has other goals.
            return super().evaluation_metrics(last)
        tips = last.desired_goal.reshape(-1, len(hand.FINGERTIPS), 3)
        moves = jnp.linalg.norm(tips - self._start_pose[0], axis=-1) > 1e-4
        success = self.success(last.achieved_goal, last.desired_goal)
        return super().evaluation_metrics(last) | {
            f"{finger}_finger_success": success.mean(where=moves[:, index])
            for index, finger in enumerate(_FINGERS)
        }

    def _observe(self, sim: Sim, goal: jax.Array) -> State:
        positions, velocities = (
            jnp.concatenate(
                [self.physics.sensor(sim, f"{tip}_{quantity}") for tip in hand.FINGERTIPS]
            )
            for quantity in ("pos", "linvel")
        )
        tips = positions - lean.STOCK_STEP_SECONDS * velocities
        qpos_at, qvel_at = self._stock_addresses
        seen = jnp.concatenate([sim.qpos[qpos_at], sim.qvel[qvel_at], tips])
        return State(sim, Observation(seen, tips, goal))

    @property
    def _start_qpos(self) -> np.ndarray:
        qpos = self.model.qpos0.copy()
        qpos[self._stock_addresses[0]] = _START
        return qpos

    @functools.cached_property
    def _start_pose(self) -> tuple[np.ndarray, np.ndarray]:
        data = mujoco.MjData(self.model)
        data.qpos = self._start_qpos
        mujoco.mj_kinematics(self.model, data)
        tips = np.array([data.site(f"robot0:S_{tip}").xpos for tip in hand.FINGERTIPS])
        return tips, data.body("robot0:palm").xpos.copy()
