"""Empty subclasses of all of a run's parts trace to their parents' epoch, and export alike."""

import re

import chex
import jax
import numpy as np
import pytest

from acdc_envs import registry
from acdc_jax import Config
from acdc_jax.agents.acting import policy_arrays
from acdc_jax.config.methods import PLUGGABLE

ROLES = "task", "agent", "actor", "critic", "replay", "teacher"
RUNS = [
    ("fetch_push", "ddpg", "mlp", "lookahead", "her", "random"),
    ("point_mass", "ppo", None, None, None, "default"),
    ("hand_egg_full", "ddpg", "normalized", "lookahead", "acdc", "default"),
    ("hand_pen_rotate", "crl", "residual", "residual", "discounted", "default"),
    ("hand_reach", "sac", "mlp", "normalized", "uniform", "default"),
    ("walker_trivial", "sac", "mlp", "mlp", None, "acl"),
    ("fetch_reach", "td3", "mlp", "mrn", "dher", "plr"),
    ("fetch_slide", "tqc", "mlp", "mlp", "ebp", "vds"),
    ("fetch_pick_and_place", "ddpg", "mlp", "mlp", "cher", "goal_gan"),
    ("fetch_reach", "ddpg", "mlp", "mlp", "dtgsh", "alp_gmm"),
    ("fetch_reach", "ddpg", "mlp", "mlp", "faher", "sprl"),
    ("fetch_reach", "ddpg", "mlp", "mlp", "ac_d", "currot"),
    ("fetch_reach", "ddpg", "mlp", "mlp", "ac_q", "cp_drl"),
    ("fetch_reach", "gcbc", "mlp", None, "ac", "default"),
    ("fetch_reach", "gciql", "mlp", "normalized", "per", "default"),
]
BUILT_IN = {"task": registry.TASKS} | {role: known for role, (_, known) in PLUGGABLE.items()}
SMALL = {"preset": "smoke", "backend": "native"}


def program_and_policy(parts):
    trainer = Config(**parts, **SMALL).trainer()
    shapes = jax.eval_shape(trainer.init)
    traced = jax.make_jaxpr(type(trainer).epoch)(trainer, shapes, 0)
    numbers = [np.asarray(one) for one in (*traced.consts, *jax.tree.leaves(trainer))]
    state = jax.tree.map(lambda x: np.linspace(1, 2, x.size).reshape(x.shape), shapes.agent)
    text = re.sub(r"0x[0-9a-f]+|(?<=acdc_host_)\w+", "", str(traced))  # Addresses and serials.
    return text.splitlines(), numbers, policy_arrays(trainer.agent, state)


@pytest.mark.parametrize(
    "names",
    [*RUNS[:2], *(pytest.param(run, marks=pytest.mark.slow) for run in RUNS[2:])],
    ids=lambda names: "-".join(filter(None, names)),
)
def test_empty_subclasses_compute_and_export_what_their_parents_do(names):
    parents = {role: name for role, name in zip(ROLES, names, strict=True) if name}
    children = {
        role: type(f"Same_{role}_{name}", (BUILT_IN[role][name],), {"__module__": __name__})
        for role, name in parents.items()
    }
    (program, *arrays), (same_program, *same_arrays) = map(program_and_policy, (parents, children))
    assert program == same_program
    chex.assert_trees_all_equal(arrays, same_arrays)


def test_those_runs_have_every_built_in_part():
    for column, role in enumerate(ROLES[1:], start=1):
        assert {run[column] for run in RUNS} >= BUILT_IN[role].keys()
