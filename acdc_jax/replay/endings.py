"""Replaying a Gymnasium environment, whose episodes may fail, and pay more than goals explain."""

import jax
import jax.numpy as jnp

from acdc_envs.task import TaskSpec
from acdc_envs.tasks.gym.rewards import Terms
from acdc_jax.core.data import Batch, Ending


def plain_ending(spec: TaskSpec, count: int) -> Ending | None:
    """Return the ending, if the task has any, of `count` episodes that only ran out of time."""
    if not spec.ends_early:
        return None
    terms = jnp.tile(jnp.array(Terms()), (count, spec.horizon, 1))
    return Ending(jnp.full(count, spec.horizon, jnp.int32), jnp.zeros(count, bool), terms)


def as_paid(
    batch: Batch, ending: Ending, slots: jax.Array, steps: jax.Array, is_own_goal: jax.Array
) -> Batch:
    """Return `batch`, from these `steps` and `slots`, with what the environment would have paid.

    The rewards of `batch` are those of its goals alone.
    """
    sequel, ends = batch.sequel, ending.length[slots]
    plain = jnp.column_stack([batch.reward, *([sequel.rewards] if sequel else [])])
    ahead, later = jnp.arange(plain.shape[1]), sequel.length if sequel else jnp.zeros_like(steps)

    def terms_at(times: jax.Array) -> Terms:
        return Terms(*jnp.moveaxis(ending.reward_terms[slots, times], -1, 0))

    paid = terms_at(steps + ahead[:, None]).of(plain.T, is_own_goal).T * (ahead <= later[:, None])
    last = plain[jnp.arange(len(slots)), later]
    return batch._replace(
        reward=paid[:, 0],
        sequel=sequel and sequel._replace(rewards=paid[:, 1:]),
        # Only a failure ends the return for every goal. After a success it goes on.
        terminated=ending.terminated[slots] & (steps + 1 + later == ends),
        # The last step's own terms hold the failure's penalty, which is paid once.
        lingering=jnp.where(ends > 1, terms_at(ends - 2).of(last), last),
    )
