"""Training on users' Gymnasium environments. The environment itself is the oracle."""

import functools
import json
import os
import subprocess
import sys
import time

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import own_envs
from acdc_envs import SimulationError, UsageError, make, registry
from acdc_envs.tasks.gym import stepper
from acdc_envs.tasks.gym import task as gym_task
from acdc_envs.tasks.gym.stepper import seeds_in
from acdc_jax import Buffer, Config, Episodes, Hindsight, load_policy, load_run, train
from acdc_jax.agents import AGENTS
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.episodes.rollout import run_episode
from acdc_jax.replay import STRATEGIES
from run_files import results

LEDGE = "gym:own_envs:Ledge-v0"


def random_attempts(task, count=24):
    def act(obs, key):
        return jax.random.uniform(key, (2,), minval=-1)

    play = jax.vmap(functools.partial(run_episode, task, act))
    return jax.device_get(jax.jit(play)(episode_keys(count, 0)))


@pytest.mark.parametrize("processes", [1, 3])
def test_episodes_are_those_of_the_environment_itself(processes):
    (attempts, _), env = random_attempts(make(LEDGE, env_processes=processes)), own_envs.Ledge()
    space, endings = env.action_space, set()
    for row, seed in enumerate(seeds_in(attempts.context)):
        places, reward, over = [env.reset(seed=int(seed))[0]["observation"]], 0, False
        while not over and len(places) <= 12:
            share = (attempts.action[row, len(places) - 1] + 1.0) / 2
            obs, reward, over, *_ = env.step(space.low + share * (space.high - space.low))
            places.append(obs["observation"])
        padded = places + places[-1:] * (13 - len(places))
        np.testing.assert_allclose(attempts.obs.observation[row], padded, atol=1e-6)
        assert attempts.success[row] == attempts.reward[row].sum() == reward
        assert attempts.length[row] == len(places) - 1
        assert attempts.terminated[row] == (over and not reward)
        endings.add((over, bool(reward)))
    assert len(endings) == 3


def test_a_state_can_be_stepped_twice():
    task = make(LEDGE, env_processes=1)
    step, state = jax.jit(task.step), jax.jit(task.start)(jax.random.key(1))
    middle = step(state, jnp.full(2, 0.1))
    left, right = (step(middle, jnp.array([side, 0.0])).obs.observation for side in (-0.2, 0.2))
    np.testing.assert_allclose(right - left, [0.12, 0], atol=1e-6)


def test_an_environment_that_ignores_its_seed_still_gives_whole_episodes():
    task = make("gym:own_envs:Unseeded", max_episode_steps=12, env_processes=1)
    attempts, _ = random_attempts(task)
    moves = np.diff(attempts.obs.observation, axis=1)
    np.testing.assert_allclose(moves, 0.3 * attempts.action, atol=1e-6)
    assert "cannot be repeated" in task.notes()[0]


@pytest.mark.parametrize("name", ["Ledge", "Unbatched"])
def test_replay_skips_padding_and_stops_bootstrapping_only_at_a_fall(name):
    task = make(f"gym:own_envs:{name}", max_episode_steps=12, env_processes=1)
    attempts, _ = random_attempts(task)
    buffer, _ = Buffer.empty(task.spec, 24).insert(Episodes.of(attempts), jnp.ones(24, bool))
    slots = jnp.arange(960) % 24
    draw = jax.jit(Hindsight(task=task, relabel_tries=2).transitions)
    batch = jax.device_get(draw(buffer, slots, jax.random.key(0)))
    assert np.abs(batch.action).max() <= 1
    place = batch.next_obs.achieved_goal
    expected = own_envs.Ledge().compute_reward(place, batch.obs.desired_goal, {})
    assert (batch.reward == expected).all() and 0.1 < expected.mean() < 0.9
    fell = (np.abs(place).max(axis=1) > 1) & ~attempts.success[slots]
    assert (batch.terminated == fell).all() and fell.any()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("own_envs:WithImages", "Images are not supported"),
        ("own_envs:WithButtons", "action is discrete"),
        ("own_envs:WithoutSuccess", "neither is_success nor success"),
        ("own_envs:Shaped", "depends on the goal"),
        ("own_envs:rescaled", "depends on the goal"),
        ("own_envs:Warped", "changes how it compares the goals"),
        ("own_envs:Goalless", "every goal the same reward"),
        ("own_envs:Ledge", "give --max-episode-steps"),
        ("Pendulum-v1", "no goal environment"),
        ("PointMaze_Umaze-v3", "PointMaze_UMaze"),
        ("nowhere:Ledge-v0", "No module named 'nowhere'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(name, cause, acdc, tmp_path):
    code, _, error = acdc("train", f"gym:{name}", "--out", tmp_path / "run")
    assert code == 2 and cause in error and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train", "PointMaze_UMaze-v3"),
        ("check", "PointMaze_UMaze-v3"),
        ("train", "own_envs:Ledge-v0"),
        ("check", "own_envs:Ledge"),
    ],
)
def test_an_environment_s_name_without_the_prefix_suggests_it(command, name, acdc):
    code, _, error = acdc(command, name)
    assert code == 2 and f"write gym:{name}" in error


