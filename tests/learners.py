"""Small agents and batches, and their networks in float64 NumPy."""

import jax
import numpy as np

from acdc_envs import Observation
from acdc_jax import Batch, Config


def agent_and_state(name, task="probes:Point", **settings):
    agent = Config(task, agent=name, preset="paper", hidden_size=16, **settings).trainer().agent
    return agent, jax.jit(agent.init)(jax.random.key(0))


def random_batch(size=32):
    arrays = np.random.default_rng(0).uniform(-1, 1, (7, size, 3)).astype(np.float32)
    reward = np.float32(np.arange(size) % 2) - 1
    return Batch(Observation(*arrays[:3]), arrays[3], reward, Observation(*arrays[4:]))


def dense(params, name, x):
    layer = params["params"][name]
    return np.float64(x) @ np.float64(layer["kernel"]) + np.float64(layer["bias"])


def mlp(params, *inputs, name="layer"):
    x = np.hstack(inputs)
    for index in range(sum(key.startswith(f"{name}_") for key in params["params"])):
        x = dense(params, f"{name}_{index}", np.maximum(x, 0) if index else x)
    return x
