"""Recording, reading and learning from datasets, with Minari itself as the other party."""

import dataclasses
import json
import os
import signal
import subprocess
import sys

import gymnasium
import jax
import minari
import numpy as np
import pytest
from gymnasium_robotics.envs.maze import maps
from minari.data_collector import EpisodeBuffer

import own_envs
from acdc_envs import UsageError, make
from acdc_envs.adapters.stock import make_stock
from acdc_jax import Config, load_policy, load_run, train
from acdc_jax.agents import AGENTS
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.policy import recording
from acdc_jax.policy.recording import Mixture, record
from acdc_jax.replay import STRATEGIES
from acdc_jax.runs import dataset as reading
from acdc_jax.runs.dataset import read_dataset
from acdc_jax.runs.run import Run
from probes import store, strategy, walks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
NAME, KEYS = "mine/data-v0", ("observation", "achieved_goal", "desired_goal")
POINT = {"task": "probes:Point", "preset": "smoke", "replay": "her", "dataset": NAME}
U_MAZE, MARKED_U = "gym:PointMaze_UMaze-v3", [[cell or "c" for cell in row] for row in maps.U_MAZE]


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    return tmp_path / "data"


def walk(steps, rng, size=3):
    """An episode of `probes.Point`, as plain arrays."""
    actions = rng.uniform(-1, 1, (steps, 3))
    places = 0.55 + 0.05 * np.cumsum([np.zeros(3), *actions], axis=0)
    goals = np.tile(rng.uniform(0.4, 0.7, 3), (steps + 1, 1))
    seen = dict(zip(KEYS, (places[:, :size].copy(), places, goals), strict=True))
    flags = {"terminations": np.zeros(steps, bool), "truncations": np.arange(steps) == steps - 1}
    return EpisodeBuffer(observations=seen, actions=actions, rewards=-np.ones(steps), **flags)


def write(lengths=(8, 3, 1, 8, 5), seed=0, spoil=lambda episode: None, size=3, limit=1):
    rng = np.random.default_rng(seed)
    episodes = [walk(steps, rng, size) for steps in lengths]
    spoil(episodes[-1])
    boxes = {key: own_envs.box(one.shape[1]) for key, one in episodes[0].observations.items()}
    minari.create_dataset_from_buffers(
        NAME,
        episodes,
        observation_space=gymnasium.spaces.Dict(boxes),
        action_space=gymnasium.spaces.Box(-limit, limit, (3,)),
    )
    return episodes


def collect(env, episodes):
    """Random episodes, through Minari's own recorder."""
    with minari.DataCollector(env) as collector:
        collector.action_space.seed(0)
        for seed in range(episodes):
            collector.reset(seed=seed)
            while not any(collector.step(collector.action_space.sample())[2:4]):
                pass
        return collector.create_dataset(NAME)


def homing(obs):
    return np.clip((obs.desired_goal - obs.achieved_goal) / 0.05, -1, 1)


def record_point(name=NAME, policy=homing, episodes=40, share=0.0, noise=0.0, seed=0, **settings):
    task, mixture = make("probes:Point", **settings), Mixture(episodes, share, noise, seed)
    return record(name, "probes:Point", task, policy, mixture, {"policy": "homing"})


