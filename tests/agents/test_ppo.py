import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from acdc_envs import make
from acdc_jax import Config, load_policy
from acdc_jax.agents.acting import choose_action
from acdc_jax.episodes.streams import Segment, Streams
from acdc_jax.runs.folder import RunFolder
from probes import START, numpy_policy

KEY = jax.random.key(0)
TASK = make("point_mass", "native")


def dive_or_drift(obs, key):
    """It crashes where the gate is on the right, and else runs out of time."""
    return jax.random.normal(key, (2,)) / 10 + jnp.array([0, -20]) * (obs.observation[4] > 0)


def numbered(number, key):
    return jnp.array([jnp.where(number % 3 == 0, -3, 3), 0.5 + number / 1000])


def segments(task, act, propose, count):
    streams, found = jax.jit(lambda: Streams.start(task, 3, propose, KEY))(), []
    advance = jax.jit(lambda streams, key: streams.advance(task, act, propose, 40, key))
    remember = jax.jit(Streams.remember)
    for number, key in enumerate(jax.random.split(KEY, count)):
        streams, steps, faults = advance(streams, key)
        found.append((Segment(streams.recent, steps, 40 * number, task.spec.action_limit), faults))
        streams = remember(streams, steps, 40 * number)
    return streams, found


@pytest.fixture(scope="module")
def streamed():
    streams, found = segments(TASK, dive_or_drift, numbered, 6)
    steps = jax.tree.map(lambda *parts: np.concatenate(parts), *(one.steps for one, _ in found))
    return streams, [one for one, _ in found], steps


def ppo(**settings):
    agent = Config("point_mass", hidden_size=8, **settings).trainer().agent
    return agent, jax.jit(agent.init)(KEY)


def test_streams_give_each_episode_whole_and_once(streamed):
    streams, found, steps = streamed
    attempt = jax.jit(lambda segment, index: segment.attempt(index))
    attempts = [attempt(one, i) for one in found for i in np.flatnonzero(one.complete)]
    assert len({float(one.context[1]) for one in attempts}) == len(attempts) == streams.finished
    assert sum(one.length for one in attempts) + streams.envs.age.sum() == steps.age.size
    assert {(int(one.length), bool(one.terminated)) for one in attempts} == {
        (7, True),
        (100, False),
    }
    for one in jax.device_get(attempts):
        seen = one.obs.observation[: one.length + 1]
        assert seen[0, :4].tolist() == [0, 0, 3, 0] and (seen[:, 4:] == one.context).all()
        pushes = np.diff(seen[:-1, 3]) / 0.15
        np.testing.assert_allclose(pushes, one.action[: one.length - 1, 1], atol=0.1)
        rewards = np.exp(-0.6 * np.hypot(seen[1:, 0], seen[1:, 2] + 3))
        np.testing.assert_allclose(one.reward, np.pad(rewards, (0, 100 - one.length)), atol=1e-6)


def test_between_epochs_the_latest_steps_stand_in_order_as_checkpoints_hold_them(streamed):
    streams, _, steps = streamed
    recent = jax.jit(Streams.in_order, static_argnums=1)(streams, 240).recent
    jax.tree.map(lambda kept, all: np.testing.assert_array_equal(kept, all[-100:]), recent, steps)


def test_a_task_that_does_not_clip_gets_actions_within_its_limit():
    task = make("probes:Point")
    _, [(segment, _)] = segments(
        task, lambda obs, key: jnp.full(3, 3.0), lambda n, key: task.sample_context(key), 1
    )
    steps = segment.steps
    np.testing.assert_allclose(steps.next_obs.observation - steps.obs.observation, 0.05, 1e-4)
    assert (steps.action == 3).all()


def test_an_exploded_step_ends_its_episode_and_reaches_nothing():
    task = make("probes:Point", broken_share=0.3)
    _, [(segment, faults)] = segments(
        task, lambda obs, key: jnp.ones(3), lambda n, key: task.sample_context(key), 1
    )
    assert faults["dropped_episodes"] == (segment.steps.ended.sum() - segment.complete.sum()) > 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(segment))