def test_check_takes_the_task_s_flags(acdc):
    assert acdc("check", "gym:own_envs:Lamps")[0] == 2
    _, printed, _ = acdc("check", "gym:own_envs:Lamps", "--max-episode-steps", 3)
    assert "ok      batched rewards" in printed and "FAILED" not in printed
    assert "unknown setting" in acdc("check", "point_mass", "--pen-reward", "legacy")[2]


def test_a_verdict_at_the_last_step_is_enough_unless_episodes_are_cut_before_it():
    attempts, _ = random_attempts(make("gym:own_envs:LateVerdict", max_episode_steps=14), 96)
    gaps = np.abs(attempts.obs.achieved_goal - attempts.obs.desired_goal)[:, -1].max(axis=1)
    assert (attempts.success == (gaps <= 0.25)).all() and attempts.success.any()
    with pytest.raises(UsageError, match="only at its step 14"):
        make("gym:own_envs:LateVerdict", max_episode_steps=13)


def test_an_environment_may_use_jax():
    task = make("gym:own_envs:UsingJax", max_episode_steps=4, env_processes=1)
    assert task.probe.uses_jax and not make(LEDGE).probe.uses_jax
    assert jax.jit(task.reward)(jnp.zeros((2, 2)), jnp.eye(2) * jnp.arange(2)).tolist() == [0, -1]
    attempts, _ = random_attempts(task, 2)
    key = jax.random.key(seeds_in(attempts.context)[0])
    assert (attempts.obs.desired_goal[0] == jax.random.uniform(key, (2,), maxval=0.5)).all()


@pytest.mark.parametrize(("name", "notes"), [("Roof", 0), ("Leaky", 1), ("LeakyLater", 1)])
def test_state_that_survives_a_reset_is_noted_once(name, notes, caplog):
    task = make(f"gym:own_envs:{name}", max_episode_steps=15, env_processes=1)
    random_attempts(task)
    assert sum("cannot be repeated" in note for note in task.notes() + caplog.messages) == notes


def test_a_step_sends_one_action_however_long_the_episode_is(monkeypatch):
    sizes, answer = [], stepper.Stepper.answer
    monkeypatch.setattr(
        stepper.Stepper, "answer", lambda self, rows: sizes.append(rows.shape) or answer(self, rows)
    )
    random_attempts(make("gym:own_envs:Lamps", max_episode_steps=40, env_processes=1), 3)
    assert sizes == [(3, stepper.SEED_DIGITS + 1 + stepper.TICKET_DIGITS + 2)] * 41


