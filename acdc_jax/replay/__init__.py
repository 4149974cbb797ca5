"""Replay strategies by name."""

from acdc_jax.replay import curriculum
from acdc_jax.replay.acdc import Acdc
from acdc_jax.replay.base import Strategy
from acdc_jax.replay.baselines import cher, dher, dtgsh, ebp, faher
from acdc_jax.replay.discounted import DiscountedFuture
from acdc_jax.replay.hindsight import Hindsight
from acdc_jax.replay.per import Per

STRATEGIES: dict[str, type[Strategy]] = {
    "uniform": Strategy,
    "her": Hindsight,
    "per": Per,
    "ebp": ebp.Ebp,
    "dher": dher.Dher,
    "cher": cher.Cher,
    "dtgsh": dtgsh.Dtgsh,
    "faher": faher.Faher,
    "ac_d": curriculum.DiversityOnly,
    "ac_q": curriculum.QualityOnly,
    "ac": curriculum.Curriculum,
    "acdc": Acdc,
    "discounted": DiscountedFuture,
}
