"""The interface of every actor and critic, built in or a user's own."""

import abc
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax

from acdc_jax.core.component import Component
from acdc_jax.networks.layers import Layers


class Actor(Component, abc.ABC):
    """The network from which an agent computes its actions. `--actor` chooses it."""

    @abc.abstractmethod
    def forward(self, layers: Layers, state: jax.Array, goal: jax.Array, outputs: int) -> jax.Array:
        """Return `outputs` unbounded numbers for each state and goal, along the last axis.

        `state` and `goal` are standardised, and may have leading batch axes. This runs inside a
        compact Flax module, so it makes its layers as it goes, with `layers` or with `flax.linen`.
        """


class Critic(Component, abc.ABC):
    """The network with which an agent judges actions. `--critic` chooses it."""

    # Whether `forward` works when some of its vectors are empty, so that CRL can encode with it.
    can_encode: ClassVar[bool] = False

    @abc.abstractmethod
    def forward(
        self, layers: Layers, state: jax.Array, goal: jax.Array, action: jax.Array, outputs: int
    ) -> jax.Array:
        """Return `outputs` values for each state, goal and action, along the last axis.

        Most agents ask for one value, and TQC for one for each quantile. The arguments are as for
        `Actor.forward`, and `action` lies within ±1.
        """


class FunctionModule(nn.Module):
    """A Flax module made from a function that makes its layers as it goes."""

    forward: Callable[..., jax.Array]

    @nn.compact
    def __call__(self, *inputs: Any) -> jax.Array:
        return self.forward(*inputs)


def as_module(network: Actor | Critic, layers: Layers) -> nn.Module:
    """Return a Flax module whose `init` and `apply` take the later arguments of `forward`."""
    return FunctionModule(functools.partial(network.forward, layers))
