"""A search in a report: its trials by rank, and how much each setting mattered."""

from pathlib import Path

from matplotlib.figure import Figure

from acdc_envs.errors import UsageError
from acdc_experiments.report.style import Layout
from acdc_experiments.report.tables import Table
from acdc_experiments.rows import Row
from acdc_experiments.sweeps.trials import SEARCH_SUFFIX, Trials
from acdc_jax.host.console import say
from acdc_jax.host.files import find_files

_OWN_COLUMNS = ("search", "rank", "trial", "score", "runs", "failed_seeds")


def search_rows(folder: Path, window: int) -> dict[str, list[Row]]:
    """Return the rows of search.csv and importance.csv, for every search under `folder`.

    A run's score averages its last `window` epochs.
    """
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
        for key in sorted(trials.ranges, key=lambda key: -found.get(key, 0)):
            ends = trials.ranges[key]._asdict()
            shares.append({"search": name, "setting": key, "importance": found.get(key), **ends})
    blank = dict.fromkeys([*_OWN_COLUMNS, *(row["setting"] for row in shares)])
    return {"search": [blank | row for row in ranked], "importance": shares}


def search_table(rows: list[Row]) -> Table:
    """Return the table of trials, from the `rows` of search.csv."""
    caption = (
        "The search's trials, by the mean final score of their runs. The best was chosen by that "
        "score, which therefore flatters it: train it again on new seeds before you publish."
    )
    several = len({row["search"] for row in rows}) > 1
    cells = [
        {"Search": row["search"] * several, "Rank": str(row["rank"] or "")}
        | {"Trial": str(row["trial"]), "Score": _score(row)}
        | {key: "" if x is None else f"{x:g}" for key, x in row.items() if key not in _OWN_COLUMNS}
        for row in rows
    ]
    return Table(caption, cells, text_columns=int(several))


def score_by_setting(trials: list[Row], importances: list[Row], layout: Layout) -> Figure:
    """Return a figure of the `trials`' scores against each setting, the most important first."""
    figure, panels = layout.panels(len(importances), 1.7)
    for panel, row in zip(panels, importances, strict=True):
        own = [t for t in trials if t["search"] == row["search"] and t["rank"]]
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
        | {"failed_seeds": trial.failed_seeds, **trial.values}
        for number, trial in enumerate(trials.drawn, 1)
    ]
    scored = sorted((row for row in rows if row["score"] is not None), key=lambda r: -r["score"])
    rest = [row for row in rows if row["score"] is None]
    return [row | {"rank": rank} for rank, row in enumerate(scored, 1)] + rest
