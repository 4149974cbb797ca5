"""A trained policy as plain arrays. Running it needs NumPy alone."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

RAW_INPUT_LIMIT = 200.0
NORMALIZED_INPUT_LIMIT = 5.0


@dataclasses.dataclass(frozen=True)
class Policy:
    """The noise-free actor. docs/formats.md describes `arrays`."""

    arrays: Mapping[str, np.ndarray]

    def __call__(self, obs: Any) -> np.ndarray:
        """Actions for a Gymnasium observation or an `Observation`, batched or not."""
        fields = _fields(obs)
        if "action_std" not in self.arrays:
            outputs = self._layers(self._standardised(fields), lambda x: np.maximum(x, 0))
            return np.tanh(outputs).astype(np.float32)
        return self.with_noise(obs, 0.0)

    def with_noise(self, obs: Any, noise: Any) -> np.ndarray:
        """PPO's action, `noise` standard deviations from its mean."""
        fields, limit = _fields(obs), self.arrays["action_limit"]
        inputs = np.concatenate([fields["observation"], fields["desired_goal"]], axis=-1)
        action = self._layers(inputs, np.tanh) + self.arrays["action_std"] * noise
        return action.clip(-limit, limit).astype(np.float32)

    def _standardised(self, fields: Mapping[str, Any]) -> np.ndarray:
        goal = np.asarray(fields["desired_goal"])
        parts = [fields["observation"], goal]
        if self.arrays["goal_difference"]:
            parts.append(goal - np.asarray(fields["achieved_goal"]))
        x = np.concatenate(parts, axis=-1).clip(-RAW_INPUT_LIMIT, RAW_INPUT_LIMIT)
        x = (x - self.arrays["input_mean"]) / self.arrays["input_std"]
        return x.clip(-NORMALIZED_INPUT_LIMIT, NORMALIZED_INPUT_LIMIT)

    def _layers(self, x: np.ndarray, activation: Callable) -> np.ndarray:
        for layer in range(sum(name.startswith("weight_") for name in self.arrays)):
            x = activation(x) if layer else x
            x = x @ self.arrays[f"weight_{layer}"] + self.arrays[f"bias_{layer}"]
        return x


def _fields(obs: Any) -> Mapping[str, Any]:
    if isinstance(obs, Mapping):
        return obs
    if hasattr(obs, "_asdict"):
        return obs._asdict()
    return {"observation": obs, "desired_goal": np.asarray(obs)[..., :0]}
