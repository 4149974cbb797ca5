"""Traced programs that one command keeps for the next, and never a stale one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acdc_envs
import acdc_jax
from acdc_envs import registry
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.config.declared import HOST_ONLY
from acdc_jax.runs import traces
from run_files import results

# It passes for the command, and says whether it had to trace.
COMMAND = """
import sys, jax
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.runs import traces
{also}
def tolerance(trainers):
    print("traced")
    return trainers.seed + trainers.schedule.task.tolerance
runs = loop.stack([Config(sys.argv[1], preset="smoke").trainer()])
print(f"{{jax.jit(lambda runs: traces.call(tolerance, runs))(runs)[0]:.2f}}")
"""


def stacked(task="fetch_push", **settings):
    return loop.stack([Config(task, **settings).trainer()])


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Return a function that calls as a new command would. Its `traced` counts the misses."""
    monkeypatch.setattr(traces, "_runs_users_code", lambda: False)
    monkeypatch.setattr(traces, "_code", lambda: "unchanged")
    monkeypatch.setattr(traces, "cache_folder", lambda name: tmp_path)

    def call(work=lambda runs: {"rate": 2 * runs.agent.actor_lr}, **settings):
        def counted(runs):
            call.traced += 1
            return work(runs)

        return jax.jit(lambda runs: traces.call(counted, runs))(stacked(**settings))

    call.traced = 0
    return call


def test_another_seed_or_step_size_needs_no_tracing(kept):
    assert kept(actor_lr=0.25) == {"rate": 0.5}
    assert kept(actor_lr=0.5, seed=3, epochs=7) == {"rate": 1}
    assert kept.traced == 1


def test_every_setting_that_is_no_argument_is_in_the_key():
    config = Config("fetch_push")
    structure = repr(jax.tree.structure(config.trainer()))
    names = {*HOST_ONLY, *config.parts.names, "seed", "sizes", "init_from"}
    parts = {k: one for k, one in config.parts.usable.items() if k not in names and not one.traced}
    spellings = ("{}={!r}", "({!r}, {!r})")  # A task's, and a part's.
    assert len(parts) > 40
    assert [
        k for k in parts if not any(s.format(k, config[k]) in structure for s in spellings)
    ] == []


def test_other_parts_settings_shapes_or_variables_give_another_key(monkeypatch):
    varied = {"object_mass": "1:2"}
    changes = [
        {}, {"task": "fetch_slide"}, {"replay": "ac"}, {"replay": "ac_d"}, {"critic": "mlp"},
        {"batch_size": 64}, {"tolerance_share": 0.5}, {"overlap": True}, {"action_delay": 1},
        varied, varied | {"critic_parameters": True},
    ]  # fmt: skip
    keys = [traces.key(stacked(**change)) for change in changes]
    assert traces.key(stacked()) == keys[0]
    keys += [traces.key(stacked(), jnp.zeros(length)) for length in (1, 2)]
    monkeypatch.setenv("JAX_DEFAULT_PRNG_IMPL", "rbg")
    keys += [traces.key(stacked())]
    registry.forget_tasks()  # The same task then calls MuJoCo under another name.
    keys += [traces.key(stacked())]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]]
)
def test_a_damaged_entry_is_replaced(kept, tmp_path, damage):
    first, (file,) = kept(), tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert kept() == kept() == first and kept.traced == 2


def test_a_folder_that_cannot_be_written_costs_only_time(kept, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(traces, "cache_folder", lambda name: tmp_path / "file" / name)
    assert kept() == kept() and kept.traced == 2


def test_a_program_that_calls_python_is_traced_once_and_not_kept(kept, tmp_path):
    doubled = kept(
        lambda runs: jax.pure_callback(lambda n: np.add(n, n), runs.seed, runs.seed), seed=4
    )
    assert doubled == 8 and kept.traced == 1 and not list(tmp_path.iterdir())


def test_python_callers_keep_nothing():
    assert traces._runs_users_code()


@pytest.mark.slow
def test_an_edit_is_never_served_a_stale_program(tmp_path):
    for package in (acdc_envs, acdc_jax):
        shutil.copytree(package.__path__[0], tmp_path / package.__name__)
    ours, users = tmp_path / "acdc_envs" / "task.py", tmp_path / "mine.py"

    def command(task="fetch_reach", also=""):
        (tmp_path / "acdc").write_text(COMMAND.format(also=also))
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache", "PYTHONPATH": ""}
        words = [sys.executable, "-B", "acdc", task]
        return subprocess.check_output(words, cwd=tmp_path, env=env, text=True).split()

    # An edit that comes after the import must not label the old program as the new one.
    edit = f"open({str(ours)!r}, 'a').write('Task.tolerance = 0.25')"
    assert [command(), command(), command(also=edit)] == [
        ["traced", "0.05"],
        ["0.05"],
        ["traced", "0.05"],
    ]
    assert command() == ["traced", "0.25"]
    users.write_text("import acdc_envs\nacdc_envs.FetchReach.tolerance = 0.5")
    assert command(also="import mine") == ["traced", "0.50"]
    for tolerance in ("0.60", "0.70"):
        users.write_text(
            f"import acdc_envs\nclass A(acdc_envs.FetchReach): tolerance = {tolerance}"
        )
        assert command("mine:A") == ["traced", tolerance]
    assert command() == ["0.25"]


@pytest.mark.slow
def test_a_kept_program_gives_the_bits_that_python_callers_get(tmp_path):
    settings = {"preset": "smoke", "overlap": True}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    command = [sys.executable, "-m", "acdc_experiments", "train", "fetch_push", *flags]
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    written = []
    for epochs in "12":
        subprocess.run([*command, "--epochs", epochs, "--out", tmp_path / "a"], env=env, check=True)
        files = Path(tmp_path, "cache", "traces").iterdir()
        written.append({file: file.stat().st_mtime_ns for file in files})
    assert written[0] == written[1] and len(written[0]) == 5
    whole = acdc_jax.train(Config("fetch_push", epochs=2, out=tmp_path / "b", **settings))
    assert results(tmp_path / "a") == results(whole)
