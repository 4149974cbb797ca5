"""A race of the physics backends, which finds the flags that train fastest on this machine.

Entrants race in real training, because an option changes how the learner is compiled too, and
native physics makes the learner wait for the host.
"""

import itertools
from collections.abc import Iterable

from acdc_envs.machine.devices import Device
from acdc_experiments.benchmarks.measuring import (
    Budget,
    Rows,
    temporary_epochs,
    training_speed,
)
from acdc_experiments.cli.settings_input import flag_of
from acdc_experiments.fidelity import agreement
from acdc_experiments.rows import Row
from acdc_jax.config.config import Config

ENTRANTS: dict[str, Row] = {
    "native": {"backend": "native"},
    "mjx": {"backend": "mjx"},
    "graphs": {"backend": "mjx", "loops_in_graphs": True},
    "warp": {"backend": "warp"},
}
_CYCLES = 2
# The first epoch is a warm-up, and is not timed.
_EPOCHS = 4
# A smaller gain could be noise, and is no reason to switch an option on.
_LEAST_GAIN = 1.03


def heats(task: str, entrant: str, budget: Budget) -> Rows:
    """Yield the one-step test of `entrant` on `task`, then its training speed on each course.

    An entrant that fails the test is not timed. Training raises an error if the physics overflows
    or the run diverges.
    """
    settings = ENTRANTS[entrant]
    test = agreement.summarize(agreement.one_step_errors(task, **settings))
    yield {"entrant": entrant} | test
    if not test["passed"]:
        return
    configs = [Config(task, **settings, **one) for one in courses(task, budget.device, budget.toy)]
    yield from budget.turn(*configs)
    for config in configs:
        budget.check()
        row = {"entrant": entrant, **{key: config[key] for key in ("preset", "sizes", "num_envs")}}
        yield row | training_speed(temporary_epochs(config))


def courses(task: str, device: Device, toy: bool) -> list[Row]:
    """Return the settings that all entrants share, at each width that the presets give `task`.

    The narrowest comes first, since an entrant that runs out of memory stops there.
    """
    by_width = {}
    for preset, sizes in itertools.product(["smoke"] if toy else ["paper", "fast"], ["gpu", "cpu"]):
        config = Config(task, device=device, preset=preset, sizes=sizes, backend="native")
        width, horizon = config["num_envs"], config.make_task().spec.horizon
        by_width[width] = {
            "sizes": sizes,
            "preset": preset,
            "num_envs": width,
            "epochs": _EPOCHS,
            "episodes_per_epoch": _CYCLES * width,
            "eval_episodes": width,
            "buffer_size": _EPOCHS * _CYCLES * width * horizon,
            "warmup_episodes": width,
        }
    return [by_width[width] for width in sorted(by_width)]


def recommendations(task: str, rows: Iterable[Row]) -> list[Row]:
    """Return the command that trains `task` fastest at each width, from the `rows` of `heats`."""

    def merit(row: Row) -> float:
        return row["steps_per_second"] / _LEAST_GAIN ** (len(ENTRANTS[row["entrant"]]) - 1)

    timed, found = [row for row in rows if "steps_per_second" in row], []
    for width in sorted({row["num_envs"] for row in timed}, reverse=True):
        winner, *losers = sorted((r for r in timed if r["num_envs"] == width), key=merit)[::-1]
        settings = {key: winner[key] for key in ("preset", "sizes")} | ENTRANTS[winner["entrant"]]
        flags = [f"{flag_of(key)} {value}".removesuffix(" True") for key, value in settings.items()]
        command = " ".join(["acdc train", task, *flags])
        ahead_of = ", ".join(row["entrant"] for row in losers)
        found.append({"width": width, "command": command, "ahead_of": ahead_of})
    return found
