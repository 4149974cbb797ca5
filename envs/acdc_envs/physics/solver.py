"""MuJoCo's constraint problem for pyramidal cones, by Newton's method with an exact line search.

The acceleration a minimises a convex cost whose gradient is M·a − τ − Jᵀ·f, where each row's force
is f = clip(−D·(J·a − reference), lowest, highest).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Up to this many iterations all run. Stopping early would make a GPU wait for its host after each.
MOST_FIXED_ITERATIONS = 10


class Rows(NamedTuple):
    """The solver's constraints, one in each row, with the bounds on their forces.

    An equality's force has no bounds, and the force of a contact or a limit only pushes.
    """

    jacobian: jax.Array
    stiffness: jax.Array  # MuJoCo's D.
    reference: jax.Array  # Its aref.
    lowest: np.ndarray
    highest: np.ndarray

    def force(self, error: jax.Array) -> jax.Array:
        """Return each row's force, given `error`, which is its acceleration minus its reference."""
        return jnp.clip(-self.stiffness * error, self.lowest, self.highest)


def cholesky_solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solve `matrix` · x = `vector` for x with the platform's libraries.

    `matrix` must be symmetric and positive definite.
    """
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), vector)


@jax.named_scope("solve")
def solve(
    mass: jax.Array,
    force: jax.Array,
    rows: Rows,
    start: jax.Array,
    iterations: int,
    tolerance: float,
) -> jax.Array:
    """Return the acceleration under the unconstrained `force` and the constraint `rows`.

    `mass` is the mass matrix. Newton's method begins at `start` and takes up to `iterations` steps.
    It stops early, at `tolerance`, only if `iterations` exceeds `MOST_FIXED_ITERATIONS`.
    """

    def improve(acceleration: jax.Array) -> tuple[jax.Array, jax.Array]:
        error = rows.jacobian @ acceleration - rows.reference
        pull = rows.force(error)
        gradient = mass @ acceleration - force - pull @ rows.jacobian
        weights = rows.stiffness * ((rows.lowest < pull) & (pull < rows.highest))
        hessian = mass + jnp.einsum("ri,rj->ij", weights[:, None] * rows.jacobian, rows.jacobian)
        direction = -cholesky_solve(hessian, gradient)
        slope, curvature = direction @ gradient, direction @ (mass @ direction)
        step = line_search(rows, error, rows.jacobian @ direction, slope, curvature)
        return acceleration + step * direction, -step * slope / 2

    if iterations <= MOST_FIXED_ITERATIONS:
        return jax.lax.fori_loop(0, iterations, lambda _, now: improve(now)[0], start)
    least_gain = tolerance * jnp.trace(mass)
    return jax.lax.while_loop(
        lambda carry: (carry[0] < iterations) & (carry[2] > least_gain),
        lambda carry: (carry[0] + 1, *improve(carry[1])),
        (jnp.array(0), start, jnp.array(jnp.inf)),
    )[1]


def cheaper_start(
    mass: jax.Array, rows: Rows, warm: jax.Array, unconstrained: jax.Array
) -> jax.Array:
    """Return the cheaper of the accelerations `warm` and `unconstrained`, where MuJoCo starts."""

    def cost(acceleration: jax.Array) -> jax.Array:
        error, change = rows.jacobian @ acceleration - rows.reference, acceleration - unconstrained
        pull = rows.force(error)
        return change @ mass @ change / 2 - jnp.sum(pull * (error + pull / rows.stiffness / 2))

    return jnp.where(cost(warm) < cost(unconstrained), warm, unconstrained)


def line_search(
    rows: Rows, error: jax.Array, rate: jax.Array, slope: jax.Array, curvature: jax.Array
) -> jax.Array:
    """Return the step of least cost, along a line on which the rows' `error` changes at `rate`.

    `slope` is the cost's at the start, and `curvature` that of the mass alone. The slope rises, and
    is linear between the steps at which a force meets a bound, so all of those are tried at once.
    """
    furthest = jnp.where(slope < 0, -slope / curvature, 0)
    knots = [jnp.stack([jnp.zeros(()), furthest])]
    for bound in (rows.lowest, rows.highest):
        (bounded,) = np.nonzero(np.isfinite(bound))
        meeting = -bound[bounded] / rows.stiffness[bounded] - error[bounded]
        knots.append(jnp.where(rate[bounded] == 0, 0, meeting / rate[bounded]))
    steps = jnp.concatenate(knots).clip(0, furthest)
    change = rows.force(error + steps[:, None] * rate) - rows.force(error)
    slopes = slope + steps * curvature - change @ rate

    falls = slopes <= 0
    low, low_slope = steps.max(where=falls, initial=0), slopes.max(where=falls, initial=-jnp.inf)
    high = steps.min(where=~falls, initial=jnp.inf)
    high_slope = slopes.min(where=~falls, initial=jnp.inf)
    between = low + (high - low) * low_slope / (low_slope - high_slope)
    return jnp.where(jnp.isfinite(between), between, low)