@pytest.mark.slow
def test_a_worker_that_hangs_does_not_outlive_a_killed_run(tmp_path):
    words = "train", "gym:own_envs:Hanging", "--preset", "smoke", "--max-episode-steps", "5"
    script = 'TRAINER=$$ exec "$0" -m acdc_experiments "$@" --env-processes 2'
    file, path = tmp_path / "worker", os.pathsep.join(sys.path)
    trainer = subprocess.Popen(
        ["sh", "-c", script, sys.executable, *words],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path, "WORKER_FILE": str(file)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    while not file.exists():
        assert trainer.poll() is None, trainer.stderr.read()
        time.sleep(0.1)
    trainer.kill()
    trainer.communicate(timeout=60)  # The worker holds this pipe open for as long as it lives.


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs taskset")
def test_an_environment_that_uses_jax_needs_no_second_core(tmp_path):
    one_core = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    flags = "--preset", "smoke", "--max-episode-steps", "5", "--env-processes", "1"
    command = sys.executable, "-m", "acdc_experiments", "train", "gym:own_envs:BusyWithJax", *flags
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([*one_core, *command], cwd=tmp_path, env=variables, check=True, timeout=600)


def test_a_goal_that_moves_is_a_fault():
    task = make("gym:own_envs:Wandering", max_episode_steps=12, env_processes=1)
    faults = {name: count.sum() for name, count in random_attempts(task)[1].items()}
    with pytest.raises(SimulationError, match="moves within an episode"):
        task.raise_on_faults(faults)


def test_one_environment_serves_to_learn_all_about_a_task(monkeypatch):
    made, make_one = [], gym_task.make_env
    monkeypatch.setattr(gym_task, "make_env", lambda *how: made.append(how) or make_one(*how))
    registry.forget_tasks()
    assert Config(LEDGE).make_task().env_spec.id == "Ledge-v0" and len(made) == 1


def test_two_lambdas_do_not_share_a_folder():
    first = Config(lambda: gymnasium.make("Ledge-v0"))
    second = Config(lambda: gymnasium.make("Ledge-v0", max_episode_steps=9))
    assert first.folder != second.folder and second.make_task().spec.horizon == 9
    assert Config(lambda: gymnasium.make("Ledge-v0"), env_processes=2).folder == first.folder


def test_it_learns_and_its_policy_acts_in_the_environment_s_own_range(tmp_path, acdc):
    sizes = {"episodes_per_epoch": 200, "num_envs": 20, "updates_per_episode": 4, "batch_size": 64}
    sizes |= {"hidden_size": 32, "actor_lr": 3e-3, "critic_lr": 3e-3, "discount": 0.8}
    run = train(Config(LEDGE, replay="her", epochs=2, out=tmp_path / "run", **sizes))
    first, last = load_run(run).metrics
    real = load_run(run, import_code=True).buffer.length.sum()
    assert first["env_steps"] < last["env_steps"] == real < 400 * 12
    assert "--import-code" in acdc("eval", run)[2]
    acdc("export", run, export := tmp_path / "policy.npz")
    opengl = os.environ.get("MUJOCO_GL")
    for policy in (run, export):
        film = tmp_path / f"{policy.stem}.gif"
        printed = acdc("eval", policy, "--import-code", "--video", film, "--json")[1]
        assert json.loads(printed)["success_rate"] > 0.9 and film.stat().st_size
    assert os.environ.get("MUJOCO_GL") == opengl
    obs = {"observation": [0, 0], "achieved_goal": [0, 0], "desired_goal": [0.6, -0.6]}
    action = load_policy(run)(obs)
    assert action[0] > 6 and action[1] < -14
    q = load_run(run, import_code=True).q(obs, [action, [10, -20] - action])
    assert q[0] > q[1]


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ddpg", "ppo"])
def test_a_resumed_run_equals_an_unbroken_one(agent, tmp_path):
    settings = {"task": LEDGE, "preset": "smoke", "agent": agent, "env_processes": 2}
    whole = train(settings | {"out": tmp_path / "whole"})
    for epochs in (1, 2):
        broken = train(settings | {"out": tmp_path / "broken", "epochs": epochs})
    assert results(broken) == results(whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [{"agent": name} for name in AGENTS if name not in ("ddpg", "ppo")]
    + [{"replay": name} for name in STRATEGIES if name not in ("acdc", "her")]
    + [{"critic": "lookahead", "return_steps": 3}],
    ids=str,
)
def test_every_agent_and_strategy_trains(method, tmp_path):
    last = load_run(train(Config(LEDGE, preset="smoke", out=tmp_path, **method))).metrics[-1]
    assert last["epoch"] == 2 and not last["dropped_episodes"]
    assert last["actor_loss" if method.get("agent") == "gcbc" else "critic_loss"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_an_environment_s_own_error_is_one_plain_message(processes, acdc, tmp_path):
    flags = "--preset", "smoke", "--max-episode-steps", 12, "--env-processes", processes
    code, _, error = acdc("train", "gym:own_envs:Brittle", *flags, "--out", tmp_path)
    assert code == 1 and "own_envs.py" in error and "the cable snapped" in error


@pytest.mark.slow
def test_a_sweep_an_onnx_export_and_the_checks(tmp_path, acdc):
    (study := tmp_path / "study.toml").write_text(
        f'task = "{LEDGE}"\npreset = "smoke"\nreplay = "her"\nactor_lr = [1e-3, 1e-4]'
    )
    outcome = json.loads(acdc("sweep", study, "--out", tmp_path / "out", "--json")[1])
    assert (outcome["finished"], outcome["waves"]) == (2, 1)
    run = next((tmp_path / "out").glob("native/*"))
    assert acdc("export", run, tmp_path / "policy.onnx", "--import-code")[0] == 0
    scores = [
        acdc("eval", one, "--import-code", "--json")[1] for one in (run, tmp_path / "policy.onnx")
    ]
    assert scores[0] == scores[1] != ""
    assert acdc("check", LEDGE)[0] == 0
