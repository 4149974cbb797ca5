"""A digest of a user's class or function, and of all of their own code and values that it reaches.

It follows names and not files, so the rest of a script or a module does not count. A library's
classes and functions count by their names alone.
"""

import collections
import contextlib
import enum
import functools
import hashlib
import importlib.util
import inspect
import os
import random
import site
import sys
import sysconfig
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from acdc_envs.plugins import functions
from acdc_envs.plugins.locations import is_ours

_INSTALLED = (site.getusersitepackages(), *site.getsitepackages())
_LIBRARIES = tuple(folder + os.sep for folder in (sysconfig.get_path("stdlib"), *_INSTALLED))
_ADDED_BY_PYTHON = ("_abc_impl", "_asdict", "_make", "_replace")
_CONTAINERS = list | dict | set | collections.deque | np.ndarray
# Their states differ in each process, or with each use.
_GENERATORS = np.random.Generator | np.random.RandomState | random.Random


def fingerprint(thing: Any) -> str:
    """Return eight hexadecimal digits that are the same wherever `thing` is defined alike.

    Counters, logs and caches that its own code writes to do not count.
    """
    (first := _Walk(set())).digest(thing)
    return (_Walk(first.writes) if first.writes else first).digest(thing)[:8]


@functools.cache
def is_users(module: str | None) -> bool:
    """Return whether `module` is neither part of Python, nor installed, nor this project's."""
    top = str(module).partition(".")[0]
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # A script or a notebook has none.
        spec = None
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    is_library = any(str(one).startswith(("built-in", "frozen", *_LIBRARIES)) for one in places)
    return not (is_library or is_ours(top))


class _Walk:
    def __init__(self, state: set[str]) -> None:
        self.writes: set[str] = set()
        self._state = state
        self._home: dict[str, Any] = {}  # The globals of the module that is being read.
        # Each keeps its object, so that no other gets the same id.
        self._seen: dict[int, tuple[Any, str]] = {}

    def digest(self, thing: Any) -> str:
        if isinstance(thing, str | Path):
            return repr(self._portable(str(thing)))
        if type(thing) in (bool, int, float, complex, type(None)):
            return repr(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)], outer = (thing, "itself"), self._home
            text, self._home = repr(self._parts(thing)), outer
            self._seen[id(thing)] = thing, hashlib.sha256(text.encode()).hexdigest()
        return self._seen[id(thing)][1]

    def _parts(self, thing: Any) -> Any:
        match thing:
            case type():
                return self._class(thing)
            case ModuleType():
                return self._module(thing) if is_users(thing.__name__) else thing.__name__
            case FunctionType() if _is_written_by_user(thing):
                return self._function(thing)
            case MethodType():
                return self.digest([thing.__func__, thing.__self__])
            case property() | functools.cached_property():
                return [self.digest(getattr(thing, k, None)) for k in ("fget", "fset", "func")]
            case enum.Enum():
                return thing.name, self.digest(thing.value)
            case bytes():
                return hashlib.sha256(thing).hexdigest()
            case set() | frozenset():
                return sorted(map(self.digest, thing))
        if type(thing) in (list, tuple):
            return [self.digest(item) for item in thing]
        if type(thing) is dict:
            return sorted((self.digest(key), self.digest(value)) for key, value in thing.items())
        try:
            parts = _parts_of_object(thing)
        except Exception:  # It cannot be pickled, like an open file or a lock.
            parts = type(thing)
        return self.digest(parts)

    def _class(self, cls: type) -> Any:
        if not is_users(cls.__module__):
            return _library_name(cls)
        self._home = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        members = {
            key: member
            for key, member in vars(cls).items()
            if not _is_generated(key, member) and not self._is_state(member, f".{key}")
        }
        fields = getattr(cls, "__dataclass_fields__", {})
        own = [key for key in inspect.get_annotations(cls) if key in fields]
        factories = {key: fields[key].default_factory for key in own if key not in members}
        return cls.__name__, self.digest([cls.__bases__, members | factories])

    def _module(self, module: ModuleType, names: set[str] | None = None) -> Any:
        self._home = vars(module)
        members = {
            key: member
            for key, member in vars(module).items()
            if key[:2] != "__" and (names is None or key in names)
            if not self._is_state(member, key, f".{key}")
        }
        return self.digest(members)

    def _function(self, function: FunctionType) -> Any:
        reading, self._home = functions.read(function.__code__), function.__globals__
        self.writes |= reading.writes
        scope = collections.ChainMap(_enclosed(function), function.__globals__)
        values = [self._read(scope, *path) for path in reading.reads if path[0] in scope]
        values += [self.digest([function.__defaults__, function.__kwdefaults__])]
        for name, level in reading.imports:
            for module in _imported("." * level + name, function.__globals__, reading.names):
                values.append(self._module(module, reading.names))
        return reading.logic, values

    def _read(self, scope: Any, name: str, *steps: Any) -> str:
        """Of `args.wind` or `options["wind"]`, the other attributes and keys do not count."""
        value, names, outer = scope[name], [name], self._home
        for step in steps:
            if self._is_state(value, *names):
                break
            if isinstance(step, tuple) and type(value) is dict and step[0] in value:
                value, names = value[step[0]], []
            elif isinstance(step, str) and step[1:] in (members := _attributes(value)):
                is_module = isinstance(value, ModuleType)
                self._home = members if is_module else self._home
                value, names = members[step[1:]], [step, step[1:]] if is_module else [step]
            else:
                break
        digest = "state" if self._is_state(value, *names) else self.digest(value)
        self._home = outer
        return digest

    def _is_state(self, value: Any, *names: str) -> bool:
        filled = [f"{name}[]" for name in names if isinstance(value, _CONTAINERS)]
        return not self._state.isdisjoint([*names, *filled])

    def _portable(self, text: str) -> str:
        """A path into the user's project, or into a library, is the same in any copy of it."""
        if not text.startswith(os.sep) or "\0" in text:
            return text
        if libraries := [folder for folder in _LIBRARIES if text.startswith(folder)]:
            return text.removeprefix(max(libraries, key=len))
        folder = Path(self._home.get("__file__") or "notebook").absolute().parent
        above = [folder, *folder.parents][: str(self._home.get("__name__")).count(".") + 2]
        is_near = any(Path(text).is_relative_to(one) for one in above if one != one.parent)
        return os.path.relpath(text, folder) if is_near else text


