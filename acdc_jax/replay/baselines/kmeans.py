"""k-means in fixed shapes: k-means++ seeding, Lloyd's iterations, the best of several starts."""

import chex
import jax
import jax.numpy as jnp

_STARTS = 10
_ITERATIONS = 25


def nearest_centre(points: jax.Array, centres: jax.Array) -> jax.Array:
    """Return, for each of `points`, the index of the nearest of `centres`."""
    return _squared_distances(points, centres).argmin(axis=1)


def k_means(points: jax.Array, count: int, key: jax.Array) -> jax.Array:
    """Cluster `points` [points, size], and return `count` centres: the best of ten starts."""
    chex.assert_rank(points, 2)

    def improve(_: int, centres: jax.Array) -> jax.Array:
        belongs = nearest_centre(points, centres) == jnp.arange(count)[:, None]
        sums, sizes = jnp.sum(belongs[..., None] * points, axis=1), belongs.sum(1, keepdims=True)
        return jnp.where(sizes > 0, sums / sizes, centres)

    def fit(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        centres = jax.lax.fori_loop(0, _ITERATIONS, improve, _seed(points, count, key))
        return centres, _squared_distances(points, centres).min(axis=1).sum()

    fits, costs = jax.vmap(fit)(jax.random.split(key, _STARTS))
    return fits[costs.argmin()]


def _seed(points: jax.Array, count: int, key: jax.Array) -> jax.Array:
    def pick(gaps: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        centre = jax.random.choice(key, points, p=jnp.where(jnp.isinf(gaps), 1, gaps))
        return jnp.minimum(gaps, _squared_distances(points, centre[None])[:, 0]), centre

    return jax.lax.scan(pick, jnp.full(len(points), jnp.inf), jax.random.split(key, count))[1]


def _squared_distances(points: jax.Array, centres: jax.Array) -> jax.Array:
    return jnp.sum(jnp.square(points[:, None] - centres), axis=-1)
