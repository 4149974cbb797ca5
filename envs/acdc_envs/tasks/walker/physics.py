"""One step, in Box2D's order: find contacts, solve velocities, move, correct, stop impacts."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.tasks.walker import body, collision
from acdc_envs.tasks.walker.collision import SKIN, SLOP, Touch
from acdc_envs.tasks.walker.impulses import Rows, solve
from acdc_envs.tasks.walker.plane import centre, coordinates, cross, dot, place, turn
from acdc_envs.tasks.walker.track import Track

STEP_SECONDS = 1 / 50
_GRAVITY = np.array([0, -10, 0])
# Of a leg's 0.2 on the terrain's 2.5. The hull needs none, since its touch ends the episode.
_FRICTION = np.sqrt(0.2 * 2.5)
_CONTACTS = 6
_SWEEPS, _PUSH_SWEEPS, _IMPACT_SWEEPS, _MOST_PUSHES = 40, 8, 8, 10
_ANGLE_SLOP, _LARGEST_PUSH = np.radians(2), 0.03
_BAUMGARTE = 0.2
_STUMPS_BY_A_SEGMENT, _STUMPS_BY_THE_HULL = 4, 6


class Motion(NamedTuple):
    """The walker's physical state, with what the solver carries from one step to the next."""

    pose: jax.Array
    velocity: jax.Array
    touching: jax.Array  # For each part, in the last step.
    # The last step's impulses, from which the solver starts, and whose contacts they were.
    impulses: jax.Array
    contact_ids: jax.Array
    dropped_contacts: jax.Array

    @classmethod
    def of(cls, pose: jax.Array, velocity: jax.Array, touching: jax.Array) -> "Motion":
        """Return a `Motion` with the given fields, and no earlier impulses or dropped contacts."""
        impulses, ids = jnp.zeros(4 + 2 * _CONTACTS), jnp.zeros(_CONTACTS, int)
        return cls(pose, velocity, touching, impulses, ids, jnp.zeros((), int))


class Contacts(NamedTuple):
    """Possible contacts with the terrain, each with its part and an id that lasts across steps."""

    touch: Touch
    part: jax.Array
    id: jax.Array

    @property
    def live(self) -> jax.Array:
        """Whether each contact is near enough to the terrain to act."""
        return self.touch.distance <= SKIN

    def nearest(self, count: int) -> "Contacts":
        """Return the `count` contacts with the smallest distances, along one flat axis."""
        chosen = jax.lax.top_k(-self.touch.distance.ravel(), count)[1]
        return jax.tree.map(lambda field: field.ravel()[chosen], self)


@jax.default_matmul_precision("float32")
def advance(motion: Motion, track: Track, action: jax.Array) -> Motion:
    """Return the walker's state one step after `motion` on `track`, with `action` on its motors."""
    before = motion.pose
    boxes, numbers = jax.vmap(lambda x: track.near(x, _STUMPS_BY_A_SEGMENT))(before[1:, 0])
    found = jax.vmap(_contacts)(jnp.arange(1, 5), before[1:], body.SEGMENTS, boxes, numbers)
    contacts = found.nearest(_CONTACTS)
    velocity, impulses = _solve_velocity(motion, contacts, action)
    pose = _correct(before, before + STEP_SECONDS * velocity, contacts)
    legs, leg_velocity, struck = jax.vmap(_stop_impact)(
        before[1:], pose[1:], velocity[1:], body.SEGMENTS, body.INERTIA[1:], boxes
    )
    return Motion(
        pose.at[1:].set(legs),
        velocity.at[1:].set(leg_velocity),
        jnp.append(_hull_touches(before[0], pose[0], track), struck | found.live.any(axis=(1, 2))),
        impulses,
        contacts.id,
        motion.dropped_contacts + found.live.sum() - contacts.live.sum(),
    )


def _contacts(
    part: jax.Array, pose: jax.Array, outline: jax.Array, boxes: jax.Array, numbers: jax.Array
) -> Contacts:
    touch = jax.vmap(collision.touches, (None, 0))(place(pose, outline), boxes)
    ids = (5 * numbers[:, None] + part) * 2 + jnp.arange(2)
    return Contacts(touch, jnp.full_like(ids, part), ids)


def _solve_velocity(
    motion: Motion, contacts: Contacts, action: jax.Array
) -> tuple[jax.Array, jax.Array]:
    motors = Rows(
        body.HINGES.reshape(4, -1),
        aim=body.MOTOR_SPEEDS * jnp.sign(action),
        cap=STEP_SECONDS * body.MOTOR_TORQUE * jnp.abs(action),
        stop=_stops(motion.pose),
    )
    rows = motors.then(_with_friction(motion.pose, contacts))
    lasting = contacts.live[:, None] & (contacts.id[:, None] == motion.contact_ids)
    guess = jnp.append(motion.impulses[:4], lasting @ motion.impulses[4:].reshape(-1, 2))
    mobility = body.mobility(motion.pose)
    momentum = body.INERTIA * (motion.velocity + STEP_SECONDS * _GRAVITY)
    velocity, impulses = solve(rows, mobility, mobility @ momentum.ravel(), _SWEEPS, guess)
    return velocity.reshape(5, 3), impulses


