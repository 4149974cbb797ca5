"""The work in a control step on MJX, by XLA's own count, against plain MJX on the same model."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from mujoco.mjx._src import constraint

from acdc_envs import lean
from acdc_envs.physics.base import EVOLVING, INPUTS, Sim
from acdc_envs.physics.mjx import MjxPhysics, mjx
from acdc_envs.physics.retrace import retrace
from acdc_envs.registry import make
from acdc_envs.robot import MujocoTask
from acdc_experiments.benchmarks.measuring import Effort, Row, Rows, apart
from acdc_experiments.benchmarks.physics import TASKS

_WIDTH = 256


def before_and_after(effort: Effort) -> Rows:
    """Yield XLA's count of the work in each task's control step, on plain MJX and then on ours."""
    for name in ("fetch_reach",) if effort.toy else TASKS:
        rows = [apart(measure, name) for measure in (_plain, _ours)]
        for row in rows:
            yield {"task": name, **row, "share_of_flops": row["mflop"] / rows[0]["mflop"]}


def _physics(name: str) -> MjxPhysics:
    task = make(name, "mjx")
    assert isinstance(task, MujocoTask) and isinstance(task.physics, MjxPhysics)
    return task.physics


def _ours(name: str) -> Row:
    physics = _physics(name)
    data, _ = jax.eval_shape(physics.collide, jax.eval_shape(physics.initial))
    row = {"step": "ours", "iterations": physics.iterations}
    return row | _cost(physics, physics.substep, physics.substeps, data._impl.contact.dim)


def _plain(name: str) -> Row:
    """`mjx.step` at stock's time step, with MJX's colliders and a slot for every point."""
    physics = _physics(name)
    model, blank = (
        mjx.put_model(physics.model, impl="jax"),
        mjx.make_data(physics.model, impl="jax"),
    )

    def substep(sim: Sim) -> Sim:
        data = mjx.step(model, blank.replace(**{name: getattr(sim, name) for name in INPUTS}))
        return sim._replace(**{name: getattr(data, name) for name in EVOLVING})

    substeps = round(lean.CONTROL_SECONDS / lean.STOCK_STEP_SECONDS)
    row = {"step": "plain", "iterations": int(physics.model.opt.iterations)}
    return row | _cost(physics, substep, substeps, blank._impl.contact.dim)


def _cost(
    physics: MjxPhysics, substep: Callable[[Sim], Sim], substeps: int, condims: np.ndarray
) -> Row:
    """For one episode. XLA counts the body of a loop once, so this holds one solver iteration."""
    sims = jax.eval_shape(jax.vmap(lambda _: physics.initial()), jnp.arange(_WIDTH))
    compiled = jax.jit(jax.vmap(retrace(substep))).lower(sims).compile()
    costs: Any = compiled.cost_analysis()
    kernels = re.findall(r" (?:fusion|dot|custom-call|copy)\(", compiled.as_text() or "")
    return {
        "substeps": substeps,
        "contact_slots": len(condims),
        "rows": len(constraint.make_efc_type(physics.model, condims)),
        "mflop": substeps * costs["flops"] / _WIDTH / 1e6,
        "megabytes": substeps * costs["bytes accessed"] / _WIDTH / 1e6,
        "operations": substeps * len(kernels),
    }
