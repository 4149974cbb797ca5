"""FetchReach, FetchPush, FetchSlide and FetchPickAndPlace, version 4."""

import copy
import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs import rotations
from acdc_envs.contexts import ContextSpace, mastered_return
from acdc_envs.errors import UsageError
from acdc_envs.parameters import factor_bounds, parameter
from acdc_envs.physics import BACKENDS
from acdc_envs.physics.base import Limits, Sim
from acdc_envs.physics.variation import start_factor
from acdc_envs.robot import drop_height_setting, gain_setting, tolerance_share_setting
from acdc_envs.settings import Need, setting
from acdc_envs.symmetry import Mirror, Reflection, Symmetry
from acdc_envs.task import Observation, State, TaskSpec
from acdc_envs.tasks import lean
from acdc_envs.tasks.fetch import changes
from acdc_envs.tasks.fetch import model as fetch
from acdc_envs.tasks.fetch.hints import aiming_hints
from acdc_envs.tasks.ported import PortedTask

_METRES_PER_ACTION = 0.05
_OBJECT_CLEARANCE = 0.1
_TRIED_PLACES = 4096
_SLIDE_GOAL_OFFSET = 0.4
_HIGHEST_LIFT = 0.45
_OBJECTS = "object[0-9]"


class Fetch(PortedTask):
    """The base class of the Fetch arm's tasks, in which the gripper follows a mocap target.

    An action is the gripper's displacement in x, y and z, and a change in the fingers' opening.
    """

    family = "fetch"
    substeps = fetch.SUBSTEPS
    camera: ClassVar = {
        "distance": 1.9,
        "azimuth": 132,
        "elevation": -20,
        "lookat": [1.25, 0.75, 0.55],
    }
    scene: ClassVar[fetch.Scene]
    grasps: ClassVar[bool] = False
    goal_range: ClassVar[float] = 0.15

    def build_model(self) -> mujoco.MjModel:
        return fetch.build(self._scene)

    def stock_scene(self) -> mujoco.MjSpec:
        return fetch.stock_scene(self._scene)

    def visual_data(self) -> mujoco.MjData:
        data = super().visual_data()
        data.qpos = self._settled.qpos
        is_marker = data.model.geom_bodyid == data.model.body("robot0:mocap").id
        data.model.geom_rgba[is_marker, 3] = 0  # The gripper's target is not shown.
        return data

    def show_goal(self, data: mujoco.MjData, goal: np.ndarray) -> None:
        lean.move_marker(data.model, "target0", goal)

    def sample_context(self, key: jax.Array) -> jax.Array:
        spread = self.goal_range
        return self._grip_start + jax.random.uniform(key, (3,), minval=-spread, maxval=spread)

    @property
    def context_space(self) -> ContextSpace:
        low, high = self._goal_bounds
        step_cost = 1 if self.reward_type == "sparse" else self.goal_range
        return ContextSpace(low, high, mastered_return(self.spec.horizon) * step_cost)

    @property
    def _goal_bounds(self) -> np.ndarray:
        return self._grip_start + self.goal_range * np.array([[-1], [1]])

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        qpos = self._scatter(jnp.asarray(self._at_start("qpos")), key, context)
        sim = self.physics.initial(qpos=qpos, qvel=self._at_start("qvel"))
        return self._observe(sim, context)

    def step(self, state: State, action: jax.Array) -> State:
        sim, action = state.sim, jnp.clip(action, -1, 1)
        qpos_at, _ = self._finger_addresses
        lead = fetch.TARGET_LEAD_SECONDS * self.physics.sensor(sim, "hand_linvel")
        target = self.physics.sensor(sim, "hand_pos") + lead + _METRES_PER_ACTION * action[:3]
        turn = self.physics.sensor(sim, "hand_quat") + fetch.POINTING_DOWN
        # Any mocap bodies and actuators that an edit added come after the robot's.
        sim = self.physics.step(
            sim,
            mocap_pos=sim.mocap_pos.at[0].set(target),
            mocap_quat=sim.mocap_quat.at[0].set(turn),
            ctrl=sim.ctrl.at[:2].set(sim.qpos[qpos_at[::-1]] + action[3])
            if self.grasps
            else sim.ctrl,
        )
        if self.grasps:
            sim = self._age_poses(sim)
        else:
            sim = sim._replace(qpos=sim.qpos.at[qpos_at].set(0))
        return self._observe(sim, state.obs.desired_goal)

    def _scatter(self, qpos: jax.Array, key: jax.Array, context: jax.Array) -> jax.Array:
        """Randomise the start positions."""
        return qpos

    def _observe(self, sim: Sim, goal: jax.Array) -> State:
        grip = self.physics.sensor(sim, "grip_pos")
        fingers, finger_motion = self._fingers(sim)
        parts = [grip, fingers, self._motion(sim, "grip_linvel"), finger_motion]
        return State(sim, Observation(jnp.concatenate(parts), grip, goal))

    def _motion(self, sim: Sim, sensor: str) -> jax.Array:
        return self.physics.sensor(sim, sensor) * lean.CONTROL_SECONDS

    def _fingers(self, sim: Sim) -> tuple[jax.Array, jax.Array]:
        qpos_at, qvel_at = self._finger_addresses
        return sim.qpos[qpos_at], sim.qvel[qvel_at] * lean.CONTROL_SECONDS

    def _age_poses(self, sim: Sim) -> Sim:
        """Move the pose sensors back by one stock physics step, to where stock reads them."""

        def travel(sensor: str) -> jax.Array:
            return -lean.STOCK_STEP_SECONDS * self.physics.sensor(sim, sensor)

        readings, names = [], [self.model.sensor(i).name for i in range(self.model.nsensor)]
        for name in names:
            frame, _, quantity = name.rpartition("_")
            reading = self.physics.sensor(sim, name)
            if quantity == "pos" and f"{frame}_linvel" in names:
                reading += travel(f"{frame}_linvel")
            elif quantity == "quat" and f"{frame}_angvel" in names:
                turn = rotations.from_rotation_vector(travel(f"{frame}_angvel"))
                reading = rotations.multiply(turn, reading)
            readings.append(reading)
        return sim._replace(sensordata=jnp.concatenate(readings))

    def _at_start(self, field: str) -> np.ndarray:
        names = (self.model.joint(index).name for index in range(self.model.njnt))
        return np.concatenate([getattr(self._settled.joint(name), field) for name in names])

    @functools.cached_property
    def _scene(self) -> fetch.Scene:
        return dataclasses.replace(self.scene, edit=self._edit)

    @property
    def _settled(self) -> mujoco.MjData:
        return fetch.settled_stock(self._scene)

    @property
    def _grip_start(self) -> np.ndarray:
        return self._settled.site("robot0:grip").xpos.copy()

    @property
    def _finger_addresses(self) -> tuple[np.ndarray, np.ndarray]:
        ids = [self.model.joint(name).id for name in fetch.FINGER_JOINTS]
        return self.model.jnt_qposadr[ids], self.model.jnt_dofadr[ids]


