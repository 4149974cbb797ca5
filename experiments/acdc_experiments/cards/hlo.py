"""Reading the text of an optimised HLO module, XLA's form of a compiled program."""

import math
import re
from typing import NamedTuple

_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][a-z0-9-]*)\((.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_CALLED = re.compile(r"(?:calls|body|to_apply|(?:true|false)_computation)=%([\w.-]+)")
_NO_SCOPE = re.compile(
    r"while|body|body_pred|cond|branch_\d+_fun|closed_call|eval_jaxpr|physics|.*->.*|"
)


class Instruction(NamedTuple):
    """One operation of an HLO module. `details` is the text that follows its opening bracket."""

    name: str
    opcode: str
    size: int  # Of its result, in bytes.
    details: str

    @property
    def operands(self) -> list[str]:
        """The names of the instructions whose results this one takes."""
        return re.findall(r"%([\w.-]+)", self.details.partition(")")[0])

    @property
    def called(self) -> list[str]:
        """The names of the computations that this instruction runs, without a loop's condition."""
        if branches := re.search(r"branch_computations=\{(.*?)\}", self.details):
            return re.findall(r"%([\w.-]+)", branches[1])
        return _CALLED.findall(self.details)

    @property
    def trip_count(self) -> int | None:
        """The number of iterations of this loop, or None if the compiler does not know it."""
        found = re.search(r'"known_trip_count":\{"n":"(\d+)"', self.details)
        return int(found[1]) if found else None

    @property
    def scopes(self) -> tuple[str, ...]:
        """The `jax.named_scope`s around this instruction's source, the outermost first."""
        source = re.search(r'op_name="([^";]*)/', self.details)
        # Transformations wrap the names: vmap(update), but jit(a_function).
        path = re.sub(r"jit\([^)]*\)|\w+\(|\)", "", source[1] if source else "").split("/")
        return tuple(part for part in path if not _NO_SCOPE.fullmatch(part))


Computation = dict[str, Instruction]


class Module(NamedTuple):
    """A compiled program: its computations by name, and the name of the one that runs first."""

    computations: dict[str, Computation]
    entry: str


def parse(text: str) -> Module:
    """Return the computations in `text`, each with its instructions by name and in order."""
    computations: dict[str, Computation] = {}
    current: Computation = {}
    entry = ""
    for line in text.splitlines():
        if heading := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
            current = computations[heading[2]] = {}
            entry = heading[2] if heading[1] else entry
        elif found := _INSTRUCTION.match(line):
            name, shape, opcode, details = found.groups()
            current[name] = Instruction(name, opcode, _size(shape), details)
    return Module(computations, entry)


def _size(shape: str) -> int:
    return sum(
        math.prod(map(int, filter(None, sizes.split(",")))) * int(bits or 8) // 8
        for bits, sizes in _ARRAY.findall(shape)
    )
