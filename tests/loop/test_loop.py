import functools

import jax
import numpy as np
import pytest

from acdc_jax import Config, Episodes, Progress, loop, train
from acdc_jax.core.trees import take
from probes import numpy_policy
from run_files import results


def run(*configs, epochs=2):
    runs = loop.stack([config.trainer() for config in configs])
    state = loop.init_runs(runs)
    for epoch in range(epochs):
        state, metrics = loop.train_epoch(runs, state, epoch)
    return jax.device_get((state, metrics))


def smoke(**settings):
    return Config("probes:Point", preset="smoke", **settings)


def test_every_episode_has_its_own_start_goal_and_true_last_state():
    (_, _, buffer, _), _ = run(smoke())
    assert buffer.size[0] == 16
    observation, _, action, goal = (field[0, :16] for field in buffer.episodes[:4])
    assert len(np.unique(goal, axis=0)) == len(np.unique(observation[:, 0], axis=0)) == 16
    np.testing.assert_allclose(np.diff(observation, axis=1), 0.05 * action, atol=1e-6)


@pytest.mark.slow
def test_width_changes_neither_the_work_nor_lambda_s_clock():
    lambdas = []
    for width in (2, 8):
        config = smoke(num_envs=width, replay="ac", growth_struggling=1)
        state, metrics = run(config)
        counts = [leaf for leaf in jax.tree.leaves(state.agent.optimizer) if leaf.dtype == np.int32]
        work = config.trainer().schedule.work_after(2)
        assert work == {"epoch": 2, "episodes": 16, "env_steps": 128, "updates": 40}
        assert np.ravel(counts).tolist() == [40, 40] and state.buffer.size[0] == 16
        lambdas.append(metrics["lambda"][0] * 1.01 ** (width / 20))  # It lags by one cycle.
    np.testing.assert_allclose(lambdas, 0.1 * 1.01 ** (16 / 20), rtol=1e-5)


def test_overlapped_updates_learn_from_the_earlier_cycles_alone():
    """So after one cycle nothing has learned, and after two the agent has seen one cycle."""
    config = smoke(overlap=True, replay="her", episodes_per_epoch=4)
    (first, _), (second, metrics) = run(config, epochs=1), run(config, epochs=2)
    trainer = config.trainer()
    fresh = jax.jit(trainer.init)().agent.params
    jax.tree.map(np.testing.assert_allclose, take(first.agent.params, 0), fresh)
    progress = Progress(*np.array([4, 0, 0]))
    expected, losses = jax.jit(trainer.update)(take(first, 0), progress, 4)
    close = functools.partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, take(second.agent.params, 0), expected.agent.params)
    close(metrics["critic_loss"][0], losses["critic_loss"])
    counts = [leaf for leaf in jax.tree.leaves(second.agent.optimizer) if leaf.dtype == np.int32]
    assert np.ravel(counts).tolist() == [trainer.schedule.work_after(2)["updates"]] * 2 == [10, 10]


@pytest.mark.slow
def test_an_overlapped_run_resumes_bit_for_bit_and_copies_no_buffer(tmp_path):
    sizes = {"episodes_per_epoch": 80, "eval_episodes": 40, "quick_compile": True, "overlap": True}
    whole = train(config := Config("fetch_push", epochs=3, out=tmp_path / "whole", **sizes))
    for epochs in (1, 3):
        broken = train(Config("fetch_push", epochs=epochs, out=tmp_path / "broken", **sizes))
    assert config["overlap"] and results(broken) == results(whole)
    runs = loop.stack([config.trainer()])
    epoch = loop.compile_epoch(runs, loop.init_runs.eval_shape(runs))
    for piece in (epoch._update, epoch._absorb, epoch._end):
        memory = piece.memory_analysis()
        fresh = memory.temp_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
        assert fresh < 0.1 * 2_000_000 * 4 * 25  # Of the buffer's observations.


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_two_threads_give_what_one_program_does(seeds):
    configs = [smoke(overlap=True, replay="her", episodes_per_epoch=4, seed=n) for n in seeds]
    runs = loop.stack([config.trainer() for config in configs])
    states = loop.init_runs(runs)
    run_epoch = loop.compile_epoch(runs, states)
    for epoch in range(2):
        states, metrics = run_epoch(runs, states, epoch)
    close = functools.partial(np.testing.assert_allclose, atol=1e-4)
    jax.tree.map(close, (states, metrics), run(*configs))


