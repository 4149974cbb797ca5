"""CP-DRL's four ensembles, and how much the members of each disagree."""

import functools
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from acdc_jax.networks.layers import Mlp, linear

TERMS = ("state", "action", "transition", "reward")
# A long episode is worked through in pieces, and only as far as it lasted.
_PIECE = 128


class Experience(NamedTuple):
    """One episode's steps, along the first axis, with the context left out of the states."""

    state: jax.Array
    action: jax.Array
    next_state: jax.Array
    reward: jax.Array
    live: jax.Array


class Sizes(NamedTuple):
    """The latent sizes of the VAEs, and the hidden sizes of the transition and reward models."""

    state_latents: int
    action_latents: int
    transition_hidden: int
    reward_hidden: int


class Ensembles(NamedTuple):
    """The weights and optimiser states of all members, along the first axis of each array."""

    params: Any
    optimizer: optax.OptState


class Vae(nn.Module):
    """A VAE with a linear encoder and decoder. It returns a sampled decoding and each step's KL."""

    latents: int

    @nn.compact
    def __call__(self, inputs: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_variance = jnp.split(linear(inputs, 2 * self.latents, "encoder"), 2, axis=-1)
        latent = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        kl = jnp.sum(jnp.square(mean) + jnp.exp(log_variance) - log_variance - 1, axis=-1) / 2
        return linear(latent, inputs.shape[-1], "decoder"), kl


class Member(nn.Module):
    """One member of each of the four ensembles. It returns their predictions and the VAEs' KL.

    The four models share no weights, so one loss trains each on its own term.
    """

    sizes: Sizes

    @nn.compact
    def __call__(self, seen: Experience, key: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        state_key, action_key = jax.random.split(key)
        state, state_kl = Vae(self.sizes.state_latents, name="state")(seen.state, state_key)
        action, action_kl = Vae(self.sizes.action_latents, name="action")(seen.action, action_key)
        both = jnp.concatenate([seen.state, seen.action], axis=-1)
        transition = Mlp((self.sizes.transition_hidden, state.shape[-1]), name="transition")(both)
        reward = Mlp((self.sizes.reward_hidden, 1), name="reward")(both)
        predictions = dict(zip(TERMS, (state, action, transition, reward), strict=True))
        return predictions, state_kl + action_kl


def member_loss(
    predictions: dict[str, jax.Array],
    kl: jax.Array,
    seen: Experience,
    kl_weight: float,
    share: Any = 1.0,
) -> jax.Array:
    """Return the sum of one member's four losses on `seen`, as the CP-DRL poster defines them.

    They are scaled as in the authors' code: errors are averaged, and the KL is summed. `seen` is
    this `share` of the steps that are averaged over.
    """
    chex.assert_equal_shape([kl, seen.live])
    truths = seen.state, seen.action, seen.next_state, seen.reward[:, None]
    errors = [jnp.square(predictions[t] - truth) for t, truth in zip(TERMS, truths, strict=True)]
    error = sum(_live_mean(squares, seen.live) for squares in errors)
    return share * error + kl_weight * kl.sum(where=seen.live)


def disagreement(predictions: jax.Array, live: jax.Array) -> jax.Array:
    """Return Dis: the standard deviation between members, averaged over `live` steps and outputs.

    `predictions` has the shape [members, steps, outputs].
    """
    chex.assert_shape(predictions, (None, len(live), None))
    return _live_mean(predictions.std(axis=0, ddof=1), live)


class CausalModels(NamedTuple):
    """The settings of CP-DRL's four ensembles, with the methods that create and train them."""

    members: int
    sizes: Sizes
    learning_rate: float
    kl_weight: float

    def init(self, example: Experience, key: jax.Array) -> Ensembles:
        """Return new weights and optimiser states for all members, for steps like `example`."""

        def member(key: jax.Array) -> Ensembles:
            params = Member(self.sizes).init(key, example, key)
            return Ensembles(params, self._optimizer.init(params))

        return jax.vmap(member)(jax.random.split(key, self.members))

    def learn(
        self, ensembles: Ensembles, seen: Experience, key: jax.Array
    ) -> tuple[Ensembles, dict[str, jax.Array]]:
        """Take one Adam step of every member on all of `seen`, and return the new ensembles.

        The second result is each ensemble's disagreement from before the step, by name.
        """
        size = min(_PIECE, len(seen.live))
        pieces = jax.tree.map(functools.partial(_in_pieces, size), seen)
        shares = pieces.live.sum(axis=1) / jnp.maximum(seen.live.sum(), 1)

        def add_piece(index: jax.Array, sums: tuple) -> tuple:
            piece = jax.tree.map(lambda field: field[index], pieces)
            own = self._study(ensembles, piece, shares[index], jax.random.fold_in(key, index))
            return jax.tree.map(jnp.add, sums, own)

        zeros = optax.tree.zeros_like(ensembles.params), dict.fromkeys(TERMS, jnp.zeros(()))
        used = len(shares) - jnp.argmax(shares[::-1] > 0)
        gradients, disagreements = jax.lax.fori_loop(0, used, add_piece, zeros)
        changes, optimizer = jax.vmap(self._optimizer.update)(gradients, ensembles.optimizer)
        return Ensembles(optax.apply_updates(ensembles.params, changes), optimizer), disagreements

    def _study(
        self, ensembles: Ensembles, piece: Experience, share: jax.Array, key: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        """A piece's part of the gradients, and of the disagreements."""

        def loss(params: Any, key: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
            outputs: Any = Member(self.sizes).apply(params, piece, key)
            predictions, kl = outputs
            return member_loss(predictions, kl, piece, self.kl_weight, share), predictions

        keys = jax.random.split(key, self.members)
        gradients, predictions = jax.vmap(jax.grad(loss, has_aux=True))(ensembles.params, keys)
        return gradients, {t: share * disagreement(predictions[t], piece.live) for t in TERMS}

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return optax.flatten(optax.adam(self.learning_rate))  # One array compiles sooner than 16.


def _in_pieces(size: int, steps: jax.Array) -> jax.Array:
    padding = jnp.zeros((-len(steps) % size, *steps.shape[1:]), steps.dtype)
    return jnp.concatenate([steps, padding]).reshape(-1, size, *steps.shape[1:])


def _live_mean(values: jax.Array, live: jax.Array) -> jax.Array:
    return values.mean(axis=-1).sum(where=live) / jnp.maximum(live.sum(), 1)
