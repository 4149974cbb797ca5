"""Settings are dataclass fields, declared once beside the code that reads them."""

import contextlib
import dataclasses
import enum
import functools
import math
import operator
import typing
from collections.abc import Container, Mapping
from typing import Any, Literal

from acdc_envs.errors import UsageError, choose

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}
_LARGEST = {int: 2**31 - 1, float: 3.4e38}


class Need(enum.StrEnum):
    """What a setting may need in order to act, other than another setting."""

    TRAINING = "training"
    REPLAY = "training by replay"
    VARIED_PHYSICS = "physics that vary, as by --object-mass 1:3"
    # The machine decides these two. They are never refused, so that one command runs anywhere.
    GPU = "a GPU"
    MJX_OR_WARP = "mjx or warp"


def setting(
    default: Any, help: str, *, static: bool = False, needs: str = "", **bounds: float
) -> Any:
    """Return a dataclass field that users set by flag or file, with a `default` and `help` text.

    Its annotation is `bool`, `int`, `float`, `str` or a `Literal` of strings. `bounds` are any of
    `at_least`, `above`, `at_most` and `below`. A float is traced unless it is `static`. If it acts
    only while another setting is on, it `needs` that one's name, and is refused without it.
    """
    if unknown := bounds.keys() - _BOUNDS.keys():
        raise TypeError(f"unknown bounds {sorted(unknown)}; choose from {list(_BOUNDS)}")
    metadata = {"help": help, "static": static, "bounds": bounds, "needs": needs}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Setting:
    """The description of one field that was declared with `setting`."""

    name: str
    type: Any
    default: Any
    help: str
    static: bool
    bounds: dict[str, float]
    scales: tuple[str, ...] = ()  # For a `parameter`: its kind, and then the names that it scales.
    needs: str = ""  # A `Need`, or another setting's name.

    @property
    def traced(self) -> bool:
        """Whether the setting is a float that JAX may trace, and not a compile-time constant."""
        return self.type is float and not self.static

    @functools.cached_property
    def choices(self) -> tuple[str, ...]:
        """The values that a `Literal` setting allows, or an empty tuple for any other setting."""
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()

    def parse(self, given: Any) -> Any:
        """Return `given`, from a flag, a file or Python, as a valid value of this setting.

        Raise `UsageError` if it has the wrong type, is out of bounds or is not among the choices.
        """
        if self.choices:
            return choose(self.name, str(given), self.choices)
        if self.scales:
            bounds = dict.fromkeys(factor_range(self.name, given))
            return ":".join(f"{bound:.15g}" for bound in bounds)
        if self.type is bool:
            return choose(self.name, str(given), ("true", "false")) == "true"
        if self.type is str:
            if isinstance(given, list | dict | bool):
                raise UsageError(f"{self.name} must be text, not {given!r}")
            return str(given)
        value = self._number(given)
        for relation, bound in self.bounds.items():
            if not _BOUNDS[relation](value, bound):
                raise UsageError(
                    f"{self.name} must be {relation.replace('_', ' ')} {bound}, not {given}"
                )
        return value

    def _number(self, given: Any) -> float:
        try:
            value = float(str(given))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (self.type is int and not value.is_integer()):
            wanted = "a whole number" if self.type is int else "a finite number"
            raise UsageError(f"{self.name} must be {wanted}, not {given!r}")
        if abs(value) > _LARGEST[self.type]:
            raise UsageError(f"{self.name} must fit in 32 bits, and {given} does not")
        return self.type(value)


def factor_range(name: str, given: Any) -> tuple[float, float]:
    """Return the lowest and the highest factor in `given`, which is one number or `LOW:HIGH`."""
    with contextlib.suppress(ValueError):
        low, *others = map(float, str(given).split(":"))
        (high,) = others or [low]
        if 0 < low <= high <= _LARGEST[float]:
            return low, high
    raise UsageError(
        f"{name} must be a number above 0, or two as LOW:HIGH such as 0.5:2, not {given!r}"
    )


def settings_of(cls: type) -> dict[str, Setting]:
    """Return, by name, the fields of the dataclass `cls` that were declared with `setting`."""
    return dict(_declared(cls))


def idle_without(missing: Container[str], settings: Mapping[str, Setting]) -> dict[str, str]:
    """Return the names of those `settings` that need something `missing`, each with that need."""

    def unmet(need: str) -> str:
        return need if need in missing else unmet(settings[need].needs) if need in settings else ""

    return {name: need for name, one in settings.items() if (need := unmet(one.needs))}


@functools.cache
def _declared(cls: type) -> dict[str, Setting]:
    types = typing.get_type_hints(cls)
    return {
        field.name: Setting(field.name, types[field.name], field.default, **field.metadata)
        for field in dataclasses.fields(cls)
        if "help" in field.metadata
    }
