"""Drawing a task off screen."""

import contextlib
import copy
import ctypes.util
import os
import sys
from collections.abc import Iterator

import mujoco
import numpy as np
from PIL import Image

from acdc_envs.errors import UsageError
from acdc_envs.parameters import parameters_of
from acdc_envs.physics.base import Sim
from acdc_envs.physics.variation import Variation
from acdc_envs.robot import MujocoTask, sims_in
from acdc_envs.sensing import true_state
from acdc_envs.task import State, Task
from acdc_envs.tasks.ported import PortedTask, body_name

_SIZE = 480
_INSTALL_HINT = (
    "rendering needs OpenGL. Without a screen, install OSMesa (Debian and Ubuntu: apt install "
    "libosmesa6; conda: mesalib), or EGL (apt install libegl1) on a machine with a GPU"
)


def renderer_for(
    task: Task, width: int | None = None, height: int | None = None
) -> "Renderer | Sketcher":
    """Return a renderer for `task`, with frames of `width` by `height` pixels or its usual size."""
    if isinstance(task, MujocoTask):
        return Renderer(task, width or _SIZE, height or _SIZE)
    return Sketcher(task, width, height)


class Sketcher:
    """A renderer for a task that draws itself with its own `draw` method."""

    def __init__(self, task: Task, width: int | None, height: int | None) -> None:
        if not hasattr(task, "draw"):
            raise UsageError(
                f"{type(task).__name__} is not a MuJoCo task, so it cannot be rendered "
                "without a draw method"
            )
        self._draw, self._width, self._height = task.draw, width, height

    def frame(self, state: State) -> np.ndarray:
        """Return the task's drawing of `state`, resized if a width or height was given."""
        drawn = self._draw(true_state(state))
        if not (self._width or self._height):
            return drawn
        image = Image.fromarray(np.asarray(drawn))
        return np.array(image.resize((self._width or image.width, self._height or image.height)))

    def close(self) -> None:
        """Do nothing, since a `Sketcher` holds no resources."""


class Renderer:
    """An off-screen OpenGL renderer for a MuJoCo task."""

    def __init__(self, task: MujocoTask, width: int, height: int) -> None:
        # Unlike `mujoco.Renderer`, it chooses its OpenGL now, and not when MuJoCo was imported.
        from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer

        self._task, self._data = task, task.visual_data()
        model, self._simulated = self._data.model, mujoco.MjData(task.model)
        parameters = parameters_of(task)
        sizes = {name: one for name, one in parameters.items() if one.kind == "size"}
        self._is_size = [name in sizes for name in parameters]
        self._sizes = Variation(copy.copy(model), sizes) if sizes else None
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        with headless():
            try:
                self._viewer = OffScreenViewer(model, self._data, width, height)
            except Exception as error:  # Each OpenGL binding fails in its own way.
                raise UsageError(f"{_INSTALL_HINT}. Cause: {error}") from error
        mujoco.mjv_defaultFreeCamera(model, self._viewer.cam)
        for name, value in task.camera.items():
            setattr(self._viewer.cam, name, value)

    def frame(self, state: State) -> np.ndarray:
        """Return an RGB image of `state` and its goal, of shape `(height, width, 3)`."""
        data = self._data
        self._pose(sim := sims_in(state)[0])
        if self._sizes:
            factors = np.asarray(sim.factors)[self._is_size]
            data.model.geom_size = self._sizes.scaled(factors)["geom_size"]
        self._task.show_goal(data, np.array(state.obs.desired_goal))
        mujoco.mj_forward(data.model, data)
        self._viewer.make_context_current()
        return self._viewer.render("rgb_array").copy()

    def close(self) -> None:
        """Free the OpenGL and MuJoCo rendering contexts."""
        self._viewer.make_context_current()
        self._viewer.con.free()
        self._viewer.free()

    def _pose(self, sim: Sim) -> None:
        """Move the drawn model's joints, and any geoms that it shows as they are simulated."""
        drawn, data, model = self._data, self._simulated, self._task.model
        data.qpos, data.mocap_pos, data.mocap_quat = sim.qpos, sim.mocap_pos, sim.mocap_quat
        if drawn.model.names == model.names:
            drawn.mocap_pos, drawn.mocap_quat = data.mocap_pos, data.mocap_quat
        for body in map(model.body, np.flatnonzero(model.body_mocapid >= 0)):
            if _has(drawn.model, mujoco.mjtObj.mjOBJ_BODY, body.name):
                ours, theirs = body.mocapid, drawn.model.body(body.name).mocapid
                drawn.mocap_pos[theirs] = data.mocap_pos[ours]
                drawn.mocap_quat[theirs] = data.mocap_quat[ours]
        for joint in map(data.joint, range(model.njnt)):
            if _has(drawn.model, mujoco.mjtObj.mjOBJ_JOINT, joint.name):
                drawn.joint(joint.name).qpos = joint.qpos
            elif not (joint.name or isinstance(self._task, PortedTask)):
                drawn.joint(joint.id).qpos = joint.qpos
        mujoco.mj_kinematics(model, data)
        for geom in map(data.geom, range(model.ngeom)):
            if _has(drawn.model, mujoco.mjtObj.mjOBJ_BODY, name := body_name(geom.id)):
                (mocap,) = drawn.model.body(name).mocapid
                drawn.mocap_pos[mocap] = geom.xpos
                mujoco.mju_mat2Quat(drawn.mocap_quat[mocap], geom.xmat)


def _has(model: mujoco.MjModel, kind: mujoco.mjtObj, name: str) -> bool:
    return mujoco.mj_name2id(model, kind, name) >= 0


@contextlib.contextmanager
def headless() -> Iterator[None]:
    """Have `MUJOCO_GL` name a library that draws without a screen, if one is needed.

    Only meanwhile, so that later processes do not inherit it, and load OpenGL in vain.
    """
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL") or os.environ.get("DISPLAY"):
        yield
        return
    if not (library := next(filter(ctypes.util.find_library, ("OSMesa", "EGL")), None)):
        raise UsageError(_INSTALL_HINT)
    os.environ["MUJOCO_GL"] = library.lower()
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]