class FetchReach(Fetch):
    """The Fetch task of moving the gripper to a goal position."""

    stock_id = "FetchReach-v4"
    spec = TaskSpec(observation_size=10, goal_size=3, action_size=4, horizon=50, goal_type="points")
    scene = fetch.Scene("reach.xml", base_x=0.4049, gripper_lift=0.2)
    limits = Limits(contact_slots=24, mjx_slots=10, iterations=5, search_steps=1)


class FetchWithObject(Fetch):
    """The base class of the Fetch tasks whose goal is a position for an object.

    The object starts on the table, at a random place around the gripper that no obstacle takes.
    """

    spec = TaskSpec(observation_size=25, goal_size=3, action_size=4, horizon=50, goal_type="points")
    object_range: ClassVar[float] = 0.15

    tolerance_share: float = tolerance_share_setting()
    object_mass: str = parameter("mass", _OBJECTS, help="the object's mass")
    object_friction: str = parameter("friction", _OBJECTS, help="the object's contacts' friction")
    object_size: str = parameter("size", _OBJECTS, help="the object's size")

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        return super().reset(key, jnp.asarray(context).at[2].add(self._growth))

    @property
    def _growth(self) -> jax.Array:
        """In a reset, how much higher than usual the centre of the episode's object rests."""
        geom = self.model.geom(self.model.body("object0").geomadr[0])
        return (start_factor("object_size") - 1) * lean.half_height(geom.type[0], geom.size)

    def sample_context(self, key: jax.Array) -> jax.Array:
        return super().sample_context(key).at[2].set(self._resting_height)

    @property
    def _goal_bounds(self) -> np.ndarray:
        return np.c_[super()._goal_bounds[:, :2], [self._resting_height] * 2]

    @property
    def _resting_height(self) -> float:
        return self._settled.site("object0").xpos[2]

    @property
    def symmetry(self) -> Symmetry:
        """The symmetry of the gripper on an endless table: a mirror in x, and one in y.

        The arm behind the gripper has no such symmetry, but its effect barely shows.
        """
        return Symmetry((self._mirror(0), self._mirror(1)))

    def replay_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        if self.tolerance_share == 1 or self.reward_type == "dense":
            return self.reward(achieved, desired)
        return self.reward(desired + (achieved - desired) / self.tolerance_share, desired)

    def effector(self, obs: Observation) -> jax.Array:
        return obs.observation[:3]

    def critic_hints(self, obs: Observation) -> jax.Array:
        self._require_entries("critic_hints", "--critic-hints false")
        friction = self._settled.model.geom("object0").friction[0]
        return aiming_hints(obs, braking=friction * -self.model.opt.gravity[2])

    def _mirror(self, axis: int) -> Mirror:
        """In the upright plane through the gripper's start, at right angles to `axis`."""
        vector, fingers = np.where(np.arange(3) == axis, -1, 1), np.ones(2)
        shift, turn = (1 - vector) * self._grip_start, -vector
        signs = np.r_[vector, vector, vector, fingers, turn, vector, turn, vector, fingers]
        return Mirror(
            observation=Reflection(signs, np.pad(np.r_[shift, shift], (0, len(signs) - 6))),
            goal=Reflection(vector, shift),
            action=Reflection(np.r_[vector, 1], np.zeros(4)),
        )

    def _scatter(self, qpos: jax.Array, key: jax.Array, context: jax.Array) -> jax.Array:
        address = self.model.joint(fetch.OBJECT_JOINT).qposadr[0]
        place = self._draw_place(key, self._grip_start[:2], _OBJECT_CLEARANCE)
        return qpos.at[address : address + 2].set(place).at[address + 2].add(self._growth)

    def _draw_place(self, key: jax.Array, shunned: Any, clearance: float) -> jax.Array:
        """An x and a y in the object's range, at least `clearance` from the place `shunned`."""
        centre, free = self._grip_start[:2], self._free_offsets

        def redraw(carry: tuple) -> tuple:
            (key, draw_key), draws = jax.random.split(carry[0]), carry[2] + 1
            if free is not None:
                return key, jax.random.choice(draw_key, free), draws
            return key, self.object_range * jax.random.uniform(draw_key, (2,), minval=-1), draws

        def is_near(carry: tuple) -> jax.Array:
            near = jnp.linalg.norm(carry[1] - (shunned - centre)) < clearance
            return (carry[2] == 0) | near & (carry[2] < _TRIED_PLACES)

        return centre + jax.lax.while_loop(is_near, redraw, (key, jnp.zeros(2), 0))[1]

    @functools.cached_property
    def _free_offsets(self) -> np.ndarray | None:
        """Random starts that the added geoms leave free, or None if they leave all."""
        if not (obstacles := self._added("geoms")):
            return None
        offsets = self.object_range * np.random.default_rng(0).uniform(-1, 1, (_TRIED_PLACES, 2))
        places = self._grip_start[:2] + offsets
        model = copy.copy(self.model)
        if variation := self.physics.variation:  # Leave room for the largest object.
            for field, values in variation.scaled(factor_bounds(self, taught=True)[1]).items():
                getattr(model, field)[:] = values
        is_free = ~fetch.are_blocked(model, self._at_start("qpos"), places, obstacles)
        if not np.any(is_free & (np.linalg.norm(offsets, axis=1) >= _OBJECT_CLEARANCE)):
            raise UsageError("the geoms that edit_model adds leave the object no place to start")
        return None if is_free.all() else offsets[is_free].astype(np.float32)

    def _observe(self, sim: Sim, goal: jax.Array) -> State:
        position = self.physics.sensor(sim, "object_pos")
        return State(sim, Observation(self._observation(sim, "object"), position, goal))

    def _observation(self, sim: Sim, thing: str) -> jax.Array:
        grip, position = (self.physics.sensor(sim, f"{name}_pos") for name in ("grip", thing))
        grip_motion = self._motion(sim, "grip_linvel")
        fingers, finger_motion = self._fingers(sim)
        parts = [
            grip,
            position,
            position - grip,
            fingers,
            rotations.to_euler(self.physics.sensor(sim, f"{thing}_quat")),
            self._motion(sim, f"{thing}_linvel") - grip_motion,
            self._motion(sim, f"{thing}_angvel"),
            grip_motion,
            finger_motion,
        ]
        return jnp.concatenate(parts)


