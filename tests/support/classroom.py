"""A synthetic learner on Point Mass's contexts: a gate's position, from -4 to 4, and its width."""

import jax
import jax.numpy as jnp
import numpy as np

from acdc_experiments.checks.teacher import IdleStudent, made_up_attempt
from acdc_jax import Config
from acdc_jax.loop.teaching import Round, teach

STUDENT = IdleStudent(jnp.zeros(2))


def teacher(name, **settings):
    return Config("point_mass", teacher=name, preset="paper", **settings).trainer().teacher


def scoring(task, score):
    """Episodes of return `score(context, number, key)`, which succeed from 4 on."""

    def attempt(context, number, key):
        earned = score(context, number, key)
        return made_up_attempt(task, context, earned, earned >= 4)

    return attempt


def practise(teacher, attempt, rounds, width=20, student=STUDENT):
    """The last state, and the contexts of each round, which must all be within bounds."""

    def run_round(state, number):
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), number), (3, width))
        numbers = number * width + jnp.arange(width)
        contexts = jax.vmap(teacher.propose, (None, 0, 0))(state, numbers, keys[0])
        practice = Round(jax.vmap(attempt)(contexts, numbers, keys[1]), jnp.ones(width, bool))
        return teach(teacher, state, student, practice, keys[2, 0])[0], contexts

    def run():
        return jax.lax.scan(run_round, teacher.init(jax.random.key(1)), jnp.arange(rounds))

    state, contexts = jax.device_get(jax.jit(run)())
    low, high = np.float32(teacher.task.context_space[:2])
    assert np.all((contexts >= low) & (contexts <= high))
    return state, contexts
