"""Agents by name."""

from acdc_jax.agents.base import Agent
from acdc_jax.agents.crl import Crl
from acdc_jax.agents.ddpg import Ddpg
from acdc_jax.agents.gcbc import Gcbc
from acdc_jax.agents.gciql import Gciql
from acdc_jax.agents.ppo import Ppo
from acdc_jax.agents.sac import Sac
from acdc_jax.agents.td3 import Td3
from acdc_jax.agents.tqc import Tqc

AGENTS: dict[str, type[Agent]] = {
    "ddpg": Ddpg,
    "sac": Sac,
    "ppo": Ppo,
    "td3": Td3,
    "tqc": Tqc,
    "crl": Crl,
    "gcbc": Gcbc,
    "gciql": Gciql,
}
