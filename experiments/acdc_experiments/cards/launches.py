"""The launches, host waits and memory traffic that a compiled program asks of a GPU."""

import collections
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from acdc_experiments.cards.hlo import Computation, Instruction, Module
from acdc_experiments.rows import grouped

# These only name memory that is already there.
_FREE = (
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "after-all",
    "opt-barrier",
)
_READS_A_PART = ("gather", "dynamic-slice", "slice")
# With the place, among the operands, of what is written.
_WRITES_A_PART = {"scatter": -1, "dynamic-update-slice": 1}


class Work(NamedTuple):
    """Counts of a GPU's launches, the host's waits for the GPU, and the bytes moved.

    A launch is a kernel, a copy or a library call.
    """

    launches: float = 0
    host_waits: float = 0
    bytes: float = 0

    def times(self, factor: float) -> "Work":
        """Return this work done `factor` times."""
        return Work(*(factor * amount for amount in self))

    def rounded(self) -> dict[str, float]:
        """Return the counts by name, to one decimal. Waits round up, so that none is hidden."""
        waits = math.ceil(round(10 * self.host_waits, 9)) / 10
        return {name: round(n, 1) for name, n in self._asdict().items()} | {"host_waits": waits}


class Event(NamedTuple):
    """One instruction's work, how often it runs, and the loops that it stands in."""

    name: str
    scopes: tuple[str, ...]
    once: Work
    repeats: int
    loops: tuple["Loop", ...]


class Loop(NamedTuple):
    """A `while` instruction, and how often the program enters it."""

    instruction: Instruction
    starts: int


def events(module: Module) -> list[Event]:
    """Return the work of the program `module`, as an event for each instruction that does any.

    A conditional counts as its longest branch, and a loop of unknown length as one iteration. Each
    of those two costs a host wait, since the host must learn what to launch next.
    """

    def walk(name: str, around: tuple, repeats: int, loops: tuple) -> Iterator[Event]:
        computation = module.computations[name]
        for one in computation.values():
            # What XLA adds, such as a copy, belongs to the loop or branch that it stands in.
            scopes = one.scopes or around
            if one.opcode == "while":
                turns, inside = one.trip_count, (*loops, Loop(one, repeats))
                if turns is None:
                    yield Event(one.name, scopes, Work(1, 1), repeats, inside)
                yield from walk(one.called[0], scopes, repeats * (turns or 1), inside)
            elif one.opcode in ("conditional", "call"):
                if one.opcode == "conditional":
                    yield Event(one.name, scopes, Work(0, 1), repeats, loops)
                branches = [list(walk(branch, scopes, repeats, loops)) for branch in one.called]
                yield from max(branches, key=total)
            elif one.opcode not in _FREE and not one.opcode.endswith("-done"):
                calls_host = one.opcode == "custom-call" and "python" in one.details.split('"')[1]
                work = Work(1, calls_host, _traffic(module, computation, one))
                yield Event(one.name, scopes, work, repeats, loops)

    return list(walk(module.entry, (), 1, ()))


def total(some: Iterable[Event]) -> Work:
    """Return the summed work of the events in `some`, with their repeats."""
    return Work(*map(sum, zip(*(event.once.times(event.repeats) for event in some), strict=True)))


def by_scope(some: Iterable[Event]) -> dict[str, Work]:
    """Return the summed work of `some` events by outermost named scope, most launches first."""
    groups = grouped(some, lambda event: event.scopes[0] if event.scopes else "other")
    totals = {scope: total(group) for scope, group in groups.items()}
    return dict(sorted(totals.items(), key=lambda item: item[1], reverse=True))


def in_one_pass(some: Iterable[Event], scope: str) -> list[Event]:
    """Return the events of `some` in the loops under `scope`, for one whole run of each loop.

    The events' scopes then begin below that one.
    """
    found = []
    for event in some:
        if loop := next((one for one in event.loops if scope in one.instruction.scopes), None):
            below = event.scopes[event.scopes.index(scope) + 1 :] if scope in event.scopes else ()
            found.append(event._replace(scopes=below, repeats=event.repeats // loop.starts))
    return found


def _traffic(module: Module, computation: Computation, one: Instruction) -> int:
    """The bytes read and written, with a part of an array counted as that part."""
    inner = module.computations[one.called[0]] if one.opcode == "fusion" else None
    if inner is None:
        inputs = [computation[name] for name in one.operands]
        inner = {part.name: part._replace(opcode="parameter") for part in inputs} | {one.name: one}
    users = collections.defaultdict(list)
    for part in inner.values():
        for name in part.operands if part.opcode != "parameter" else ():
            users[name].append(part)

    def read(array: Instruction) -> int:
        amount = 0
        for user in users[array.name]:
            is_indexed = user.operands[0] == array.name
            if user.opcode in ("bitcast", "reshape", "transpose"):
                amount += read(user)
            elif is_indexed and user.opcode in _READS_A_PART:
                amount += user.size
            elif not (is_indexed and user.opcode in _WRITES_A_PART):
                amount += array.size
        return min(amount, array.size) if users[array.name] else array.size

    def written(result: Instruction) -> int:
        if result.opcode in ("tuple", "bitcast"):
            return sum(written(inner[name]) for name in result.operands)
        if result.opcode in _WRITES_A_PART:
            return inner[result.operands[_WRITES_A_PART[result.opcode]]].size
        return result.size

    *_, root = inner.values()
    return sum(read(part) for part in inner.values() if part.opcode == "parameter") + written(root)
