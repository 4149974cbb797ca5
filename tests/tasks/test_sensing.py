"""Noise, a delay and a history: what a policy and a learner get, and what stays true."""

import functools

import gymnasium
import jax
import numpy as np
import pytest

from acdc_envs import FetchPush, Observation, UsageError, make, make_gymnasium, setting
from acdc_envs.adapters.sensed_env import as_sensed
from acdc_envs.sensing import for_learner, for_policy, seen_in, unwrapped
from acdc_jax import Config, Inputs
from acdc_jax.features.waypoints import towards_waypoint
from acdc_jax.replay.buffer import Buffer
from examples.boat import Boat
from learners import trained

BOAT, KEY = "examples.boat:Boat", jax.random.key(0)
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (8, 4)).astype("f")


def episode(task, actions=ACTIONS, key=KEY):
    """Every state and outcome after the start, along the first axis."""

    def step(state, action):
        state = task.step(state, action[: task.spec.action_size])
        return state, (state, task.outcome(state))

    return jax.lax.scan(step, task.start(key), actions)[1]


@pytest.mark.parametrize("name", [BOAT, "point_mass"])
def test_noise_has_its_deviation_and_changes_no_state_reward_or_success(name):
    keys = jax.random.split(KEY, 400)
    (noisy, paid), (clean, expected) = (
        jax.vmap(functools.partial(episode, make(name, observation_noise=noise), ACTIONS))(keys)
        for noise in (0.3, 0)
    )
    jax.tree.map(np.testing.assert_allclose, (paid, noisy.obs[1:]), (expected, clean.obs[1:]))
    errors = np.dstack(seen_in(noisy)[:2]) - np.dstack(clean.obs[:2])
    # Independent between entries, between steps, and of the achieved goal too.
    covariance = np.cov(errors.reshape(400, -1).T)
    np.testing.assert_allclose(covariance, 0.09 * np.eye(len(covariance)), atol=0.025)


def test_a_delayed_action_acts_later_and_the_history_holds_what_was_seen_and_sent():
    task = make(BOAT, action_delay=2, history_steps=3)
    late = episode(task)[0].obs
    prompt = episode(make(BOAT), np.r_[np.zeros((2, 4), "f"), ACTIONS[:-2]])[0].obs
    np.testing.assert_allclose(late.observation[:, :2], prompt.observation, atol=1e-6)
    seen = np.r_[[make(BOAT).start(KEY).obs.observation] * 3, prompt.observation]
    pairs = np.c_[seen[:-1], np.r_[np.zeros((2, 2)), ACTIONS[:, :2]]]
    for step, observation in enumerate(late.observation):
        np.testing.assert_allclose(observation[2:], pairs[step : step + 3][::-1].ravel(), atol=1e-6)


def test_a_gymnasium_environment_is_sensed_as_the_task_is():
    settings = {"action_delay": 1, "history_steps": 2}
    ours = make_gymnasium(BOAT, **settings)
    theirs = as_sensed(make_gymnasium(BOAT), make(BOAT, **settings))
    played = [
        [env.reset(seed=1)[0], *(env.step(a[:2])[0] for a in ACTIONS)] for env in (ours, theirs)
    ]
    for one, other in zip(*played, strict=True):
        assert ours.observation_space.contains(one)
        np.testing.assert_allclose(one["observation"], other["observation"], atol=1e-6)
    noisy = as_sensed(make_gymnasium(BOAT), make(BOAT, observation_noise=0.1)).reset(seed=1)[0]
    np.testing.assert_allclose(noisy["true_achieved_goal"], played[0][0]["achieved_goal"])
    assert (noisy["achieved_goal"] != noisy["true_achieved_goal"]).all()


def test_a_delay_keeps_an_environments_own_range_of_actions():
    class Echo(gymnasium.Env):
        observation_space = gymnasium.spaces.Dict(
            dict.fromkeys(Observation._fields, gymnasium.spaces.Box(-20, 20, (2,)))
        )
        action_space = gymnasium.spaces.Box(0, 10, (2,))

        def reset(self, seed=None, options=None):
            return self.step(np.zeros(2, "f"))[0], {}

        def step(self, action):
            obs = dict.fromkeys(Observation._fields, action) | {"desired_goal": np.ones(2, "f")}
            return obs, self.compute_reward(action, np.ones(2), {}), False, False, {"is_success": 0}

        def compute_reward(self, achieved, desired, info):
            return -np.linalg.norm(achieved - desired, axis=-1)

    task = Config(Echo, max_episode_steps=9, action_delay=1).make_task()
    (env := as_sensed(Echo(), task)).reset()
    on_host = [env.step(5 + 5 * action[:2])[0]["observation"] for action in ACTIONS]
    np.testing.assert_allclose(on_host, episode(task)[0].obs.observation, atol=1e-5)
    np.testing.assert_allclose([one[0] for one in on_host[:2]], [5, 5 + 5 * ACTIONS[0, 0]], 1e-6)


