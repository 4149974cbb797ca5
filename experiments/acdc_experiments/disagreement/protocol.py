"""Train the ensembles on T1, freeze them, and measure their disagreements on T1 to T4."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from acdc_experiments.disagreement.cubes import random_episodes
from acdc_experiments.report import intervals
from acdc_jax.teachers.causal_models import TERMS, CausalModels, Experience, Sizes

_MODELS = CausalModels(5, Sizes(16, 16, 64, 64), learning_rate=1e-3, kl_weight=4.0)
_TRAINING_EPISODES, _TEST_EPISODES = 10, 5
_EDGES, _SCALES = (0.05, 0.065, 0.08, 0.1), (1.0, 2.0, 3.0, 4.0)
_ONE_EDGE, _NO_SCALE = (0.065,) * 4, (1.0,) * 4


class Variant(NamedTuple):
    """The cube size, action scale and reward scale of each of the tasks T1 to T4.

    If `clipped`, the models see the actions that the robot really took, not those that were drawn.
    Each task also has one of the `factors` on the `parameter`, which the models do not see.
    """

    edges: tuple[float, ...]
    action_scales: tuple[float, ...]
    reward_scales: tuple[float, ...]
    clipped: bool = False
    parameter: str = "object_mass"
    factors: tuple[float, ...] = _NO_SCALE


_ALIKE = Variant(_ONE_EDGE, _NO_SCALE, _NO_SCALE)
VARIANTS = {
    "all three": Variant(_EDGES, _SCALES, _SCALES),
    "all three, clipped actions": Variant(_EDGES, _SCALES, _SCALES, clipped=True),
    "size alone": Variant(_EDGES, _NO_SCALE, _NO_SCALE),
    "action scale alone": Variant(_ONE_EDGE, _SCALES, _NO_SCALE),
    "reward scale alone": Variant(_ONE_EDGE, _NO_SCALE, _SCALES),
    "friction alone": _ALIKE._replace(parameter="object_friction", factors=(1, 0.3, 0.1, 0.03)),
    "mass alone": _ALIKE._replace(parameter="object_mass", factors=(1, 3, 10, 30)),
}


def measure(variant: Variant, seeds: int, training_steps: int) -> np.ndarray:
    """Return the disagreements on each task of `variant`, with shape [seeds, tasks, terms].

    The ensembles first learn on T1 for `training_steps`. A seed keeps its starts and its noise on
    every task.
    """
    keys = jax.vmap(lambda seed: jax.random.split(jax.random.key(seed)))(np.arange(seeds))
    seen = [_experience(variant, task, keys[:, 0]) for task in range(len(variant.edges))]
    steps = seen[0].live.shape[1] * _TRAINING_EPISODES // (_TRAINING_EPISODES + _TEST_EPISODES)
    training = jax.tree.map(lambda field: field[:, :steps], seen[0])
    tests = jax.tree.map(lambda *fields: np.stack(fields, axis=1)[:, :, steps:], *seen)
    return np.asarray(_disagreements(training_steps, training, tests, keys[:, 1]))


def rows(name: str, values: np.ndarray) -> list[dict]:
    """Return a row for each term in `values`, which `measure` gave for the variant `name`.

    A row has the term's mean on each task, and the share by which a seed's T4 exceeds its T1, as
    the median over the seeds with its interval.
    """
    means = values.mean(axis=0)
    growth = intervals.median(values[:, -1] / values[:, 0] - 1)
    return [
        {"variant": name, "term": term}
        | {f"T{task}": float(mean) for task, mean in enumerate(means[:, index], start=1)}
        | intervals.Estimate.of(*growth[:, index]).columns("growth")
        | {"rises": bool(np.all(np.diff(means[:, index]) > 0) and growth[1, index] > 0)}
        for index, term in enumerate(TERMS)
    ]


def _experience(variant: Variant, task: int, keys: jax.Array) -> Experience:
    """[seeds, steps]: the training episodes, then the test episodes."""
    each = jax.vmap(lambda key: jax.random.split(key, _TRAINING_EPISODES + _TEST_EPISODES))(keys)
    scaled = ((variant.parameter, variant.factors[task]),)
    seen = random_episodes(variant.edges[task], variant.action_scales[task], each.ravel(), scaled)
    seen = seen._replace(
        action=seen.action.clip(-1, 1) if variant.clipped else seen.action,
        reward=variant.reward_scales[task] * seen.reward,
    )
    return jax.tree.map(lambda field: field.reshape(len(keys), -1, *field.shape[2:]), seen)


@functools.partial(jax.jit, static_argnums=0)
def _disagreements(
    training_steps: int, training: Experience, tests: Experience, keys: jax.Array
) -> jax.Array:
    @jax.default_matmul_precision("float32")
    def of_seed(training: Experience, tests: Experience, key: jax.Array) -> jax.Array:
        init_key, training_key, test_key = jax.random.split(key, 3)
        ensembles = jax.lax.scan(
            lambda ensembles, key: _MODELS.learn(ensembles, training, key),
            _MODELS.init(training, init_key),
            jax.random.split(training_key, training_steps),
        )[0]
        found = jax.vmap(lambda seen: _MODELS.learn(ensembles, seen, test_key)[1])(tests)
        return jax.numpy.stack([found[term] for term in TERMS], axis=-1)

    return jax.vmap(of_seed)(training, tests, keys)
