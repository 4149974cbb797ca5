"""A GPU's sizes for the robots' tuned learners. docs/presets.md gives the reasons."""

from typing import Any

_AT_ONCE = 2048


def on_gpu(epochs: int, cycles: int) -> dict[str, Any]:
    """Return the sizes for `epochs` epochs of `cycles` cycles, with annealing over all of them."""
    return {
        "epochs": epochs,
        "num_envs": _AT_ONCE,
        "episodes_per_epoch": cycles * _AT_ONCE,
        "anneal_episodes": epochs * cycles * _AT_ONCE,
        "updates_per_episode": 1,
        "batch_size": 512,
        # It would leave each of the few cycles' episodes unused until the next had ended.
        "overlap": False,
    }