class FetchPush(FetchWithObject):
    """The Fetch task of pushing a cube to a goal on the table, with the fingers held shut."""

    stock_id = "FetchPush-v4"
    scene = fetch.Scene("push.xml", 0.405, gripper_lift=0.0, object_position=(1.25, 0.53, 0.4))
    limits = Limits(contact_slots=24, mjx_slots=16, iterations=5, search_steps=1)


class FetchSlide(FetchWithObject):
    """The Fetch task of striking a puck so that it slides to a distant goal on the table."""

    stock_id = "FetchSlide-v4"
    scene = fetch.Scene("slide.xml", 0.05, gripper_lift=-0.02, object_position=(1.7, 1.1, 0.41))
    # On MJX, two fingers on top of the puck can each meet its eight boxes at eight points.
    limits = Limits(contact_slots=24, mjx_slots=144, search_steps=3)
    stand_ins: ClassVar = {"sunken": "table0"}
    object_range = 0.1
    goal_range = 0.3

    coasting_model: bool = setting(
        False,
        "the lookahead's model predicts how the puck departs from coasting",
        needs=Need.REPLAY,
    )
    drop_height: float = drop_height_setting()

    def build_model(self) -> mujoco.MjModel:
        faceted_puck = self.substitute is not None
        on_margin = BACKENDS[self.backend].misses_shallow_overlaps
        return fetch.build(self._scene, faceted_puck, on_margin)

    @property
    def substitute(self) -> str | None:
        return None if self.has_all_colliders else "a 16-sided prism on a square foot for the puck"

    @property
    def symmetry(self) -> Symmetry:
        """The mirror in y alone, because in this task it matters how far the arm can reach."""
        return Symmetry((self._mirror(1),))

    def state_change(self, obs: Observation, later: Observation) -> jax.Array:
        if not self._coasts:
            return super().state_change(obs, later)
        self._require_entries("state_change", "--coasting-model false")
        return changes.change(obs.observation, later.observation)

    def apply_change(self, obs: Observation, change: jax.Array) -> Observation:
        if not self._coasts:
            return super().apply_change(obs, change)
        observation = changes.changed(obs.observation, change)
        return Observation(observation, observation[changes.POSITION], obs.desired_goal)

    @property
    def change_weights(self) -> np.ndarray | float:
        return changes.weights(self.spec.observation_size) if self._coasts else 1.0

    @property
    def _coasts(self) -> bool:
        """A subclass with a change of its own gets none of the pieces that go with ours."""
        return self.coasting_model and type(self).state_change is FetchSlide.state_change

    def is_beyond_recovery(self, achieved: jax.Array) -> jax.Array:
        if not self.drop_height:
            return super().is_beyond_recovery(achieved)
        return achieved[..., 2] < self.drop_height

    def sample_context(self, key: jax.Array) -> jax.Array:
        return super().sample_context(key).at[0].add(_SLIDE_GOAL_OFFSET)

    @property
    def _goal_bounds(self) -> np.ndarray:
        return super()._goal_bounds + np.array([_SLIDE_GOAL_OFFSET, 0, 0])


class FetchPickAndPlace(FetchWithObject):
    """The Fetch task of carrying a cube to a goal, which is in the air in half of the episodes."""

    stock_id = "FetchPickAndPlace-v4"
    scene = fetch.Scene(
        "pick_and_place.xml", 0.405, gripper_lift=0.2, object_position=(1.25, 0.53, 0.4)
    )
    limits = Limits(contact_slots=24, iterations=5, search_steps=1)
    grasps = True

    actuator_gain: str = gain_setting()

    def sample_context(self, key: jax.Array) -> jax.Array:
        table_key, air_key, height_key = jax.random.split(key, 3)
        lift = jax.random.bernoulli(air_key) * jax.random.uniform(height_key, maxval=_HIGHEST_LIFT)
        return super().sample_context(table_key).at[2].add(lift)

    @property
    def _goal_bounds(self) -> np.ndarray:
        return super()._goal_bounds + np.array([[0, 0, 0], [0, 0, _HIGHEST_LIFT]])
