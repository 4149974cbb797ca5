"""Proximal policy optimisation (Schulman et al. 2017), set up as CURROT's student is."""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.agents.base import OnPolicyAgent, Params
from acdc_jax.core.data import Metrics, Progress, Steps, blank_observation, over_batch_axes
from acdc_jax.core.statistics import SMALLEST_STD, RunningStatistics


class PpoState(NamedTuple):
    """The weights of PPO's network, its optimiser's state, and any statistics of its inputs."""

    params: Params
    optimizer: optax.OptState
    normalizer: RunningStatistics | None = None


class Samples(NamedTuple):
    """Steps to learn from, with the log densities, advantages and value targets of their policy."""

    inputs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


class ActorCritic(nn.Module):
    """A tanh MLP with shared layers that returns the actions' mean, log deviation and the value."""

    sizes: tuple[int, ...]
    precision: str

    @nn.compact
    def __call__(self, inputs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        def dense(size: int, gain: float, name: str) -> nn.Dense:
            initialize = nn.initializers.orthogonal(gain)
            return nn.Dense(size, kernel_init=initialize, precision=self.precision, name=name)

        *hidden, actions = self.sizes
        for index, size in enumerate(hidden):
            inputs = jnp.tanh(dense(size, 2**0.5, f"layer_{index}")(inputs))
        mean = dense(actions, 0.01, f"layer_{len(hidden)}")(inputs)
        log_std = self.param("log_std", nn.initializers.zeros, (actions,))
        return mean, log_std, dense(1, 1.0, "value")(inputs)[..., 0]


def advantages(
    errors: jax.Array, ended: jax.Array, discount: float, gae_lambda: float
) -> jax.Array:
    """Return each step's generalised advantage estimate (Eq. 11 of the PPO paper).

    `errors` holds the temporal-difference errors, and `ended` marks the last step of each episode.
    Time is the first axis of both.
    """
    chex.assert_equal_shape([errors, ended])

    def earlier(later: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = step[0] + discount * gae_lambda * ~step[1] * later
        return advantage, advantage

    return jax.lax.scan(earlier, jnp.zeros_like(errors[0]), (errors, ended), reverse=True)[1]


def clipped_objective(ratio: jax.Array, advantage: jax.Array, clip: float) -> jax.Array:
    """Return each step's clipped surrogate objective (Eq. 7 of the PPO paper)."""
    chex.assert_equal_shape([ratio, advantage])
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


class Ppo(OnPolicyAgent):
    """A Gaussian policy and a value on one shared trunk, trained on the clipped objective."""

    acts_with = ("params", "normalizer.mean", "normalizer.std")

    ppo_lr: float = setting(3e-4, "Adam step size of PPO's network", above=0)
    gae_lambda: float = setting(0.99, "λ of the advantage estimate", at_least=0, at_most=1)
    ratio_clip: float = setting(0.2, "how far from 1 a probability ratio still pays", above=0)
    value_weight: float = setting(0.5, "weight of the value's squared error", at_least=0)
    entropy_weight: float = setting(0.0, "weight of the policy's entropy", at_least=0)
    gradient_clip: float = setting(0.5, "largest norm of a gradient", above=0)
    bootstrap_time_limits: bool = setting(
        True, "complete with its value the return of an episode that ran out of time"
    )
    normalize_inputs: bool = setting(False, "standardise the networks' inputs")

    def init(self, key: jax.Array) -> PpoState:
        blank = self._raw_inputs(blank_observation(self.task))
        params = dict(self._network.init(key, blank))
        normalizer = RunningStatistics.empty(len(blank)) if self.normalize_inputs else None
        return PpoState(params, self._optimizer.init(params), normalizer)

    def action(self, state: PpoState, obs: Observation) -> jax.Array:
        return self._outputs(state.params, self._inputs(state, obs))[0]

    def explore(
        self, state: PpoState, obs: Observation, progress: Progress, key: jax.Array
    ) -> jax.Array:
        """Draw an action, and leave it unclipped, since the update needs its density."""
        mean, log_std, _ = self._outputs(state.params, self._inputs(state, obs))
        return mean + jnp.exp(log_std) * jax.random.normal(key, mean.shape)

    def value(self, state: PpoState, obs: Observation) -> jax.Array:
        return self._outputs(state.params, self._inputs(state, obs))[2]

    def observe_steps(self, state: PpoState, steps: Steps) -> PpoState:
        if state.normalizer is None:
            return state
        seen, valid = jax.lax.collapse(self._raw_inputs(steps.obs), 0, 2), steps.valid.ravel()
        counted = valid.at[0].set(True)  # With no row at all, the statistics would divide by zero.
        return state._replace(normalizer=state.normalizer.including(seen, SMALLEST_STD, counted))

    def prepare(self, state: PpoState, steps: Steps) -> Samples:
        """Compute each step's advantage, value target and log density under the present policy."""
        mean, log_std, value = self._outputs(state.params, self._inputs(state, steps.obs))
        is_final = steps.outcome.terminated if self.bootstrap_time_limits else steps.ended
        later = jnp.where(is_final, 0, self.value(state, steps.next_obs))
        errors = jnp.where(steps.valid, steps.outcome.reward + self.discount * later - value, 0)
        advantage = advantages(errors, steps.ended, self.discount, self.gae_lambda)
        log_prob = _log_prob(steps.action, mean, log_std)
        samples = Samples(
            self._inputs(state, steps.obs),
            steps.action,
            log_prob,
            advantage,
            value + advantage,
            steps.valid,
        )
        return jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), samples)

    def update(
        self, state: PpoState, samples: Samples, progress: Progress, key: jax.Array
    ) -> tuple[PpoState, Metrics]:
        gradients, metrics = jax.grad(self.loss, has_aux=True)(state.params, samples)
        changes, optimizer = self._optimizer.update(gradients, state.optimizer)
        params = optax.apply_updates(state.params, changes)
        return state._replace(params=params, optimizer=optimizer), metrics

    def loss(self, params: Params, samples: Samples) -> tuple[jax.Array, Metrics]:
        """Return PPO's loss for `params` on the valid `samples`, and its metrics."""
        count = samples.valid.sum()

        def mean_of(values: jax.Array, lost: int = 0) -> jax.Array:
            return values.sum(where=samples.valid) / jnp.maximum(count - lost, 1)

        centred = samples.advantage - mean_of(samples.advantage)
        advantage = centred / (jnp.sqrt(mean_of(jnp.square(centred), lost=1)) + 1e-8)
        mean, log_std, value = self._outputs(params, samples.inputs)
        ratio = jnp.exp(_log_prob(samples.action, mean, log_std) - samples.log_prob)
        actor_loss = -mean_of(clipped_objective(ratio, advantage, self.ratio_clip))
        critic_loss = mean_of(jnp.square(value - samples.target))
        entropy = jnp.sum(log_std + jnp.log(2 * np.pi * np.e) / 2)
        total = actor_loss + self.value_weight * critic_loss - self.entropy_weight * entropy
        return total, {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "entropy": entropy,
            "clipped_share": mean_of(jnp.abs(ratio - 1) > self.ratio_clip),
        }

    def _inputs(self, state: PpoState, obs: Observation) -> jax.Array:
        raw, known = self._raw_inputs(obs), state.normalizer
        return (raw - known.mean) / known.std if known else raw

    def _raw_inputs(self, obs: Observation) -> jax.Array:
        return jnp.concatenate(over_batch_axes(self.task.network_inputs, obs), axis=-1)

    def _outputs(self, params: Params, inputs: jax.Array) -> Any:
        return self._network.apply(params, inputs)

    @property
    def _network(self) -> ActorCritic:
        sizes = (self.hidden_size,) * self.hidden_layers + (self.task.spec.action_size,)
        return ActorCritic(sizes, self.network_precision)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        adam = optax.adam(self.ppo_lr, eps=1e-5)
        return optax.chain(optax.clip_by_global_norm(self.gradient_clip), adam)


def _log_prob(action: jax.Array, mean: jax.Array, log_std: jax.Array) -> jax.Array:
    return jax.scipy.stats.norm.logpdf(action, mean, jnp.exp(log_std)).sum(axis=-1)
