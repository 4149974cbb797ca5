"""A traced function without JAX's `stack` and `unstack`, which jax2onnx 0.13 cannot convert."""

from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal


def run_without_stacks(traced: ClosedJaxpr, *arguments: jax.Array) -> list[jax.Array]:
    """Return the outputs of `traced` on `arguments`, with joins and slices in place of stacks."""
    program = traced.jaxpr
    inputs = [*program.constvars, *program.invars]
    values: dict[Any, Any] = dict(zip(inputs, [*traced.consts, *arguments], strict=True))

    def read(variables: Any) -> list[Any]:
        return [one.val if isinstance(one, Literal) else values[one] for one in variables]

    for equation in program.eqns:
        outputs = _apply(equation, read(equation.invars))
        values.update(zip(equation.outvars, outputs, strict=True))
    return read(program.outvars)


def _apply(equation: JaxprEqn, inputs: list[Any]) -> list[jax.Array]:
    primitive, params = equation.primitive, equation.params
    if primitive.name == "jit":
        return run_without_stacks(params["jaxpr"], *inputs)
    if primitive.name == "stack":
        axis = params["axis"]
        return [jax.lax.concatenate([jax.lax.expand_dims(x, [axis]) for x in inputs], axis)]
    if primitive.name == "unstack":
        (whole,), axis = inputs, params["axis"]
        return [jax.lax.index_in_dim(whole, n, axis, False) for n in range(whole.shape[axis])]
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(params))
    return outputs if primitive.multiple_results else [outputs]
