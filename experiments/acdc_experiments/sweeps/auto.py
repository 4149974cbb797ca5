"""What `auto` means in a study: one backend and one set of sizes for each task."""

from collections.abc import Mapping

from acdc_envs.physics import BACKENDS
from acdc_experiments.sweeps.plan import WaveLimits, widest_waves
from acdc_jax.config.backend_choice import Choice, choose_backend
from acdc_jax.config.config import Config
from acdc_jax.config.naming import request_of
from acdc_jax.runs.resuming import BegunRuns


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
    # Runs for which the study names that backend are another experiment.
    named = {(request_of(c, c.asked), c["backend"]) for c in configs if not c.backend_is_auto}
    choices = dict(known)
    for config in configs:
        if config.backend_is_auto and (began := _begun_choice(config, begun, named)):
            choices.setdefault(config["task"], began)
    if any(config.backend_is_auto and config["task"] not in choices for config in configs):
        choices = _by_rule(configs, limits, shards) | choices

    def chosen(config: Config) -> Config:
        usual = choices[config["task"]]
        return config.choosing(_begun_choice(config, begun, named, usual) or usual)

    return [chosen(config) if config.backend_is_auto else config for config in configs], choices


def _by_rule(configs: list[Config], limits: WaveLimits, shards: int) -> dict[str, Choice]:
    free = [config for config in configs if config.backend_is_auto]
    on_gpu = {one["task"] for one in free if one["sizes"] == "gpu" and "sizes" not in one.given}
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


def _begun_choice(
    config: Config, begun: BegunRuns, named: set[tuple[str, str]], usual: Choice | None = None
) -> Choice | None:
    """That of the run itself, or else of another seed. Among several, the `usual` one."""
    request = request_of(config, config.asked)
    runs = [run.stored for run in begun.of(config) if run.stored.get("backend") in [*BACKENDS]]
    runs = [one for one in runs if (request, one["backend"]) not in named]
    runs = [one for one in runs if one["seed"] == config["seed"]] or runs
    found = [Choice.kept(one["backend"], "gpu" if one["sizes"] == "gpu" else "cpu") for one in runs]
    return min(found, key=lambda one: not usual or one.backend != usual.backend, default=None)
