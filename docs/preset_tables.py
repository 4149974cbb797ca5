"""The tables of presets.md, from the presets' own files. Run this file to rewrite them."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from acdc_jax import Config

PAGE = Path(__file__).parent / "presets.md"
_FETCH = {
    "Push": "fetch_push",
    "Reach": "fetch_reach",
    "PickAndPlace": "fetch_pick_and_place",
    "Slide": "fetch_slide",
    "Stack": "fetch_stack",
}
_HAND = {
    "Push": "fetch_push",
    "HandReach": "hand_reach",
    "Egg": "hand_egg_full",
    "Block": "hand_block_full",
    "Pen": "hand_pen_rotate",
}


def current_page() -> str:
    """Return the page, with today's values between each pair of its markers."""
    push, sac = _presets("fetch_push"), _presets("fetch_push", agent="sac")
    walker = {"task": "walker_trivial", "teacher": "cp_drl"}
    sizes = {
        f"{name}, {sizes.upper()}": _config(_HAND[name], sizes=sizes)
        for name in ("Push", "Egg")
        for sizes in ("cpu", "gpu")
    }
    for_gpu = _differing([sizes["Push, CPU"], sizes["Push, GPU"]])
    for_gpu |= _differing([sizes["Egg, CPU"], sizes["Egg, GPU"]])
    tables = {
        "recipe": _table(push, explained=True),
        "sac": _table(sac, _differing(sac.values()) - _differing(push.values()), explained=True),
        "fetch": _table({name: _config(task) for name, task in _FETCH.items()}),
        "hand": _table({name: _config(task) for name, task in _HAND.items()}),
        "gpu": _table(sizes, for_gpu),
        "walker": _table(_presets(**walker) | {"`fast`, GPU": _config(**walker, sizes="gpu")}),
    }
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)",
        lambda found: f"{found[1]}\n{tables[found[2]]}\n\n",
        PAGE.read_text("utf-8"),
        flags=re.DOTALL,
    )


def _config(task: str, sizes: str = "cpu", **settings: Any) -> Config:
    """Nothing is left to `auto`, so every machine writes the same page."""
    return Config(task, backend="native", sizes=sizes, **settings)


def _presets(task: str, **settings: Any) -> dict[str, Config]:
    return {f"`{name}`": _config(task, preset=name, **settings) for name in ("paper", "fast")}


def _differing(configs: Collection[Config]) -> set[str]:
    """The settings that a preset's file gives to one of the runs, and in which they differ."""
    tuned = {key for one in configs for key in one.parts.usable if ".toml" in one.sources[key]}
    return {key for key in tuned if len({one.get(key) for one in configs}) > 1}


def _table(
    columns: dict[str, Config], keys: set[str] | None = None, explained: bool = False
) -> str:
    configs = columns.values()
    settings = {key: known for one in configs for key, known in one.parts.settings.items()}
    shown = keys or _differing(configs)
    rows = [["Setting", *columns, "Meaning"], ["---"] * (len(columns) + 2)]
    rows += [
        [f"`{key}`", *(_text(one.get(key, "")) for one in configs), known.help]
        for key, known in settings.items()
        if key in shown
    ]
    return "\n".join(f"| {' | '.join(row if explained else row[:-1])} |" for row in rows)


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, str):
        return value and f"`{value}`"
    return f"{value:,}" if isinstance(value, int) else f"{value:g}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
