"""`acdc eval`."""

import argparse
import contextlib
import math
from operator import itemgetter
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import jax
import numpy as np

from acdc_envs import registry
from acdc_envs.errors import SimulationError, UsageError, choose
from acdc_envs.plugins import is_plugin
from acdc_envs.rendering import renderer_for
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_envs.walker.tasks import MASTERED_RETURN, Walker
from acdc_experiments.cli import Parser, Report, at_least
from acdc_jax import evaluation, exam
from acdc_jax.compile_cache import use_compile_cache
from acdc_jax.console import say
from acdc_jax.export import load_policy
from acdc_jax.policy import Policy
from acdc_jax.run_folder import RunFolder

_FILMED_EPISODES = 3
_SHORTEST_FRAME_SECONDS = 0.039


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
    task = registry.make(
        config["task"], args.backend, **{key: config[key] for key in names if key in config}
    )
    policy = load_policy(args.run)
    model_hash = task.provenance().get("model_hash")
    if not args.reference and config.get("model_hash") != model_hash:
        say(f"Warning: trained on physics model {config.get('model_hash')}, scored on {model_hash}")
    if args.video:
        _film(task, policy, min(args.episodes, _FILMED_EPISODES), args.seed, args.video)
    if isinstance(task, Walker) or not (task.has_goals or args.reference):
        score = _in_box2d if args.reference else evaluation.evaluate_returns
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


def _in_box2d(task: Task, policy: Policy, episodes: int, seed: int) -> dict[str, Any]:
    """On the same tracks as ours."""
    from acdc_experiments.box2d_walker import Box2dWalker

    contexts, states, _ = exam.starts(task, evaluation.episode_keys(episodes, seed))
    pushes = np.random.default_rng(seed).uniform(-5, 5, episodes).tolist()
    tracks = zip(*(field.tolist() for field in states.sim.track), pushes, strict=True)
    returns = np.array([Box2dWalker(*track).play(policy) for track in tracks])
    return {
        "success_rate": float(np.mean(returns > MASTERED_RETURN)),
        "eval_return": float(returns.mean()),
        "test_returns": np.column_stack([contexts, returns]).tolist(),
    }


def _film(task: Task, policy: Policy, episodes: int, seed: int, file: Path) -> None:
    suffix = choose("video format", file.suffix, (".mp4", ".gif"))
    stride = math.ceil(_SHORTEST_FRAME_SECONDS / task.spec.step_seconds)
    seconds = stride * task.spec.step_seconds
    timing: dict = (
        {"fps": 1 / seconds} if suffix == ".mp4" else {"duration": 1000 * seconds, "loop": 0}
    )
    with contextlib.closing(renderer_for(task)) as renderer:
        states = list(evaluation.play(task, policy, evaluation.episode_keys(episodes, seed)))
        states = jax.device_get(states[::stride])
        outcome = jax.jit(jax.vmap(task.outcome))
        file.parent.mkdir(parents=True, exist_ok=True)
        with imageio.get_writer(file, **timing) as film:
            for episode in range(episodes):
                for state in states:
                    film.append_data(renderer.frame(jax.tree.map(itemgetter(episode), state)))
                    if outcome(state).terminated[episode]:
                        break
