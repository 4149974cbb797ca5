"""The three networks of the lookahead critic. `agents/lookahead.py` trains them."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.networks.base import Critic, FunctionModule
from acdc_jax.networks.layers import Layers
from acdc_jax.networks.normalized import normalized_mlp

_REWARD_WIDTHS = (64, 64)


class LookaheadCritic(Critic):
    """A value of the state and the goal, a model of what an action does, and one of the reward."""

    model_size: int = setting(256, "units in each hidden layer of the model", at_least=1)
    stored_target_share: float = setting(
        0.0, "weight of the stored next state in the value's target", at_least=0, at_most=1
    )
    slope_evening: float = setting(
        0.0,
        "at 1, every transition pulls about as hard on the actor, whatever Q's slope",
        static=True,
        at_least=0,
        at_most=1,
    )
    approach_weight: float = setting(
        0.0, "at first the actor also minimises the effector's distance to the object", at_least=0
    )
    approach_updates: int = setting(3200, "gradient steps over which that fades", at_least=1)

    def check(self) -> None:
        if not self.task.has_goals:
            raise UsageError("the lookahead critic computes rewards from goals: this task has none")
        if self.task.history_steps < self.task.action_delay:
            raise UsageError(
                "the lookahead critic sees a delayed action only in the history. Give "
                f"--history-steps {self.task.action_delay} or more, or --critic mlp"
            )

    def after(self, updates: jax.Array) -> "LookaheadCritic":
        """Return this critic with what is left of `approach_weight` after so many `updates`."""
        fading = optax.linear_schedule(1.0, 0.0, self.approach_updates)
        return dataclasses.replace(self, approach_weight=fading(updates) * self.approach_weight)

    def forward(
        self, layers: Layers, state: jax.Array, goal: jax.Array, action: jax.Array, outputs: int
    ) -> jax.Array:
        """Return the value of each state and goal. An action counts only through the model."""
        return normalized_mlp(layers, jnp.concatenate([state, goal], axis=-1), outputs)

    def model(self, layers: Layers) -> nn.Module:
        """Return the model, whose arguments are the state and action, joined, and a size."""
        own = layers._replace(widths=(self.model_size,) * len(layers.widths))
        return FunctionModule(functools.partial(normalized_mlp, own))

    def reward_model(self, layers: Layers) -> nn.Module:
        """Return the reward's model, whose argument is the state and the goal, joined."""
        own = layers._replace(widths=_REWARD_WIDTHS)
        return FunctionModule(functools.partial(normalized_mlp, own, outputs=1))
