"""A digest of a user's class or function, and of all of their own code and values that it reaches.

It reads the bytecode that is loaded, and follows names and not files, so the rest of a script does
not count. A library's classes and functions count by their names alone.
"""

import bisect
import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from acdc_envs.plugins.locations import is_users

# Whether these appear depends on the layout, or on what else was compiled at the same time.
_FILLERS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
# Their states differ in each process, or with each use.
_GENERATORS = np.random.Generator | np.random.RandomState | random.Random
_JAX_OPTIONS = ("argnums", "in_axes", "out_axes", "fwd", "bwd", "jvp")
Step = tuple[str, Any]  # An instruction's name and its operand.
Seen = dict[int, tuple[Any, str]]  # Each digest keeps its object, so that no other gets its id.


def fingerprint(thing: Any) -> str:
    """Return eight hexadecimal digits that are the same wherever `thing` is defined alike."""
    return _digest([thing], {})[:8]


def _digest(thing: Any, seen: Seen) -> str:
    if isinstance(thing, str | Path):
        return repr(_portable(str(thing)))
    if type(thing) in (bool, int, float, complex, type(None)):
        return repr(thing)
    if id(thing) not in seen:
        seen[id(thing)] = thing, "itself"
        if isinstance(thing, bytes):
            content = thing
        else:
            parts = [_digest(part, seen) for part in _parts(thing)]
            content = repr(sorted(parts) if isinstance(thing, set | frozenset) else parts).encode()
        seen[id(thing)] = thing, hashlib.sha256(content).hexdigest()
    return seen[id(thing)][1]


def _parts(thing: Any) -> Any:
    """The values that make `thing` what it is."""
    match thing:
        case type() if is_users(thing.__module__):
            return thing.__name__, thing.__bases__, _members(thing), _default_factories(thing)
        case type():
            return [_library_name(thing)]
        case ModuleType():
            return [_members(thing) if is_users(thing.__name__) else thing.__name__]
        case CodeType():
            return thing.co_varnames, _steps(thing)
        case FunctionType() if _is_written_by_user(thing):
            values = [*_values_read(thing.__code__, thing.__globals__, _enclosed(thing))]
            return thing.__code__, thing.__defaults__, thing.__kwdefaults__, values
        case property() | functools.cached_property():
            return [getattr(thing, name, None) for name in ("fget", "fset", "func")]
    if type(thing) in (list, tuple, set, frozenset):
        return thing
    if type(thing) in (dict, MappingProxyType):
        return thing.items()
    with contextlib.suppress(Exception):  # An open file or a lock cannot be pickled.
        return _state(thing)
    return [type(thing)]


def _state(thing: Any) -> Any:
    """What a decorator, a library's closure, an array or any other object holds."""
    if isinstance(thing, _GENERATORS):
        return []
    if inspect.ismethod(thing):
        return thing.__func__, thing.__self__
    if wrapped := getattr(thing, "__wrapped__", None):
        return wrapped, type(thing), *_options(thing)
    if isinstance(thing, FunctionType):
        return _library_name(thing), _enclosed(thing)
    if hasattr(thing, "__array__") and hasattr(thing, "dtype"):
        is_key = str(thing.dtype).startswith("key<")
        array = np.asarray(sys.modules["jax"].random.key_data(thing) if is_key else thing)
        content = array.tolist() if array.dtype.hasobject else array.tobytes()
        return str(array.dtype), array.shape, content
    if isinstance(reduced := thing.__reduce_ex__(2), str):
        return [reduced]
    _, arguments, state, items, pairs = [*reduced, None, None, None][:5]
    if type(state) is dict:  # Lazy attributes count neither before nor after they are made.
        state = {
            name: value
            for name, value in state.items()
            if not isinstance(value, _GENERATORS | None)
            and not isinstance(getattr(type(thing), name, None), functools.cached_property)
        }
    return type(thing), arguments, state, [*(items or ())], [*(pairs or ())]


def _options(wrapper: Any) -> list:
    """What a wrapper adds: `in_axes`, a backward rule, a partial's or a decorator's arguments."""
    if isinstance(wrapper, functools.partial):
        return [wrapper.args, wrapper.keywords]
    held = _enclosed(wrapper) if isinstance(wrapper, FunctionType) else vars(wrapper)
    if is_users(type(wrapper).__module__):
        return [item for item in held.items() if not item[0].startswith("__")]
    if isinstance(inner := held.get("fun"), FunctionType) and not _is_written_by_user(inner):
        held = _enclosed(inner)  # JAX wraps a transformed function once more.
    return [held[name] for name in _JAX_OPTIONS if name in held]