def test_a_recording_of_push_opens_in_minari_with_stock_s_rewards(acdc, tmp_path):
    words = "record", "trained:fetch_push", NAME, "--episodes", 6, "--random-share", 0.5, "--json"
    code, printed, shown = acdc(*words)
    assert code == 0 and "6 of 6 episodes" in shown and json.loads(printed)["steps"] == 300
    stored, policy = minari.load_dataset(NAME), load_policy("trained:fetch_push")
    assert stored.storage.metadata["acdc"]["policy"] == "trained:fetch_push"
    assert list(minari.list_local_datasets()) == [NAME]
    stock, follows = make_stock("fetch_push").unwrapped, []
    for one in stored:
        goals = (np.float64(one.observations[key][1:]) for key in KEYS[1:])
        np.testing.assert_array_equal(one.rewards, stock.compute_reward(*goals, {}))
        assert one.truncations.tolist() == [False] * 49 + [True] and not one.terminations.any()
        follows.append(np.allclose(policy(one.observations)[:-1], one.actions, atol=1e-4))
    assert sum(follows) == 3 and {0, -1} == {reward for one in stored for reward in one.rewards}
    with stored.recover_environment() as env:
        assert env.reset(seed=0)[0] in stored.observation_space and env.spec.max_episode_steps == 50

    for other in ("fetch_slide", "gym:FetchPickAndPlace-v4"):  # These have the same sizes.
        code, _, error = acdc("train", other, "--dataset", NAME, "--out", tmp_path / "run")
        assert code == 2 and "the task fetch_push, and not fetch_" in error


def test_a_recording_takes_the_task_s_flags_and_says_what_is_varied(acdc):
    words = "record", "trained:fetch_push", NAME, "--episodes", 2, "--object-mass"
    code, _, error = acdc(*words, "1,2")
    assert code == 2 and "one condition" in error
    code, _, shown = acdc(*words, "2:3")
    assert code == 0 and "object_mass 2:3" in shown
    assert minari.load_dataset(NAME).env_spec.kwargs["object_mass"] == "2:3"


def test_a_recording_repeats_has_its_noise_and_shares_no_goal_with_eval():
    for name, seed in [("a-v0", 0), ("b-v0", 0), ("c-v0", 1)]:
        record_point(name, lambda obs: np.zeros((200, 3)), 200, noise=0.2, seed=seed)
    first, again, other = map(read_dataset, ["a-v0", "b-v0", "c-v0"])
    assert first.digest == again.digest != other.digest
    assert first.action.std() == pytest.approx(0.2, abs=0.01)
    episodes = first.episodes(task := make("probes:Point"))
    np.testing.assert_allclose(
        np.diff(episodes.observation, axis=1), episodes.action / 20, atol=1e-6
    )
    scored = jax.vmap(task.start)(episode_keys(200, 0)).obs.desired_goal
    assert len(np.unique(np.r_[first.desired_goal, scored], axis=0)) == 400


def test_an_episode_that_explodes_is_replaced_by_one_of_its_kind():
    record_point(policy=lambda obs: np.zeros((400, 3)), episodes=400, share=0.25, broken_share=0.02)
    assert read_dataset(NAME).action.reshape(400, -1).any(axis=1).sum() == 100


def test_a_recording_never_overwrites_and_a_failed_one_leaves_no_dataset(datasets):
    with pytest.raises(Exception, match="exploded"):
        record_point(broken_share=0.5)
    assert not [path for path in datasets.glob("mine/*") if path.is_dir()]
    record_point()
    before = read_dataset(NAME).digest
    with pytest.raises(UsageError, match="exists"):
        record_point(seed=1)
    assert read_dataset(NAME).digest == before and len([*datasets.glob("mine/*")]) == 1


@pytest.mark.slow
def test_a_killed_recording_leaves_no_dataset_and_can_be_repeated(acdc, datasets):
    words = ["record", "trained:fetch_push", NAME, "--episodes"]
    command = [sys.executable, "-m", "acdc_experiments", *words, "5000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "1 of 5,000" in line)
        assert "another process" in acdc(*words, 2)[2]
        process.send_signal(signal.SIGKILL)
    assert not minari.list_local_datasets()
    assert acdc(*words, 2)[0] == 0 and len(minari.load_dataset(NAME)) == 2
    assert [path.name for path in datasets.glob("mine/*")] == ["data-v0"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["../up-v0"], "no dataset id"),
        (["unversioned"], "no dataset id"),
        ([NAME, "--random-share", "1.5"], "from 0 to 1"),
        ([NAME, "--noise", "nan"], "finite"),
    ],
)
def test_a_wrong_call_to_record_is_refused(words, cause, acdc):
    code, _, error = acdc("record", "trained:fetch_push", *words)
    assert code == 2 and cause in error


