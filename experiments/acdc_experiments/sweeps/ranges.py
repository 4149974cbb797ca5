"""A study's `[search]` table: the ranges from which settings are drawn, and how often."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting, settings_of
from acdc_experiments.cli.settings_input import with_folded_keys

_FORM = "{ low = 1e-4, high = 1e-2, log = true }"


class Range(NamedTuple):
    """The values that a setting may be given, drawn evenly or, with `log`, by their logarithm."""

    low: float
    high: float
    log: bool = False


@dataclasses.dataclass(frozen=True)
class Search:
    """A search for the values within `ranges` under which a study's runs score highest."""

    ranges: dict[str, Range]
    trials: int = setting(24, "sets of values to try", at_least=1, at_most=10_000)
    at_once: int = setting(8, "trials that are drawn together, and train side by side", at_least=1)
    sampler_seed: int = setting(0, "seed of the draws", at_least=0)

    @classmethod
    def read(cls, table: Any, file: Path, others: Sequence[dict[str, Any]]) -> "Search":
        """Return the search in `table`. `others` are the study's tables, which fix settings."""
        known, given = settings_of(cls), with_folded_keys(table, f"[search] in {file}")
        try:
            own = {key: known[key].parse(given[key]) for key in given.keys() & known}
            ranges = {key: _range(key, value) for key, value in given.items() if key not in known}
            if not ranges:
                raise UsageError(f"name a setting to search, as in actor_lr = {_FORM}")
            if twice := [key for key in ranges if any(key in other for other in others)]:
                raise UsageError(f"{twice[0]} is also given a value: leave out one of the two")
        except UsageError as error:
            raise UsageError(f"[search] in {file}: {error}") from error
        return cls(ranges, **own)


def _range(key: str, given: Any) -> Range:
    if not (isinstance(given, dict) and {"low", "high"} <= given.keys() <= {*Range._fields}):
        raise UsageError(f"{key} must be a range, such as {_FORM}")
    low, high, log = found = Range(**given)
    are_numbers = all(type(end) in (int, float) and math.isfinite(end) for end in (low, high))
    if not (are_numbers and low < high and isinstance(log, bool)):
        raise UsageError(f"{key} needs a number low below a number high, and log true or false")
    if log and low <= 0:
        raise UsageError(f"{key} has a logarithmic range, so its low must be above 0")
    return found