def _parts_of_object(thing: Any) -> Any:
    if isinstance(thing, _GENERATORS):
        return None
    if wrapped := getattr(thing, "__wrapped__", None):
        return [wrapped, type(thing)] if is_users(type(thing).__module__) else wrapped
    if isinstance(thing, FunctionType):  # A library's closure, such as an optimiser, holds values.
        return _library_name(thing), _enclosed(thing)
    if hasattr(thing, "__array__") and hasattr(thing, "dtype"):
        is_key = str(thing.dtype).startswith("key<")
        array = np.asarray(sys.modules["jax"].random.key_data(thing) if is_key else thing)
        content = array.tolist() if array.dtype.hasobject else array.tobytes()
        return str(array.dtype), array.shape, content
    if isinstance(reduced := thing.__reduce_ex__(2), str):
        return reduced
    _, arguments, state, items, pairs = [*reduced, None, None, None][:5]
    if type(state) is dict:  # Lazy attributes count neither before nor after they are made.
        state = {
            key: value
            for key, value in state.items()
            if not isinstance(value, _GENERATORS | None)
            and not isinstance(getattr(type(thing), key, None), functools.cached_property)
        }
    return type(thing), arguments, state, list(items or ()), list(pairs or ())


def _is_written_by_user(function: Any) -> bool:
    """`dataclass` and `NamedTuple` write methods too, and each Python writes them differently."""
    module = function.__globals__.get("__name__", "")
    is_made = function.__code__.co_qualname.startswith("__create_fn__")
    return is_users(module) and not is_made and not module.startswith("namedtuple_")


def _is_generated(key: str, member: Any) -> bool:
    if key.startswith("_") and (key.endswith("_") or key in _ADDED_BY_PYTHON):
        inner = inspect.unwrap(member)
        is_method = isinstance(inner, FunctionType) and _is_written_by_user(inner)
        return not is_method and key != "_member_map_"
    return False


def _attributes(value: Any) -> dict[str, Any]:
    is_library = isinstance(value, ModuleType) and not is_users(value.__name__)
    return {} if is_library or callable(value) else getattr(value, "__dict__", {})


def _enclosed(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            values[name] = cell.cell_contents
    return values


def _imported(name: str, scope: dict[str, Any], mentioned: set[str]) -> list[ModuleType]:
    """The user's modules that an import in a function's body loads, whether or not it has run."""
    modules = []
    with contextlib.suppress(Exception):  # Importing runs the user's code, which may raise.
        name = importlib.util.resolve_name(name, scope.get("__package__"))
        if is_users(name):
            modules.append(importlib.import_module(name))
            for inner in sorted(mentioned) if hasattr(modules[0], "__path__") else ():
                if importlib.util.find_spec(f"{name}.{inner}"):
                    importlib.import_module(f"{name}.{inner}")
    return modules


def _library_name(thing: Any) -> str:
    """Without its submodule or a private twin of its module, which a release may change."""
    return f"{str(thing.__module__).partition('.')[0].lstrip('_')}:{thing.__qualname__}"
