"""Which code is a user's own, and where in it something went wrong, as `file:line`."""

import functools
import importlib.util
import inspect
import os
import site
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from acdc_envs.errors import UsageError

_OUR_PACKAGES = ("acdc_envs", "acdc_jax", "acdc_experiments")
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
_LIBRARIES = tuple(folder + os.sep for folder in _INSTALLED)


def is_ours(module: str) -> bool:
    """Return whether the module named `module` belongs to this project and not to a user."""
    return module.partition(".")[0] in _OUR_PACKAGES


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


def adds_nothing(cls: type) -> bool:
    """Return whether `cls` is built in, or is a user's subclass that defines no member."""
    users = [base for base in cls.__mro__ if not is_ours(base.__module__)]
    return all(name.startswith(("__", "_abc_")) for base in users for name in vars(base))


def explain(error: BaseException) -> str:
    """Describe `error` in one line, prefixed by the user's `file:line` that led to it, if any."""
    first_line = str(error).strip().partition("\n")[0]
    cause = f"{type(error).__name__}: {first_line}".removesuffix(": ")
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if not (file.startswith(("<", *_LIBRARIES)) or is_ours(module)):
            return f"{_place(file, line)}: {cause}"
    return cause


def expect(holds: Any, problem: str, owner: Any = None, method: str = "") -> None:
    """Raise `problem` unless `holds`, at the line of `owner`'s `method` if a user wrote it."""
    if holds:
        return
    blamed = inspect.unwrap(getattr(owner, method)) if method else None
    blamed = getattr(blamed, "__func__", blamed)
    if inspect.isfunction(blamed) and not is_ours(blamed.__module__):
        code = blamed.__code__
        problem = f"{_place(code.co_filename, code.co_firstlineno)}: {problem}"
    raise UsageError(problem)


def problem_in(check: Callable[..., Any], *arguments: Any) -> str | None:
    """Run `check` on `arguments`, and describe whatever it raises, or else return None."""
    try:
        check(*arguments)
    except UsageError as error:
        return str(error)
    except Exception as error:  # It comes from the user's code, which may raise anything.
        return explain(error)
    return None


def _place(file: str, line: int) -> str:
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"
