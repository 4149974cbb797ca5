"""wandb, offline, read back from its own files."""

import functools
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest
import wandb
from PIL import Image

from acdc_experiments import dashboard
from acdc_experiments.cli import main
from acdc_jax import Config
from acdc_jax.runs import wandb_logger
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.runs.run import Run
from made_up_runs import write_run
from run_files import wandb_history, wandb_records

STUDY = """task = "probes:Point"
preset = "smoke"
replay = "her"

[grid]
seed = [0, 1, 2, 3]
actor_lr = [1e-3, 3e-4]
"""
FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_1" / "run"


@pytest.fixture(scope="module", autouse=True)
def own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield
        wandb.teardown()


def sweep(folder, *words):
    (folder / "study.toml").write_text(STUDY)
    return main(["sweep", str(folder / "study.toml"), "--out", str(folder / "out"), *words])


def fragments(run):
    files = sorted(run.path.glob("wandb/offline-run-*/*.wandb"), key=lambda f: f.stat().st_mtime)
    return [list(wandb_records(file)) for file in files]


def identity(records):
    return next(record.run for record in records if record.HasField("run"))


def exit_code(records):
    return next(record.exit.exit_code for record in records if record.HasField("exit"))


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    assert sweep(folder, "--wandb", "offline") == 0
    return folder


def test_eight_runs_hold_eight_separate_histories(swept):
    groups, losses = {}, set()
    for run in find_runs(swept):
        (records,), config = fragments(run), run.read_config()
        assert wandb_history(records) == run.read_metrics()
        named = identity(records)
        sent = {item.key: json.loads(item.value_json) for item in named.config.update}
        assert named.run_id == config["run_id"] and sent.items() >= config.items()
        axes = {record.metric.name for record in records if record.HasField("metric")}
        assert axes >= {"epoch", "env_steps", "seconds"}
        groups.setdefault(named.run_group, []).append(config["actor_lr"])
        assert exit_code(records) == 0
        losses.add(wandb_history(records)[-1]["actor_loss"])
    assert len(losses) == 8 and sorted(groups.values()) == [[3e-4] * 4, [1e-3] * 4]


@pytest.mark.slow
def test_resuming_continues_the_same_runs(swept, tmp_path):
    folder = shutil.copytree(swept, tmp_path / "copy")
    assert sweep(folder, "--wandb", "offline", "--epochs", "3") == 0
    for run in find_runs(folder):
        first, second = fragments(run)
        assert wandb_history(first + second) == run.read_metrics()
        assert len({(identity(x).run_id, identity(x).run_group) for x in (first, second)}) == 1


def test_upload_sends_films_and_pictures_with_their_epochs(tmp_path, acdc):
    run = write_run(tmp_path / "run", [0, 0.5, 1], {"run_id": "abc"})
    for file in run.media(2).values():
        file.parent.mkdir()
    run.media(2)["video"].write_bytes(b"a film")
    Image.new("RGB", (4, 4)).save(run.media(2)["replay"])
    assert acdc("upload", tmp_path)[0] == 0
    (records,) = fragments(run)
    assert [{"video", "replay"} <= row.keys() for row in wandb_history(records)] == [0, 1, 0]
    (sent,) = run.path.glob("wandb/offline-run-*/files/media/videos/*.mp4")
    assert sent.read_bytes() == b"a film"


@pytest.mark.parametrize("mode", ["offline", "on"])
def test_offline_waves_print_one_line_in_all(mode, tmp_path, capfd):
    with wandb_logger.WandbLogger() as logger:
        for name in "ab":
            (tmp_path / name).mkdir()
            (run := Run(Config("probes:Point", wandb=mode, out=tmp_path / name))).begin()
            with logger.following(run):
                pass
    (line,) = "".join(capfd.readouterr()).splitlines()
    assert "wandb was offline" in line and fragments(run.folder)


