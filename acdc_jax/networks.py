"""Layers shared by the agents, the encoder and the teachers."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax


def fan_in_uniform(fan_in: int) -> Callable[..., jax.Array]:
    """PyTorch's default for weights and biases, which the published results used."""

    def initialize(key: jax.Array, shape: tuple[int, ...], dtype: Any = float) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -1, 1) / fan_in**0.5

    return initialize


def linear(inputs: jax.Array, size: int, name: str, precision: str | None = None) -> jax.Array:
    """A dense layer of the module being called."""
    initialize = fan_in_uniform(inputs.shape[-1])
    dense = nn.Dense(
        size, kernel_init=initialize, bias_init=initialize, precision=precision, name=name
    )
    return dense(inputs)


class Mlp(nn.Module):
    """Hidden layers and a linear output, named `layer_0` onwards."""

    sizes: tuple[int, ...]
    precision: str | None = None
    activation: Callable[[jax.Array], jax.Array] = nn.relu

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        for index, size in enumerate(self.sizes):
            inputs = self.activation(inputs) if index else inputs
            inputs = linear(inputs, size, f"layer_{index}", self.precision)
        return inputs
