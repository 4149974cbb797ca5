"""Study files, and the runs that they ask for."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose
from acdc_envs.machine.devices import Device
from acdc_envs.physics import BACKENDS
from acdc_envs.settings import setting, settings_of
from acdc_experiments.cli.settings_input import read_toml, with_folded_keys
from acdc_experiments.sweeps import auto
from acdc_experiments.sweeps.manifest import MANIFEST_SUFFIX, Manifest
from acdc_experiments.sweeps.plan import Plan, Shard, WaveLimits
from acdc_experiments.sweeps.ranges import Search
from acdc_jax.config.backend_choice import Choice
from acdc_jax.config.config import Config
from acdc_jax.config.declared import HOST_ONLY
from acdc_jax.config.parts import Parts
from acdc_jax.runs.resuming import BegunRuns

SHIPPED = {file.stem: file for file in sorted(Path(__file__).parents[1].glob("studies/*.toml"))}
_MOST_RUNS = 100_000
# Names a method in reports.
LABEL, _LONGEST_LABEL = "label", 200
Settings = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ReportSettings:
    """The settings in a study's `[report]` table, which say how its runs are scored."""

    # The default, which a user cannot write, stands for the last fifth of each run.
    last_epochs: int = setting(0, "final epochs that a run's score averages", at_least=1)


@dataclasses.dataclass(frozen=True)
class Study:
    """A set of runs, as a study's TOML file describes them.

    Each entry of `runs` is crossed with `shared`, and every list of values is an axis of the grid.
    The runs are sized for `device`, or else for the machine that asks for `configs`.
    """

    file: Path
    shared: Settings
    runs: list[Settings]
    report: ReportSettings
    out: Path
    device: Device | None = None
    search: Search | None = None
    # How the runs will be split, which decides how wide their waves are.
    limits: WaveLimits = dataclasses.field(default_factory=WaveLimits)
    shard: Shard = dataclasses.field(default_factory=Shard)
    gpus: tuple[str, ...] = ()  # If several share the shard, their names in CUDA_VISIBLE_DEVICES.
    # What `auto` means for each task, where that is settled and not yet recorded.
    settled: Mapping[str, Choice] = dataclasses.field(default_factory=dict)
    # The runs in `out`, if they have been read already. A search reads them once.
    begun: BegunRuns | None = None

    @classmethod
    def read(cls, name: str, flags: Mapping[str, Any]) -> "Study":
        """Return the study in the file `name`, or the shipped study of that name.

        `flags` replace whatever the study says about those settings.
        """
        is_path = Path(name).is_file() or Path(name).suffix or len(Path(name).parts) > 1
        file = Path(name) if is_path else SHIPPED[choose("study", name, SHIPPED)]
        top = read_toml(file)
        grid = with_folded_keys(top.pop("grid", {}), f"[grid] in {file}")
        report = _report_settings(top.pop("report", {}), file)
        searched = top.pop("search", None)
        runs = [with_folded_keys(run, f"[[runs]] in {file}") for run in _axis(top.pop("runs", {}))]
        if twice := top.keys() & grid.keys():
            raise UsageError(f"{file} gives {', '.join(sorted(twice))} both above and in [grid]")

        top |= flags
        out = top.pop("out", f"runs/{file.stem.strip('.') or 'study'}")
        if not (out and isinstance(out, str)) or any("out" in table for table in [grid, *runs]):
            raise UsageError(f"in {file}: out names one folder for the whole sweep, at the top")
        grid, *runs = [
            {k: v for k, v in table.items() if k not in flags} for table in [grid, *runs]
        ]
        search = None if searched is None else Search.read(searched, file, [top, grid, *runs])
        return cls(file, top | grid, runs, report, Path(out).expanduser(), search=search)

    @property
    def manifest_file(self) -> Path:
        """The file in which sweeps list the runs that they have planned."""
        return self.out / f"{self.file.stem}{MANIFEST_SUFFIX}"

    @property
    def shards(self) -> list[Shard]:
        """A shard for each device. Together they take exactly the runs of `shard`."""
        (number, parts), devices = self.shard, len(self.gpus) or 1
        return [Shard(number % parts * devices + one, parts * devices) for one in range(devices)]

    def values_of(self, key: str) -> list[Any]:
        """Return every value that the study gives the setting `key`."""
        return [value for table in [self.shared, *self.runs] for value in _axis(table.get(key, []))]

    def configs(self) -> list[Config]:
        """Return the config of every distinct run in the study, with its folder set."""
        return self.resolve()[0]

    def plans(self, shards: list[Shard]) -> list[Plan]:
        """Return the plan for each of `shards`, without writing anything."""
        configs, wave_sizes = self.configs(), Manifest.read(self.manifest_file).wave_sizes
        return [Plan.of(shard.take(configs), self.limits, wave_sizes) for shard in shards]

    def resolve(self) -> tuple[list[Config], Manifest]:
        """Return `configs`, and the list of those runs, which has no wave sizes yet."""
        by_folder: dict[Path, tuple[Config, str]] = {}
        try:
            asked = self.asked()
            configs, choices = self.place([config for config, _ in asked])
            for config, (_, label) in zip(configs, asked, strict=True):
                first, its_label = by_folder.setdefault(config.folder, (config, label))
                if first is not config:
                    _require_same(first, config)
                if label != its_label and not self.search:  # Two trials may draw alike.
                    raise UsageError(f"one run has two labels, {its_label!r} and {label!r}")
        except UsageError as error:
            raise UsageError(f"in {self.file}: {error}") from error
        configs = [config for config, _ in by_folder.values()]
        epochs = {config.folder: config["epochs"] for config in configs}
        labels = {folder: label for folder, (_, label) in by_folder.items()}
        return configs, Manifest(self.report.last_epochs, epochs, {}, labels, choices)

    def asked(self) -> list[tuple[Config, str]]:
        """Return the config and label of every combination in the study, without reading `out`."""
        device: Settings = {"device": self.device}
        return [(Config(**device | one), label) for one, label in list(self._combinations())]

    def place(self, asked: list[Config]) -> tuple[list[Config], dict[str, Choice]]:
        """Return the `asked` configs with their folders set, and the choices for `auto`."""
        recorded = Manifest.read(self.manifest_file).choices
        known = {task: Choice.kept(one.backend, one.sizes) for task, one in recorded.items()}
        begun, shards = self.begun_runs(), self.shards[0].parts
        chosen, choices = auto.settle(asked, {**self.settled, **known}, begun, self.limits, shards)
        placed = [begun.placed(one, self.out / one["backend"]) for one in chosen]
        first: dict[tuple, Config] = {}  # Giving a setting its default makes no other run.
        return [first.setdefault(_values(config), config) for config in placed], choices

    def begun_runs(self) -> BegunRuns:
        """Return the runs that sweeps have begun under `out`, in a folder for each backend."""
        return self.begun or BegunRuns(self.out / backend for backend in BACKENDS)

    def _combinations(self) -> Iterator[tuple[Settings, str]]:
        """A setting that a run does not use is left out of that run, if another run uses it."""
        tables = [self.shared | run for run in self.runs]
        count = sum(math.prod(len(_axis(values)) for values in table.values()) for table in tables)
        if count > _MOST_RUNS:
            raise UsageError(f"{count:,} runs are too many; the most is {_MOST_RUNS:,}")
        if not tables:
            raise UsageError("runs is an empty list, so there is nothing to run")
        expanded = [list(_with_usable(table)) for table in tables]
        used = [frozenset().union(*{usable for _, usable in group}) for group in expanded]
        used_anywhere = frozenset().union(*used)
        for run, group, used_here in zip(self.runs, expanded, used, strict=True):
            # Those that affect nothing stay in, for `Config` to explain.
            idle = (self.shared.keys() - used_anywhere) | (run.keys() - used_here)
            for settings, usable in group:
                label = checked_label(settings.pop(LABEL, ""))
                kept = {key: settings[key] for key in settings if key in usable or key in idle}
                yield kept, label


