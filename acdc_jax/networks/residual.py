"""Networks of residual blocks with layer normalisation, which stay trainable when deep."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from acdc_jax.networks.base import Actor, Critic
from acdc_jax.networks.layers import Layers


def residual_network(layers: Layers, inputs: jax.Array, outputs: int) -> jax.Array:
    """Embed `inputs`, add one block for each hidden layer, then normalise and read out.

    A block normalises its input, and passes it through two dense layers with a ReLU between.
    """
    width = layers.widths[0]
    stream = layers.dense(inputs, width, "embedding")
    for index, inner in enumerate(layers.widths):
        normalized = nn.LayerNorm(name=f"norm_{index}")(stream)
        hidden = nn.relu(layers.dense(normalized, inner, f"inner_{index}"))
        stream += layers.dense(hidden, width, f"outer_{index}")
    return layers.dense(nn.LayerNorm(name="last_norm")(stream), outputs, "output")


class ResidualActor(Actor):
    """A residual network on the state and the goal, joined."""

    def forward(self, layers: Layers, state: jax.Array, goal: jax.Array, outputs: int) -> jax.Array:
        return residual_network(layers, jnp.concatenate([state, goal], axis=-1), outputs)


class ResidualCritic(Critic):
    """A residual network on the state, the goal and the action, joined."""

    can_encode = True

    def forward(
        self, layers: Layers, state: jax.Array, goal: jax.Array, action: jax.Array, outputs: int
    ) -> jax.Array:
        return residual_network(layers, jnp.concatenate([state, goal, action], axis=-1), outputs)
