"""The walker in Box2D, as its oracle. It shares no code or constant with ours."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acdc_envs.errors import UsageError

try:
    import Box2D
except ImportError as error:
    raise UsageError("the walker's reference is Box2D: pip install box2d") from error

_STEP, _LEG = 14 / 30, 34 / 30
_HULL = [(-30, 9), (6, 9), (34, 1), (34, -8), (-30, -8)]
_SPEEDS = (4, 6, 4, 6)


class Box2dWalker:
    """One episode of the walker in Box2D, ready for its first action.

    The stumps have these `heights` and stand `gap` apart, in metres. `push` is the horizontal force
    on the hull at the start.
    """

    def __init__(self, heights: Sequence[float], gap: float, push: float = 0.0) -> None:
        self.world = Box2D.b2World(gravity=(0, -10))
        self.joints: list[Any] = []
        self._build_track(heights, gap)
        self.parts = [self._part(2 * _LEG, 0, 5, 0.1, vertices=(np.array(_HULL) / 30).tolist())]
        self.parts[0].ApplyForceToCenter((push, 0), True)
        for tilt in (-0.05, 0.05):
            thigh = self._part(1.5 * _LEG + 8 / 30, tilt, 1, 0.2, box=(4 / 30, _LEG / 2))
            shin = self._part(0.5 * _LEG + 8 / 30, tilt, 1, 0.2, box=(3.2 / 30, _LEG / 2))
            self._hinge(self.parts[0], thigh, -8 / 30, -0.8, 1.1)
            self._hinge(thigh, shin, -_LEG / 2, -1.6, -0.1)
            self.parts += [thigh, shin]
        self.step(np.zeros(4))

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        """Apply `action` for one step, and return the reward and whether the episode has ended."""
        before = self._potential()
        for joint, speed, effort in zip(self.joints, _SPEEDS, action.tolist(), strict=True):
            joint.motorSpeed = math.copysign(speed, effort)
            joint.maxMotorTorque = 80 * abs(effort)
        started = time.perf_counter()
        self.world.Step(1 / 50, 180, 60)
        self.step_seconds = time.perf_counter() - started
        x = self.parts[0].position.x
        if _touches(self.parts[0]) or x < 0:
            return -100, True
        return self._potential() - before - 0.028 * float(np.abs(action).sum()), x > 190 * _STEP

    def observation(self) -> np.ndarray:
        """Return the 24 observed numbers: the hull's motion, the legs' state and the lidar."""
        hull = self.parts[0]
        vx, vy = hull.linearVelocity
        seen = [hull.angle, 0.04 * hull.angularVelocity, 0.12 * vx, 0.08 * vy]
        for hip, knee in (self.joints[:2], self.joints[2:]):
            seen += [hip.angle, hip.speed / 4, knee.angle + 1, knee.speed / 6, _touches(knee.bodyB)]
        origin = hull.position
        for ray in range(10):
            reach = math.sin(0.15 * ray) * 160 / 30, -math.cos(0.15 * ray) * 160 / 30
            self.world.RayCast(nearest := _NearestTerrain(), origin, origin + reach)
            seen.append(nearest.fraction)
        return np.array(seen, np.float32)

    def play(self, policy: Callable[[np.ndarray], np.ndarray]) -> float:
        """Follow `policy` until the episode ends, for at most 2,000 steps, and give its return."""
        total = 0.0
        for _ in range(2000):
            reward, ended = self.step(policy(self.observation()))
            total += reward
            if ended:
                break
        return total

    @property
    def pose(self) -> np.ndarray:
        """The x, y and angle of the hull and of each thigh and shin, with shape [5, 3]."""
        return np.array([(*part.worldCenter, part.angle) for part in self.parts])

    @property
    def velocity(self) -> np.ndarray:
        """The linear and angular velocity of the hull and each thigh and shin, shape [5, 3]."""
        return np.array([(*part.linearVelocity, part.angularVelocity) for part in self.parts])

    def _potential(self) -> float:
        return 130 * self.parts[0].position.x / 30 - 5 * abs(self.parts[0].angle)

    def _build_track(self, heights: Sequence[float], gap: float) -> None:
        shapes = [Box2D.b2EdgeShape(vertices=[(-10, 0), (110, 0)])]
        lefts = np.arange(20 * _STEP, 200 * _STEP, _STEP + max(gap, 0.01))
        for left, height in zip(lefts, map(float, heights), strict=False):
            corners = [(left, 0), (left + _STEP, 0), (left + _STEP, height), (left, height)]
            shapes.append(Box2D.b2PolygonShape(vertices=corners))
        for shape in shapes:
            self.world.CreateStaticBody(fixtures=Box2D.b2FixtureDef(shape=shape, friction=2.5))

    def _part(self, y: float, angle: float, density: float, friction: float, **shape: Any) -> Any:
        fixture = Box2D.b2FixtureDef(
            shape=Box2D.b2PolygonShape(**shape), density=density, friction=friction, groupIndex=-1
        )
        return self.world.CreateDynamicBody(position=(10 * _STEP, y), angle=angle, fixtures=fixture)

    def _hinge(self, upper: Any, lower: Any, y: float, least: float, most: float) -> None:
        hinge = Box2D.b2RevoluteJointDef(
            bodyA=upper, bodyB=lower, localAnchorA=(0, y), localAnchorB=(0, _LEG / 2),
            enableMotor=True, enableLimit=True, lowerAngle=least, upperAngle=most,
        )  # fmt: skip
        self.joints.append(self.world.CreateJoint(hinge))


class _NearestTerrain(Box2D.b2RayCastCallback):
    fraction = 1.0

    def ReportFixture(self, fixture: Any, point: Any, normal: Any, fraction: float) -> float:
        if fixture.density:
            return -1
        self.fraction = fraction
        return fraction


def _touches(part: Any) -> bool:
    return any(edge.contact.touching for edge in part.contacts)
