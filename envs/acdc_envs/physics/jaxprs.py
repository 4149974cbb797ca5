"""Running a traced program one equation at a time, so that a caller can rewrite each."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal


def interpret(
    program: ClosedJaxpr, inputs: Sequence[Any], apply: Callable[[JaxprEqn, list[Any]], Any]
) -> list[Any]:
    """Return the outputs of `program`, where `apply(equation, operands)` stands for each `bind`."""
    variables = [*program.jaxpr.constvars, *program.jaxpr.invars]
    values = dict(zip(variables, [*program.consts, *inputs], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [one.val if isinstance(one, Literal) else values[one] for one in variables]

    for equation in program.jaxpr.eqns:
        results = apply(equation, read(equation.invars))
        results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return read(program.jaxpr.outvars)
