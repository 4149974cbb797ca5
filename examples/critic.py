"""A critic of your own: the dot product of two embeddings, as in bilinear value networks.

acdc check examples.critic:MyCritic
acdc train fetch_push --critic examples.critic:MyCritic --bilinear-size 8
"""

import jax
import jax.numpy as jnp

from acdc_envs import setting
from acdc_jax import Critic, Layers


class MyCritic(Critic):
    """Q is f(state, action) · φ(state, goal) (Hong et al. 2022)."""

    bilinear_size: int = setting(16, "length of the two embeddings", at_least=1)

    def forward(
        self, layers: Layers, state: jax.Array, goal: jax.Array, action: jax.Array, outputs: int
    ) -> jax.Array:
        def embed(other: jax.Array, name: str) -> jax.Array:
            joined = jnp.concatenate([state, other], axis=-1)
            flat = layers.mlp(joined, outputs * self.bilinear_size, name)
            return flat.reshape(*flat.shape[:-1], outputs, self.bilinear_size)

        return jnp.sum(embed(action, "effect") * embed(goal, "direction"), axis=-1)
