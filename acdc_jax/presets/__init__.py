"""The values that runs start from, as data: a TOML file for each preset, and `common.toml`.

A table applies to a run if every name in its heading does. A name is a built-in class, which also
stands for its subclasses, or a fact: `goals`, `no_goals`, `unknown_units`, a kind of goal such as
`pose_goals`, `off_policy`, `on_policy`, `clones` for an agent that always fits stored actions, or
`gpu` for a GPU's sizes. A later table overrides an earlier one. Headings with the same first name
all stand where the first of them does, and those with `gpu` come last. A value such as
"smoke_buffer()" is in formulas.py.
"""

import functools
import tomllib
from collections.abc import Iterator
from importlib import resources
from typing import Any

from acdc_jax.presets import formulas

PRESETS = ("fast", "paper", "smoke")
Table = tuple[tuple[str, ...], dict[str, Any]]


@functools.cache
def tables(name: str) -> list[Table]:
    """Return the heading and the values of each table of the file `name`, in the order they apply.

    A formula is returned as its function of the task.
    """
    text = (resources.files(__name__) / f"{name}.toml").read_text(encoding="utf-8")
    return sorted(_flattened((), tomllib.loads(text)), key=lambda table: "gpu" in table[0])


def _flattened(heading: tuple[str, ...], table: dict[str, Any]) -> Iterator[Table]:
    inner = {name: value for name, value in table.items() if isinstance(value, dict)}
    yield heading, {key: _value(value) for key, value in table.items() if key not in inner}
    for name, values in inner.items():
        yield from _flattened((*heading, name), values)


def _value(written: Any) -> Any:
    return getattr(formulas, written[:-2]) if str(written).endswith("()") else written
