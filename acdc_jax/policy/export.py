"""Writing a run's policy to a file that runs without this package."""

import contextlib
from pathlib import Path
from typing import Any

from acdc_envs.errors import UsageError
from acdc_jax.config.code import warn_of_changed_code
from acdc_jax.config.stored import task_record
from acdc_jax.host.files import replace_file, require_replaceable
from acdc_jax.policy.npz import npz_bytes, read_npz
from acdc_jax.policy.numpy_policy import Policy
from acdc_jax.policy.onnx import is_onnx_export, onnx_bytes, read_onnx, require_converter
from acdc_jax.policy.saved import SavedPolicy


def export_policy(
    run: Path, file: Path, import_code: bool = False, epoch: int | str | None = None
) -> None:
    """Write the latest policy of `run` to `file`: as ONNX if its name ends so, and else as `.npz`.

    An earlier export is replaced, and any other file is refused. ONNX is made from the agent, so
    it imports a user's own classes, and only with `import_code`. `epoch` chooses an earlier policy.
    """
    if is_onnx := file.suffix.lower() == ".onnx":
        require_converter()
    try:
        require_replaceable(file, "an export", is_onnx_export if is_onnx else _is_npz_export)
        if run.is_file() and (is_onnx or epoch is not None):
            raise UsageError(f"ONNX and --epoch need a run folder, and {run} is a file")
        content = (
            npz_bytes(*read_npz(run))
            if run.is_file()
            else _export_of(SavedPolicy.of(run, epoch), is_onnx, import_code)
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, content)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error


def read_export(file: Path) -> tuple[Policy, dict[str, Any]]:
    """Return the policy in an `.npz` or ONNX export, and its record of its task if it has one."""
    return read_onnx(file) if file.suffix.lower() == ".onnx" else read_npz(file)


def _export_of(saved: SavedPolicy, is_onnx: bool, import_code: bool) -> bytes:
    record = task_record(saved.config)
    if is_onnx:
        warn_of_changed_code(saved.config, import_code)
        return onnx_bytes(saved.through_agent(import_code), record)
    if (policy := saved.in_numpy()) is None:
        raise UsageError(
            "an .npz holds only a plain MLP on the usual inputs, and this run's policy is "
            "something else. Export it to a file whose name ends in .onnx, or train with the "
            "mlp actor and, on the Hand, --pose-inputs false --waypoint-angle 0"
        )
    return npz_bytes(policy, record)


def _is_npz_export(file: Path) -> bool:
    with contextlib.suppress(UsageError):
        return "weight_0" in read_npz(file)[0].arrays
    return False