def test_upload_rebuilds_a_run_from_its_folder(tmp_path, acdc):
    shutil.copytree(FIXTURE, tmp_path / "runs")
    code, printed, _ = acdc("upload", tmp_path / "runs", "--wandb-project", "elsewhere")
    (run,) = find_runs(tmp_path)
    (records,) = fragments(run)
    assert code == 0 and "offline" in printed and wandb_history(records) == run.read_metrics()
    assert identity(records).project == "elsewhere"


def test_an_upload_to_a_disabled_wandb_fails(swept, acdc, monkeypatch):
    import wandb

    monkeypatch.setattr(wandb, "init", functools.partial(wandb.init, mode="disabled"))
    code, _, error = acdc("upload", swept)
    assert code == 1 and "wandb is disabled" in error


def test_wandb_waits_a_minute_at_most_for_a_login(swept, acdc, monkeypatch):
    import wandb

    settings = wandb.Settings()

    def log_in(**_):
        settings.update_from_env_vars(dict(os.environ))
        raise TimeoutError("nobody came")

    monkeypatch.delenv("WANDB_LOGIN_TIMEOUT", raising=False)
    monkeypatch.setattr(wandb, "init", log_in)
    code, _, error = acdc("upload", swept)
    assert code == 1 and "nobody came" in error
    assert settings.login_timeout == 60


def test_offline_wandb_reports_nothing_to_its_makers(monkeypatch):
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    monkeypatch.setattr(wandb, "setup", lambda: sys.exit(wandb.env.error_reporting_enabled()))
    with pytest.raises(SystemExit, match="False"):
        wandb_logger.WandbRun(RunFolder(FIXTURE), "project", "offline", quiet=True)


def test_a_failed_upload_says_so(swept, acdc, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    code, _, error = acdc("upload", swept)
    assert code == 1 and "0 of 8 runs" in error


@pytest.mark.slow
def test_a_wandb_failure_ends_no_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert sweep(tmp_path, "--wandb", "offline") == 0
    assert capsys.readouterr().err.count("without wandb") == 1


def test_the_next_wave_tries_again_and_a_stopped_run_shows_as_killed(tmp_path):
    runs = [Run(Config("probes:Point", wandb="offline", out=tmp_path / name)) for name in "ab"]
    runs[1].folder.path.mkdir()
    runs[1].begin()  # The first has no config.json, so logging it fails.
    with wandb_logger.WandbLogger() as logger:
        for run in runs:
            with logger.following(run):
                pass
    assert not fragments(runs[0].folder) and exit_code(*fragments(runs[1].folder)) == 255


def test_a_hundred_runs_log_on_while_wandb_hangs(tmp_path, monkeypatch):
    released, sent = threading.Event(), []

    class Hanging:
        is_offline = False

        def __init__(self, *_, **__):
            assert released.wait(60)

        log = staticmethod(sent.extend)

        def finish(self, failed, is_finished):
            pass

    monkeypatch.setattr(wandb_logger, "WandbRun", Hanging)
    with wandb_logger.WandbLogger() as logger:
        for seed in range(100):
            run = Run(Config("probes:Point", wandb="offline", out=tmp_path / str(seed)))
            with logger.following(run):
                run.history.append({"seed": seed})
                logger.log(run)
        assert not sent
        released.set()
    assert sent == [{"seed": seed} for seed in range(100)]


def test_the_workspace_draws_metrics_that_runs_log():
    (run,) = find_runs(FIXTURE)
    spec = dashboard.workspace("team", "acdc-jax")._to_model().spec.model_dump(by_alias=True)
    sections = spec["section"]["panelBankConfig"]["sections"]
    plots = [panel["config"] for section in sections for panel in section["panels"]]
    drawn = {name for plot in plots for name in [plot["xAxis"], *plot["metrics"]]}
    assert {"success_rate", "lambda", "positive_norm", "steps_per_second"} <= drawn
    of_teachers = {name for plot in dashboard.SECTIONS["Teacher"] for name in plot}
    assert drawn - of_teachers <= run.read_metrics()[-1].keys()
    assert spec["section"]["runSets"][0]["grouping"] == [{"section": "run", "name": "group"}]
