"""Small agents and batches, and their networks in float64 NumPy."""

import jax
import numpy as np

from acdc_envs import Observation
from acdc_jax import Batch, Config, loop


def agent_and_state(name, task="probes:Point", **settings):
    agent = Config(task, agent=name, preset="paper", hidden_size=16, **settings).trainer().agent
    return agent, jax.jit(agent.init)(jax.random.key(0))


def trained(config):
    runs = loop.stack([config.trainer()])
    state = loop.init_runs(runs)
    for epoch in range(config["epochs"]):
        state, metrics = loop.train_epoch(runs, state, epoch)
    return jax.tree.map(lambda leaf: leaf[0], (state.agent, metrics))


def random_batch(size=32):
    arrays = np.random.default_rng(0).uniform(-1, 1, (7, size, 3)).astype(np.float32)
    reward = np.float32(np.arange(size) % 2) - 1
    return Batch(Observation(*arrays[:3]), arrays[3], reward, Observation(*arrays[4:]))


def dense(params, name, x):
    layer = params["params"][name]
    return np.float64(x) @ np.float64(layer["kernel"]) + np.float64(layer["bias"])


def normalized_mlp(params, *inputs):
    x = np.hstack(inputs)
    for index in range(len(params["params"])):
        if index:
            x = np.maximum(x / np.sqrt(np.mean(x**2, axis=1, keepdims=True) + 1e-6), 0)
        x = dense(params, f"layer_{index}", x)
    return x / 2


def mlp(params, *inputs, name="layer"):
    x = np.hstack(inputs)
    for index in range(sum(key.startswith(f"{name}_") for key in params["params"])):
        x = dense(params, f"{name}_{index}", np.maximum(x, 0) if index else x)
    return x
