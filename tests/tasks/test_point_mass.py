import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from acdc_envs import make, make_brax, make_gymnasium
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.episodes.rollout import run_episode

QUIET, NOISY = make("point_mass", force_noise=0), make("point_mass")
KEY = jax.random.key(0)


def oracle_step(state, action, gate):
    """Ten Euler substeps in float64. The state is x, vx, y, vy."""
    for _ in range(10):
        x, y = np.clip(state[::2] + 0.01 * state[1::2], -4, 4)
        vx, vy = state[1::2] + 0.015 * np.clip(action, -10, 10)
        if state[2] >= 0 > y or state[2] <= 0 < y:
            crossing = np.interp(0, *np.array(sorted([(state[2], state[0]), (y, x)])).T)
            if abs(crossing - gate[0]) > gate[1] / 2:
                return np.array([crossing, 0, 0, 0]), True
        state = np.array([x, vx, y, vy])
    return state, False


def test_the_worked_values():
    idle, _ = run_episode(QUIET, lambda obs, key: jnp.zeros(2), KEY)
    assert idle.length == 100 and not idle.terminated
    assert idle.discounted_return(0.95) == pytest.approx(0.5432, abs=5e-5)
    state = jax.jit(QUIET.step)(QUIET.start(KEY), jnp.array([0.0, -10.0]))
    np.testing.assert_allclose(state.obs.observation[:4], [0, 0, 2.9325, -1.5], atol=1e-6)
    assert QUIET.outcome(state).reward == pytest.approx(0.028453, abs=1e-6)


def test_episodes_follow_the_oracle_through_gates_walls_and_crashes():
    def episode(key):
        def act(obs, key):
            return 6 * jax.random.normal(key, (2,)) - jnp.array([0, 2])

        return run_episode(QUIET, act, key, choose_context=QUIET.context_space.uniform)[0]

    attempts = jax.device_get(jax.jit(jax.vmap(episode))(episode_keys(24, 0)))
    assert 4 < attempts.terminated.sum() < 20 and np.abs(attempts.action).max() == 10
    for gate, (seen, _, _), actions, rewards, length, _, terminated in zip(
        attempts.context, zip(*attempts.obs, strict=True), *attempts[2:7], strict=True
    ):
        for step in range(length):
            state, crashed = oracle_step(seen[step, :4].astype(float), actions[step], gate)
            np.testing.assert_allclose(seen[step + 1], [*state, *gate], atol=1e-4)
            assert crashed == (terminated and step == length - 1)
            distance = np.hypot(state[0], state[2] + 3)
            assert rewards[step] == pytest.approx(np.exp(-0.6 * distance), abs=1e-4)
        assert not rewards[length:].any()


def test_the_noise_and_the_two_targets():
    states = jax.jit(jax.vmap(NOISY.start))(episode_keys(2000, 0))
    _, vx, _, _, position, width = jax.jit(jax.vmap(NOISY.step))(
        states, jnp.zeros((2000, 2))
    ).obs.observation.T
    assert stats.kstest(vx, stats.norm(0, 0.01 * 0.05 * 10**0.5).cdf).pvalue > 1e-3
    assert stats.kstest(np.abs(position), stats.norm(3, 0.01).cdf).pvalue > 1e-3
    assert stats.kstest(width, stats.halfnorm(0.5, 0.01).cdf).pvalue > 1e-3
    assert stats.binomtest(int((position > 0).sum()), 2000).pvalue > 1e-3


@pytest.mark.parametrize(("push", "ending"), [(0, (False, True)), (-10, (True, False))])
def test_gymnasium_tells_a_crash_from_the_time_limit(push, ending):
    with make_gymnasium("point_mass") as env:
        assert env.reset(seed=0)[0].shape == (6,) and env.action_space.high.tolist() == [10, 10]
        while not any(flags := env.step([0, push])[2:4]):
            pass
    assert flags == ending


def test_brax_starts_again_after_a_crash():
    env = make_brax("point_mass")
    state, step, ends = env.reset(KEY), jax.jit(env.step), []
    for _ in range(7):
        state = step(state, jnp.array([0.0, -1.0]))
        ends.append(bool(state.done))
    assert ends == [False] * 6 + [True] and state.obs[2] == 3