@pytest.mark.parametrize("bootstrap", [True, False])
def test_a_crash_ends_a_return_and_a_time_limit_may_not(streamed, bootstrap):
    (agent, state), steps = ppo(bootstrap_time_limits=bootstrap), streamed[2]
    value, later = (np.float64(agent.value(state, obs)) for obs in (steps.obs, steps.next_obs))
    expected, running = np.zeros_like(value), np.zeros(3)
    for t in reversed(range(len(value))):
        timed_out = (steps.age[t] == 99) & ~steps.outcome.terminated[t]
        continues = ~steps.outcome.terminated[t] & (bootstrap | ~timed_out)
        error = steps.outcome.reward[t] + 0.95 * continues * later[t] - value[t]
        running = expected[t] = error + 0.95 * 0.99 * np.where(steps.ended[t], 0, running)
    samples = jax.jit(agent.prepare)(state, steps)
    np.testing.assert_allclose(samples.advantage, expected.ravel(), atol=1e-4)
    np.testing.assert_allclose(samples.target, (expected + value).ravel(), atol=1e-4)


def test_the_loss_is_the_clipped_objective_and_the_value_s_error(streamed):
    agent, state = ppo(entropy_weight=0.1)
    steps = streamed[2]._replace(action=jax.random.normal(KEY, streamed[2].action.shape))
    samples = jax.device_get(jax.jit(agent.prepare)(state, steps))
    moved = jax.tree.map(lambda leaf: leaf + 0.05, state)
    policy, inputs = numpy_policy(agent, moved), samples.inputs
    density = stats.norm(policy(inputs), policy.arrays["action_std"])
    ratio = np.exp(density.logpdf(samples.action).sum(1) - samples.log_prob)
    advantage = stats.zscore(samples.advantage, ddof=1)
    gains = np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    error = np.mean((agent.value(moved, steps.obs).ravel() - samples.target) ** 2)
    loss, metrics = jax.jit(agent.loss)(moved.params, samples)
    assert 0.1 < metrics["clipped_share"] < 0.9
    assert metrics["actor_loss"] == pytest.approx(-gains.mean(), abs=1e-5)
    expected = -gains.mean() + error / 2 - 0.1 * density.entropy()[0].sum()
    assert loss == pytest.approx(float(expected), rel=1e-4)


def test_the_numpy_policy_acts_as_the_agent_does():
    agent, state = ppo()
    obs, policy = TASK.start(KEY).obs, numpy_policy(agent, state)
    np.testing.assert_allclose(
        policy(obs), choose_action(agent, state, obs, False, START, KEY), atol=1e-6
    )
    noisy = policy.with_noise(obs, np.array(jax.random.normal(KEY, (2,))))
    np.testing.assert_allclose(noisy, choose_action(agent, state, obs, True, START, KEY), atol=1e-6)


def test_point_mass_picks_ppo_trains_and_is_scored_alike_afterwards(acdc, tmp_path):
    run = tmp_path / "run"
    assert acdc("train", "point_mass", "--preset", "smoke", "--out", run)[0] == 0
    config, (first, last) = RunFolder(run).read_config(), RunFolder(run).read_metrics()
    assert (config["agent"], config["replay"], config["teacher"]) == ("ppo", "none", "default")
    assert last["env_steps"] == 2 * config["steps_per_cycle"] and last["critic_loss"] > 0
    assert last["episodes"] > first["episodes"] > 0 and last["gate_width_distance"] < 0.03
    scored = json.loads(acdc("eval", run, "--json")[1])
    assert scored["eval_return"] == pytest.approx(last["eval_return"], abs=0.25)
    acdc("export", run, file := tmp_path / "policy.npz")
    np.testing.assert_array_equal(load_policy(file)(np.ones(6)), load_policy(run)(np.ones(6)))


def test_paper_preset_is_the_published_protocol():
    config = Config("point_mass", preset="paper", teacher="cp_drl")
    work = config.trainer().schedule.work_after(config["epochs"])
    assert work == {"epoch": 200, "env_steps": 819_200, "updates": 64_000}
    published = {"num_envs": 1, "discount": 0.95, "return_threshold": 4, "transport_epsilon": 0.5}
    assert published.items() <= config.items() and not config["bootstrap_time_limits"]


@pytest.mark.slow
def test_ppo_learns_a_task_with_goals(acdc, tmp_path):
    flags = "--agent ppo --reward-type dense --epochs 25 --steps-per-cycle 1024 --hidden-size 32"
    done = acdc("train", "probes:Point", *flags.split(), "--ppo-lr", 3e-3, "--out", tmp_path)
    first, *_, last = RunFolder(tmp_path).read_metrics()
    assert done[0] == 0 and first["success_rate"] < 0.2 and last["success_rate"] > 0.5
