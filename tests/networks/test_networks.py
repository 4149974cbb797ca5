"""Actors and critics against float64 NumPy, and a task's own inputs."""

import jax
import numpy as np
import pytest

from acdc_jax import Inputs
from acdc_jax.agents.acting import choose_action, mlp_arrays
from learners import agent_and_state, dense, mlp, normalized_mlp, random_batch
from probes import START

BATCH = random_batch()
INPUTS = Inputs(BATCH.obs.observation, BATCH.obs.desired_goal)


def residual(params, *inputs):
    def normalized(x, name):
        layer = params["params"][name]
        centred = x - x.mean(axis=1, keepdims=True)
        return (
            centred / np.sqrt(x.var(axis=1, keepdims=True) + 1e-6) * layer["scale"] + layer["bias"]
        )

    x = dense(params, "embedding", np.hstack(inputs))
    for block in range(3):
        hidden = np.maximum(dense(params, f"inner_{block}", normalized(x, f"norm_{block}")), 0)
        x = x + dense(params, f"outer_{block}", hidden)
    return dense(params, "output", normalized(x, "last_norm"))


def test_the_residual_networks_match_numpy():
    agent, state = agent_and_state("ddpg", actor="residual", critic="residual")
    params = jax.device_get(jax.tree.map(lambda leaf: leaf + 0.03, state.params))
    actions = jax.jit(agent.actor_action)(params["actor"], INPUTS)
    np.testing.assert_allclose(actions, np.tanh(residual(params["actor"], *INPUTS[:2])), atol=1e-5)
    values = jax.jit(agent.q_value)(params["critic"], INPUTS, BATCH.action)
    expected = residual(params["critic"], *INPUTS[:2], BATCH.action)[:, 0]
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_the_normalised_networks_match_numpy():
    agent, state = agent_and_state("ddpg", actor="normalized", critic="normalized")
    actor, critic = state.params["actor"], state.params["critic"]
    actions = jax.jit(agent.actor_action)(actor, INPUTS)
    np.testing.assert_allclose(actions, np.tanh(normalized_mlp(actor, *INPUTS[:2])), atol=1e-5)
    values = jax.jit(agent.q_value)(critic, INPUTS, BATCH.action)
    expected = normalized_mlp(critic, *INPUTS[:2], BATCH.action)[:, 0]
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_mrn_matches_numpy_and_has_a_gradient_where_the_embeddings_meet():
    agent, state = agent_and_state("ddpg", critic="mrn")
    critic = jax.tree.map(lambda leaf: 2 * leaf, state.params["critic"])
    x = np.maximum(mlp(critic, INPUTS.state, BATCH.action, name="from"), 0)
    y = np.maximum(mlp(critic, INPUTS.state, INPUTS.goal, name="to"), 0)
    u, v = (
        mlp(critic, x, name=head) - mlp(critic, y, name=head)
        for head in ("symmetric", "asymmetric")
    )
    assert x.shape == (32, 176) and u.shape == (32, 16)
    expected = -np.sqrt(np.mean(u**2, axis=1)) - np.maximum(v, 0).max(axis=1)
    values = jax.jit(agent.q_value)(critic, INPUTS, BATCH.action)
    np.testing.assert_allclose(values, expected, rtol=1e-4)

    gradient = jax.jit(jax.grad(lambda params: agent.q_value(params, INPUTS, BATCH.action).sum()))
    at_zero = gradient(jax.tree.map(np.zeros_like, critic))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(at_zero))


@pytest.mark.parametrize("name", ["ddpg", "ppo"])
def test_the_networks_see_only_the_inputs_that_the_task_supplies(name):
    agent, state = agent_and_state(name, "probes:PointSeenFromItsGoal")
    act = jax.jit(
        jax.vmap(lambda obs: choose_action(agent, state, obs, False, START, jax.random.key(0)))
    )
    shifted = jax.tree.map(lambda field: field + 0.5, BATCH.obs)
    np.testing.assert_allclose(act(shifted), act(BATCH.obs), atol=1e-6)
    assert np.ptp(act(BATCH.obs), axis=0).min() > 1e-4
    assert mlp_arrays(agent, state) is None
