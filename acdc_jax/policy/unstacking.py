"""A traced function without JAX's `stack` and `unstack`, which jax2onnx 0.13 cannot convert."""

from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from acdc_envs.physics.jaxprs import interpret


def run_without_stacks(traced: ClosedJaxpr, *arguments: jax.Array) -> list[jax.Array]:
    """Return the outputs of `traced` on `arguments`, with joins and slices in place of stacks."""
    return interpret(traced, arguments, _apply)


def _apply(equation: JaxprEqn, inputs: list[Any]) -> Any:
    primitive, params = equation.primitive, equation.params
    if primitive.name == "jit":
        return run_without_stacks(params["jaxpr"], *inputs)
    if primitive.name == "stack":
        axis = params["axis"]
        return jax.lax.concatenate([jax.lax.expand_dims(x, [axis]) for x in inputs], axis)
    if primitive.name == "unstack":
        (whole,), axis = inputs, params["axis"]
        return [jax.lax.index_in_dim(whole, n, axis, False) for n in range(whole.shape[axis])]
    return primitive.bind(*inputs, **primitive.get_bind_params(params))
