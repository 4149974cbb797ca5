"""The manual's links lead somewhere, its commands parse, and they run at smoke size."""

import functools
import importlib
import os
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from acdc_experiments.cli.arguments import Parser
from acdc_experiments.sweeps.study import Study
from acdc_jax import Config

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    "CHANGELOG.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md"))),
]
# These measure, compile or submit, and their own tests run them at toy size.
PARSED_ONLY = {"bench", "gpu-check", "gpu-compile", "fidelity", "disagreement", "--slurm"}
SMALL = {
    "train": ["--preset", "smoke", "--epochs", "1"],
    "sweep": ["--preset", "smoke", "--epochs", "1", "--shard", "999/1000"],
    "record": ["--episodes", "8"],
    "eval": ["--episodes", "1"],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    """The arguments that each gives `acdc`. Make says what its targets would run."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    for words in (shlex.split(line, comments=True) for line in lines):
        if words[0] == "make":
            plain = {"PATH": os.environ["PATH"]}
            recipe = subprocess.check_output([*words, "-n"], cwd=ROOT, env=plain, text=True)
            yield from map(
                shlex.split, re.findall(r"bin/acdc ([^;\n]*)", recipe.replace("\\\n", ""))
            )
        elif "acdc" in words:
            yield words[words.index("acdc") + 1 :]


@functools.cache
def smoke_flags():
    runs = [
        {"task": "hand_egg_full"},
        {"task": "point_mass", "teacher": "cp_drl"},
        {"task": "walker_trivial"},
    ]
    sources = [item for run in runs for item in Config(**run, preset="smoke").sources.items()]
    return {"--" + name.replace("_", "-") for name, source in sources if "smoke" in source}


def at_smoke_size(words):
    if words[:2] == ["sweep", "ablations"]:  # `smoke` lacks the additions that its runs take away.
        return [*words, "--epochs", "1", "--shard", "999/1000"]
    sizes = smoke_flags()
    kept = [b for a, b in zip(["", *words], words, strict=False) if not {a, b} & sizes]
    return kept + SMALL.get(words[0], [])


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text("utf-8")
    ):
        target = (ROOT / page).parent / (name or Path(page).name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
    assert sorted(re.findall(r"\]\(([^)]+\.md)\)", table)) == sorted(PAGES[1:])


def test_the_tables_of_presets_have_todays_values():
    current = runpy.run_path(ROOT / "docs/preset_tables.py")["current_page"]()
    assert (ROOT / "docs/presets.md").read_text("utf-8") == current, "run docs/preset_tables.py"


def test_commands_and_settings_files_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    found = [words for page in PAGES for words in commands(page)]
    assert len(found) > 30
    for name, *words in found:
        module = importlib.import_module(f"acdc_experiments.commands.{name.replace('-', '_')}")
        module.configure(parser := Parser(allow_abbrev=False), words)
        parser.parse_strictly(words)
    for text in (block for page in PAGES for block in blocks(page, "toml")):
        (tmp_path / "study.toml").write_text(text)
        assert Study.read(str(tmp_path / "study.toml"), {}).configs()


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_commands_and_snippets_run(page, acdc, tmp_path, monkeypatch, require_opengl):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    for folder in ("results", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    run = ROOT / "tests/fixtures/format_1/run"
    for words in dict.fromkeys(tuple(at_smoke_size(words)) for words in commands(page)):
        if {"--video", "--video-every"} & {*words}:
            require_opengl()
        if PARSED_ONLY.isdisjoint(words):
            words = [run if word == "RUN" else word.replace("-fast-", "-smoke-") for word in words]
            code, printed, error = acdc(*words)
            assert code == 0, (words, error)
            run = printed.partition(": ")[0] if words[0] == "train" else run
    for snippet in blocks(page, "python"):
        exec(snippet, {})
