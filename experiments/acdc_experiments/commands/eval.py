"""`acdc eval`."""

import argparse
import pkgutil
from pathlib import Path

import numpy as np

from acdc_envs import registry
from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.physics import resolve_backend
from acdc_envs.plugins import is_plugin
from acdc_envs.settings import settings_of
from acdc_experiments.arguments import Parser, Report, at_least
from acdc_experiments.filming import film
from acdc_jax import evaluation
from acdc_jax.compile_cache import use_compile_cache
from acdc_jax.console import say
from acdc_jax.export import load_policy
from acdc_jax.run_folder import RunFolder

_FILMED_EPISODES = 3
# By family, for tasks without goals. Each needs a package that few users have.
_REFERENCES = {"walker": "acdc_experiments.box2d_scores:evaluate_in_box2d"}


def configure(parser: Parser, argv: list[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--episodes", type=at_least(1), default=100, metavar="N", help="[100]")
    parser.add_argument(
        "--seed", type=at_least(0), default=0, help="chooses the starts and goals [0]"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--backend", default="auto", help="auto, native, mjx or warp [auto]")
    where.add_argument(
        "--reference", action="store_true", help="score in stock Gymnasium-Robotics, or Box2D"
    )
    parser.add_argument(
        "--video",
        type=Path,
        metavar="FILE",
        help=f"film {_FILMED_EPISODES} episodes of the port, as .mp4 or .gif",
    )
    parser.add_argument(
        "--import-task", action="store_true", help="import the run's own module:Name task"
    )


def run(args: argparse.Namespace) -> Report:
    config = RunFolder(args.run).read_config()
    if is_plugin(config["task"]) and not args.import_task:
        raise UsageError(
            f"this run's task is {config['task']!r}, and importing it runs its code. "
            "Add --import-task if you trust it."
        )
    use_compile_cache()
    names = settings_of(registry.task_class(config["task"]))
    backend = resolve_backend(args.backend, width=args.episodes)
    settings = {key: config[key] for key in names if key in config}
    task = registry.make(config["task"], backend, **settings)
    policy = load_policy(args.run)
    model_hash = task.provenance().get("model_hash")
    if not args.reference and config.get("model_hash") != model_hash:
        say(f"Warning: trained on physics model {config.get('model_hash')}, scored on {model_hash}")
    if args.video:
        film(task, policy, min(args.episodes, _FILMED_EPISODES), args.seed, args.video)
    reference = _REFERENCES.get(task.family) if args.reference else None
    if reference or not (task.has_goals or args.reference):
        score = pkgutil.resolve_name(reference) if reference else evaluation.evaluate_returns
        scores = score(task, policy, args.episodes, args.seed)
        text = "success rate {success_rate:.3f}, return {eval_return:.3f}, over {episodes} episodes"
        return Report(scores := scores | {"episodes": args.episodes}, text.format(**scores))
    evaluate = evaluation.evaluate_in_stock if args.reference else evaluation.evaluate
    outcomes = evaluate(task, policy, args.episodes, args.seed)
    if not np.isfinite(outcomes.distance).any():
        raise SimulationError("every episode turned non-finite")
    if faults := [f"{count} {name}" for name, count in outcomes.faults.items() if count]:
        say(f"Warning: {', '.join(faults)}. A dropped episode counts as a failure.")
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
    return Report(result, text.format(**result))
