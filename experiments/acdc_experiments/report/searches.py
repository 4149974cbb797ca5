"""A search in a report: its trials by rank, and how much each setting mattered."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from acdc_envs.errors import UsageError
from acdc_experiments.report.style import Layout
from acdc_experiments.report.summaries import Row
from acdc_experiments.report.tables import Table
from acdc_experiments.sweeps.trials import SEARCH_SUFFIX, Trials
from acdc_jax.host.console import say
from acdc_jax.host.files import find_files
from acdc_jax.runs.folder import RunFolder

_OWN_COLUMNS = ("search", "rank", "trial", "score", "runs", "failed_seeds")


class Searches(NamedTuple):
    """The rows of search.csv and importance.csv, for every search in a folder."""

    trials: list[Row]
    importances: list[Row]

    @classmethod
    def under(cls, folder: Path, window: int) -> "Searches":
        """Read the searches under `folder`, with scores that average the last `window` epochs."""
        ranked: list[Row] = []
        shares: list[Row] = []
        for file in find_files(folder, f"*{SEARCH_SUFFIX}"):
            name = file.relative_to(folder).as_posix().removesuffix(SEARCH_SUFFIX)
            try:
                trials = Trials.read(file)
            except UsageError as error:
                say(f"Warning: {error}")
                continue
            ranked += _ranked(name, trials, window)
            found = trials.importances(window)
            shares += [
                {"search": name, "setting": key, "importance": found.get(key), **ends._asdict()}
                for key, ends in sorted(
                    trials.ranges.items(), key=lambda one: -found.get(one[0], 0)
                )
            ]
        columns = [*_OWN_COLUMNS, *dict.fromkeys(row["setting"] for row in shares)]
        return cls([{key: row.get(key) for key in columns} for row in ranked], shares)


def search_table(rows: list[Row]) -> Table:
    """Return the table of trials, from the rows of `Searches.trials`."""
    caption = (
        "The search's trials, by the mean final score of their runs. The best was chosen by that "
        "score, which therefore flatters it: train it again on new seeds before you publish."
    )
    several = len({row["search"] for row in rows}) > 1
    cells = [
        {
            "Search": row["search"] * several,
            "Rank": str(row["rank"] or ""),
            "Trial": str(row["trial"]),
        }
        | {"Score": _score(row)}
        | {
            key: "" if row[key] is None else f"{row[key]:g}"
            for key in row
            if key not in _OWN_COLUMNS
        }
        for row in rows
    ]
    return Table(caption, cells, text_columns=int(several))


def score_by_setting(searches: Searches, layout: Layout) -> Figure:
    """Return a figure of the trials' scores against each setting, the most important first."""
    figure, panels = layout.panels(len(searches.importances), 1.7)
    for panel, row in zip(panels, searches.importances, strict=True):
        own = [t for t in searches.trials if t["search"] == row["search"] and t["rank"]]
        points = [t[row["setting"]] for t in own], [t["score"] for t in own]
        panel.plot(*points, "o", color="0.25", markersize=3)
        panel.set(xlabel=row["setting"], ylabel="Score", xscale="log" if row["log"] else "linear")
        panel.tick_params(which="minor", labelbottom=False)
        if row["importance"] is not None:
            panel.set_title(f"Importance {row['importance']:.0%}")
    return figure


def _score(row: Row) -> str:
    if row["failed_seeds"]:
        return f"{row['failed_seeds']} of {row['runs']} failed"
    return "failed or unfinished" if row["score"] is None else f"{row['score']:.3f}"


def _ranked(name: str, trials: Trials, window: int) -> list[Row]:
    rows: list[Row] = [
        {"search": name, "trial": number, "score": trial.score(window), "runs": len(trial.runs)}
        | {"failed_seeds": sum(bool(RunFolder(run).read_failure()) for run in trial.runs)}
        | trial.values
        for number, trial in enumerate(trials.drawn, 1)
    ]
    scored = sorted((row for row in rows if row["score"] is not None), key=lambda r: -r["score"])
    rest = [row for row in rows if row["score"] is None]
    return [row | {"rank": rank} for rank, row in enumerate(scored, 1)] + rest