def _members(owner: type | ModuleType) -> list[tuple[str, Any]]:
    """Python and `dataclass` add many special names, and only those that the user wrote count."""
    return sorted(
        (name, member)
        for name, member in vars(owner).items()
        if not name.startswith("__") or _is_written_by_user(inspect.unwrap(member))
    )


def _default_factories(cls: type) -> list:
    fields = getattr(cls, "__dataclass_fields__", {})
    own = [name for name in inspect.get_annotations(cls) if name not in vars(cls)]
    return [(name, fields[name].default_factory) for name in own if name in fields]


def _is_written_by_user(thing: Any) -> bool:
    if not isinstance(thing, FunctionType) or "__create_fn__" in thing.__code__.co_qualname:
        return False
    return is_users(thing.__globals__.get("__name__"))


def _enclosed(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _steps(code: CodeType) -> list[Step]:
    """The instructions, and the spans of `try` blocks, without a trace of lines or docstrings."""
    program: Any = dis.Bytecode(code)
    kept = [one for one in program if one.opname not in _FILLERS]
    place = functools.partial(bisect.bisect_left, [one.offset for one in kept])

    def step(one: dis.Instruction) -> Step:
        value = code.co_consts[one.arg or 0] if one.opcode in dis.hasconst else one.argval
        kind = one.opname.replace("LOAD_METHOD", "LOAD_ATTR")
        return kind, place(value) if one.opcode in dis.hasjrel else value

    spans = [("TRY", (place(one.start), place(one.end))) for one in program.exception_entries]
    return [*map(step, kept), *spans]


def _values_read(code: CodeType, scope: dict[str, Any], enclosed: dict[str, Any]) -> Iterator[Any]:
    """The values from outside that `code` names. A counter or a log that it keeps is left out."""
    steps = _steps(code)
    counters = {name for kind, name in steps if kind in ("STORE_GLOBAL", "STORE_DEREF")}
    for at, (kind, operand) in enumerate(steps):
        if isinstance(operand, CodeType):
            yield from _values_read(operand, scope, enclosed)
        elif kind == "IMPORT_NAME":
            (_, level), (_, names) = steps[at - 2 : at]
            yield _imported("." * level + operand, names, scope)
        elif kind in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF") and operand not in counters:
            value = (enclosed if kind == "LOAD_DEREF" else scope).get(operand)
            is_log = steps[at + 1] == ("LOAD_ATTR", "append")
            yield None if is_log else _narrowed(value, steps[at + 1 :])


def _narrowed(value: Any, steps: list[Step]) -> Any:
    """Of `args.wind` or `options["wind"]`, the other attributes and keys do not count."""
    is_library = isinstance(value, ModuleType) and not is_users(value.__name__)
    match steps:
        case [("LOAD_CONST", key), ("BINARY_SUBSCR", _), *rest] if type(value) is dict:
            return _narrowed(value.get(key), rest)
        case [("LOAD_ATTR", "get"), ("LOAD_CONST", key), ("PRECALL" | "CALL", _), *_]:
            return value.get(key) if type(value) is dict else value
        case [("LOAD_ATTR", name), *rest] if not is_library:
            with contextlib.suppress(Exception):  # A property is the user's code, and may raise.
                member = getattr(value, name)
                # A method may read all of its object, so then that counts.
                if not callable(member) or isinstance(value, ModuleType):
                    return _narrowed(member, rest)
    return value


def _imported(name: str, members: tuple[str, ...] | None, scope: dict[str, Any]) -> Any:
    """What an import in a function's body takes from the user's modules, even if it has not run."""
    with contextlib.suppress(Exception):  # Importing runs the user's code, which may raise.
        if is_users(name := importlib.util.resolve_name(name, scope.get("__package__"))):
            __import__(name, fromlist=members or ())
            return [getattr(sys.modules[name], one) for one in members or ()] or sys.modules[name]
    return None


def _portable(text: str) -> str:
    """A path into the user's project, or into a library, is the same in any copy of it."""
    if not text.startswith(os.sep):
        return text
    roots = [f"{Path(root).absolute()}{os.sep}" for root in sys.path]
    return min(map(f"{text}{os.sep}".removeprefix, roots), key=len)


def _library_name(thing: Any) -> str:
    """Without its submodule, which a release may change."""
    return f"{str(thing.__module__).partition('.')[0]}:{thing.__qualname__}"
