"""Components are their own configuration, and pytrees, so that `vmap` sweeps their numbers."""

import dataclasses
from typing import Any, ClassVar, dataclass_transform, get_type_hints

import jax

from acdc_envs.settings import settings_of
from acdc_envs.task import Task


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Pytree:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
        types = get_type_hints(cls)
        traced = [name for name, setting in settings_of(cls).items() if setting.traced]
        # A component may hold others, as an agent holds its networks.
        traced += [name for name in names if _Pytree in getattr(types[name], "__mro__", ())]
        static = [name for name in names if name not in traced]

        def flatten(component: Any) -> tuple[list, tuple]:
            numbers = [getattr(component, name) for name in traced]
            return numbers, tuple((name, getattr(component, name)) for name in static)

        def unflatten(structure: tuple, numbers: Any) -> Any:
            return cls(**dict(structure), **dict(zip(traced, numbers, strict=True)))

        # Not `register_dataclass`: its structures compare equal across classes with equal fields,
        # so a cache could hand one method another's program.
        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


class Component(_Pytree):
    """A part of a run: a frozen dataclass that holds its task and its settings.

    A setting that is a float is traced, so runs that differ in it share a compiled program. Any
    other setting is part of the program.
    """

    # Settings that cannot affect a run with this component. Giving one is an error.
    ignores: ClassVar[frozenset[str]] = frozenset()

    task: Task

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        """Return your own defaults for settings on `task`, which no preset then changes."""
        return {}

    @classmethod
    def preset_values(cls, task: Task) -> dict[str, dict[str, Any]]:
        """Return, by the name of each preset, the values that your class gives on `task`.

        The values of every base class apply first, so an override lists only its own. The key
        `fast_on_gpu` holds what `fast` changes when a run is sized for a GPU.
        """
        return {}

    def check(self) -> None:
        """Raise `UsageError` if settings contradict each other. This runs before any tracing."""


def inherits(instance: Any, base: type, *members: str) -> bool:
    """Say whether `instance` still has `base`'s own version of each of these members."""
    own = type(instance)
    return all(getattr(own, name, None) is getattr(base, name, None) for name in members)
