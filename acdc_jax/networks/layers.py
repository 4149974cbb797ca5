"""Layers shared by the agents, the encoder and the teachers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax


def fan_in_uniform(fan_in: int) -> Callable[..., jax.Array]:
    """Return PyTorch's initialiser of weights and biases, which the published results used."""

    def initialize(key: jax.Array, shape: tuple[int, ...], dtype: Any = float) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -1, 1) / fan_in**0.5

    return initialize


def linear(
    inputs: jax.Array, size: int, name: str | None, precision: str | None = None
) -> jax.Array:
    """Apply a dense layer, which becomes a part of the Flax module that is being called."""
    initialize = fan_in_uniform(inputs.shape[-1])
    dense = nn.Dense(
        size, kernel_init=initialize, bias_init=initialize, precision=precision, name=name
    )
    return dense(inputs)


class Layers(NamedTuple):
    """Makes the layers of an actor or a critic, at the sizes and precision that the run sets.

    `widths` holds the width of each hidden layer, from `hidden_size` and `hidden_layers`.
    """

    widths: tuple[int, ...]
    precision: str | None = None

    def dense(self, inputs: jax.Array, size: int, name: str | None = None) -> jax.Array:
        """Apply a new dense layer with `size` outputs and no activation to `inputs`."""
        return linear(inputs, size, name, self.precision)

    def mlp(
        self,
        inputs: jax.Array,
        outputs: int,
        name: str = "layer",
        activation: Callable[[jax.Array], jax.Array] = nn.relu,
    ) -> jax.Array:
        """Apply new hidden layers and then a linear one with `outputs` units to `inputs`.

        The layers are called `<name>_0` onwards, so each MLP of one network needs its own `name`.
        """
        for index, size in enumerate((*self.widths, outputs)):
            inputs = self.dense(activation(inputs) if index else inputs, size, f"{name}_{index}")
        return inputs


class Mlp(nn.Module):
    """`Layers.mlp` as a Flax module. The last of `sizes` is the number of outputs."""

    sizes: tuple[int, ...]
    activation: Callable[[jax.Array], jax.Array] = nn.relu

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        return Layers(self.sizes[:-1]).mlp(inputs, self.sizes[-1], activation=self.activation)
