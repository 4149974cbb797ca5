"""What a loaded function does, apart from its comments and layout, and what it reads and writes."""

import ast
import bisect
import dis
import functools
import itertools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

# Whether these appear depends on the layout, or on what else was compiled at the same time.
_FILLERS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_ANNOTATIONS = ("annotation", "returns")
_APPENDING = ("add", "append", "extend", "setdefault")
_CLASS = {"cls", "type(self)", "self.__class__"}


class Reading(NamedTuple):
    """What a function's code shows without being run."""

    logic: Any
    # Each is a global or enclosed name, and then the attributes and keys that are taken from it.
    reads: list[tuple]
    imports: list[tuple[str, int]]  # The name and the level of each import in its body.
    names: set[str]  # Every global and attribute that it mentions.
    # `x` is a name and `.x` an attribute that it sets. `x[]` and `.x[]` are ones that it fills.
    writes: set[str]


def read(code: CodeType) -> Reading:
    """Return the reading of `code`.

    Its logic is its syntax tree, which every Python shares. Without a source that still compiles
    to `code`, as at a prompt or after an edit that was not reloaded, it is the bytecode.
    """
    return _read(code, code.co_filename)  # Equal code objects may come from different files.


@functools.cache
def _read(code: CodeType, file: str) -> Reading:
    linecache.checkcache(file)
    steps = _steps(code)
    node = _definitions("".join(linecache.getlines(file))).get((code.co_qualname, steps))
    nested = [code, *_within(code)]
    enclosed = {*code.co_freevars} - {"__class__"}  # Only some Pythons load that for `super()`.
    reads = {path for one in nested for path in _reads(one, enclosed)}
    imports = [
        (last.argval, level.argval)
        for one in nested
        for level, last in zip(_instructions(one), _instructions(one)[2:], strict=False)
        if last.opname == "IMPORT_NAME"
    ]
    names = {name for one in nested for name in one.co_names}
    writes = set(_writes(node, {path[0] for path in reads})) if node else set()
    return Reading(_tree(node) if node else steps, sorted(reads, key=repr), imports, names, writes)


@functools.lru_cache(maxsize=64)
def _definitions(source: str) -> dict[tuple, ast.AST]:
    """The functions in `source`, by name and bytecode. Lambdas that share a line are left out."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = compile(tree := ast.parse(source), "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return {}
    nodes: dict[tuple, list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            line = min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
            nodes.setdefault((getattr(node, "name", "<lambda>"), line), []).append(node)
    found = ((code, nodes.get((code.co_name, code.co_firstlineno), [])) for code in _within(module))
    return {(code.co_qualname, _steps(code)): own[0] for code, own in found if len(own) == 1}


def _within(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from (inner, *_within(inner))


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [one for one in dis.get_instructions(code) if one.opname not in _FILLERS]


def _steps(code: CodeType) -> tuple:
    instructions = _instructions(code)
    offsets = [one.offset for one in instructions]

    def operand(one: dis.Instruction) -> Any:
        if one.opcode in dis.hasjrel:
            return bisect.bisect_left(offsets, one.argval)
        value = code.co_consts[one.arg or 0] if one.opcode in dis.hasconst else one.argval
        if isinstance(value, frozenset):
            return repr(sorted(map(repr, value)))
        return _steps(value) if isinstance(value, CodeType) else repr(value)

    steps = ((one.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(one)) for one in instructions)
    return code.co_varnames, *steps


def _reads(code: CodeType, enclosed: set[str]) -> Iterator[tuple]:
    instructions = _instructions(code)
    for at, one in enumerate(instructions):
        is_enclosed = one.opname == "LOAD_DEREF" and one.argval in enclosed
        if is_enclosed or one.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            path = [one.argval]
            for step, then in itertools.pairwise(instructions[at + 1 : at + 10]):
                if step.opname in _ATTRIBUTES:
                    path.append(f".{step.argval}")
                elif (step.opname, then.opname) == ("LOAD_CONST", "BINARY_SUBSCR"):
                    path.append((step.argval,))
                elif step.opname != "BINARY_SUBSCR" or not isinstance(path[-1], tuple):
                    break
            yield tuple(path)


def _writes(function: ast.AST, outer: set[str]) -> Iterator[str]:
    def shared(node: ast.AST, owners: set[str]) -> list[str]:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) in owners:
            return [f".{node.attr}"]
        return [node.id] if isinstance(node, ast.Name) and node.id in outer else []

    for node in ast.walk(function):
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                stores = (one for one in ast.walk(function) if isinstance(one, ast.Name))
                yield from {one.id for one in stores if isinstance(one.ctx, ast.Store)} & {*names}
            case ast.Attribute(ctx=ast.Store()):
                yield from shared(node, outer | _CLASS)
            case ast.Subscript(value, ctx=ast.Store()) | ast.Call(ast.Attribute(value)):
                if isinstance(node, ast.Subscript) or getattr(node.func, "attr", "") in _APPENDING:
                    yield from (f"{name}[]" for name in shared(value, outer | _CLASS | {"self"}))


def _tree(node: Any) -> Any:
    """Not `ast.dump`, which shows the empty fields that each new Python adds."""
    match node:
        case list():
            return [_tree(one) for one in node if not _is_idle(one)]
        case ast.JoinedStr(parts):  # Python 3.12 adds empty ones.
            return ["f", *(_tree(one) for one in parts if getattr(one, "value", None) != "")]
        case ast.AST():
            fields = {k: _tree(v) for k, v in ast.iter_fields(node) if k not in _ANNOTATIONS}
            return type(node).__name__, [item for item in fields.items() if item[1]]
    return None if node is None else repr(node)


def _is_idle(node: Any) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)
