"""From a name such as `gym:PointMaze_UMaze-v3` to a function that makes the environment."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable

import gymnasium

from acdc_envs.adapters.stock import load_robotics
from acdc_envs.errors import UsageError
from acdc_envs.plugins import loading
from acdc_envs.plugins.locations import explain

Factory = Callable[..., gymnasium.Env]


def factory_of(name: str) -> Factory:
    """Return the factory that `name` means: `gym:Id`, `gym:module:Id` or `gym:module:function`."""
    location = name.removeprefix(loading.GYM)
    module, _, env_id = location.rpartition(":")
    if loading.is_given(location):
        return loading.resolve(location)
    load_robotics()
    try:
        loading.search_working_directory()
        own = getattr(importlib.import_module(module), env_id, None) if module else None
        # A worker gets the whole entry, since the code that registered it may not run there.
        return own if callable(own) else functools.partial(gymnasium.make, gymnasium.spec(env_id))
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise UsageError(f"cannot find {name}: {explain(error)}") from error


def make_env(factory: Factory, filmed: bool = False) -> gymnasium.Env:
    """Return a new environment, which draws RGB arrays if it is to be `filmed` and can."""
    load_robotics()
    options = {"render_mode": "rgb_array"} if filmed and _takes(factory, "render_mode") else {}
    return factory(**options)


def ingredients_of(factory: Factory, env: gymnasium.Env) -> list:
    """Return the class of `env`, which `factory` made, and then all else that shapes it.

    The factory's own code does not show the class behind an id, nor its registered arguments.
    """
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    spec = env.spec or env.unwrapped.spec
    arguments = spec and [spec.kwargs, spec.max_episode_steps, spec.additional_wrappers]
    is_registered = getattr(factory, "func", None) is gymnasium.make
    return [*map(type, reversed(layers)), arguments, None if is_registered else factory]


def _takes(factory: Factory, keyword: str) -> bool:
    with contextlib.suppress(TypeError):
        return bool(inspect.signature(factory).bind(**{keyword: None}))
    return False
