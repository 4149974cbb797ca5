"""Reports of linked and damaged runs, and reports onto a full disk."""

import contextlib
import json
import resource

import pytest

from acdc_experiments.report.results import read_results
from made_up_runs import rows, write_manifest, write_run
from run_files import contents


def test_linked_runs_and_sweeps_count_once_and_a_broken_link_is_listed(tmp_path):
    sweep, shown = tmp_path / "sweep", tmp_path / "shown"
    for seed, folder in enumerate([shown / "own", tmp_path / "lone", sweep / "first"]):
        write_run(folder, [0, 0, 1], seed=seed)
    write_manifest(
        sweep, "s", [{"out": sweep / name, "epochs": 3} for name in ("first", "next")], 2
    )
    links = {"a": sweep / "first", "b": sweep, "c": tmp_path / "lone", "d": shown / "own"}
    for name, target in (links | {"gone": tmp_path / "gone", "up": shown, "loop": "loop"}).items():
        (shown / name).symlink_to(target)
    (condition,), problems = read_results(shown, None)
    assert condition.scores().tolist() == [0.5] * 3  # The linked study's window.
    assert [problem[:2] for problem in problems] == [
        (name, "missing") for name in ("b/next", "gone", "loop")
    ]


def rewritten(**changes):
    return lambda text: json.dumps(json.loads(text) | changes).encode()


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("config.json", lambda text: text[:100]),
        ("config.json", lambda text: b""),
        ("config.json", lambda text: b"\xff" * 9),
        ("config.json", rewritten(epochs=0)),
        ("config.json", rewritten(seed=1e999)),
        ("config.json", rewritten(given=3)),
        ("metrics.jsonl", lambda text: b"\0\0\0\n" + text),
        ("metrics.jsonl", lambda text: text + b"[]\n"),
        ("metrics.jsonl", lambda text: text.replace(b"0.5", b"[0.5]")[:-1] + b"\n" + text),
        ("metrics.jsonl", lambda text: text.replace(b"20", b"-20")),
        ("metrics.jsonl", lambda text: None),
        ("contexts.jsonl", lambda text: b'{"epoch": 1, "contexts": [[]]}\n'),
        ("test_returns.jsonl", lambda text: b'{"epoch": 1, "test_returns": [1]}\n'),
    ],
)
def test_a_damaged_run_is_listed_with_its_file_and_the_others_are_scored(file, damage, tmp_path):
    write_run(tmp_path / "sound", [1, 1])
    write_run(tmp_path / "hurt", [0.5, 0.5], seed=1).checkpoints.mkdir()
    (path := tmp_path / "hurt" / file).touch()
    path.unlink() if (text := damage(path.read_bytes())) is None else path.write_bytes(text)
    (condition,), ((run, state, detail),) = read_results(tmp_path, None)
    assert (condition.scores().tolist(), run, state) == ([1], "hurt", "unreadable")
    assert file in detail and str(tmp_path) not in detail


def test_a_cut_log_and_a_damaged_list_of_runs_do_not_stop_a_report(tmp_path, acdc):
    write_run(tmp_path / "sound", [1, 1])
    write_run(tmp_path / "cut", [0, 0], seed=1)
    (log := tmp_path / "cut" / "metrics.jsonl").write_bytes(log.read_bytes()[:-9])
    (tmp_path / "study.sweep.json").write_text('{"format_ver')
    code, printed, _ = acdc("report", tmp_path)
    assert code == 0 and "study.sweep.json is not a sweep's list of runs" in printed
    problems = [(row["run"], row["state"]) for row in rows(tmp_path / "report" / "problems.csv")]
    assert problems == [("cut", "unfinished"), ("study.sweep.json", "unreadable")]


@contextlib.contextmanager
def files_of_at_most(size):
    """Writing more fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_leaves_no_report_or_the_earlier_one(tmp_path, acdc):
    write_run(tmp_path / "run", [0, 1])
    out = tmp_path / "report"
    with files_of_at_most(0):
        code, _, error = acdc("report", tmp_path)
    assert code == 1 and f"cannot write the report to {out}" in error and not out.exists()

    assert acdc("report", tmp_path)[0] == 0
    (out / "notes.txt").write_text("mine")
    earlier = contents(out)
    write_run(tmp_path / "another", [1, 1], seed=1)
    with files_of_at_most(len(earlier[out / "index.html"]) // 2):
        assert acdc("report", tmp_path)[0] == 1
    assert contents(out) == earlier and len(list(out.iterdir())) == len(earlier)

    (out / "returns.png").write_text("a figure of runs that are gone")
    assert acdc("report", tmp_path)[0] == 0
    assert contents(out).keys() == earlier.keys() and rows(out / "final.csv")[0]["seeds"] == "2"


@pytest.mark.parametrize(
    ("left", "code"),
    [
        ({".report-draft-x/final.csv": ""}, 0),
        ({"index.html": "", "thesis.tex": "mine"}, 2),
        ({"final.csv": "mine"}, 2),
    ],
)
def test_what_a_full_disk_or_a_kill_left_is_replaced_and_nothing_else(left, code, tmp_path, acdc):
    write_manifest(tmp_path, "study", [{"out": tmp_path / "later", "epochs": 1}], 0)
    out = tmp_path / "report"
    for name, text in left.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text)
    before = contents(out)
    assert acdc("report", tmp_path)[0] == code
    if code:
        assert contents(out) == before
    else:
        assert "</html>" in (out / "index.html").read_text("utf-8") and not list(out.glob(".*"))
