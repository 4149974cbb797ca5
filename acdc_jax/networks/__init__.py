"""Actors and critics by name."""

from acdc_jax.networks.base import Actor, Critic
from acdc_jax.networks.mlp import MlpActor, MlpCritic
from acdc_jax.networks.mrn import MetricResidualCritic
from acdc_jax.networks.residual import ResidualActor, ResidualCritic

ACTORS: dict[str, type[Actor]] = {"mlp": MlpActor, "residual": ResidualActor}
CRITICS: dict[str, type[Critic]] = {
    "mlp": MlpCritic,
    "residual": ResidualCritic,
    "mrn": MetricResidualCritic,
}