def _correct(before: jax.Array, drifted: jax.Array, contacts: Contacts) -> jax.Array:
    """The nearest pose, by mass, whose joints are closed, within limits, and out of the terrain."""
    touch, stops = contacts.touch, _stops(before)
    on_part = (touch.point - centre(before[contacts.part])) / turn(before[contacts.part])

    def moved(pose: jax.Array) -> Touch:
        point = place(pose[contacts.part], on_part)
        return Touch(point, touch.normal, touch.distance + dot(touch.normal, point - touch.point))

    # Box2D closes a share of the overlap in each pass, until that is three slops at most.
    distance = moved(drifted).distance.clip(max=SKIN - SLOP)
    wanted = jnp.maximum(distance + _BAUMGARTE * (SKIN - SLOP - distance), SKIN - 3 * SLOP)
    limits = jnp.where(stops > 0, body.LOWEST_ANGLES, body.HIGHEST_ANGLES) - stops * _ANGLE_SLOP

    def gaps(pose: jax.Array) -> jax.Array:
        return jnp.where(contacts.live, moved(pose).distance - wanted, 0)

    # In small pushes, so that a straight leg buckles, as in Box2D, and does not lift the hull.
    def push(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        (number, pose), mobility = carry, body.mobility(carry[1])
        hinges = Rows(body.HINGES.reshape(4, -1), body.joint_angles(pose) - limits, stop=stops)
        normals = _along(touch.normal, pose, contacts._replace(touch=moved(pose)))
        rows = hinges.then(Rows(normals, gaps(pose).clip(-_LARGEST_PUSH), stop=contacts.live))
        pull = (number == 0) * mobility @ (body.INERTIA * (drifted - pose)).ravel()
        change = solve(rows, mobility, pull, _PUSH_SWEEPS)[0].reshape(5, 3)
        return number + 1, body.assembled(pose + change)

    def is_needed(carry: tuple[jax.Array, jax.Array]) -> jax.Array:
        return (carry[0] == 0) | ((carry[0] < _MOST_PUSHES) & (gaps(carry[1]).min() < -SLOP))

    def push_if_needed(_: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple:
        return jax.tree.map(functools.partial(jnp.where, is_needed(carry)), push(carry), carry)

    # To stop early, a GPU would have to wait for its host after every push.
    return jax.lax.platform_dependent(
        (jnp.array(0), body.assembled(drifted)),
        cuda=functools.partial(jax.lax.fori_loop, 0, _MOST_PUSHES, push_if_needed),
        default=functools.partial(jax.lax.while_loop, is_needed, push),
    )[1]


def _stop_impact(
    before: jax.Array,
    after: jax.Array,
    velocity: jax.Array,
    outline: jax.Array,
    inertia: jax.Array,
    boxes: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A segment that would enter the terrain goes back to the impact, and goes on from there.

    As in Box2D it does so alone, and its joints catch up in the next step.
    """
    ends = place(before, outline), place(after, outline)
    time = jax.vmap(collision.time_of_impact, (None, None, 0))(*ends, boxes).min()
    pose, mobility = before + time * (after - before), jnp.diag(1 / inertia)
    first = jnp.zeros(len(boxes), int)
    contacts = _contacts(first[0], pose, outline, boxes, first).nearest(2)
    rows = _with_friction(pose[None], contacts)
    gaps = jnp.where(contacts.live, contacts.touch.distance - SKIN + SLOP, 0)
    pose += solve(Rows(rows.jacobian[::2], gaps, stop=contacts.live), mobility, 0 * pose, 2)[0]
    slowed = solve(rows, mobility, velocity, _IMPACT_SWEEPS)[0]
    pose += (1 - time) * STEP_SECONDS * slowed
    return jnp.where(time < 1, pose, after), jnp.where(time < 1, slowed, velocity), time < 1


def _hull_touches(before: jax.Array, after: jax.Array, track: Track) -> jax.Array:
    boxes = track.near(before[0], _STUMPS_BY_THE_HULL)[0]

    def distance(pose: jax.Array) -> jax.Array:
        return jax.vmap(collision.distance, (None, 0))(place(pose, body.HULL), boxes).min()

    return jnp.any(jax.vmap(distance)(jnp.stack([before, after])) <= np.array([SKIN, SLOP]))


def _stops(pose: jax.Array) -> jax.Array:
    """A limit acts only from the step after the one in which it is passed."""
    angles = body.joint_angles(pose)
    return 1.0 * (angles <= body.LOWEST_ANGLES) - (angles >= body.HIGHEST_ANGLES)


def _with_friction(pose: jax.Array, contacts: Contacts) -> Rows:
    """For each contact a row along its normal, then one across."""
    normal = contacts.touch.normal
    pairs = jnp.hstack([_along(normal, pose, contacts), _along(1j * normal, pose, contacts)])
    stop, grip = contacts.live[:, None] * np.array([1, 0]), np.tile([0, _FRICTION], len(normal))
    return Rows(pairs.reshape(-1, pose.size), grip=grip, stop=stop.ravel())


def _along(direction: jax.Array, pose: jax.Array, contacts: Contacts) -> jax.Array:
    """The Jacobian of each contact point's speed in `direction`."""
    lever = contacts.touch.point - centre(pose[contacts.part])
    row = coordinates(direction, cross(lever, direction))
    is_own = contacts.live[:, None] & (contacts.part[:, None] == jnp.arange(len(pose)))
    return jnp.where(is_own[..., None], row[:, None], 0).reshape(-1, pose.size)
