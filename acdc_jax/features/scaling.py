"""How the networks' inputs are joined and standardised, and their actions scaled.

An agent calls these functions with JAX's arrays, and an exported policy with NumPy's.
"""

from typing import Any

# The clip of the papers' code, and of every run and export that names no other.
RAW_LIMIT = 200.0
_STANDARD_LIMIT = 5.0


def raw_inputs(state: Any, goal: Any, obs: Any, goal_difference: bool, limit: float) -> Any:
    """Join a task's two vectors and, if asked, the desired minus the achieved goal of `obs`.

    The result is clipped to ±`limit`, unless that is 0.
    """
    # The factor makes floats of bits, whose difference could wrap around.
    difference = [1.0 * obs.desired_goal - obs.achieved_goal] if goal_difference else []
    joined = state.__array_namespace__().concatenate([state, goal, *difference], axis=-1)
    return joined.clip(-limit, limit) if limit else joined


def standardize(raw: Any, mean: Any, std: Any) -> Any:
    """Return `raw` in standard deviations from the mean, clipped to five of them."""
    return ((raw - mean) / std).clip(-_STANDARD_LIMIT, _STANDARD_LIMIT)


def to_outer_range(action: Any, bounds: Any | None) -> Any:
    """Map `action` from ±1 to a Gymnasium environment's own `bounds`, if it has others."""
    return action if bounds is None else bounds[0] + (action + 1) / 2 * (bounds[1] - bounds[0])
