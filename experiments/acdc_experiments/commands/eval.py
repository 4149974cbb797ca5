"""`acdc eval`."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any

import numpy as np

from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.physics import resolve_backend
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_experiments.cli.arguments import Parser, Report, add_policy_flags
from acdc_jax.config.code import warn_of_changed_code
from acdc_jax.config.parts import build_task
from acdc_jax.config.stored import require_trust
from acdc_jax.core.data import blank_observation
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.console import say
from acdc_jax.policy import scoring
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
    add("run", type=Path, metavar="RUN", help="a run folder, an export, or trained:TASK")
    add_policy_flags(parser)
    add("--task", help="for an export that does not name its task")
    parser.add_count("--episodes", 100, "to score")
    parser.add_count("--seed", 0, "chooses the starts and goals", least=0)
    where("--backend", default="auto", help="auto, native, mjx or warp [auto]")
    where("--reference", action="store_true", help="score in stock Gymnasium-Robotics, or Box2D")
    filmed = f"film {_FILMED_EPISODES} episodes of the port, as .mp4 or .gif"
    add("--video", type=Path, metavar="FILE", help=filmed)


def run(args: argparse.Namespace) -> Report:
    """Evaluate the policy in `args.run`, film it if asked, and return a report of its scores."""
    use_compile_cache()
    policy, config = _read_export(args) if args.run.is_file() else _read_run(args)
    task = build_task(config, resolve_backend(args.backend, width=args.episodes))
    warn_of_changed_code(config, args.import_code)
    if args.run.is_file():
        _require_fit(policy, task, args.run)
    model_hash = task.provenance().get("model_hash")
    if not args.reference and config.get("model_hash", model_hash) != model_hash:
        say(f"Warning: trained on physics model {config.get('model_hash')}, scored on {model_hash}")
    if args.video:
        film(task, policy, min(args.episodes, _FILMED_EPISODES), args.seed, args.video)
        say(f"wrote {args.video}")
    reference = _REFERENCES.get(task.family) if args.reference else None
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


def _report(scores: dict[str, Any], text: str, played: int) -> Report:
    """The command fails on the share of dropped episodes on which training does."""
    text = text.format(**scores)
    if dropped := scores.get("dropped_episodes", 0):
        text += f". {dropped} of {played} turned non-finite or exploded, and count as failures"
    if has_failed := dropped > MOST_DROPPED_EPISODES * played:
        say(f"acdc: failed: {dropped} of {played} episodes broke, too many for a fair score")
    return Report(scores, text, exit_code=int(has_failed))


def _read_run(args: argparse.Namespace) -> tuple[Policy, dict[str, Any]]:
    if args.task:
        raise UsageError("--task is for exports. A run folder names its own task")
    require_trust(RunFolder(locate(args.run)).read_config(), ("task",), args.import_code)
    saved = SavedPolicy.of(args.run, args.epoch)
    if saved.epoch:
        say(f"Scoring the policy of epoch {saved.epoch}")
    return saved.for_scoring(args.import_code), saved.config


def _read_export(args: argparse.Namespace) -> tuple[Policy, dict[str, Any]]:
    if args.epoch is not None:
        raise UsageError(f"{args.run} is an export, which holds one epoch's policy")
    policy, record = read_export(args.run)
    if args.task:
        return policy, {"task": args.task}
    if not isinstance(record.get("task"), str):
        raise UsageError(f"{args.run} does not name its task: add --task")
    require_trust(record, ("task",), args.import_code)
    return policy, record


def _require_fit(policy: Policy, task: Task, file: Path) -> None:
    if task.return_with_noise and not isinstance(policy, NumpyPolicy):
        raise UsageError("this task is scored with the policy's noise, which ONNX lacks: use .npz")
    try:
        fits = policy(blank_observation(task)).shape == (task.spec.action_size,)
    except Exception:  # NumPy and ONNX Runtime each raise their own kind.
        fits = False
    if not fits:
        raise UsageError(f"the policy in {file} is for a task of other sizes")