def setting_to(key, value):
    return lambda episode: (episode.observations | vars(episode))[key].__setitem__(2, value)


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        (None, {}, "there is no dataset"),
        ({"size": 2}, {}, r"observation has the shape \(2,\), and not \(3,\)"),
        ({"limit": 2}, {}, "actions range from"),
        ({"lengths": [8, 9]}, {}, "episode 1 has 9 steps"),
        ({"spoil": setting_to("observation", np.nan)}, {}, "episode 4 has NaN .* observation"),
        ({"spoil": setting_to("actions", 1e300)}, {}, "episode 4 has NaN or infinity .* action"),
        ({"spoil": setting_to("desired_goal", 0)}, {}, "moves within episode 4"),
        ({}, {"observation_noise": 0.1}, "more than a dataset holds"),
        ({}, {"buffer_size": 39}, "5 episodes, and the buffer holds 4: give --buffer-size 40"),
        ({}, {"buffer_size": 64, "keep_dataset": True}, "no room .* --buffer-size 72"),
    ],
)
def test_unfit_data_are_refused_by_name_before_anything_is_written(data, settings, cause, tmp_path):
    if data is not None:
        write(**data)
    with pytest.raises(UsageError, match=cause) as refusal:
        train(POINT | settings | {"out": tmp_path / "run"})
    assert NAME in str(refusal.value) and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "options", "task", "cause"),
    [
        ("FetchSlide-v2", {}, "fetch_push", "the task fetch_slide, and not fetch_push"),
        ("FetchPushDense-v4", {}, "gym:FetchPush-v4", "the reward dense, and not sparse"),
        ("FetchPush-v4", {"reward_type": "dense"}, "gym:FetchPush-v4", "the reward dense"),
        ("PointMaze_Open-v3", {"maze_map": maps.OPEN}, U_MAZE, "maze 1111111 1000001 .*not 11111 "),
        # These pass, and are refused only for their sizes.
        (
            "PointMaze_UMaze-v2",
            {"maze_map": MARKED_U, "reset_target": True},
            U_MAZE,
            "has the shape",
        ),
        ("Mine-v0", {"maze_map": "a name"}, U_MAZE, "has the shape"),
        ("FetchPushDense-v2", {}, "fetch_push", "has the shape"),
        ("FetchPush-v2", {}, "gym:FetchPush-v4", "has the shape"),
    ],
)
def test_data_of_another_environment_are_refused(env, options, task, cause, datasets, tmp_path):
    write()
    metadata = json.loads((file := datasets / NAME / "data/metadata.json").read_text())
    spec = gymnasium.envs.registration.EnvSpec(env, "gone:Env", kwargs=options)
    file.write_text(json.dumps(metadata | {"env_spec": spec.to_json()}))
    with pytest.raises(UsageError, match=cause):
        Run(Config(**POINT | {"task": task, "out": tmp_path / "run"})).require_source()


def test_a_dataset_that_changes_while_its_run_waits_is_checked_again(tmp_path):
    write()
    (run := Run(Config(**POINT, buffer_size=40, out=tmp_path / "run"))).require_source()
    minari.delete_dataset(NAME)
    write([8] * 6)
    with run.claimed(), pytest.raises(UsageError, match="6 episodes, and the buffer holds 5"):
        run.begin()


