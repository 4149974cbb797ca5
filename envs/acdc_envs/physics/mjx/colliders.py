"""Colliders for MJX that find the contacts C MuJoCo finds. MJX lacks them or approximates them.

Each gives a fixed number of points, in the frame of its second shape.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

APART = 1.0  # The distance of an unused point.
_ROUNDING = 2e-7  # Of float32, at a metre.
_SHORT_OF_1 = 1 - 1e-5  # A point nearer to a side's end would repeat the corner.
_REFINEMENTS = 6  # Enough for the egg. A flatter ellipsoid, or a deeper overlap, needs more.
_UP = np.array([0.0, 0.0, 1.0])
_SQUARE = np.array([[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])


class Shape(NamedTuple):
    """A box that is grown all round by `rounding`. A capsule is such a box, along its z axis."""

    centre: jax.Array
    axes: jax.Array  # One axis a row.
    size: jax.Array  # Half lengths.
    rounding: ArrayLike = 0


class Points(NamedTuple):
    """The contact points of two shapes, one in each row. A negative distance is an overlap."""

    distance: jax.Array
    position: jax.Array  # Midway between the surfaces.
    normal: jax.Array  # From the first shape to the second.


def capsule_capsule(capsule: Shape, size: jax.Array) -> Points:
    """Return the nearest point of `capsule` and one on the z axis, whose `size` is MuJoCo's."""
    axis, reach, (radius, other_reach) = capsule.axes[2], capsule.size[2], size[:2]
    offset, tilt = capsule.centre[:2], axis[:2]
    along = jnp.clip(-(offset @ tilt) / _nonzero(tilt @ tilt), -reach, reach)
    on_other = jnp.clip(capsule.centre[2] + along * axis[2], -other_reach, other_reach) * _UP
    on_first = capsule.centre + jnp.clip((on_other - capsule.centre) @ axis, -reach, reach) * axis
    normal, length = _unit(on_other - on_first)
    distance = length - capsule.rounding - radius
    position = on_first + normal * (capsule.rounding + distance / 2)
    return Points(distance[None], position[None], normal[None])


def plane_box(plane: Shape, box_size: jax.Array) -> Points:
    """Return the lower of each two opposite corners of a box of half lengths `box_size`."""
    normal, corners = plane.axes[2], np.c_[_SQUARE, np.ones(4)] * box_size
    lower = -_sign(corners @ normal)[:, None] * corners
    distance = (lower - plane.centre) @ normal
    position = lower - distance[:, None] * normal / 2
    return Points(distance, position, jnp.broadcast_to(normal, position.shape))


def capsule_box(capsule: Shape, box_size: jax.Array) -> Points:
    """Return two contact points between `capsule` and a box of half lengths `box_size`.

    Each belongs to one sphere along the capsule: the sphere nearest to the box, and the last one
    above the same face.
    """
    radius, half_length, axis = capsule.rounding, capsule.size[2], capsule.axes[2]
    # Nearest points mean nothing once the centre line is inside the box, so lift it out first.
    exits = jnp.concatenate([jnp.eye(3), jnp.cross(jnp.eye(3), axis)])
    gaps, normals = _gaps(capsule, box_size, exits)
    lift = jnp.where(gaps.max() < _ROUNDING, radius - gaps.max(), 0)
    lifted_by = -lift * _pick(normals, gaps.argmax())
    centre = capsule.centre + lifted_by

    nearest = _nearest_along(centre, axis, half_length, box_size)
    slide, slides = _slide_over_box(centre + nearest * axis, axis, nearest, half_length, box_size)
    spheres = centre + jnp.stack([nearest, nearest + slide])[:, None] * axis
    on_box = jnp.clip(spheres, -box_size, box_size)
    normal, length = _unit(on_box - spheres)
    distance = jnp.where(jnp.array([True, slides]), length - radius - lift, APART)
    return Points(distance, (on_box + spheres + radius * normal - lifted_by) / 2, normal)


