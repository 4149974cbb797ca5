"""The metric residual network (Liu et al. 2023): a critic that is minus a learned distance."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.networks.base import Critic
from acdc_jax.networks.layers import Layers

# Keeps the root's gradient finite where two embeddings meet.
_SMALLEST_SQUARE = 1e-12


def quasimetric(symmetric: jax.Array, asymmetric: jax.Array) -> jax.Array:
    """Return MRN's distance from x to y, given u(x) − u(y) and v(x) − v(y) on the last axis."""
    chex.assert_equal_shape([symmetric, asymmetric])
    metric = jnp.sqrt(jnp.square(symmetric).mean(axis=-1) + _SMALLEST_SQUARE)
    return metric + nn.relu(asymmetric.max(axis=-1))


class MetricResidualCritic(Critic):
    """Q is minus a distance from an encoding of state and action to one of state and goal."""

    mrn_width: int = setting(176, "units in each of MRN's hidden layers", at_least=1)
    mrn_embedding: int = setting(16, "outputs of each of MRN's two heads", at_least=1)

    def check(self) -> None:
        if not self.task.has_goals or self.task.reward_range[1] > 0:
            raise UsageError("the mrn critic needs a task with goals and no reward above 0")

    def forward(
        self, layers: Layers, state: jax.Array, goal: jax.Array, action: jax.Array, outputs: int
    ) -> jax.Array:
        layers = layers._replace(widths=(self.mrn_width,))

        def encode(other: jax.Array, name: str) -> jax.Array:
            joined = jnp.concatenate([state, other], axis=-1)
            return nn.relu(layers.mlp(joined, self.mrn_width, name))

        # Stacked, the two encodings pass through the same heads.
        encodings = jnp.stack([encode(action, "from"), encode(goal, "to")])

        def difference(head: str) -> jax.Array:
            x, y = layers.mlp(encodings, outputs * self.mrn_embedding, head)
            return (x - y).reshape(*x.shape[:-1], outputs, self.mrn_embedding)

        return -quasimetric(difference("symmetric"), difference("asymmetric"))
