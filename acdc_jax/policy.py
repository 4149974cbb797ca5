"""A trained policy as plain arrays. Running it needs NumPy alone."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

RAW_INPUT_LIMIT = 200.0
NORMALIZED_INPUT_LIMIT = 5.0


@dataclasses.dataclass(frozen=True)
class Policy:
    """The noise-free actor. docs/formats.md describes `arrays`."""

    arrays: Mapping[str, np.ndarray]

    def __call__(self, obs: Any) -> np.ndarray:
        """Actions for a Gymnasium observation dictionary or an `Observation`, batched or not."""
        fields = obs if isinstance(obs, Mapping) else obs._asdict()
        goal = np.asarray(fields["desired_goal"])
        parts = [fields["observation"], goal]
        if self.arrays["goal_difference"]:
            parts.append(goal - np.asarray(fields["achieved_goal"]))
        x = np.concatenate(parts, axis=-1).clip(-RAW_INPUT_LIMIT, RAW_INPUT_LIMIT)
        x = (x - self.arrays["input_mean"]) / self.arrays["input_std"]
        x = x.clip(-NORMALIZED_INPUT_LIMIT, NORMALIZED_INPUT_LIMIT)
        for layer in range(sum(name.startswith("weight_") for name in self.arrays)):
            x = np.maximum(x, 0) if layer else x
            x = x @ self.arrays[f"weight_{layer}"] + self.arrays[f"bias_{layer}"]
        return np.tanh(x).astype(np.float32)