def checked_label(given: Any) -> str:
    """Return the label `given` on one line, or raise `UsageError` unless it is a short text."""
    if not isinstance(given, str) or len(given) > _LONGEST_LABEL:
        raise UsageError(f"a label must be text of at most {_LONGEST_LABEL} characters: {given!r}")
    return " ".join(given.split())


def _with_usable(table: Settings) -> Iterator[tuple[Settings, frozenset[str]]]:
    if "task" not in table:
        raise UsageError(f"name a task: {', '.join(registry.TASKS)}")
    if empty := [key for key, values in table.items() if values == []]:
        raise UsageError(f"{empty[0]} is an empty list, so there is nothing to run")
    alike: dict[frozenset[str], frozenset[str]] = {}  # Many runs share one set in memory.
    for values in itertools.product(*map(_axis, table.values())):
        settings = dict(zip(table, values, strict=True))
        usable = frozenset(Parts.named_in(settings).usable)
        yield settings, alike.setdefault(usable, usable)


def _values(config: Config) -> tuple:
    return tuple(sorted(item for item in config.items() if item[0] != "out"))


def _axis(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def _report_settings(table: Any, file: Path) -> ReportSettings:
    known = settings_of(ReportSettings)
    given = with_folded_keys(table, f"[report] in {file}")
    try:
        values = {key: known[choose("setting", key, known)].parse(given[key]) for key in given}
    except UsageError as error:
        raise UsageError(f"[report] in {file}: {error}") from error
    return ReportSettings(**values)


def _require_same(first: Config, second: Config) -> None:
    if differing := [key for key in first if first[key] != second[key]]:
        hint = "give it one value" if differing[0] in HOST_ONLY else "sweep them with another --out"
        raise UsageError(
            f"two runs that differ in {', '.join(differing)} would share {first.folder}: {hint}"
        )