def box_box(box: Shape, other_size: jax.Array) -> Points:
    """Return the contact points between `box` and a box of half lengths `other_size`.

    The normal is the axis of least overlap. There is one point where two edges cross, or else one
    at each corner of the overlap of two faces.
    """
    crossings = jnp.cross(box.axes[:, None], jnp.eye(3)).reshape(9, 3)
    gaps, normals = _gaps(box, other_size, jnp.concatenate([box.axes, jnp.eye(3), crossings]))
    face, edge = gaps[:6].argmax(), gaps[6:].argmax()
    face_gap, face_normal = _pick(gaps[:6], face), _pick(normals[:6], face)
    edge_gap, edge_normal = _pick(gaps[6:], edge), _pick(normals[6:], edge)
    # A resting box would flicker between the two, so C MuJoCo favours a face within 8° by 5%.
    bias = jnp.where(jnp.abs(face_normal @ edge_normal) > 0.99, 0.05 * jnp.abs(face_gap), 0)
    on_edges = edge_gap > face_gap + bias + _ROUNDING

    other = Shape(jnp.zeros(3), jnp.eye(3), other_size)
    flat, resting = jax.tree.map(lambda a, b: jnp.where(face < 3, a, b), (box, other), (other, box))
    outward = jnp.where(face < 3, face_normal, -face_normal)
    distance, position = _face_overlap(flat, face % 3, outward, resting)
    crossing = _edge_crossing(box, edge // 3, other, edge % 3, edge_normal)
    distance = jnp.where(on_edges, jnp.where(np.arange(12) == 0, edge_gap, APART), distance)
    normal = jnp.where(on_edges, edge_normal, face_normal)
    return Points(
        distance, jnp.where(on_edges, crossing, position), jnp.broadcast_to(normal, position.shape)
    )


def rounded_box_ellipsoid(box: Shape, radii: jax.Array) -> Points:
    """Return the one point of deepest overlap between `box` and an ellipsoid of `radii`.

    The box is grown by its `rounding`, so it may be a capsule. Once it is moved by the gap the two
    just touch, and they still do when space is stretched to make the ellipsoid a sphere. There the
    nearest point is plain, and gives a better gap.
    """
    stretched = box.axes / radii
    along = [jnp.zeros(())] * len(box.size)
    gap, point, outward = jnp.zeros(()), box.centre, jnp.zeros(3)
    for _ in range(_REFINEMENTS):
        for axis, direction in enumerate(stretched):
            excess = (point - gap * outward) / radii @ direction / (direction @ direction)
            better = jnp.clip(along[axis] - excess, -box.size[axis], box.size[axis])
            point, along[axis] = point + (better - along[axis]) * box.axes[axis], better
        touching = point - gap * outward
        normal = _unit(touching / radii**2)[0]
        outward = _unit(jnp.linalg.norm(touching) * normal + jnp.maximum(gap, 0) * outward)[0]
        gap = outward @ point - jnp.linalg.norm(radii * outward)
    position = point - outward * (gap + box.rounding) / 2
    return Points((gap - box.rounding)[None], position[None], -outward[None])


def _pick(rows: jax.Array, index: jax.Array) -> jax.Array:
    """`rows[index]`, as a choice among a few values, which needs no lookup in memory."""
    index = jnp.expand_dims(index, range(index.ndim, index.ndim + rows.ndim - 1))
    picked = rows[0]
    for number in range(1, len(rows)):
        picked = jnp.where(index == number, rows[number], picked)
    return picked


def _unit(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    length = jnp.linalg.norm(vectors, axis=-1)
    return vectors / jnp.maximum(length, 1e-12)[..., None], length


def _sign(values: jax.Array) -> jax.Array:
    return jnp.where(values < 0, -1.0, 1.0)


def _nonzero(values: jax.Array) -> jax.Array:
    return _sign(values) * jnp.maximum(jnp.abs(values), 1e-12)


def _gaps(box: Shape, other_size: jax.Array, lines: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The gap between two boxes' shadows on each line, and its direction towards the second."""
    normals, length = _unit(lines)
    offset = normals @ box.centre
    reach = jnp.abs(normals @ box.axes.T) @ box.size + jnp.abs(normals) @ other_size
    gaps = jnp.where(length > _ROUNDING, jnp.abs(offset) - reach, -jnp.inf)
    return gaps, -_sign(offset)[:, None] * normals


def _nearest_along(
    centre: jax.Array, axis: jax.Array, half_length: jax.Array, box_size: jax.Array
) -> jax.Array:
    """Where a segment comes nearest to the box.

    The slope of the squared distance rises, and is linear between the planes of the box's faces.
    """
    planes = (jnp.stack([-box_size, box_size]) - centre) / _nonzero(axis)
    knots = jnp.clip(jnp.append(planes, jnp.array([-jnp.inf, jnp.inf])), -half_length, half_length)

    def slope(along: jax.Array) -> jax.Array:
        point = centre + along[..., None] * axis
        return (point - jnp.clip(point, -box_size, box_size)) @ axis

    falling = slope(knots) <= 0
    low = jnp.where(falling, knots, -half_length).max()
    high = jnp.where(falling, half_length, knots).min()
    return low + (high - low) * jnp.clip(slope(low) / _nonzero(slope(low) - slope(high)), 0, 1)


def _slide_over_box(
    point: jax.Array, axis: jax.Array, along: jax.Array, half_length: jax.Array, box_size: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """How far a segment runs from its nearest point until it ends or passes the box, if at all."""
    on_box = jnp.clip(point, -box_size, box_size)
    side = jnp.where(jnp.abs(point - on_box) > _ROUNDING, _sign(point), 0)
    # Beside an edge whose line it would meet beyond the box, C MuJoCo acts as at that corner.
    across = jnp.abs(side) * axis
    meeting = point - axis * ((point - on_box) @ across) / _nonzero(across @ across)
    beyond = (side == 0) & (jnp.abs(side).sum() == 2) & (jnp.abs(meeting) > box_size)
    level = (jnp.abs(side).sum() == 1) | (jnp.abs(across).max() < _ROUNDING)
    side = jnp.where(beyond & ~level, _sign(meeting), side)
    on_box = jnp.where(side == 0, on_box, side * box_size)

    ways = jnp.array([1.0, -1.0])
    heading = _nonzero(ways[:, None] * axis)
    to_far_side = (_sign(heading) * box_size - on_box) / heading
    ignored = jnp.where(level, side != 0, side * heading > 0)
    room = jnp.minimum(jnp.where(ignored, jnp.inf, to_far_side).min(1), half_length - ways * along)
    # Past an edge or corner it follows the side that it lies flatter on, unless it points away.
    outward = side * axis
    way = jnp.where(level, room[1] > room[0], outward @ jnp.abs(outward) > 0)
    glancing = (outward.min() < 0) & (outward.max() > 0)
    return jnp.where(way, -room[1], room[0]), level | glancing


def _edge_crossing(
    first: Shape, first_axis: jax.Array, second: Shape, second_axis: jax.Array, normal: jax.Array
) -> jax.Array:
    """The point midway between the edges, along these axes, that face each other."""

    def middle_of_edge(box: Shape, axis: jax.Array, facing: jax.Array) -> jax.Array:
        corner = _sign(box.axes @ facing) * box.size
        return box.centre + jnp.where(jnp.arange(3) == axis, 0, corner) @ box.axes

    a, b = middle_of_edge(first, first_axis, normal), middle_of_edge(second, second_axis, -normal)
    u, v = _pick(first.axes, first_axis), _pick(second.axes, second_axis)
    across = jnp.cross(v, normal)
    along_u = (b - a) @ across / _nonzero(u @ across)
    u_reach, v_reach = _pick(first.size, first_axis), _pick(second.size, second_axis)
    a += u * jnp.clip(along_u, -u_reach, u_reach)
    b += v * jnp.clip((a - b) @ v, -v_reach, v_reach)
    return (a + b) / 2


def _face_overlap(
    flat: Shape, axis: jax.Array, outward: jax.Array, resting: Shape
) -> tuple[jax.Array, jax.Array]:
    """Heights and contact points at the corners of the part of `resting` above a face of `flat`.

    Each is where a side of its underside enters or leaves that face, or a corner of that face.
    """
    in_face = (axis + jnp.array([1, 2])) % 3
    frame, bounds = jnp.vstack([_pick(flat.axes, in_face), outward]), _pick(flat.size, in_face)
    origin = flat.centre + _pick(flat.size, axis) * outward
    tilt = resting.axes @ outward
    order = (jnp.abs(tilt).argmax() + jnp.arange(3)) % 3
    arms = _pick((-_sign(tilt) * resting.size)[:, None] * resting.axes, order) @ frame.T
    middle, spans = frame @ (resting.centre - origin) + arms[0], arms[1:]

    corners = middle + _SQUARE @ spans
    sides = jnp.roll(corners, -1, axis=0) - corners
    flush = bounds + _ROUNDING * (jnp.abs(sides[:, :2]) < _ROUNDING)  # Such a side is inside.
    hits = (jnp.stack([-flush, flush]) - corners[:, :2]) / _nonzero(sides[:, :2])
    enter, leave = jnp.maximum(hits.min(0).max(1), 0), jnp.minimum(hits.max(0).min(1), 1)

    (a, b), (c, d) = spans[:, :2]
    inverse = jnp.array([[d, -b], [-c, a]]) / _nonzero(a * d - b * c)
    beneath = (_SQUARE * bounds - middle[:2]) @ inverse

    on_sides = [corners + jnp.clip(share, 0, 1)[:, None] * sides for share in (enter, leave)]
    points = jnp.concatenate([*on_sides, middle + jnp.clip(beneath, -1, 1) @ spans])
    used = [
        enter < leave,
        (enter < leave) & (leave < _SHORT_OF_1),
        jnp.abs(beneath).max(1) < _SHORT_OF_1,
    ]
    height = jnp.where(jnp.concatenate(used), points[:, 2], APART)
    return height, origin + points * jnp.array([1, 1, 0.5]) @ frame
