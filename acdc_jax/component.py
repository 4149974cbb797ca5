"""Components are their own configuration, and pytrees, so that `vmap` sweeps their numbers."""

import dataclasses
from typing import Any, ClassVar, dataclass_transform

import jax

from acdc_envs.settings import settings_of
from acdc_envs.task import Task


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Pytree:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        traced = [name for name, setting in settings_of(cls).items() if setting.traced]
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        static = [field.name for field in fields if field.name not in traced]

        def flatten(component: Any) -> tuple[list, tuple]:
            numbers = [getattr(component, name) for name in traced]
            return numbers, tuple((name, getattr(component, name)) for name in static)

        def unflatten(structure: tuple, numbers: Any) -> Any:
            return cls(**dict(structure), **dict(zip(traced, numbers, strict=True)))

        # Not `register_dataclass`: its structures compare equal across classes with equal fields,
        # so a cache could hand one method another's program.
        jax.tree_util.register_pytree_node(cls, flatten, unflatten)


class Component(_Pytree):
    """A frozen dataclass of settings. Floats are traced; anything else selects a compilation."""

    # Inherited settings that cannot affect this class. Giving one is an error.
    ignores: ClassVar[frozenset[str]] = frozenset()

    task: Task

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        """Defaults that depend on the task, or that differ from an inherited setting's."""
        return {}

    def check(self) -> None:
        """On the host, before anything is traced: raise `UsageError` if settings contradict."""
