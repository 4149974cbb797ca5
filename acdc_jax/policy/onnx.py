"""A policy as an ONNX model: converted by jax2onnx, and checked in ONNX Runtime."""

import contextlib
import importlib.util
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr

from acdc_envs.errors import UsageError
from acdc_envs.physics.jaxprs import interpret
from acdc_envs.plugins.locations import explain
from acdc_envs.task import Observation, Task
from acdc_jax.core.data import blank_observation
from acdc_jax.episodes.rollout import run_episode
from acdc_jax.policy.agent_policy import AgentPolicy
from acdc_jax.policy.npz import TASK_RECORD
from acdc_jax.policy.numpy_policy import Policy, as_fields

_PRODUCER = "acdc-jax"
_CHECKED_EPISODES = 4
_TOLERANCE = 1e-4


def require_converter() -> None:
    """Raise `UsageError` unless the optional packages for ONNX are installed."""
    if not importlib.util.find_spec("jax2onnx"):
        raise UsageError("ONNX needs the `onnx` extra: pip install 'acdc-jax[onnx]'")


def is_onnx_export(file: Path) -> bool:
    """Say whether `file` is an ONNX model that this package wrote."""
    import onnx
    from google.protobuf.message import DecodeError

    with contextlib.suppress(DecodeError):
        return onnx.load_model_from_string(file.read_bytes()).producer_name == _PRODUCER
    return False


def read_onnx(file: Path) -> tuple[Policy, dict[str, Any]]:
    """Return the policy in the export `file`, run by ONNX Runtime, and any record of its task."""
    require_converter()
    if not is_onnx_export(file):
        raise UsageError(f"{file} is not an ONNX model that acdc export wrote")
    session = _session(file.read_bytes())

    def policy(obs: Any) -> np.ndarray:
        fields = vars(as_fields(obs))
        rows = {name: np.atleast_2d(fields[name]).astype("f") for name in Observation._fields}
        return session.run(["action"], rows)[0].reshape(*fields["observation"].shape[:-1], -1)

    return policy, json.loads(session.get_modelmeta().custom_metadata_map.get(TASK_RECORD, "{}"))


def onnx_bytes(policy: AgentPolicy, record: Mapping[str, Any] | None = None) -> bytes:
    """Return `policy` as an ONNX model, or raise `UsageError` if none acts as the agent does."""
    # A GPU's coarser products would not be those that ONNX Runtime computes.
    with jax.default_device(jax.devices("cpu")[0]):
        policy = jax.device_put(policy, jax.devices("cpu")[0])
        obs = _observations(policy)
        expected = policy(obs)
        try:
            with _unlogged():
                model = _convert(policy, record or {})
                actions = _session(model).run(["action"], obs._asdict())[0]
        except Exception as error:  # The converter and the runtime raise many kinds.
            raise UsageError(f"this policy cannot be exported to ONNX: {explain(error)}") from error
    if actions.shape != expected.shape or not np.allclose(actions, expected, 0, _TOLERANCE):
        raise UsageError("this policy cannot be exported: in ONNX it acts unlike the agent")
    return model


def _convert(policy: AgentPolicy, record: Mapping[str, Any]) -> bytes:
    blank = blank_observation(policy.agent.task)
    # Traced beforehand, so that the converter meets JAX's primitives and none of Flax's layers.
    traced = jax.make_jaxpr(policy.action)(blank)
    # The critic's hints are among an agent's inputs, and no action depends on them.
    traced = ClosedJaxpr(dce_jaxpr(traced.jaxpr, True, instantiate=True)[0], traced.consts)
    from jax2onnx import to_onnx

    model = to_onnx(
        jax.vmap(lambda *fields: interpret(traced, fields, _without_stacks)[0]),
        [("batch", len(field)) for field in blank],
        input_names=list(Observation._fields),
        output_names=["action"],
    )
    model.producer_name = _PRODUCER
    model.metadata_props.add(key=TASK_RECORD, value=json.dumps(record))
    return model.SerializeToString()


def _without_stacks(equation: JaxprEqn, inputs: list[Any]) -> Any:
    """Joins and slices stand in for `stack` and `unstack`, which jax2onnx 0.13 cannot convert."""
    primitive, params = equation.primitive, equation.params
    if primitive.name == "jit":
        return interpret(params["jaxpr"], inputs, _without_stacks)
    if primitive.name == "stack":
        axis = params["axis"]
        return jax.lax.concatenate([jax.lax.expand_dims(x, [axis]) for x in inputs], axis)
    if primitive.name == "unstack":
        (whole,), axis = inputs, params["axis"]
        return [jax.lax.index_in_dim(whole, n, axis, False) for n in range(whole.shape[axis])]
    return primitive.bind(*inputs, **primitive.get_bind_params(params))


def _session(model: bytes) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def _observations(policy: AgentPolicy) -> Observation:
    """Every state of a few of the policy's own episodes, and the same states shaken."""
    task: Task = policy.agent.task

    def episode(key: jax.Array) -> Observation:
        attempt, _ = run_episode(task, lambda obs, _: policy.action(obs), key)
        steps = np.linspace(0, 1, 32) * attempt.length
        return jax.tree.map(lambda field: field[steps.astype(int)], attempt.obs)

    seen = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), _CHECKED_EPISODES))
    rng, fields = np.random.default_rng(0), [np.nan_to_num(np.concatenate(one)) for one in seen]
    shaken = [field + rng.normal(0, 0.1, field.shape) for field in fields]
    joined: list[Any] = [
        np.concatenate(pair, dtype="f") for pair in zip(fields, shaken, strict=True)
    ]
    return Observation(*joined)


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """The converter warns, with tracebacks, of libraries and layers that a policy does not use."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
