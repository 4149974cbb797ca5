"""Mapping one world's physics over many, with the worlds along the last axis of every array.

`jax.vmap` puts them first. The innermost axis then has three or four entries, which fill neither a
CPU's vector registers nor a GPU's memory lanes, and every small product is a kernel of its own.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import batching, mlir

from acdc_envs.physics.jaxprs import interpret

# Any operation that is not named here still works, through `jax.vmap`.
_ELEMENTWISE = {
    "abs", "add", "and", "atan2", "clamp", "convert_element_type", "copy", "cos", "div", "eq", "ge",
    "gt", "integer_pow", "is_finite", "le", "lt", "max", "min", "mul", "ne", "neg", "not", "or",
    "pow", "rem", "rsqrt", "select_n", "sign", "sin", "sqrt", "square", "sub",
}  # fmt: skip
_FOLDS = {
    "reduce_sum": jnp.add,
    "reduce_max": jnp.maximum,
    "reduce_min": jnp.minimum,
    "reduce_or": jnp.logical_or,
    "reduce_and": jnp.logical_and,
}
# These name the axes that they act on, and leave a further one alone.
_ALONG_AXES = {*_FOLDS, "argmax", "argmin", "concatenate", "split", "squeeze", "stack", "unstack"}
# Sums of up to this many terms are written out, which XLA fuses with their neighbours.
_FEW = 6


def map_worlds(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return what `jax.vmap(function)` would, with every matrix product in full float32.

    Recent GPUs multiply matrices in TF32 by default, which is too coarse for contacts.
    """

    def mapped(tree: Any) -> Any:
        worlds = len(jax.tree.leaves(tree)[0])
        one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), tree)
        with jax.default_matmul_precision("highest"):
            program, shapes = jax.make_jaxpr(function, return_shape=True)(one)
        inputs = [jnp.moveaxis(leaf, 0, -1) for leaf in jax.tree.leaves(tree)]
        results = jax.tree.unflatten(jax.tree.structure(shapes), _run(program, inputs, worlds))
        return jax.tree.map(
            lambda result, shape: jnp.moveaxis(_spread(result, shape, worlds), -1, 0),
            results,
            shapes,
        )

    return mapped


def worlds_first(work: Callable[[], jax.Array]) -> jax.Array:
    """Return `work()`, which `map_worlds` will leave to `jax.vmap`.

    That suits work on whole matrices, each of which the libraries want in one piece of memory.
    """

    def worlds_first() -> jax.Array:
        return work()

    return jax.jit(worlds_first)()


def stored(array: jax.Array) -> jax.Array:
    """Return `array`, which a CPU then computes only once.

    XLA's CPU compiler otherwise repeats its whole expression for each use, and a chain of rotations
    grows exponentially. It fuses through a plain optimisation barrier, but not through a branch.
    """
    return _stored.bind(array)


def _through_a_branch(array: jax.Array) -> jax.Array:
    always = jax.lax.optimization_barrier(True)
    return jax.lax.cond(always, lambda: array, lambda: jnp.zeros_like(array))


_stored = Primitive("stored")
_stored.def_impl(lambda array: array)
_stored.def_abstract_eval(lambda array: array)
batching.defvectorized(_stored)
mlir.register_lowering(_stored, lambda context, array: [array])
mlir.register_lowering(_stored, mlir.lower_fun(_through_a_branch, multiple_results=False), "cpu")


def _run(program: Any, inputs: Sequence[Any], worlds: int) -> list[Any]:
    """A value that differs between worlds has one axis more than its variable in `program`."""

    def apply(equation: JaxprEqn, operands: list[Any]) -> Any:
        with jax.named_scope(str(equation.source_info.name_stack) or "physics"):
            return _apply(equation, operands, worlds)

    return interpret(program, inputs, apply)


