"""A side view of the walker, which follows its hull."""

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw

from acdc_envs.tasks.walker import body
from acdc_envs.tasks.walker.plane import place
from acdc_envs.tasks.walker.track import LIDAR_RAYS, Track

_SIZE = np.array([480, 208])
_PIXELS_PER_METRE, _OVERSAMPLING = 36, 2
_WALKER_AT = 4.5 + 5j  # Metres from the upper left corner to the ground beneath it.
_STUMPS_IN_VIEW = 40
_SKY, _GROUND, _MARK, _STUMP, _RAY, _HULL = (
    "#eef3f8", "#7a9a5a", "#66844a", "#8a6d4b", "#e8a0a0", "#4a4e9e",
)  # fmt: skip
_SEGMENTS = ("#b0568c", "#b0568c", "#7c3a66", "#7c3a66")


def draw(pose: jax.Array, track: Track) -> np.ndarray:
    """Return a side view of the walker at `pose` on `track`, with its lidar, as an RGB image."""
    hull, segments, stumps, eye, hits = jax.device_get(_shapes(pose, track))
    image = Image.new("RGB", tuple(_OVERSAMPLING * _SIZE), _SKY)
    pen = ImageDraw.Draw(image)

    def pixels(points: np.ndarray) -> list[tuple[float, float]]:
        seen = _OVERSAMPLING * _PIXELS_PER_METRE * (np.conj(points - eye.real) + _WALKER_AT)
        return [(point.real, point.imag) for point in seen]

    pen.polygon(pixels(eye.real + np.array([-20, 20, 20 - 2j, -20 - 2j])), _GROUND)
    for metre in np.floor(eye.real) + np.arange(-5, 10):
        pen.line(pixels(metre + np.array([0, -0.3j])), _MARK, 3)
    for hit in hits:
        pen.line(pixels(np.array([eye, hit])), _RAY, 2)
    colours = [*[_STUMP] * len(stumps), *_SEGMENTS, _HULL]
    for outline, colour in zip([*stumps, *segments, hull], colours, strict=True):
        pen.polygon(pixels(outline), colour)
    return np.asarray(image.reduce(_OVERSAMPLING))


@jax.jit
def _shapes(pose: jax.Array, track: Track) -> tuple[jax.Array, ...]:
    eye = place(pose[0], body.HULL_ORIGIN)
    segments = place(pose[1:, None], jnp.asarray(body.SEGMENTS))
    stumps = track.near(eye.real, _STUMPS_IN_VIEW)[0][1:]
    return place(pose[0], body.HULL), segments, stumps, eye, eye + track.lidar(eye) * LIDAR_RAYS
