"""Writing a run's policy to a file that runs without this package."""

import contextlib
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_jax.host.files import replace_file
from acdc_jax.policy.npz import npz_bytes, read_npz
from acdc_jax.policy.onnx import is_onnx_export, onnx_bytes, require_converter
from acdc_jax.policy.saved import SavedPolicy


def export_policy(run: Path, file: Path, import_code: bool = False) -> None:
    """Write the latest policy of `run` to `file`: as ONNX if its name ends so, and else as `.npz`.

    An earlier export is replaced, and any other file is refused. ONNX is made from the agent, so
    it imports a user's own classes, and only with `import_code`.
    """
    if is_onnx := file.suffix.lower() == ".onnx":
        require_converter()
    try:
        is_taken = file.exists() and file.stat().st_size
        if is_taken and not (is_onnx_export(file) if is_onnx else _is_npz_export(file)):
            raise UsageError(f"{file} exists and is not an export, so it stays as it is")
        content = _onnx_of(run, import_code) if is_onnx else _npz_of(run)
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, content)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error


def _onnx_of(run: Path, import_code: bool) -> bytes:
    if run.is_file():
        raise UsageError(f"ONNX is made from a run folder, and {run} is a file")
    return onnx_bytes(SavedPolicy.of(run).through_agent(import_code))


def _npz_of(run: Path) -> bytes:
    policy = read_npz(run) if run.is_file() else SavedPolicy.of(run).in_numpy()
    if policy is None:
        raise UsageError(
            f"an .npz holds only a plain MLP on the usual inputs, and the policy of {run} is "
            "something else. Export it to a file whose name ends in .onnx, or train with the "
            "mlp actor and, on the Hand, --pose-inputs false --waypoint-angle 0"
        )
    return npz_bytes(policy)


def _is_npz_export(file: Path) -> bool:
    with contextlib.suppress(UsageError):
        return bool(read_npz(file))
    return False
