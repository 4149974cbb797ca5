"""Two repairs to the program that MJX traces, made so that no user has to set a flag."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax.extend.core import Literal, Primitive
from jax.interpreters import batching, mlir

Tree = TypeVar("Tree")
_ASSEMBLING = ("concatenate", "stack")

# The identity, which is an optimisation barrier only where the program is compiled for a CPU.
_cpu_barrier = Primitive("cpu_barrier")
_cpu_barrier.def_impl(lambda array: array)
_cpu_barrier.def_abstract_eval(lambda array: array)
batching.defvectorized(_cpu_barrier)
mlir.register_lowering(_cpu_barrier, lambda context, array: [array])
mlir.register_lowering(
    _cpu_barrier, mlir.lower_fun(jax.lax.optimization_barrier, multiple_results=False), "cpu"
)


def retrace(function: Callable[[Tree], Tree]) -> Callable[[Tree], Tree]:
    """Return a version of `function` that computes in full float32 and is safe to compile on a CPU.

    Recent GPUs multiply matrices in TF32 by default, and MJX's box collider asks for it by name.
    XLA's CPU compiler fuses a chain of rotations into one expression of exponential size, and can
    exhaust memory on it; a barrier wherever a vector is assembled keeps the links apart.
    """

    def repaired(tree: Tree) -> Tree:
        with jax.default_matmul_precision("highest"):
            traced = jax.make_jaxpr(function)(tree)
        program = traced.jaxpr
        inputs = [*traced.consts, *jax.tree.leaves(tree)]
        values = dict(zip([*program.constvars, *program.invars], inputs, strict=True))

        def read(variables: list) -> list:
            return [v.val if isinstance(v, Literal) else values[v] for v in variables]

        for equation in program.eqns:
            primitive, params = equation.primitive, dict(equation.params)
            if primitive.name == "dot_general":
                params["precision"] = (jax.lax.Precision.HIGHEST,) * 2
            with jax.named_scope(str(equation.source_info.name_stack) or "physics"):
                result = primitive.bind(*read(equation.invars), **primitive.get_bind_params(params))
            if primitive.name in _ASSEMBLING:
                result = _cpu_barrier.bind(result)
            results = result if primitive.multiple_results else [result]
            values.update(zip(equation.outvars, results, strict=True))
        return jax.tree.unflatten(jax.tree.structure(tree), read(program.outvars))

    return repaired