@pytest.fixture(scope="module")
def varied():
    settings = {"observation_noise": 0.01, "history_steps": 2, "object_mass": "2:3"}
    agent = Config("fetch_push", critic_parameters=True, **settings).trainer().agent
    return agent, episode(agent.task)[0], make("fetch_push", "native", **settings)


def test_the_actor_learns_on_what_it_is_given_and_only_the_critic_sees_the_truth(varied):
    agent, states, task = varied
    state = jax.jit(agent.init)(KEY)
    stored, given = (agent.inputs(state, obs) for obs in (states.obs, seen_in(episode(task)[0])))
    assert task.spec.observation_size == 25 + 2 * 29 == stored.state.shape[1]
    np.testing.assert_allclose(np.hstack(stored[:2]), np.hstack(given[:2]), atol=1e-6)
    assert (np.abs(stored.goal[:, 3:] - (states.obs[2] - states.obs[1])) > 1e-6).all()
    np.testing.assert_allclose(stored.for_critic[0][:, -1:], states.sim.true.sim.factors)
    assert agent.task.without_context(states.obs.observation).shape[1] == 25


def test_a_change_leads_to_the_next_observation_with_its_history_and_noise(varied):
    task, obs = varied[0].task, varied[1].obs
    before, later = (jax.tree.map(lambda x, t=t: x[t], obs) for t in (3, 4))
    reached = task.apply_change(before, task.state_change(before, later))
    np.testing.assert_allclose(np.hstack(reached), np.hstack(later), atol=1e-6)


def test_the_hands_imagined_reward_is_that_of_the_true_pose():
    """The Hand reads its achieved goal from the observation, which has noise."""
    task = for_learner(make("hand_egg_full", "native", observation_noise=0.02), 0)
    rng = np.random.default_rng(0)

    def sensed(pose):
        seen = np.r_[np.zeros(54), pose, np.zeros(7)] + rng.normal(0, 0.02, 68)
        return Observation(seen.astype("f"), np.array(pose, "f"), np.zeros(7, "f"))

    before, later = sensed([1, 0.9, 0.2, 1, 0, 0, 0]), sensed([1, 0.91, 0.2, 0.8, 0.6, 0, 0])
    change = jax.jit(task.state_change)(before, later)
    reached = jax.jit(task.apply_change)(before, change)
    np.testing.assert_allclose(reached.achieved_goal, later.achieved_goal, atol=1e-6)
    assert len(task.change_weights) == len(change)


def test_a_waypoint_starts_from_the_noisy_goal_in_acting_and_in_replay():
    class Halfway(Boat):
        def waypoint_towards(self, achieved, desired):
            return (achieved + desired) / 2

    trainer = Config(Halfway, observation_noise=0.3, replay="her").trainer()
    states = episode(trainer.agent.task, np.zeros((Boat.spec.horizon + 1, 2), "f"))[0]
    obs, expected = states.obs, (seen_in(states).achieved_goal + states.obs.desired_goal) / 2
    acted = towards_waypoint(lambda agent, state, obs: obs)(trainer.agent, None, obs)
    np.testing.assert_allclose(acted.desired_goal, expected, atol=1e-6)
    buffer = Buffer.empty(trainer.agent.task.spec, 1)
    seen = {"observation": obs.observation[None], "achieved_goal": obs.achieved_goal[None]}
    buffer, steps = buffer._replace(episodes=buffer.episodes._replace(**seen)), np.arange(5)
    batch = trainer.replay.batch(buffer, 0 * steps, steps, obs.desired_goal[steps])
    np.testing.assert_allclose(batch.obs.desired_goal, expected[steps], atol=1e-6)


