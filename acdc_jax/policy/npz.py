"""Writing and reading a policy as an `.npz` file."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.policy.numpy_policy import NumpyPolicy
from acdc_jax.runs.folder import require_known_format

# The array that says, in JSON, which task the policy is for.
TASK_RECORD = "task_record"


def npz_bytes(policy: NumpyPolicy, record: Mapping[str, Any] | None = None) -> bytes:
    """Return the contents of the `.npz` file that holds `policy`, and the `record` of its task."""
    # A reader of an earlier version would ignore that array, and act wrongly.
    version = (
        3 if "raw_input_limit" in policy.arrays else 2 if "action_range" in policy.arrays else 1
    )
    arrays: dict[str, Any] = {"format_version": version, **policy.arrays}
    arrays |= {TASK_RECORD: np.frombuffer(json.dumps(record).encode(), np.uint8)} if record else {}
    np.savez(archive := io.BytesIO(), **arrays)
    return archive.getvalue()


def read_npz(file: Path) -> tuple[NumpyPolicy, dict[str, Any]]:
    """Return the policy in `file` and any record of its task, or raise `UsageError`."""
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version"))
        record = dict(json.loads(bytes(arrays.pop(TASK_RECORD, b"{}"))))
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise UsageError(f"{file} is neither a run folder nor an exported policy") from error
    require_known_format(version, file)
    return NumpyPolicy(arrays), record