@pytest.mark.parametrize("file", ["metadata.json", "main_data.hdf5"])
def test_a_dataset_that_was_cut_short_is_refused(file, datasets):
    write()
    os.truncate(path := datasets / NAME / "data" / file, path.stat().st_size // 2)
    with pytest.raises(UsageError, match=f"cannot use the dataset {NAME}"):
        read_dataset(NAME)


def test_reading_never_makes_the_environment_that_a_dataset_names(datasets, monkeypatch):
    record_point()
    metadata = json.loads((file := datasets / NAME / "data/metadata.json").read_text())
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    monkeypatch.setattr(gymnasium, "make", lambda spec: pytest.fail("it ran the dataset's code"))
    with pytest.raises(UsageError, match="lack observation_space or action_space"):
        read_dataset(NAME)


def test_only_datasets_need_minari(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    assert Config(**POINT, offline_epochs=7)["epochs"] == 7
    with pytest.raises(UsageError, match=r"pip install .*datasets"):
        read_dataset(NAME)
    with pytest.raises(UsageError, match="no effect without dataset"):
        Config("probes:Point", offline_epochs=1)


def test_offline_then_online_keeps_the_data_and_resumes_only_on_the_same(tmp_path, capsys):
    written = write()
    run = POINT | {"offline_epochs": 2, "epochs": 4, "keep_dataset": True, "buffer_size": 12 * 8}
    whole = load_run(train(run | {"out": tmp_path / "whole"}), import_code=True)
    counts = [(line["env_steps"], line["episodes"], line["updates"]) for line in whole.metrics]
    assert counts == [(0, 0, 20), (0, 0, 40), (64, 8, 60), (128, 16, 80)]
    assert "epoch 2/4  40 updates" in capsys.readouterr().err
    assert whole.metrics[0]["train_success_rate"] is None and whole.metrics[0]["critic_loss"] > 0
    assert whole.buffer.length.tolist() == [8, 3, 1, 8, 5] + [8] * 7
    for row, episode in enumerate(written):
        places = episode.observations["observation"]
        standing = np.pad(places, [(0, 9 - len(places)), (0, 0)], "edge")
        np.testing.assert_allclose(whole.buffer.observation[row], standing, rtol=1e-6)
        moves = np.diff(standing, axis=0) / 0.05
        np.testing.assert_allclose(whole.buffer.action[row], moves, atol=1e-6)

    run["out"] = tmp_path / "parts"
    assert len(load_run(train(run, lambda line: True), import_code=True).buffer.length) == 5
    minari.delete_dataset(NAME)
    write(seed=1)
    with pytest.raises(UsageError, match="has changed since"):
        train(run)
    minari.delete_dataset(NAME)
    write()
    parts = load_run(train(run), import_code=True)
    minari.delete_dataset(NAME)  # A run opens without its dataset.
    jax.tree.map(np.testing.assert_array_equal, parts.buffer, whole.buffer)
    assert parts.metrics[-1]["critic_loss"] == whole.metrics[-1]["critic_loss"]


@pytest.mark.slow
def test_a_sweep_reads_its_dataset_once_and_its_curves_are_against_updates(
    acdc, tmp_path, monkeypatch
):
    write()
    seen, checked = [], reading._checked
    monkeypatch.setattr(reading, "_checked", lambda one: seen.append(one.id) or checked(one))
    study = POINT | {"offline_epochs": 2, "seed": [0, 1], "cloning_weight": [0, 1]}
    text = "".join(f"{key} = {json.dumps(value)}\n" for key, value in study.items())
    (file := tmp_path / "study.toml").write_text(text)
    assert acdc("sweep", file, "--out", tmp_path / "runs")[0] == 0 and seen == [0, 1, 2, 3, 4]
    assert acdc("report", tmp_path / "runs")[0] == 0
    assert ",updates," in (tmp_path / "runs/report/curves.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["fetch_push", "gym:FetchPush-v4"])
def test_minari_s_own_recording_of_stock_push_trains(task, tmp_path):
    stored = collect(make_stock("fetch_push"), 3)
    run = {"task": task, "preset": "smoke", "dataset": NAME, "offline_epochs": 1}
    trained = load_run(train(run | {"out": tmp_path / "run"}))
    assert [line["env_steps"] for line in trained.metrics] == [0, 400]
    np.testing.assert_array_equal(trained.buffer.action[:3], [one.actions for one in stored])


def test_a_gymnasium_environment_s_data_keep_their_endings_and_what_was_paid():
    stored = collect(gymnasium.wrappers.TimeLimit(own_envs.WithAPrize(), 12), 30)
    task = make("gym:own_envs:WithAPrize", max_episode_steps=12)
    ending = read_dataset(NAME).episodes(task).ending
    assert ending.length.tolist() == [len(one) for one in stored]
    fell = np.array([one.rewards[-1] < -15 for one in stored])
    assert (fell.any() and not fell.all()) and ending.terminated[ending.length < 12].any()
    for terms, one in zip(ending.reward_terms, stored, strict=True):
        goals = (one.observations[key][1:] for key in KEYS[1:])
        plain, (scale, offset, bonus) = own_envs.Roof().compute_reward(*goals, {}), terms.T
        np.testing.assert_allclose(plain + (offset + bonus)[: len(one)], one.rewards, atol=1e-5)
        # The prize is for the episode's own goal, and no other may earn it.
        assert (scale == 1).all() and (offset <= 0).all()
    assert ending.reward_terms[..., 2].max() == 10


def test_a_gymnasium_environment_is_recorded_in_its_own_units_until_it_ends():
    name, middle = "gym:own_envs:Ledge-v0", np.array([5.0, -10.0])
    task, mixture = make(name, max_episode_steps=12), Mixture(20, 0.5, 0.0, 0)
    record(NAME, name, task, lambda obs: np.tile(middle, (20, 1)), mixture, {"policy": "still"})
    stored = minari.load_dataset(NAME)
    assert type(stored.recover_environment().unwrapped) is own_envs.Ledge  # Registered as a class.
    for one in stored:
        places = one.observations["observation"]
        moves = 0.3 * (one.actions - middle) / [5, 20]
        np.testing.assert_allclose(np.diff(places, axis=0), moves, atol=1e-5)
        is_over = one.rewards[-1] > 0 or np.abs(places[-1]).max() > 1
        assert len(one) == 12 or (is_over and one.terminations[-1])
    episodes = read_dataset(NAME).episodes(task)
    np.testing.assert_allclose(
        np.diff(episodes.observation, axis=1), 0.3 * episodes.action, atol=1e-5
    )
    assert 0 < (episodes.length < 12).sum() < 20


@pytest.mark.parametrize("options", [None, {"shaping": abs}, {"walls": np.zeros(2)}])
def test_an_environment_without_a_spec_that_json_can_hold_is_recorded_without_one(options):
    spec = options and gymnasium.envs.registration.EnvSpec("Mine-v0", "a:B", kwargs=options)
    assert recording._storable(spec) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [{"replay": name} for name in STRATEGIES]
    + [{"agent": name, "replay": "per"} for name in AGENTS if name not in ("ddpg", "ppo", "crl")]
    + [{"agent": "gcbc", "overlap": True}, {"critic": "lookahead", "replay": "per"}]
    + [{"task": "probes:BoxedPoint", "teacher": "alp_gmm"}],
    ids=str,
)
def test_every_method_goes_from_a_dataset_to_online(method, tmp_path):
    write([8, 3, 1, 8, 5] * 4)
    run = POINT | method | {"offline_epochs": 1, "out": tmp_path / "run"}
    first, last = load_run(train(run)).metrics
    assert first["env_steps"] == 0 and first["actor_loss"] and None not in last.values()


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ddpg", "gcbc", "gciql"])
def test_each_offline_agent_learns_to_reach_from_data_alone(agent, tmp_path):
    record_point(episodes=400, share=0.5)
    run = {"task": "probes:Point", "agent": agent, "dataset": NAME, "offline_epochs": 2}
    run |= {"epochs": 2, "buffer_size": 3200, "quick_compile": True, "out": tmp_path / "run"}
    assert load_run(train(run)).metrics[-1]["success_rate"] > 0.9


def test_acdc_weighs_every_episode_of_a_dataset_that_is_larger_than_all_it_collects():
    replay = dataclasses.replace(strategy("acdc", warmup_episodes=0), dataset_episodes=1100)
    loaded = store(replay, *walks(1100), capacity=2100)
    state, buffer = store(replay, *walks(4), onto=loaded)
    assert (state.weights[: buffer.size] > 0).all()
