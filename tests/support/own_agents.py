"""Users' agents and networks, most of them with one slip each."""

import jax
import jax.numpy as jnp

from acdc_envs import setting
from acdc_jax import Actor, Critic, Ddpg
from acdc_jax.agents.ppo import Ppo


class NormalisedActor(Actor):
    """Its layers have the plain MLP's names and shapes, and it acts otherwise."""

    actor_gain: float = setting(1.0, "factor on each hidden layer")

    def forward(self, layers, state, goal, outputs):
        def activation(x):
            return self.actor_gain * jax.nn.relu(jax.nn.standardize(x))

        return layers.mlp(jnp.concatenate([state, goal], -1), outputs, activation=activation)


class Cautious(Ddpg):
    def action(self, state, obs):
        return super().action(state, obs) / 2


class OnTheHost(Ddpg):
    def action(self, state, obs):
        action = super().action(state, obs)
        return jax.pure_callback(lambda x: x, action, action, vmap_method="broadcast_all")


class Tuned(Ddpg):
    @classmethod
    def preset_values(cls, task):
        return {"fast": {"actor_lr": 0.25, "batch_size": 64}}


class Misspelt(Ddpg):
    @classmethod
    def preset_values(cls, task):
        return {"smoke": {"hiden_size": 8}}


class OwnPpo(Ppo):
    pass


class NoStepSize(Ddpg):
    def init_params(self, key):
        return super().init_params(key) | {"memory": jnp.zeros(3)}


class NoMetrics(Ddpg):
    def update(self, state, batch, progress, key):
        return super().update(state, batch, progress, key)[0], {}


class TakenName(Ddpg):
    def update(self, state, batch, progress, key):
        state, metrics = super().update(state, batch, progress, key)
        return state, metrics | {"success_rate": jnp.ones(())}


class FrozenActor(Ddpg):
    def update(self, state, batch, progress, key):
        stepped, metrics = super().update(state, batch, progress, key)
        return stepped._replace(params=stepped.params | {"actor": state.params["actor"]}), metrics


class Squeezed(Critic):
    def forward(self, layers, state, goal, action, outputs):
        return layers.mlp(action, outputs)[..., 0]


class OneOutput(Critic):
    def forward(self, layers, state, goal, action, outputs):
        return layers.mlp(action, 1)


class Branching(Ddpg):
    def explore(self, state, obs, progress, key):
        return self.action(state, obs) * (2 if self.action_noise > 0 else 1)


class OnlyState(Ddpg):
    def update(self, state, batch, progress, key):
        return super().update(state, batch, progress, key)[0]


class OwnLambda(Ddpg):
    def update(self, state, batch, progress, key):
        state, metrics = super().update(state, batch, progress, key)
        return state, metrics | {"lambda": jnp.ones(())}


class Shadowing(Ddpg):
    actor_lr = 3e-4


class Wild(Ddpg):
    """It explores far out of bounds, and logs what its updates are given."""

    def explore(self, state, obs, progress, key):
        return 5 * jax.random.normal(key, (self.task.spec.action_size,))

    def update(self, state, batch, progress, key):
        state, metrics = super().update(state, batch, progress, key)
        return state, metrics | {"largest": jnp.abs(batch.action).max(), "seen": progress.episodes}
