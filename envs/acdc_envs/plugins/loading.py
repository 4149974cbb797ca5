"""Users' own classes, named as `module:Name` or given as objects from Python."""

import pkgutil
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from acdc_envs.errors import UsageError
from acdc_envs.plugins.fingerprint import fingerprint
from acdc_envs.plugins.locations import explain

Base = TypeVar("Base")
# How the name of a Gymnasium environment begins.
GYM = "gym:"
# A class from a notebook or a function cannot be imported by its name.
_given: dict[str, Any] = {}
# The locations whose modules this process has been asked to import.
imported: set[str] = set()


def is_plugin(name: str) -> bool:
    """Return whether `name` refers to a user's own class, in the form `module:Name`."""
    return ":" in name


def imports_code(name: str) -> bool:
    """Return whether using `name` makes this process import a module that it names."""
    location = name.removeprefix(GYM)
    return is_plugin(location) and not is_given(location)


def location_of(thing: Any, ingredients: Callable[[], Any] = list) -> str:
    """Return `module:Name` for a class or a function.

    Lambdas and local classes share names, so theirs end in a fingerprint of them and of whatever
    `ingredients` returns.
    """
    name = getattr(thing, "__qualname__", "<unnamed>")
    location = f"{getattr(thing, '__module__', '__main__')}:{name}"
    return f"{location}-{fingerprint([thing, ingredients()])}" if "<" in name else location


def without_fingerprint(value: Any) -> Any:
    """Return a name from `location_of` without any fingerprint, and any other `value` as it is."""
    return re.sub(r"(:.*<.*)-[0-9a-f]{8}$", r"\1", value) if isinstance(value, str) else value


def give(location: str, thing: Any) -> str:
    """Let `location` stand for `thing` in this process, and return it."""
    _given[location] = thing
    return location


def is_given(location: str) -> bool:
    """Return whether this process has been given the object at `location`."""
    return location in _given


def search_working_directory() -> None:
    """Let imports find modules in the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def resolve(location: str) -> Any:
    """Return the object at `location`, which is imported unless it was given."""
    if is_given(location):
        return _given[location]
    search_working_directory()
    imported.add(location)
    try:
        return pkgutil.resolve_name(location)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise UsageError(f"cannot load {location!r} as module:Name: {explain(error)}") from error


def load_class(location: str, base: type[Base] | tuple[type[Base], ...]) -> type[Base]:
    """Import and return the class at `location`, which is written `module:Name`.

    The working directory is searched too. Raise `UsageError` if the class cannot be loaded, is not
    a subclass of `base`, or leaves an abstract method undefined.
    """
    found = resolve(location)
    if not (isinstance(found, type) and issubclass(found, base)):
        wanted = " or ".join(cls.__name__ for cls in (base if isinstance(base, tuple) else [base]))
        raise UsageError(f"{location!r} is not a subclass of {wanted}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise UsageError(f"{location!r} does not define {', '.join(missing)}")
    return found
