"""Exact sampling from a k-DPP (Kulesza and Taskar 2012, Algorithms 1, 7 and 8), in fixed shapes."""

import chex
import jax
import jax.numpy as jnp


def sample_k_dpp(kernel: jax.Array, count: int, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Draw `count` distinct indices of `kernel`. Return them, and the number k that are exact.

    k is the lesser of `count` and the kernel's numerical rank. The first k indices are a subset
    with probability proportional to its determinant. No larger subset has a determinant that
    rounding leaves intact, so the others are uniform among the rest.
    """
    chex.assert_shape(kernel, (len(kernel), len(kernel)))
    spectrum_key, item_key = jax.random.split(key)
    values, vectors = jnp.linalg.eigh(kernel)
    significant = values > len(kernel) * jnp.finfo(kernel.dtype).eps * values.max()
    k = jnp.minimum(jnp.sum(significant), count)
    log_values = jnp.log(jnp.where(significant, values, 0))
    chosen = _choose_eigenvectors(log_values, k, count, spectrum_key)
    projection = jnp.matmul(vectors * chosen, vectors.T, precision="highest")
    return _sample_projection(projection, k, count, item_key), k


def _choose_eigenvectors(
    log_values: jax.Array, k: jax.Array, most: int, key: jax.Array
) -> jax.Array:
    """A mask of k eigenvalues, with probability proportional to their product."""

    def extend(sums: jax.Array, log_value: jax.Array) -> tuple[jax.Array, jax.Array]:
        # sums[n] is the log of the nth elementary symmetric polynomial of the values so far.
        using = jnp.pad(sums[:-1], (1, 0), constant_values=-jnp.inf) + log_value
        sums = jnp.logaddexp(sums, using)
        return sums, using - sums

    def decide(wanted: jax.Array, turn: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        log_chances, luck = turn
        taken = luck < jnp.exp(log_chances[wanted])
        return wanted - taken, taken

    _, log_chances = jax.lax.scan(extend, jnp.full(most + 1, -jnp.inf).at[0].set(0), log_values)
    luck = jax.random.uniform(key, log_values.shape)
    return jax.lax.scan(decide, k, (log_chances, luck), reverse=True)[1]


def _sample_projection(
    projection: jax.Array, k: jax.Array, count: int, key: jax.Array
) -> jax.Array:
    """The chain rule: each item in proportion to the variance that those before it leave."""
    size = len(projection)

    def draw(carry: tuple, turn: tuple[jax.Array, jax.Array]) -> tuple[tuple, jax.Array]:
        (factors, variance, free), (number, luck) = carry, turn
        weights = jnp.where(free, jnp.where(number < k, jnp.maximum(variance, 0), 1), 0)
        cumulative = jnp.cumsum(weights)
        item = jnp.argmax((cumulative >= luck * cumulative.max()) & (weights > 0))
        residual = projection[item] - jnp.matmul(factors[:, item], factors, precision="highest")
        factor = jnp.where(number < k, residual * jax.lax.rsqrt(variance[item]), 0)
        carry = factors.at[number].set(factor), variance - factor**2, free.at[item].set(False)
        return carry, item

    start = jnp.zeros((count, size)), jnp.diagonal(projection), jnp.ones(size, bool)
    return jax.lax.scan(draw, start, (jnp.arange(count), jax.random.uniform(key, (count,))))[1]
