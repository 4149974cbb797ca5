"""Teachers by name."""

from acdc_jax.teachers.acl import Acl
from acdc_jax.teachers.alp_gmm import AlpGmm
from acdc_jax.teachers.base import Teacher
from acdc_jax.teachers.cp_drl import CpDrl
from acdc_jax.teachers.currot import Currot
from acdc_jax.teachers.default import Default
from acdc_jax.teachers.goal_gan import GoalGan
from acdc_jax.teachers.plr import Plr
from acdc_jax.teachers.random import Random
from acdc_jax.teachers.sprl import Sprl
from acdc_jax.teachers.vds import Vds

TEACHERS: dict[str, type[Teacher]] = {
    "default": Default,
    "random": Random,
    "currot": Currot,
    "cp_drl": CpDrl,
    "sprl": Sprl,
    "alp_gmm": AlpGmm,
    "goal_gan": GoalGan,
    "plr": Plr,
    "vds": Vds,
    "acl": Acl,
}