def test_a_policy_takes_no_stored_factor_for_noise():
    task = make("fetch_push", "native", history_steps=1)
    stored = Observation(np.ones(task.spec.observation_size + 1), np.zeros(3), np.zeros(3))
    assert not for_policy(task, stored).achieved_goal.any()


def test_the_factors_reach_crls_critic_and_cloning_has_none_to_give_them_to():
    settings = {"object_mass": "1:2", "critic_parameters": True}
    agent = Config("fetch_push", agent="crl", **settings).trainer().agent
    critic, inputs = jax.jit(agent.init_params)(KEY)["critic"], agent.features.blank
    light, heavy = (
        jax.jit(agent.q_value)(critic, inputs._replace(factors=np.full(1, mass)), ACTIONS[0])
        for mass in (1.0, 2.0)
    )
    assert light != heavy
    with pytest.raises(UsageError, match="critic_parameters has no effect"):
        Config("fetch_push", agent="gcbc", **settings)


def test_the_lookahead_takes_a_users_inputs_that_have_no_factors():
    agent = Config(BOAT).trainer().agent
    inputs = Inputs(*(np.tile(one, (5, 1)) for one in agent.features.blank[:3]))
    model = jax.eval_shape(agent.init, KEY).params["model"]
    assert jax.eval_shape(agent.lookahead.predict_reward, model, inputs).shape == (5,)


def test_mirrors_reflect_the_history_and_the_noise(varied):
    sensing, states = varied[0].task._sensing, varied[1]
    state, true = (
        jax.tree.map(lambda x: x[3], states),
        jax.tree.map(lambda x: x[4], states.sim.true),
    )
    for mirror, own in zip(sensing.symmetry.mirrors, sensing.task.symmetry.mirrors, strict=True):

        def image(vector, reflection):
            return vector * reflection.signs + reflection.offsets

        seen = image(state.obs.observation, mirror.observation)
        np.testing.assert_allclose(seen[:25], image(state.obs.observation[:25], own.observation))
        later = image(sensing.later(state, ACTIONS[0], true).obs.observation, mirror.observation)
        history = np.r_[seen[:25], image(ACTIONS[0], own.action), seen[25:54]]
        np.testing.assert_allclose(later[25:83], history, atol=1e-6)
        policy = sensing.for_policy(Observation(seen, image(state.obs[1], own.goal), None))
        np.testing.assert_allclose(policy[1], image(seen_in(state)[1], own.goal), atol=1e-6)


def test_a_task_without_them_is_the_task_itself():
    task = make("fetch_push", "native")
    assert type(task) is FetchPush and for_learner(task, 0) is unwrapped(task) is task
    assert isinstance(make("fetch_push", "native", action_delay=1), FetchPush)


def test_a_delay_brings_its_history_and_what_cannot_work_is_refused():
    class OwnNoise(FetchPush):
        observation_noise: float = setting(0.1, "which the class adds itself")

    assert Config("fetch_push", action_delay=2)["history_steps"] == 2
    for task, settings, words in [
        ("fetch_push", {"action_delay": 2, "history_steps": 1}, "--history-steps 2"),
        ("fetch_push", {"critic_parameters": True}, "physics that vary"),
        ("fetch_push", {"observation_noise": -1}, "at least 0"),
        (OwnNoise, {}, "rename"),
    ]:
        with pytest.raises(UsageError, match=words):
            Config(task, **settings)


@pytest.mark.slow
def test_the_default_learner_steers_a_boat_through_noise_and_a_delay():
    _, metrics = trained(Config(BOAT, observation_noise=0.005, action_delay=2, epochs=4))
    assert metrics["success_rate"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("hand_egg_full", {"start_pool": 4, "object_mass": "1:2", "critic_parameters": True}),
        ("fetch_stack", {"agent": "sac", "actuator_gain": "1:2", "critic_parameters": True}),
        ("fetch_reach", {"agent": "ppo"}),
        ("point_mass", {"teacher": "cp_drl"}),
        ("walker_trivial", {}),
        ("gym:FetchReach-v4", {}),
    ],
)
def test_every_kind_of_run_can_be_traced(task, settings):
    trainer = Config(task, observation_noise=0.01, action_delay=1, **settings).trainer()
    before = jax.eval_shape(trainer.init)
    after, metrics = jax.eval_shape(trainer.epoch, before, 0)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, before)
    assert "success_rate" in metrics
