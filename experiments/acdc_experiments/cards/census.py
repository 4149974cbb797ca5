"""What an epoch of a run, or of a wave of them, would hold and do on a card."""

from pathlib import Path
from typing import Any

from acdc_envs.machine.devices import Card
from acdc_experiments.cards import hlo, launches
from acdc_experiments.cards.compiler import compile_for
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.runs import memory


def census(config: Config, card: Card, runs: int, dump: Path | None = None) -> dict[str, Any]:
    """Compile an epoch of `runs` runs like `config` for `card`, and return the compiler's counts.

    A count is None if the program has no such loop, as `native` physics has no substeps. Where
    there are host waits, the other counts may be too low, since an open loop counts one turn.
    The folder `dump` receives XLA's own files.
    """
    trainer = config.trainer()
    trainers = loop.stack([trainer] * runs)
    arguments = trainers, loop.init_runs.eval_shape(trainers), 0
    options = dict(loop.compiler_options(trainers, card.device))
    options |= {"xla_dump_to": str(dump), "xla_dump_hlo_as_text": True} if dump else {}
    compiled = compile_for(card, loop.train_epoch, arguments, options)
    sizes, events = compiled.memory_analysis(), launches.events(hlo.parse(compiled.as_text()))

    schedule = trainer.schedule
    # Each unit of work: the named scope of its loop, and the turns that the loop takes.
    units = {
        "update": ("update", schedule.updates_per_cycle),
        "step": ("steps", schedule.steps_per_rollout),
        "substep": ("substeps", getattr(schedule.task, "substeps", 1)),
    }
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    figures: dict[str, Any] = {
        "card": card.name,
        "backend": config["backend"],
        "runs": runs,
        "state_bytes": sizes.alias_size_in_bytes,
        "temp_bytes": sizes.temp_size_in_bytes,
        "peak_bytes": sizes.argument_size_in_bytes + results + sizes.temp_size_in_bytes,
        "estimated_bytes": memory.footprint(trainer, card.device).of(runs),
        "available_bytes": memory.available_bytes(card.device),
        "largest_launch_bytes": max(event.once.bytes for event in events),
    }
    scopes = {"epoch": launches.by_scope(events)}
    for unit, (scope, turns) in units.items():
        inside = launches.in_one_pass(events, scope)
        work = launches.total(inside).times(1 / turns).rounded()
        figures |= {f"{name}_per_{unit}": n if inside else None for name, n in work.items()}
        parts = launches.by_scope(inside).items()
        scopes[unit] = {name: part.times(1 / turns) for name, part in parts}
    figures["scopes"] = [
        {"in_each": unit, "scope": name} | work.rounded()
        for unit, parts in scopes.items()
        for name, work in parts.items()
    ]
    return figures
