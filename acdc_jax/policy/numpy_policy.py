"""A trained MLP as plain arrays. Running it needs NumPy alone."""

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.features.scaling import RAW_LIMIT, raw_inputs, standardize, to_outer_range

# A function from an observation, batched or not, to the noise-free action.
Policy = Callable[[Any], np.ndarray]


@dataclasses.dataclass(frozen=True)
class NumpyPolicy:
    """The policy in an `.npz` export. docs/formats.md describes `arrays`."""

    arrays: Mapping[str, np.ndarray]

    def __call__(self, obs: Any) -> np.ndarray:
        """Return the action for a Gymnasium observation or an `Observation`, batched or not."""
        action = self.with_noise(obs, 0.0) if "action_std" in self.arrays else self._squashed(obs)
        return to_outer_range(action, self.arrays.get("action_range"))

    def _squashed(self, obs: Any) -> np.ndarray:
        obs, arrays = as_fields(obs), self.arrays
        rules = bool(arrays["goal_difference"]), float(arrays.get("raw_input_limit", RAW_LIMIT))
        raw = raw_inputs(obs.observation, obs.desired_goal, obs, *rules)
        if raw.shape[-1] != (wanted := arrays["input_mean"].shape[-1]):
            raise UsageError(
                f"the observation gives {raw.shape[-1]} inputs, and this policy takes {wanted}: "
                "pass its task's dictionary of observation, achieved_goal and desired_goal"
            )
        inputs = standardize(raw, arrays["input_mean"], arrays["input_std"])
        return np.tanh(self._layers(inputs, lambda x: np.maximum(x, 0))).astype(np.float32)

    def with_noise(self, obs: Any, noise: Any) -> np.ndarray:
        """Return PPO's action for `obs`, at `noise` standard deviations from its mean."""
        obs, limit = as_fields(obs), self.arrays["action_limit"]
        inputs = np.concatenate([obs.observation, obs.desired_goal], axis=-1)
        action = self._layers(inputs, np.tanh) + self.arrays["action_std"] * noise
        return action.clip(-limit, limit).astype(np.float32)

    def _layers(self, x: np.ndarray, activation: Callable) -> np.ndarray:
        x = x.astype(np.float32)  # Or NumPy would widen every weight at each call.
        for layer in range(sum(name.startswith("weight_") for name in self.arrays)):
            x = activation(x) if layer else x
            x = x @ self.arrays[f"weight_{layer}"] + self.arrays[f"bias_{layer}"]
        return x


def as_fields(obs: Any) -> types.SimpleNamespace:
    """Return a dictionary, an `Observation` or a plain array as NumPy arrays under their names."""
    if hasattr(obs, "_asdict"):
        obs = obs._asdict()
    elif not isinstance(obs, Mapping):
        no_goal = np.asarray(obs)[..., :0]
        obs = {"observation": obs, "achieved_goal": no_goal, "desired_goal": no_goal}
    names = obs.keys() & {"observation", "achieved_goal", "desired_goal"}
    return types.SimpleNamespace(**{name: np.asarray(obs[name]) for name in names})
