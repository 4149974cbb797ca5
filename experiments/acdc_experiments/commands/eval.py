"""`acdc eval`."""

import argparse
import contextlib
import pkgutil
import re
from pathlib import Path
from typing import Any

import numpy as np

from acdc_envs import registry
from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.physics import resolve_backend
from acdc_envs.sensing import sensing_of
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_experiments.cli import settings_input
from acdc_experiments.cli.arguments import Parser, Report, add_policy_flags, preview
from acdc_experiments.conditions import HEAT_MAP, TABLE, Grid, prepare_folder
from acdc_experiments.rows import markdown_table
from acdc_jax.config.code import warn_of_changed_code
from acdc_jax.config.naming import digest
from acdc_jax.config.parts import build_task
from acdc_jax.config.stored import require_trust
from acdc_jax.core.data import blank_observation
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.console import say
from acdc_jax.policy import scoring
from acdc_jax.policy.agent_policy import AgentPolicy
from acdc_jax.policy.export import read_export
from acdc_jax.policy.numpy_policy import NumpyPolicy, Policy
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.runs.filming import film
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.run import MOST_DROPPED_EPISODES
from acdc_jax.runs.trained import locate

_FILMED_EPISODES = 3
# By family, for tasks without goals. Each needs a package that few users have.
_REFERENCES = {"walker": "acdc_experiments.fidelity.box2d_scores:evaluate_in_box2d"}


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc eval` to `parser`."""
    add, where = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_policy(parser)
    parser.add_count("--episodes", 100, "to score")
    parser.add_count("--seed", 0, "chooses the starts and goals", least=0)
    where("--backend", default="auto", help="auto, native, mjx or warp [auto]")
    where("--reference", action="store_true", help="score in stock Gymnasium-Robotics, or Box2D")
    filmed = f"film {_FILMED_EPISODES} episodes of the port, as .mp4 or .gif"
    add("--video", type=Path, metavar="FILE", help=filmed)
    add("--out", type=Path, metavar="DIR", help="for a table and a heat map [one in runs/eval]")
    parser.epilog = (
        "A flag of the task, such as --object-mass 2 or --action-delay 1, replaces the run's "
        "value. With lists, as in --object-mass 0.5,1,2, every combination is scored."
    )
    add_task_flags(parser, argv)


def run(args: argparse.Namespace) -> Report:
    """Evaluate the policy in `args.run`, film it if asked, and return a report of its scores."""
    policy, config = read_policy(args)
    if epoch := config.get("epoch"):
        say(f"Scoring the policy of epoch {epoch}")
    grid = read_task_flags(config, args)
    tasks = [task_for(policy, config | condition, args) for condition in grid.conditions]
    model_hash = tasks[0].provenance().get("model_hash")
    if model_hash and not args.reference and config.get("model_hash", model_hash) != model_hash:
        say(f"Warning: trained on physics model {config.get('model_hash')}, scored on {model_hash}")
    if grid.axes:
        return _score_grid(grid, tasks, policy, args)
    if args.out:
        raise UsageError("--out is for the table of lists of values, such as --object-mass 1,2")
    if args.video:
        film(tasks[0], policy, min(args.episodes, _FILMED_EPISODES), args.seed, args.video)
        say(f"wrote {args.video}")
    return _score(tasks[0], policy, args)


def add_policy(parser: Parser) -> None:
    """Add the arguments that `read_policy` reads."""
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run folder, an export, or trained:TASK")
    add_policy_flags(parser)
    add("--task", help="another task of the same sizes [the policy's own]")


def add_task_flags(parser: Parser, argv: list[str]) -> None:
    """Add the flags that `read_task_flags` reads: each task's that `parser` does not have yet."""
    tasks: list[type] = [*registry.TASKS.values(), GymTask, *_own_task(argv)]
    settings = {name: one for cls in tasks for name, one in settings_of(cls).items()}
    taken = {*parser.flags, "--reference"}
    names = [name for name in settings if settings_input.flag_of(name) not in taken]
    settings_input.add_flags(parser, map(settings.__getitem__, names))
    parser.set_defaults(_task_settings=names)


def read_task_flags(config: dict[str, Any], args: argparse.Namespace) -> Grid:
    """Return the conditions that `args` ask for in the task of `config`."""
    flags = {name: value for name, value in vars(args).items() if name in args._task_settings}
    return Grid.of(registry.task_class(config["task"]), flags)


def read_policy(args: argparse.Namespace) -> tuple[Policy, dict[str, Any]]:
    """Return the policy in `args.run`, and its settings with any `epoch` and any other task."""
    use_compile_cache()
    policy, config = _read_export(args) if args.run.is_file() else _read_run(args)
    warn_of_changed_code(config, args.import_code)
    if args.task:
        return policy, config | registry.implied_settings(args.task) | {"task": args.task}
    if not isinstance(config.get("task"), str):
        raise UsageError(f"{args.run} does not name its task: add --task")
    require_trust(config, ("task",), args.import_code)
    return policy, config


def task_for(policy: Policy, config: dict[str, Any], args: argparse.Namespace) -> Task:
    """Return the task of `config` on `args.backend`, or refuse it if `policy` cannot act there."""
    task = build_task(config, resolve_backend(args.backend, width=args.episodes))
    if task.return_with_noise and not isinstance(policy, NumpyPolicy | AgentPolicy):
        raise UsageError("this task is scored with the policy's noise, which ONNX lacks: use .npz")
    if isinstance(policy, AgentPolicy):
        fits = _sizes(policy.agent.task) == _sizes(task)
    else:
        fits = False
        with contextlib.suppress(Exception):  # NumPy and ONNX Runtime each raise their own kind.
            fits = policy(blank_observation(task)).shape == (task.spec.action_size,)
    if not fits:
        raise UsageError(
            f"the policy in {args.run} is for a task of other sizes: this one's observation, goal "
            f"and action have {_sizes(task)} entries"
        )
    return task


def _score(task: Task, policy: Policy, args: argparse.Namespace) -> Report:
    reference = _REFERENCES.get(task.family) if args.reference else None
    if reference and sensing_of(task):
        raise UsageError("Box2D is scored without noise, a delay or a history")
    if isinstance(task, GymTask) or reference or not (task.has_goals or args.reference):
        own = (
            scoring.evaluate_in_gymnasium if isinstance(task, GymTask) else scoring.evaluate_returns
        )
        score: Any = pkgutil.resolve_name(reference) if reference else own
        scores = score(task, policy, args.episodes, args.seed)
        text = "success rate {success_rate:.3f}, return {eval_return:.3f}, over {episodes} episodes"
        if not np.isfinite(scores["eval_return"]):
            raise SimulationError("every episode turned non-finite")
        played = args.episodes * (1 + task.return_with_noise)
        return _report(scores | {"episodes": args.episodes}, text, played)
    evaluate = scoring.evaluate_in_stock if args.reference else scoring.evaluate
    outcomes = evaluate(task, policy, args.episodes, args.seed)
    if not np.isfinite(outcomes.distance).any():
        raise SimulationError("every episode turned non-finite")
    if faults := [f"{count} {name}" for name, count in outcomes.faults.items() if count]:
        say(f"Warning: {', '.join(faults)}")
    result = {
        "success_rate": float(outcomes.success.mean()),
        "median_final_distance": float(np.nanmedian(outcomes.distance)),
        "episodes": args.episodes,
        "simulator": task.stock_id if args.reference else task.backend,
        **outcomes.faults,
    }
    text = (
        "success rate {success_rate:.3f}, median final distance {median_final_distance:.4f}, "
        "over {episodes} episodes in {simulator}"
    )
    return _report(result, text, args.episodes)


def _score_grid(grid: Grid, tasks: list[Task], policy: Policy, args: argparse.Namespace) -> Report:
    if args.video:
        raise UsageError("--video films one condition: give each setting a single value")
    # Another question gets another folder.
    name = re.sub(r"[^\w-]", "_", args.run.name)
    asked = {key: str(value) for key, value in vars(args).items() if key != "json"}
    prepare_folder(
        out := args.out.expanduser() if args.out else Path(f"runs/eval/{name}-{digest(asked)}")
    )
    by_return = isinstance(tasks[0], GymTask) or not tasks[0].has_goals
    second = "eval_return" if by_return else "median_final_distance"
    rows, exit_code = [], 0
    for condition, task in zip(grid.conditions, tasks, strict=True):
        try:
            report = _score(task, policy, args)
        except SimulationError as error:  # The other conditions still count.
            report = Report({"episodes": args.episodes}, f"failed: {error}", exit_code=1)
        say(f"{', '.join(f'{name} {condition[name]}' for name in grid.axes)}: {report.text}")
        columns = "success_rate", second, "episodes", "dropped_episodes"
        rows.append(condition | {column: report.data.get(column) for column in columns})
        exit_code |= report.exit_code
    title = f"{args.run.name}{' in stock' * args.reference}, {args.episodes} episodes each"
    grid.write(rows, "success_rate" if tasks[0].has_goals else second, title, out)
    data = {"conditions": rows, "table": str(out / TABLE), "heat_map": str(out / HEAT_MAP)}
    return Report(data, f"{markdown_table(rows)}\n{out / TABLE}\n{out / HEAT_MAP}", exit_code)


def _report(scores: dict[str, Any], text: str, played: int) -> Report:
    """The command fails on the share of dropped episodes on which training does."""
    text = text.format(**scores)
    if dropped := scores.get("dropped_episodes", 0):
        text += f". {dropped} of {played} turned non-finite or exploded, and count as failures"
    if has_failed := dropped > MOST_DROPPED_EPISODES * played:
        say(f"acdc: failed: {dropped} of {played} episodes broke, too many for a fair score")
    return Report(scores, text, exit_code=int(has_failed))


def _own_task(argv: list[str]) -> list[type[Task]]:
    """The task that `argv` names, or lets its run name. A user's class has flags of its own."""
    flags, runs = preview(argv, switches=["--reference", "--import-code"])
    with contextlib.suppress(UsageError, KeyError):  # `run` explains.
        if flags.get("task"):
            return [registry.task_class(flags["task"])]
        if runs and "--import-code" in argv:
            run = Path(runs[0])
            stored = read_export(run)[1] if run.is_file() else RunFolder(locate(run)).read_config()
            return [registry.task_class(str(stored["task"]))]
    return []


def _read_run(args: argparse.Namespace) -> tuple[Policy, dict[str, Any]]:
    saved = SavedPolicy.of(args.run, args.epoch)
    return saved.for_scoring(args.import_code), saved.config | {"epoch": saved.epoch}


def _read_export(args: argparse.Namespace) -> tuple[Policy, dict[str, Any]]:
    if args.epoch is not None:
        raise UsageError(f"{args.run} is an export, which holds one epoch's policy")
    return read_export(args.run)


def _sizes(task: Task) -> tuple[int, int, int]:
    return task.spec.observation_size, task.spec.goal_size, task.spec.action_size
