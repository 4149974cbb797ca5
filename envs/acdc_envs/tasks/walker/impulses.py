"""Sequential impulses: each constraint in turn takes the impulse that would satisfy it alone."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Rows(NamedTuple):
    """Constraints, one in each row, on the speeds `jacobian` times the velocity, plus `offset`.

    An impulse of up to `cap`, plus `grip` times that of the row before, drives the speed to `aim`.
    Whatever it takes, the speed does not go against `stop`, which is 1, -1 or 0.
    """

    jacobian: jax.Array
    offset: Any = 0.0
    aim: Any = 0.0
    cap: Any = 0.0
    grip: Any = 0.0
    stop: Any = 0.0

    def filled(self) -> "Rows":
        """Return these rows with every scalar field broadcast to one entry for each row."""
        zeros = jnp.zeros(len(self.jacobian))
        return Rows(self.jacobian, *(field + zeros for field in self[1:]))

    def then(self, others: "Rows") -> "Rows":
        """Return these rows followed by `others`."""
        return Rows(*map(jnp.concatenate, zip(self.filled(), others.filled(), strict=True)))


def solve(
    rows: Rows, mobility: jax.Array, velocity: jax.Array, sweeps: int, guess: Any = 0.0
) -> tuple[jax.Array, jax.Array]:
    """Return `velocity` corrected to satisfy `rows`, and the impulse that each row applied.

    `mobility` is the inverse mass matrix. The solver starts from the impulses `guess`, and passes
    over the rows `sweeps` times.
    """
    rows = rows.filled()
    responses = rows.jacobian @ mobility
    couplings = responses @ rows.jacobian.T
    masses = 1 / jnp.maximum(jnp.diag(couplings), 1e-6)
    impulses = guess + jnp.zeros_like(masses)
    speeds = rows.offset + rows.jacobian @ velocity + impulses @ couplings
    impulses = _walkers_last(functools.partial(_sweep, sweeps))(
        speeds, impulses, couplings, masses, *rows[2:]
    )
    return velocity + impulses @ responses, impulses


def _sweep(sweeps: int, speeds: jax.Array, impulses: jax.Array, *rows: jax.Array) -> jax.Array:
    def relax(carry: tuple, row: tuple) -> tuple[tuple, jax.Array]:
        (speeds, before), (index, old, coupling, mass, aim, cap, grip, stop) = carry, row
        halting, most = old - mass * speeds[index], cap + grip * before
        driving = jnp.clip(halting + mass * aim, -most, most)
        new = jnp.where(stop * (halting - driving) > 0, halting, driving)
        return (speeds + coupling * (new - old), new), new

    def sweep_all(unroll: bool) -> jax.Array:
        def once(_: jax.Array, carry: tuple) -> tuple:
            each = jnp.arange(len(speeds)), carry[1], *rows
            return jax.lax.scan(relax, carry[0], each, unroll=unroll)

        return jax.lax.fori_loop(0, sweeps, once, ((speeds, impulses[0]), impulses))[1]

    # A GPU launches several kernels for each turn of a loop, and a CPU compiles loops sooner.
    return jax.lax.platform_dependent(
        cuda=lambda: sweep_all(True), default=lambda: sweep_all(False)
    )


def _walkers_last(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Make `vmap` append its axis, which `function` must broadcast over. It is thrice as fast."""
    mapped = jax.custom_batching.custom_vmap(function)

    @mapped.def_vmap
    def append_axis(size: int, is_mapped: list[bool], *arrays: jax.Array) -> tuple[jax.Array, bool]:
        moved = [
            jnp.moveaxis(array, 0, -1) if has_axis else jnp.repeat(array[..., None], size, -1)
            for array, has_axis in zip(arrays, is_mapped, strict=True)
        ]
        return jnp.moveaxis(mapped(*moved), -1, 0), True

    return mapped