def _apply(equation: JaxprEqn, operands: list[Any], worlds: int) -> Any:
    primitive, name, params = equation.primitive, equation.primitive.name, dict(equation.params)
    shapes: list[Any] = [variable.aval for variable in equation.invars]
    varies = [jnp.ndim(one) > shape.ndim for one, shape in zip(operands, shapes, strict=True)]
    if name == "dot_general":  # MJX's box collider asks for TF32 by name.
        params["precision"] = (jax.lax.Precision.HIGHEST,) * 2

    def bind(*operands: Any, **changes: Any) -> Any:
        return primitive.bind(*operands, **primitive.get_bind_params(params | changes))

    if not any(varies):
        return bind(*operands)
    if name == "jit" and params["name"] != worlds_first.__name__:
        return _run(params["jaxpr"], operands, worlds)
    if name in ("gather", "jit"):  # Both read their operands out of order.
        operands = [
            stored(one) if mapped else one for one, mapped in zip(operands, varies, strict=True)
        ]
    if written_out := _written_out(name, params, shapes):
        (result,) = _run(jax.make_jaxpr(written_out)(*shapes), operands, worlds)
        return stored(result) if name in _FOLDS else result
    if name in _ELEMENTWISE | _ALONG_AXES:
        spread = [_spread(*one, worlds) for one in zip(operands, shapes, strict=True)]
        return bind(*(jnp.broadcast_arrays(*spread) if name in _ELEMENTWISE else spread))
    if not any(varies[1:]) and (changes := _with_last_axis(equation, worlds)):
        return bind(*operands, **changes)
    return jax.vmap(bind, [-1 if mapped else None for mapped in varies], -1)(*operands)


def _written_out(name: str, params: dict[str, Any], shapes: list[Any]) -> Callable | None:
    """The same operation in elementwise terms, if it is a product or a reduction of a few."""
    if name == "dot_general":
        (summed, _), _ = numbers = params["dimension_numbers"]
        if math.prod(shapes[0].shape[axis] for axis in summed) <= _FEW:
            return functools.partial(_multiply_and_sum, numbers)
    elif name in _FOLDS and len(params["axes"]) == 1:
        (axis,) = params["axes"]
        if 0 < shapes[0].shape[axis] <= _FEW:
            terms = range(shapes[0].shape[axis])
            return lambda array: functools.reduce(
                _FOLDS[name], [jax.lax.index_in_dim(array, term, axis, False) for term in terms]
            )
    return None


def _multiply_and_sum(numbers: Any, left: jax.Array, right: jax.Array) -> jax.Array:
    def arranged(array: jax.Array, summed: Sequence[int], batch: Sequence[int]) -> jax.Array:
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        return array.transpose(*summed, *batch, *free)

    left, right = map(arranged, (left, right), *numbers)
    summed, shared = len(numbers[0][0]), len(numbers[0][0]) + len(numbers[1][0])
    wide = jnp.expand_dims(left, range(left.ndim, left.ndim + right.ndim - shared))
    return (wide * jnp.expand_dims(right, range(shared, left.ndim))).sum(tuple(range(summed)))


def _with_last_axis(equation: JaxprEqn, worlds: int) -> dict[str, Any] | None:
    """The parameters that change when the first operand gains the worlds' axis, if known."""
    params = equation.params
    result: Any = equation.outvars[0].aval
    match equation.primitive.name:
        case "broadcast_in_dim":
            placed = (*params["broadcast_dimensions"], result.ndim)
            return {"shape": (*params["shape"], worlds), "broadcast_dimensions": placed}
        case "reshape" if params["dimensions"] is None:
            return {"new_sizes": (*params["new_sizes"], worlds)}
        case "transpose":
            return {"permutation": (*params["permutation"], result.ndim)}
        case "slice":
            return {
                "start_indices": (*params["start_indices"], 0),
                "limit_indices": (*params["limit_indices"], worlds),
                "strides": params["strides"] and (*params["strides"], 1),
            }
        case "pad":
            return {"padding_config": (*params["padding_config"], (0, 0, 0))}
        case "gather":
            numbers = params["dimension_numbers"]
            kept = (*numbers.offset_dims, result.ndim)
            return {
                "dimension_numbers": numbers._replace(offset_dims=kept),
                "slice_sizes": (*params["slice_sizes"], worlds),
            }
    return None


def _spread(value: Any, shape: Any, worlds: int) -> jax.Array:
    """`value` with the worlds' axis. `shape` describes it in one world."""
    if jnp.ndim(value) > shape.ndim:
        return value
    return jax.lax.broadcast_in_dim(value, (*shape.shape, worlds), range(shape.ndim))
