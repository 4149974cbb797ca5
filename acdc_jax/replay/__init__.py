"""Replay strategies by name."""

from acdc_jax.replay import curriculum
from acdc_jax.replay.acdc import Acdc
from acdc_jax.replay.base import Strategy
from acdc_jax.replay.hindsight import Hindsight

STRATEGIES: dict[str, type[Strategy]] = {
    "uniform": Strategy,
    "her": Hindsight,
    "ac_d": curriculum.DiversityOnly,
    "ac_q": curriculum.QualityOnly,
    "ac": curriculum.Curriculum,
    "acdc": Acdc,
}
