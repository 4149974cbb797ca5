"""Plain multilayer perceptrons with ReLU, as in the papers on hindsight replay."""

import jax
import jax.numpy as jnp

from acdc_jax.networks.base import Actor, Critic
from acdc_jax.networks.layers import Layers


class MlpActor(Actor):
    """An MLP on the state and the goal, joined."""

    def forward(self, layers: Layers, state: jax.Array, goal: jax.Array, outputs: int) -> jax.Array:
        return layers.mlp(jnp.concatenate([state, goal], axis=-1), outputs)


class MlpCritic(Critic):
    """An MLP on the state, the goal and the action, joined."""

    can_encode = True

    def forward(
        self, layers: Layers, state: jax.Array, goal: jax.Array, action: jax.Array, outputs: int
    ) -> jax.Array:
        return layers.mlp(jnp.concatenate([state, goal, action], axis=-1), outputs)
