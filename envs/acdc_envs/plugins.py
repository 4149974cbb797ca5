"""Loading a user's own class, named as `module:Name`."""

import pkgutil
import sys
from pathlib import Path
from typing import TypeVar

from acdc_envs.errors import UsageError
from acdc_envs.locations import explain

Base = TypeVar("Base")


def is_plugin(name: str) -> bool:
    """Return whether `name` refers to a user's own class, in the form `module:Name`."""
    return ":" in name


def load_class(location: str, base: type[Base] | tuple[type[Base], ...]) -> type[Base]:
    """Import and return the class at `location`, which is written `module:Name`.

    The working directory is searched too. Raise `UsageError` if the class cannot be loaded, is not
    a subclass of `base`, or leaves an abstract method undefined.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(location)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise UsageError(f"cannot load {location!r} as module:Name: {explain(error)}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        wanted = " or ".join(cls.__name__ for cls in (base if isinstance(base, tuple) else [base]))
        raise UsageError(f"{location!r} is not a subclass of {wanted}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise UsageError(f"{location!r} does not define {', '.join(missing)}")
    return found
