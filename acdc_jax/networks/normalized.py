"""Multilayer perceptrons whose hidden layers are scaled to a root mean square of one."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from acdc_jax.networks.base import Actor, Critic
from acdc_jax.networks.layers import Layers

# Normalised units are larger than a plain MLP's, so the outputs would start far from zero.
_OUTPUT_SCALE = 0.5


def normalized_mlp(layers: Layers, inputs: jax.Array, outputs: int) -> jax.Array:
    """Apply an MLP with RMS normalisation (Zhang and Sennrich 2019) before each ReLU."""

    def activation(units: jax.Array) -> jax.Array:
        return nn.relu(units * jax.lax.rsqrt(jnp.square(units).mean(-1, keepdims=True) + 1e-6))

    return _OUTPUT_SCALE * layers.mlp(inputs, outputs, activation=activation)


class NormalizedActor(Actor):
    """A normalised MLP on the state and the goal, joined."""

    def forward(self, layers: Layers, state: jax.Array, goal: jax.Array, outputs: int) -> jax.Array:
        return normalized_mlp(layers, jnp.concatenate([state, goal], axis=-1), outputs)


class NormalizedCritic(Critic):
    """A normalised MLP on the state, the goal and the action, joined."""

    can_encode = True

    def forward(
        self, layers: Layers, state: jax.Array, goal: jax.Array, action: jax.Array, outputs: int
    ) -> jax.Array:
        return normalized_mlp(layers, jnp.concatenate([state, goal, action], axis=-1), outputs)
