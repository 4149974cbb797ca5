"""Where one convex part meets one box of the terrain. Outlines run anticlockwise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.tasks.walker.plane import dot

# Box2D's: shapes touch within `SKIN`, rest `SLOP` deeper, and are stopped at `SLOP` apart.
SKIN, SLOP = 0.02, 0.005


class Touch(NamedTuple):
    """The points at which a part meets the terrain, with the normal and the distance at each."""

    point: jax.Array
    normal: jax.Array  # Out of the terrain.
    distance: jax.Array


def distance(part: jax.Array, box: jax.Array) -> jax.Array:
    """Return the gap between the outlines `part` and `box`, which is negative if they overlap.

    It is measured along the normal of the face that separates them most.
    """
    return jnp.maximum(_heights(box, part).min(1).max(), _heights(part, box).min(1).max())


def touches(part: jax.Array, box: jax.Array) -> Touch:
    """Return two contact points between the outlines `part` and `box`.

    They are the ends of the edge nearest to the face that separates the outlines most, cut to the
    width of that face.
    """
    from_box, from_part = _heights(box, part).min(1), _heights(part, box).min(1)
    on_part = from_part.max() > from_box.max() + SLOP / 10
    owner, other = jnp.where(on_part, part, box), jnp.where(on_part, box, part)
    start, end = _edge(owner, jnp.where(on_part, from_part, from_box))
    along = (end - start) / jnp.abs(end - start)
    # In the face's frame: it lies along the real axis, with its shape above.
    other = (other - start) * along.conj()
    first, second = _edge(other, _normals(other).imag)
    reach = jnp.array([first.real, second.real]).clip(-SKIN, jnp.abs(end - start) + SKIN)
    gaps = -first.imag - (reach - first.real) * (second - first).imag / (second - first).real
    # Beside the face altogether, both ends were cut to one point.
    return Touch(
        start + along * jax.lax.complex(reach, -gaps / 2),
        jnp.full(2, jnp.where(on_part, 1j, -1j) * along),
        jnp.where(reach[0] == reach[1], jnp.inf, gaps),
    )


def time_of_impact(before: jax.Array, after: jax.Array, box: jax.Array) -> jax.Array:
    """Return the share of a part's move at which it comes within `SLOP` of `box`, or 1 if never.

    `before` and `after` are the part's outlines at the start and the end of the move.
    """

    def sweep(start: jax.Array, end: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        crossing = jnp.where(end < SLOP, (start - SLOP) / (start - end), 1)
        entered = jnp.where(start > SLOP, crossing, 0).min(1).max()
        return entered, start.min(1).max(), end.min(1).max()

    by_box = sweep(_heights(box, before), _heights(box, after))
    by_part = sweep(_heights(before, box), _heights(after, box))
    time, first, last = map(jnp.maximum, by_box, by_part)
    return jnp.where((first > 0) & (last < 0.75 * SLOP), time, 1)


def _normals(outline: jax.Array) -> jax.Array:
    edges = jnp.roll(outline, -1) - outline
    return -1j * edges * jax.lax.rsqrt(dot(edges, edges))


def _heights(outline: jax.Array, corners: jax.Array) -> jax.Array:
    """[faces, corners]: how far each corner is outside each face."""
    return dot(_normals(outline)[:, None], corners - outline[:, None])


def _edge(outline: jax.Array, merit: jax.Array) -> tuple[jax.Array, jax.Array]:
    best = merit.argmax()
    return outline[best], outline[(best + 1) % len(outline)]
