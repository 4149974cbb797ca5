"""Drawing a task off screen."""

import ctypes.util
import os
import pkgutil
import sys
from typing import Any

import mujoco
import numpy as np
from PIL import Image

from acdc_envs.errors import UsageError
from acdc_envs.physics.base import Sim
from acdc_envs.robot import MujocoTask, sims_in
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
        drawn = self._draw(state)
        if not (self._width or self._height):
            return drawn
        image = Image.fromarray(np.asarray(drawn))
        return np.array(image.resize((self._width or image.width, self._height or image.height)))

    def close(self) -> None:
        """Do nothing, since a `Sketcher` holds no resources."""
        pass


class Renderer:
    """An off-screen OpenGL renderer for a MuJoCo task."""

    def __init__(self, task: MujocoTask, width: int, height: int) -> None:
        self._task, self._data = task, task.visual_data()
        model, self._simulated = self._data.model, mujoco.MjData(task.model)
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        try:
            self._gl = _gl_context_class()(width, height)
            self._gl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except UsageError:
            raise
        except Exception as error:  # Each OpenGL binding fails in its own way.
            raise UsageError(f"{_INSTALL_HINT}. Cause: {error}") from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene, self._camera = mujoco.MjvScene(model, maxgeom=1000), mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self._camera)
        for name, value in task.camera.items():
            setattr(self._camera, name, value)

    def frame(self, state: State) -> np.ndarray:
        """Return an RGB image of `state` and its goal, of shape `(height, width, 3)`."""
        data = self._data
        self._pose(sims_in(state)[0])
        self._task.show_goal(data, np.array(state.obs.desired_goal))
        mujoco.mj_forward(data.model, data)
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            data.model, data, mujoco.MjvOption(), None, self._camera, everything, self._scene
        )
        self._gl.make_current()
        viewport = self._viewport
        pixels = np.empty((viewport.height, viewport.width, 3), np.uint8)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(pixels, None, viewport, self._context)
        return pixels[::-1].copy()

    def close(self) -> None:
        """Free the OpenGL and MuJoCo rendering contexts."""
        self._gl.make_current()
        self._context.free()
        self._gl.free()

    def _pose(self, sim: Sim) -> None:
        """Move the drawn model's joints, and any geoms that it shows as they are simulated."""
        drawn, data, model = self._data, self._simulated, self._task.model
        data.qpos, data.mocap_pos, data.mocap_quat = sim.qpos, sim.mocap_pos, sim.mocap_quat
        if drawn.model.names == model.names:
            drawn.mocap_pos, drawn.mocap_quat = data.mocap_pos, data.mocap_quat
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


def headless_gl() -> str | None:
    """Return MuJoCo's name for a library that draws without a screen, if one is needed."""
    if sys.platform != "linux" or os.environ.get("MUJOCO_GL") or os.environ.get("DISPLAY"):
        return None
    for library, name in (("OSMesa", "osmesa"), ("EGL", "egl")):
        if ctypes.util.find_library(library):
            return name
    raise UsageError(_INSTALL_HINT)


def _gl_context_class() -> Any:
    """MuJoCo chose at its import, so it may want a screen, or miss a `MUJOCO_GL` set since."""
    name = headless_gl() or os.environ.get("MUJOCO_GL")
    if name in ("osmesa", "egl"):
        return pkgutil.resolve_name(f"mujoco.{name}:GLContext")
    return mujoco.GLContext
