"""Writing and reading a policy as an `.npz` file."""

import io
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.policy.numpy_policy import NumpyPolicy
from acdc_jax.runs.folder import require_known_format

_FORMAT_VERSION = 1


def npz_bytes(policy: NumpyPolicy) -> bytes:
    """Return the contents of the `.npz` file that holds `policy`."""
    arrays: dict[str, Any] = {"format_version": _FORMAT_VERSION, **policy.arrays}
    np.savez(archive := io.BytesIO(), **arrays)
    return archive.getvalue()


def read_npz(file: Path) -> NumpyPolicy:
    """Return the policy in `file`, or raise `UsageError` if it is no export."""
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        version = int(arrays.pop("format_version"))
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise UsageError(f"{file} is neither a run folder nor an exported policy") from error
    require_known_format(version, file)
    return NumpyPolicy(arrays)
