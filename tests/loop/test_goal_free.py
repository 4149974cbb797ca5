"""DDPG and SAC on episodes of any length, and the evaluation of such episodes."""

import json

import imageio.v3 as imageio
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs import make
from acdc_jax import Batch, Config, train
from acdc_jax.episodes.evaluation import evaluate_policy, starts
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.episodes.streams import Streams
from acdc_jax.replay.ring import Ring, transitions
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.teachers import TEACHERS
from probes import assert_drawn_from
from run_files import results

KEY = jax.random.key(0)


@pytest.mark.parametrize("return_steps", [1, 4])
def test_a_transition_s_sequel_stays_within_its_episode(return_steps):
    task = make("probes:Countdown", broken_share=0.2)

    def propose(number, key):
        return task.sample_context(key)

    def stream():
        streams = Streams.start(task, 5, propose, KEY)
        return streams.advance(task, lambda obs, key: jnp.ones(1), propose, 60, KEY)[1]

    steps = jax.device_get(jax.jit(stream)())
    batch, valid = jax.device_get(jax.jit(transitions, static_argnums=1)(steps, return_steps))
    assert (~valid).sum() > 0 and 0 < batch.terminated.sum() < steps.ended.sum() * return_steps
    for row in np.flatnonzero(valid):
        time, env = divmod(row, 5)
        last = time
        while (
            last + 1 < min(time + return_steps, 60)
            and not steps.ended[last, env]
            and steps.valid[last + 1, env]
        ):
            last += 1
        assert batch.terminated[row] == steps.outcome.terminated[last, env]
        assert (batch.bootstrap_obs.observation[row] == steps.next_obs.observation[last, env]).all()
        if batch.sequel:
            later = steps.outcome.reward[time + 1 : last + 1, env].tolist()
            assert batch.sequel.rewards[row].tolist() == later + [0] * (3 - len(later))
            assert batch.sequel.length[row] == len(later)


@pytest.mark.parametrize("seed", range(3))
def test_the_ring_holds_the_newest_readable_steps_and_draws_them_evenly(seed):
    rng, kept = np.random.default_rng(seed), []
    ring = Ring.empty(Batch((), jnp.zeros(1), jnp.zeros(1), ()), 23)
    for first in range(0, 60, 10):
        serials, keep = jnp.arange(first, first + 10.0), rng.random(10) < 0.7
        ring = ring.insert(Batch((), serials, serials, ()), keep)
        kept = [*kept, *serials[keep].tolist()][-23:]
        assert_drawn_from(np.int32(ring.sample(2000, KEY).reward), np.isin(np.arange(60), kept))


@pytest.mark.parametrize("width", [1, 7, 100])
def test_every_episode_is_scored_once_whatever_the_width(width):
    task, keys = make("probes:Countdown"), episode_keys(30, 0)
    evaluated = jax.jit(lambda: evaluate_policy(task, lambda *_: jnp.ones(1), keys, width))()
    wanted = np.ceil(starts(task, keys)[0][:, 0])
    lengths = wanted.clip(max=task.spec.horizon)
    assert evaluated.scores["eval_return"] == pytest.approx(lengths.mean())
    assert evaluated.scores["success_rate"] == pytest.approx(np.mean(wanted <= task.spec.horizon))
    assert evaluated.live_steps == lengths.sum()
    assert 0 <= evaluated.simulated_steps - evaluated.live_steps <= (width - 1) * task.spec.horizon


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["sac", "ddpg"])
def test_values_stop_at_a_termination_and_go_through_a_time_limit(agent):
    """Every step pays 1, so with n steps to go the value is 1 + 1/2 + … + 1/2ⁿ⁻¹."""
    settings = {"discount": 0.5, "steps_per_cycle": 512, "num_envs": 8, "updates_per_step": 1}
    settings |= {"hidden_size": 32, "batch_size": 64, "buffer_size": 4096, "return_steps": 2}
    settings |= {"alpha_initial": 1e-6} if agent == "sac" else {}
    config = Config("probes:Countdown", agent=agent, cycles_per_epoch=6, critic_lr=3e-3, **settings)
    trainer = config.trainer()
    state, metrics = jax.jit(lambda: trainer.epoch(trainer.init(), 0))()
    obs = trainer.schedule.task.reset(KEY, jnp.ones(1)).obs
    for left, age, expected in [(0.5, 3, 1), (1.5, 3, 1.5), (2.5, 3, 1.75), (6.5, 7, 1.98)]:
        value = trainer.agent.value(state.agent, obs._replace(observation=jnp.array([left, age])))
        assert value == pytest.approx(expected, abs=0.15)
    assert metrics["live_share"] > 0.5