def test_the_encoder_trains_at_every_fifth_update_after_its_warm_up():
    assert run(smoke())[1]["encoder_updates"] == 30 / 5


@pytest.mark.slow
def test_evaluation_is_noise_free_on_goals_that_all_methods_share_and_training_never_sees():
    def collect(config, number):
        trainer = config.trainer()
        state = jax.jit(trainer.init)()
        attempts, _ = jax.jit(trainer.collect)(state, 0, number)
        return numpy_policy(trainer.agent, state.agent), Episodes.of(attempts)

    policy, evaluated = collect(smoke(), 2)
    _, by_another = collect(smoke(agent="sac", replay="her", num_envs=8), 1)
    np.testing.assert_array_equal(evaluated.desired_goal, by_another.desired_goal[:4])
    assert not np.isin(evaluated.desired_goal, collect(smoke(), 0)[1].desired_goal).any()
    first = {"observation": evaluated.observation[:, 0], "desired_goal": evaluated.desired_goal}
    np.testing.assert_allclose(evaluated.action[:, 0], policy(first), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("hold", [1, 3])
def test_a_draw_of_noise_lasts_as_long_as_it_is_held(hold):
    trainer = smoke(noise_hold=hold, random_action_rate=1).trainer()
    episodes, _ = jax.jit(trainer.collect)(jax.jit(trainer.init)(), 0, 0)
    changes = np.diff(episodes.action, axis=1).any(axis=(0, 2))
    assert (np.flatnonzero(changes) + 1).tolist() == list(range(hold, 8, hold))


@pytest.mark.slow
def test_success_is_judged_at_the_last_step():
    """The blinker is at its goal after every odd step, and its horizon is even."""
    _, metrics = run(Config("probes:Blinker", preset="smoke", replay="uniform"), epochs=1)
    assert metrics["success_rate"] == metrics["train_success_rate"] == 0


@pytest.mark.slow
def test_runs_in_one_program_do_not_affect_each_other():
    alone, _ = run(smoke())
    together, metrics = run(smoke(seed=1, critic_lr=1e30), smoke())
    assert not np.isfinite(metrics["critic_loss"][0])
    for solo, beside in zip(*map(jax.tree.leaves, (alone.agent, together.agent)), strict=True):
        np.testing.assert_allclose(solo[0], beside[1], atol=1e-4, rtol=1e-3)


def test_seeds_and_traced_settings_share_one_compilation():
    run(smoke())
    compiled = loop.train_epoch._cache_size()
    run(smoke(seed=5, actor_lr=0.1, temperature=0.3, pair_fraction=0.2, eta_base=0.5))
    assert loop.train_epoch._cache_size() == compiled


def test_non_finite_episodes_are_counted_and_reach_nothing():
    state, metrics = run(smoke(broken_share=0.3), epochs=1)
    assert 0 < 8 - state.buffer.size[0] <= metrics["dropped_episodes"][0]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


@pytest.mark.slow
def test_nor_do_they_reach_the_encoder_or_a_teacher():
    config = Config("probes:BoxedPoint", preset="smoke", teacher="cp_drl", broken_share=0.3)
    trainer = config.trainer()
    state, epoch = jax.jit(trainer.init)(), jax.jit(trainer.epoch)
    for index in range(3):
        state, metrics = epoch(state, index)
    assert metrics["encoder_updates"] > 0 and state.buffer.size < 24
    assert np.isfinite(metrics["causal_metric"] + metrics["train_return"])
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(state))


def test_paper_preset_is_the_published_protocol():
    config = Config("fetch_push", preset="paper")
    schedule = config.trainer().schedule
    work = {"epoch": 100, "episodes": 100_000, "env_steps": 5_000_000, "updates": 200_000}
    assert schedule.work_after(config["epochs"]) == work
    assert (schedule.num_envs, schedule.batch_size, schedule.buffer_size) == (20, 2560, 10**7)
    assert (config["encoder_input"], config["diversity_scaling"]) == ("raw", "minmax")
    assert Config("hand_pen_rotate", preset="paper")["pen_reward"] == "legacy"
    assert Config("hand_pen_rotate")["pen_reward"] == "correct"
