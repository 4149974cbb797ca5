"""ACDC's trajectory encoder: Eq. 13 and 14."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from acdc_jax.networks.layers import fan_in_uniform, linear

# The sizes and clips are those of the authors' code; the paper gives none.
_HIDDEN_SIZE = 64
_ENCODING_SIZE = 32


def key_frame_times(horizon: int, count: int) -> jax.Array:
    """Return `count` times, evenly spaced from 0 to `horizon` and rounded down (Eq. 13)."""
    return jnp.arange(count) * horizon // (count - 1)


def random_key_frame_times(horizon: int, count: int, key: jax.Array) -> jax.Array:
    """Return `count` sorted times: 0, `horizon` and distinct random ones between (Appendix C.2)."""
    between = jax.random.choice(key, jnp.arange(1, horizon), (count - 2,), replace=False)
    return jnp.sort(jnp.concatenate([jnp.array([0, horizon]), between]))


class Encoder(nn.Module):
    """The network that encodes a trajectory's key frames together with λ, the weight of quality."""

    cell: str = "lstm"

    @nn.compact
    def __call__(self, frames: jax.Array, quality_weight: jax.Array) -> jax.Array:
        """Return each episode's encoding z (Eq. 14) at λ = `quality_weight`.

        `frames` has the shape [episodes, key frames, features].
        """
        chex.assert_rank([frames, quality_weight], [3, 0])
        trajectory = self._summarize(frames.clip(-10, 10))
        stage = linear(quality_weight.clip(0, 10)[None], _HIDDEN_SIZE, "stage")
        joined = jnp.concatenate([trajectory, jnp.broadcast_to(stage, trajectory.shape)], axis=-1)
        return linear(joined.clip(-5, 5), _ENCODING_SIZE, "fusion").clip(-10, 10)

    def _summarize(self, frames: jax.Array) -> jax.Array:
        if self.cell == "conv":
            first, second = (nn.Conv(_HIDDEN_SIZE, (3,)) for _ in range(2))
            return nn.relu(second(nn.relu(first(frames)))).mean(axis=1)
        initialize = fan_in_uniform(_HIDDEN_SIZE)
        cell = {"lstm": nn.OptimizedLSTMCell, "gru": nn.GRUCell}[self.cell](
            _HIDDEN_SIZE,
            kernel_init=initialize,
            recurrent_kernel_init=initialize,
            bias_init=initialize,
        )
        carry = cell.initialize_carry(jax.random.key(0), frames[:, 0].shape)
        for frame in jnp.unstack(frames, axis=1):
            carry, hidden = cell(carry, frame)
        return hidden