def test_the_largest_penalty_bounds_what_is_stored():
    trainer = Config("walker_trivial", num_envs=2).trainer()
    steps = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(trainer.init).streams.recent
    )
    steps.outcome.reward[0] = -100, -2
    assert jax.jit(trainer._transitions)(steps)[0].reward[:2].tolist() == [-3, -2]


def test_a_few_episodes_spread_over_the_test_grid():
    contexts = jax.jit(lambda: starts(make("walker_trivial"), episode_keys(10, 0))[0])()
    assert min(len(np.unique(side)) for side in contexts.T) >= 6


def test_the_walker_s_paper_preset_is_the_published_protocol():
    config = Config("walker_infeasible", preset="paper", teacher="cp_drl")
    work = config.trainer().schedule.work_after(config["epochs"])
    assert work == {"epoch": 40, "env_steps": 20_000_000, "updates": 2_000_000}
    published = {"agent": "sac", "replay": "uniform", "batch_size": 1000, "particles": 500}
    assert (published | {"return_threshold": 180}).items() <= config.items()
    assert config["transport_epsilon"] ** 0.5 == pytest.approx(0.735, abs=1e-3)
    assert config.trainer().agent.layers.widths == (400, 300)


@pytest.mark.slow
def test_a_walker_sweep_resumes_and_is_reported_scored_and_filmed(acdc, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(
        'task = "walker_infeasible"\npreset = "smoke"\nteacher = "cp_drl"\nseed = [0, 1]'
    )
    for folder, epochs in [("whole", 3), ("parts", 1), ("parts", 3)]:
        assert acdc("sweep", study, "--epochs", epochs, "--out", tmp_path / folder)[0] == 0
    whole, parts = (find_runs(tmp_path / folder) for folder in ("whole", "parts"))
    assert [results(run.path) for run in whole] == [results(run.path) for run in parts]
    assert min(line["live_share"] for line in whole[0].read_metrics()) > 0.5
    tests = parts[0].read_points("test_returns")
    assert [line["epoch"] for line in tests] == [1, 2, 3]
    mean = np.mean(tests[-1]["test_returns"], axis=0)[2]
    assert mean == pytest.approx(parts[0].read_metrics()[-1]["eval_return"], abs=1e-3)
    assert acdc("report", tmp_path / "whole")[0] == 0
    assert (tmp_path / "whole/report/mastered.png").exists()
    flags = "--episodes", 1, "--json", "--reference", "--video", tmp_path / "walk.mp4"
    assert json.loads(acdc("eval", whole[0].path, *flags)[1])["eval_return"] < 0
    first, *_, last = imageio.imiter(tmp_path / "walk.mp4")
    assert np.abs(first.astype(int) - last).max() > 50


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(TEACHERS.keys() - {"cp_drl"}))
def test_every_teacher_serves_the_walker(name, tmp_path):
    run = RunFolder(train(Config("walker_trivial", preset="smoke", teacher=name, out=tmp_path)))
    first = run.read_metrics()[0]  # In a later epoch no episode may end, which leaves no means.
    assert first["episodes"] >= 6 and np.isfinite(list(first.values())).all()
    chosen = [one for line in run.read_points("contexts") for one in line["contexts"]]
    assert name == "default" or make("walker_trivial").context_space.holds(jnp.array(chosen))
