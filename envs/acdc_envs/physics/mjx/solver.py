"""MuJoCo's constraint problem for pyramidal cones, by Newton's method.

The acceleration a minimises a convex cost whose gradient is M·a − τ − Jᵀ·f, where f holds the
forces of the constraint rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.physics.mjx.rows import Rows
from acdc_envs.physics.mjx.worlds import stored

# Up to this many iterations all run. Stopping early would make a GPU wait for its host after each.
MOST_FIXED_ITERATIONS = 10


class Point(NamedTuple):
    """An acceleration a with what follows from it, or the rates at which those move on a line."""

    acceleration: jax.Array
    excess: jax.Array  # M·a − τ
    errors: list[jax.Array]  # Along the directions of each group of rows.


class Problem(NamedTuple):
    """The mass matrix M, the unconstrained force τ, the joints' velocity, and groups of rows."""

    mass: jax.Array
    force: jax.Array
    velocity: jax.Array
    groups: Sequence[Rows]

    def at(self, acceleration: jax.Array) -> Point:
        """Return the `Point` of `acceleration`."""
        errors = [rows.error(acceleration, self.velocity) for rows in self.groups]
        return Point(acceleration, self.mass @ acceleration - self.force, errors)

    def rates(self, direction: jax.Array) -> Point:
        """Return the rates at which a `Point` moves when its acceleration goes in `direction`."""
        errors = [rows.along(direction) for rows in self.groups]
        return Point(direction, self.mass @ direction, errors)


def cholesky_solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solve `matrix` · x = `vector` for x. `matrix` must be symmetric and positive definite."""
    # The libraries store columns, so the transpose needs no copy.
    factor = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector)


@jax.named_scope("solve")
def solve(
    problem: Problem, start: jax.Array, iterations: int, search_steps: int, tolerance: float
) -> jax.Array:
    """Return the acceleration that solves `problem`.

    Newton's method begins at `start` and takes up to `iterations` steps, each with a line search of
    `search_steps`. It stops early, at `tolerance`, only if `iterations` exceeds
    `MOST_FIXED_ITERATIONS`.
    """

    def improve(point: Point) -> tuple[Point, jax.Array]:
        descent, hessian = -point.excess, problem.mass
        for rows, error in zip(problem.groups, point.errors, strict=True):
            pull = rows.force(error)
            descent += rows.joint_force(pull)
            hessian += rows.gram(stored(rows.weights(pull)))
        rates = problem.rates(cholesky_solve(hessian, descent))
        step = line_search(problem.groups, point, rates, search_steps)
        moved = jax.tree.map(lambda now, rate: now + step * rate, point, rates)
        return moved, step * (rates.acceleration @ descent) / 2

    point = problem.at(start)
    if iterations <= MOST_FIXED_ITERATIONS:
        return jax.lax.fori_loop(0, iterations, lambda _, now: improve(now)[0], point).acceleration
    least_gain = tolerance * jnp.trace(problem.mass)
    return jax.lax.while_loop(
        lambda carry: (carry[0] < iterations) & (carry[2] > least_gain),
        lambda carry: (carry[0] + 1, *improve(carry[1])),
        (jnp.array(0), point, jnp.array(jnp.inf)),
    )[1].acceleration


def cheaper_start(problem: Problem, warm: jax.Array, unconstrained: jax.Array) -> jax.Array:
    """Return the cheaper of the accelerations `warm` and `unconstrained`, where MuJoCo starts."""

    def cost(point: Point) -> jax.Array:
        total = (point.acceleration - unconstrained) @ point.excess / 2
        for rows, error in zip(problem.groups, point.errors, strict=True):
            pull = rows.force(error)
            give = jnp.where(pull == 0, 0, pull / rows.springs.stiffness)
            total -= jnp.sum(pull * (rows.for_rows(error) + give / 2))
        return total

    return jnp.where(cost(problem.at(warm)) < cost(problem.at(unconstrained)), warm, unconstrained)


def line_search(groups: Sequence[Rows], point: Point, rates: Point, steps: int) -> jax.Array:
    """Return a step of nearly least cost from `point`, along the line that `rates` describes.

    The cost's slope rises along the line. Newton's method seeks its root in `steps` steps from a
    step of 1, and halves the bracket around the root whenever it would leave it.
    """
    low, high, step = jnp.zeros(()), jnp.array(jnp.inf), jnp.ones(())
    for _ in range(steps):
        slopes = [rates.acceleration * (point.excess + step * rates.excess)]
        curvatures = [rates.acceleration * rates.excess]
        for rows, error, rate in zip(groups, point.errors, rates.errors, strict=True):
            pull, of_rows = rows.force(error + step * rate), rows.for_rows(rate)
            slopes.extend(jnp.atleast_2d(-pull * of_rows))
            curvatures.extend(jnp.atleast_2d(rows.weights(pull) * of_rows * of_rows))
        slope, curvature = _total(slopes), _total(curvatures)
        low, high = jnp.where(slope < 0, step, low), jnp.where(slope < 0, high, step)
        step -= slope / jnp.maximum(curvature, 1e-30)  # It underflows once all is at rest.
        step = jnp.where((low <= step) & (step <= high), step, (low + high) / 2)
    return step


def _total(vectors: list[jax.Array]) -> jax.Array:
    """The sum of all entries, in one reduction, since a GPU launches a kernel for each."""
    longest = max(map(len, vectors))
    return jnp.sum(sum(jnp.pad(vector, (0, longest - len(vector))) for vector in vectors))
