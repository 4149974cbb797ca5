"""Settings that scale a task's model, by a factor that may differ in each episode."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.contexts import ContextSpace, mastered_return
from acdc_envs.errors import choose
from acdc_envs.physics.variation import KINDS, Parameter, starting_with
from acdc_envs.settings import factor_range, settings_of
from acdc_envs.task import State, Task

# Folded into a task's keys, so that a key gives the same goal and start whatever the factors are.
_OWN_KEYS = 2**31 - 1


def parameter(kind: str, *names: str, default: str = "1", help: str = "") -> Any:
    """Return a `str` setting of a `MujocoTask`: a factor on the model, or `LOW:HIGH` to draw one.

    `kind` is the `mass`, `size` or `friction` of bodies, the `gain` of actuators or the `damping`
    of joints. `names` are theirs, with `*` for any text.
    """
    kind = choose("kind of parameter", kind, KINDS)
    if not names:
        raise TypeError(f"parameter needs the name of a {KINDS[kind][0]} after {kind!r}")
    scaled = help or f"the {kind} of {', '.join(names)}"
    described = f"a factor on {scaled}, or LOW:HIGH to draw one for each episode"
    metadata = {"help": described, "static": False, "bounds": {}, "scales": (kind, *names)}
    return dataclasses.field(default=default, metadata=metadata)


def parameters_of(task: Task) -> dict[str, Parameter]:
    """Return, by name, the parameters of `task` whose factors are not simply 1."""
    return parameters_among(type(task), vars(task))


def parameters_among(cls: type, values: Mapping[str, Any]) -> dict[str, Parameter]:
    """Return what `parameters_of` would for a task of the class `cls` with these `values`."""
    given = {name: one.default for name, one in settings_of(cls).items()} | dict(values)
    declared = {
        name: Parameter(one.scales[0], one.scales[1:], *factor_range(name, given[name]))
        for name, one in settings_of(cls).items()
        if one.scales
    }
    return {name: one for name, one in declared.items() if (one.low, one.high) != (1, 1)}


def factor_bounds(task: Task, taught: bool = False) -> np.ndarray:
    """Return the lowest factors and the highest. A teacher's reach to 1, the model's own values."""
    low, high = np.reshape([(one.low, one.high) for one in parameters_of(task).values()], (-1, 2)).T
    return np.array([np.minimum(low, 1), np.maximum(high, 1)] if taught else [low, high])


def context_units(task: Task) -> np.ndarray | float:
    """Return the length that counts as 1 in each coordinate, when contexts are compared.

    A factor's whole range then counts as much as the longest side of the task's own box.
    """
    if not (count := len(parameters_of(task))) or (space := task.context_space) is None:
        return 1.0
    own, factors = np.split(space.extent, [-count])
    return np.r_[np.ones(len(own)), factors / (own.max(initial=0) or 1)]


@functools.cache
def with_factors(cls: Any) -> type:
    """Return a subclass of the task `cls` whose contexts end in the factors, under the same name.

    The methods of `cls` go on seeing their own contexts, so a task needs no code for its factors.
    Where those contexts fill no box, they are drawn at the reset, and the factors are the context.
    """

    class Varied(cls):
        def sample_context(self, key: jax.Array) -> jax.Array:
            own = _own(self).sample_context(key) if _shows_own(self) else jnp.zeros(0)
            return jnp.append(own, _drawn(self, key))

        @functools.wraps(cls.reset)  # So a slip is blamed on the user's line.
        def reset(self, key: jax.Array, context: jax.Array) -> State:
            names, own = parameters_of(self), _own(self)
            context, factors = jnp.split(jnp.asarray(context), [len(context) - len(names)])
            if not _shows_own(self):
                context = own.sample_context(jax.random.fold_in(key, _OWN_KEYS))
            shape = jax.eval_shape(own.sample_context, key).shape
            with starting_with(dict(zip(names, factors, strict=True))):
                return own.reset(key, context.reshape(shape))

        @property
        def context_space(self) -> ContextSpace | None:
            low, high = factor_bounds(self, taught=True)
            if space := _own(self).context_space:
                return space._replace(low=np.r_[space.low, low], high=np.r_[space.high, high])
            is_counted = self.has_goals and self.reward_type == "sparse" and not _shows_own(self)
            solved = mastered_return(self.spec.horizon)
            return ContextSpace(low, high, solved) if is_counted else None

        @property
        def test_contexts(self) -> np.ndarray | None:
            if (tests := _own(self).test_contexts) is None:
                return None
            low, high = factor_bounds(self)
            return np.c_[tests, np.random.default_rng(0).uniform(low, high, (len(tests), len(low)))]

        def context_metrics(self, contexts: jax.Array) -> dict[str, jax.Array]:
            names = parameters_of(self)
            own, factors = jnp.split(contexts, [contexts.shape[-1] - len(names)], axis=-1)
            metrics = _own(self).context_metrics(own) if _shows_own(self) else {}
            return metrics | {f"train_{name}": factors[..., i] for i, name in enumerate(names)}

    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(Varied, name, getattr(cls, name))
    Varied.plain_class = cls
    return Varied


def _own(task: Any) -> Task:
    """`task` as an instance of the class that it was made from. The two share what they cache."""
    own = object.__new__(task.plain_class)
    object.__setattr__(own, "__dict__", vars(task))
    return own


def _shows_own(task: Task) -> bool:
    own = _own(task)
    return own.context_space is not None or own.test_contexts is not None


def _drawn(task: Task, key: jax.Array) -> jax.Array:
    low, high = factor_bounds(task)
    return jax.random.uniform(jax.random.fold_in(key, _OWN_KEYS), low.shape, float, low, high)
