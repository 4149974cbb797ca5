"""A small dense linear system in one Pallas kernel, for the setting `fused_solver`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas
from jax.experimental.pallas import triton


def fused_solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Return x in `matrix` · x = `vector`, for a symmetric positive-definite `matrix`.

    One Pallas kernel does the work. Away from an NVIDIA GPU, Pallas interprets that kernel.
    """
    size = len(vector)
    # Triton's blocks are powers of two. The padding is an identity, and solves to zero.
    extra = pallas.next_power_of_2(size) - size
    matrix = jnp.pad(matrix, (0, extra)) + np.diag(np.arange(size + extra) >= size)
    vector = jnp.pad(vector, (0, extra))
    call = functools.partial(
        pallas.pallas_call,
        functools.partial(_eliminate, pivots=size),
        jax.ShapeDtypeStruct(vector.shape, vector.dtype),
    )
    on_a_gpu = call(compiler_params=triton.CompilerParams(num_warps=1), name="fused_solve")
    solution = jax.lax.platform_dependent(
        matrix, vector, cuda=on_a_gpu, default=call(interpret=True)
    )
    return solution[:size]


def _eliminate(matrix_ref: Any, vector_ref: Any, solution_ref: Any, *, pivots: int) -> None:
    """Gauss-Jordan elimination, which such a matrix allows without exchanging rows."""
    index = jnp.arange(vector_ref.shape[0])

    def clear_column(pivot: jax.Array, system: tuple) -> tuple[jax.Array, jax.Array]:
        (matrix, vector), chosen = system, index == pivot
        # Triton cannot index an array that is in registers, so masked sums pick from it.
        column = jnp.where(chosen[None], matrix, 0).sum(1)
        scale = 1 / jnp.where(chosen, column, 0).sum()
        row = jnp.where(chosen[:, None], matrix, 0).sum(0) * scale
        value = jnp.where(chosen, vector, 0).sum() * scale
        matrix = jnp.where(chosen[:, None], row[None], matrix - column[:, None] * row[None])
        return matrix, jnp.where(chosen, value, vector - column * value)

    system = matrix_ref[...], vector_ref[...]
    solution_ref[...] = jax.lax.fori_loop(0, pivots, clear_column, system)[1]
