"""CP-DRL (Cho et al. 2025): CURROT, drawn to contexts whose episodes its models disagree on."""

from typing import Literal

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.parameters import context_units
from acdc_envs.settings import setting
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.teachers.base import Student
from acdc_jax.teachers.causal_models import TERMS, CausalModels, Experience, Sizes
from acdc_jax.teachers.currot import Currot, CurrotState

# Folded into CURROT's keys, which so stay its own.
_OWN_KEYS = 2**31 - 1


class CpDrl(Currot):
    """`cp_drl`: CURROT, drawn to contexts on whose episodes its learned models disagree."""

    vital_metrics = ("causal_metric",)

    causal_form: Literal["return", "transport"] = setting(
        "return", "where the causal metric enters: as in the authors' code, or as in their poster"
    )
    state_weight: float = setting(0.0, "weight of the state VAEs' disagreement", at_least=0)
    action_weight: float = setting(0.0, "weight of the action VAEs' disagreement", at_least=0)
    transition_weight: float = setting(10.0, "weight of the transition models'", at_least=0)
    reward_weight: float = setting(0.0, "weight of the reward models'", at_least=0)
    improvement_weight: float = setting(
        1.0, "in the transport form, weight of a return's lead over its estimate", at_least=0
    )
    ensemble_size: int = setting(10, "K, members of each ensemble", at_least=2)
    ensemble_lr: float = setting(1e-3, "Adam step size of the ensembles", at_least=0)
    kl_weight: float = setting(1.0, "β, weight of the VAEs' summed KL", at_least=0)
    stale_action: bool = setting(
        False, "pair each state with the action before it, as the authors' Point Mass code does"
    )

    def check(self) -> None:
        super().check()
        if self.causal_form == "return" and self.improvement_weight not in (0, 1):
            raise UsageError("improvement_weight has no effect unless causal_form is transport")

    def init(self, key: jax.Array) -> CurrotState:
        spec = self.task.spec
        state = self.task.without_context(jnp.zeros((1, spec.observation_size)))
        action = jnp.zeros((1, spec.action_size))
        example = Experience(state, action, state, jnp.zeros(1), jnp.ones(1, bool))
        models = self._models.init(example, jax.random.fold_in(key, _OWN_KEYS))
        return super().init(key)._replace(models=models)

    def observe(
        self, state: CurrotState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[CurrotState, Metrics]:
        model_key, thinning_key = jax.random.split(jax.random.fold_in(key, _OWN_KEYS))
        models, disagreements = self._models.learn(
            state.models, self.experience(attempt), model_key
        )
        score, causal = self.score(attempt), self.causal_metric(disagreements)
        metrics = {f"{term}_disagreement": value for term, value in disagreements.items()}
        metrics["causal_metric"] = causal
        if self.causal_form == "return":
            score, appeal = score + causal, jnp.zeros(())
        else:
            gain = self._improvement(state, attempt.context, score, thinning_key)
            appeal = self.transport_epsilon * (causal + self.improvement_weight * gain)
            metrics["return_improvement"] = gain
        state = self.record(state._replace(models=models), attempt.context, score, appeal, key)
        return state, metrics

    def causal_metric(self, disagreements: dict[str, jax.Array]) -> jax.Array:
        """Return the causal metric CM = Σ wᵢ·Disᵢ, the weighted sum of the `disagreements`.

        A term without weight adds nothing, even if its models diverge.
        """
        weights = jnp.array([getattr(self, f"{term}_weight") for term in TERMS])
        return (weights * jnp.array([disagreements[term] for term in TERMS])).sum(where=weights > 0)

    def experience(self, attempt: Attempt) -> Experience:
        """Return the steps of `attempt` in the form that the ensembles learn from."""
        states = self.task.without_context(attempt.obs.observation)
        action, live = attempt.action, attempt.live
        if self.stale_action:
            action, live = jnp.roll(action, 1, axis=0), live.at[0].set(False)
        return Experience(states[:-1], action, states[1:], attempt.reward, live)

    def _improvement(
        self, state: CurrotState, context: jax.Array, score: jax.Array, key: jax.Array
    ) -> jax.Array:
        """How far a return exceeds what the episodes before the last update led one to expect."""
        model = self.performance_model(state.curriculum, key)
        expected = model(context[None] / context_units(self.task)).score[0]
        is_known = state.curriculum.successes.filled.any()
        return jnp.where(is_known, score + self.bonus(state) - expected, 0)

    @property
    def _models(self) -> CausalModels:
        sizes = Sizes(state_latents=32, action_latents=16, transition_hidden=32, reward_hidden=256)
        return CausalModels(self.ensemble_size, sizes, self.ensemble_lr, self.kl_weight)
