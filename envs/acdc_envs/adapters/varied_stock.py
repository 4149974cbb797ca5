"""A task's parameters in its stock Gymnasium-Robotics environment."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import mujoco
import numpy as np

from acdc_envs.physics.variation import Parameter, Variation, elements, unpaired_partners
from acdc_envs.tasks import lean


class VariedStock(gymnasium.Wrapper):
    """A stock environment `env` that draws the factors of `parameters` anew at each reset.

    Its `factors` are the present episode's, by name.
    """

    def __init__(self, env: gymnasium.Env, parameters: Mapping[str, Parameter]) -> None:
        super().__init__(env)
        robot: Any = env.unwrapped
        for parameter in parameters.values():
            if parameter.kind == "friction":
                _declare_pairs(robot, elements(robot.model, parameter))
        self._variation = Variation(copy.copy(robot.model), parameters)
        self._generator = np.random.default_rng()
        self.factors: dict[str, float] = {}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Change the model, and then begin an episode as the stock environment does."""
        robot: Any = self.unwrapped
        parameters = self._variation.parameters
        if seed is not None:  # Another stream than that of the starts and goals.
            self._generator = np.random.default_rng(seed).spawn(1)[0]
        factors = np.array([self._generator.uniform(*one[2:]) for one in parameters.values()])
        self.factors = dict(zip(parameters, factors.tolist(), strict=True))
        before = robot.model.geom_size.copy()
        for field, values in self._variation.scaled(factors).items():
            getattr(robot.model, field)[:] = values
        mujoco.mj_setConst(robot.model, mujoco.MjData(robot.model))
        robot.model.eq_data = self._variation.model.eq_data  # The environment set its own weld.
        if hasattr(robot, "height_offset"):  # Fetch's object, and its goals, rest on the table.
            geom = robot.model.geom("object0")
            lift = lean.half_height(geom.type[0], geom.size - before[geom.id])
            robot.height_offset += lift
            robot.initial_qpos[robot.model.joint("object0:joint").qposadr[0] + 2] += lift
        return super().reset(seed=seed, options=options)


def _declare_pairs(robot: Any, bodies: np.ndarray) -> None:
    """Give `robot` the same model, with a pair for each contact that `bodies` can have."""
    spec, old = mujoco.MjSpec.from_file(robot.fullpath), robot.model
    geoms = spec.geoms
    for index, geom in enumerate(geoms):
        geom.name = geom.name or f"geom {index}"
    for geom in np.flatnonzero(np.isin(old.geom_bodyid, bodies)).tolist():
        for partner in unpaired_partners(old, geom):
            pair = lean.add_contact_pair(spec, geoms[geom].name, geoms[partner].name)
            pair.margin = geoms[geom].margin + geoms[partner].margin
    model = spec.compile()
    model.eq_data = old.eq_data
    model.vis.global_.offwidth, model.vis.global_.offheight = robot.width, robot.height
    robot.model = robot.mujoco_renderer.model = model
    robot.data = robot.mujoco_renderer.data = mujoco.MjData(model)
