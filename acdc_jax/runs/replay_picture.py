"""ACDC's view of its buffer: each episode's scores, and a picture of those that it replays most."""

import io
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_jax.core.trees import take
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.curriculum import Curriculum, CurriculumState

_DOTS, _LINES = 2000, 10


class ReplayView(NamedTuple):
    """What the picture shows of some stored episodes, from the least replayed to the most."""

    diversity: Any
    quality: Any
    rate: Any  # The probability of being drawn, as a multiple of that under uniform replay.
    distance: Any  # From the goal at each step, or NaN after the episode's end.


def episode_scores(
    strategy: Curriculum, state: CurriculumState, buffer: Buffer
) -> dict[str, jax.Array]:
    """Return each slot's two scores, the priority that joins them, and its sampling probability."""
    is_one_number = state.diversity.ndim == 1  # A travel becomes one when it is scaled.
    return {
        "diversity": state.diversity if is_one_number else strategy.scaled_diversity(state, buffer),
        "quality": state.quality,
        "combined": strategy.priorities(state, buffer),
        "weight": buffer.probabilities(strategy.sampling_weights(state, buffer)),
    }


def replay_view(strategy: Curriculum, states: Any, row: int) -> ReplayView:
    """Return the view of the run in `row` of a wave's `states`."""
    view, count = jax.device_get(_view(strategy, states.replay, states.buffer, row))
    return jax.tree.map(lambda field: field[:count], view)


def picture(view: ReplayView, title: str) -> bytes:
    """Return a PNG of the episodes' scores, and of how the most and the least replayed went."""
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    figure.suptitle(title)
    scores, paths = figure.subplots(1, 2)
    dots = scores.scatter(view.diversity, view.quality, s=12, c=view.rate, vmin=0)
    scores.set(xlabel="Diversity", ylabel="Quality", title="Stored episodes")
    figure.colorbar(dots, label="Replay rate, where uniform is 1")
    count = min(_LINES, len(view.rate) // 2)
    for name, step, colour in (("least", 1, "#999999"), ("most", -1, "#D55E00")):
        for line in paths.plot(view.distance[::step][:count].T, color=colour, linewidth=1)[:1]:
            line.set_label(f"The {count} {name} replayed")
    paths.set(xlabel="Step", ylabel="Distance from the goal", ylim=(0, None))
    paths.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    figure.savefig(png := io.BytesIO(), format="png")
    return png.getvalue()


@jax.jit
def _view(
    strategy: Curriculum, states: Any, buffers: Buffer, row: int
) -> tuple[ReplayView, jax.Array]:
    """A large buffer stays on its device, and gives episodes evenly spaced through its ranking."""
    state, buffer = take((states, buffers), row)
    scores = episode_scores(strategy, state, buffer)
    ranking = jnp.argsort(jnp.where(buffer.filled, scores["weight"], jnp.inf))
    places, count = jnp.arange(_DOTS), jnp.minimum(buffer.size, _DOTS)
    # Both ends of the ranking stay whole.
    skipped = (buffer.size - count) * ((places - _LINES + 1) / (_DOTS - 2 * _LINES + 1)).clip(0, 1)
    slots = ranking[places + skipped.round().astype(int)]
    achieved, desired = buffer.episodes.achieved_goal[slots], buffer.episodes.desired_goal[slots]
    distance = jax.vmap(jax.vmap(strategy.task.distance, (0, None)))(achieved, desired)
    is_played = np.arange(achieved.shape[1]) <= jnp.reshape(buffer.lengths(slots), (-1, 1))
    own = take(scores, slots)
    rate, distance = own["weight"] * buffer.size, jnp.where(is_played, distance, jnp.nan)
    return ReplayView(own["diversity"], own["quality"], rate, distance), count
