"""What `auto` means in a study: one backend and one set of sizes for each task."""

import collections
import json
from collections.abc import Mapping
from typing import Any

from acdc_envs.physics import BACKENDS
from acdc_experiments.sweeps.plan import WaveLimits, widest_waves
from acdc_jax.config.backend_choice import Choice, choose_backend
from acdc_jax.config.config import Config
from acdc_jax.runs.placing import BegunRuns


def settle(
    configs: list[Config],
    known: Mapping[str, Choice],
    begun: BegunRuns,
    limits: WaveLimits,
    shards: int,
) -> tuple[list[Config], dict[str, Choice]]:
    """Return `configs` with their tasks' choices for `auto`, and those choices by task.

    A task keeps the choice that is `known`, or else that of its runs that have `begun`. A new task
    goes by its widest wave. Runs that name their backend are left as they are.
    """
    groups, choices = _Groups(begun, configs), dict(known)
    for config in configs:
        if config.backend_is_auto and (began := groups.choice_of(config)):
            choices.setdefault(config["task"], began)
    if any(config.backend_is_auto and config["task"] not in choices for config in configs):
        choices = _by_rule(configs, limits, shards) | choices

    def chosen(config: Config) -> Config:
        usual = choices[config["task"]]
        return config.choosing(groups.choice_of(config, usual) or usual)

    return [chosen(config) if config.backend_is_auto else config for config in configs], choices


def _by_rule(configs: list[Config], limits: WaveLimits, shards: int) -> dict[str, Choice]:
    free = [config for config in configs if config.backend_is_auto]
    on_gpu = {config["task"] for config in free if config.sizes_are_auto and config.sizes == "gpu"}
    sizes = {config["task"]: "gpu" if config["task"] in on_gpu else "cpu" for config in free}
    if free[0].device.platform != "gpu":
        return {task: Choice("native", sizes[task]) for task in sizes}
    # Alone, the runs of a task may have had two backends, which would part their waves.
    alike = [config.choosing(Choice("native", sizes[config["task"]])) for config in free]
    distinct = list({(config.group, config["seed"]): config for config in alike}.values())
    choices = {}
    for task, (first, *others) in widest_waves(distinct, limits, shards).items():
        on_mjx = first.choosing(Choice("mjx", sizes[task])).make_task()
        choice = choose_backend(on_mjx, 1 + len(others), first["num_envs"], first.device)
        choices[task] = choice._replace(sizes=sizes[task])
    return choices


class _Groups:
    """The choices that begun runs have. An older sweep has no other record of them."""

    def __init__(self, begun: BegunRuns, configs: list[Config]) -> None:
        # Runs for which the study names that backend are another experiment.
        named = {(_request(c.old_given), c["backend"]) for c in configs if not c.backend_is_auto}
        self._runs: dict[str, list[tuple[Any, Choice]]] = collections.defaultdict(list)
        for stored in begun.stored.values():
            request, backend = _request(stored.get("given", {})), str(stored.get("backend"))
            if backend in BACKENDS and (request, backend) not in named:
                choice = Choice.kept(backend, "gpu" if stored.get("sizes") == "gpu" else "cpu")
                self._runs[request].append((stored.get("seed"), choice))

    def choice_of(self, config: Config, usual: Choice | None = None) -> Choice | None:
        """That of the run itself, or else of another seed. Among several, the `usual` one."""
        runs = self._runs.get(_request(config.old_given), [])
        found = [one for seed, one in runs if seed == config["seed"]] or [one for _, one in runs]
        return min(found, key=lambda one: not usual or one.backend != usual.backend, default=None)


def _request(given: Mapping[str, Any]) -> str:
    asked = {key: value for key, value in given.items() if key not in ("backend", "seed")}
    return json.dumps({"teacher": "default", **asked}, sort_keys=True)
