"""Where in a user's own files something went wrong, as `file:line`."""

import inspect
import os
import sysconfig
import traceback
from pathlib import Path
from typing import Any

_OUR_PACKAGES = ("acdc_envs", "acdc_jax", "acdc_experiments")


def is_ours(module: str) -> bool:
    """Return whether the module named `module` belongs to this project and not to a user."""
    return module.partition(".")[0] in _OUR_PACKAGES


def adds_nothing(cls: type) -> bool:
    """Return whether `cls` is built in, or is a user's subclass that defines no member."""
    users = [base for base in cls.__mro__ if not is_ours(base.__module__)]
    return all(name.startswith(("__", "_abc_")) for base in users for name in vars(base))


def explain(error: BaseException) -> str:
    """Describe `error` in one line, prefixed by the user's `file:line` that led to it, if any."""
    first_line = str(error).strip().partition("\n")[0]
    cause = f"{type(error).__name__}: {first_line}".removesuffix(": ")
    libraries = tuple(
        sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib")
    )
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        file = frame.f_code.co_filename
        if not (file.startswith(("<", *libraries)) or is_ours(frame.f_globals.get("__name__", ""))):
            return f"{_place(file, line)}: {cause}"
    return cause


def at_method(owner: Any, name: str, problem: str) -> str:
    """Return `problem`, after the `file:line` of `owner`'s method `name` if a user wrote it."""
    method = inspect.unwrap(getattr(owner, name))
    method = getattr(method, "__func__", method)
    if not inspect.isfunction(method) or is_ours(method.__module__):
        return problem
    return f"{_place(method.__code__.co_filename, method.__code__.co_firstlineno)}: {problem}"


def _place(file: str, line: int) -> str:
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{line}"
