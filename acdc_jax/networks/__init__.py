"""Actors and critics by name."""

from acdc_jax.networks.base import Actor, Critic
from acdc_jax.networks.lookahead import LookaheadCritic
from acdc_jax.networks.mlp import MlpActor, MlpCritic
from acdc_jax.networks.mrn import MetricResidualCritic
from acdc_jax.networks.normalized import NormalizedActor, NormalizedCritic
from acdc_jax.networks.residual import ResidualActor, ResidualCritic

ACTORS: dict[str, type[Actor]] = {
    "mlp": MlpActor,
    "normalized": NormalizedActor,
    "residual": ResidualActor,
}
CRITICS: dict[str, type[Critic]] = {
    "mlp": MlpCritic,
    "normalized": NormalizedCritic,
    "residual": ResidualCritic,
    "mrn": MetricResidualCritic,
    "lookahead": LookaheadCritic,
}
