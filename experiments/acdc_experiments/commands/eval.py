"""`acdc eval`."""

import argparse
import pkgutil
from pathlib import Path

import numpy as np

from acdc_envs.errors import SimulationError
from acdc_envs.physics import resolve_backend
from acdc_experiments.arguments import Parser, Report, add_import_flag, at_least
from acdc_experiments.filming import film
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.console import say
from acdc_jax.policy import scoring
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.trained import locate
from acdc_jax.settings.stored import require_trust, stored_task

_FILMED_EPISODES = 3
# By family, for tasks without goals. Each needs a package that few users have.
_REFERENCES = {"walker": "acdc_experiments.box2d_scores:evaluate_in_box2d"}


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc eval` to `parser`."""
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or trained:TASK")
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
    add_import_flag(parser)


def run(args: argparse.Namespace) -> Report:
    """Evaluate the policy in `args.run`, film it if asked, and return a report of its scores."""
    config = RunFolder(locate(args.run)).read_config()
    require_trust(config, ("task",), args.import_code)
    use_compile_cache()
    task = stored_task(config, resolve_backend(args.backend, width=args.episodes))
    policy = SavedPolicy.of(args.run).for_scoring(args.import_code)
    model_hash = task.provenance().get("model_hash")
    if not args.reference and config.get("model_hash") != model_hash:
        say(f"Warning: trained on physics model {config.get('model_hash')}, scored on {model_hash}")
    if args.video:
        film(task, policy, min(args.episodes, _FILMED_EPISODES), args.seed, args.video)
    reference = _REFERENCES.get(task.family) if args.reference else None
    if reference or not (task.has_goals or args.reference):
        score = pkgutil.resolve_name(reference) if reference else scoring.evaluate_returns
        scores = score(task, policy, args.episodes, args.seed)
        text = "success rate {success_rate:.3f}, return {eval_return:.3f}, over {episodes} episodes"
        return Report(scores := scores | {"episodes": args.episodes}, text.format(**scores))
    evaluate = scoring.evaluate_in_stock if args.reference else scoring.evaluate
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
