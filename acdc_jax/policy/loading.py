"""Opening the policy of a run folder or of an exported file."""

import os
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_jax.policy.npz import read_npz
from acdc_jax.policy.numpy_policy import Policy


def load_policy(
    run: str | os.PathLike[str], import_code: bool = False, epoch: int | str | None = None
) -> Policy:
    """Return the latest policy of a run folder, an `.npz` export's, or `trained:TASK`.

    The policy is a function from an observation dictionary, batched or not, to the noise-free
    action. A plain MLP runs in NumPy. Any other policy acts through its agent, and if that needs a
    user's own class, it is imported only with `import_code`. `epoch`, a number or `best`, chooses
    an earlier policy of a run.
    """
    path = Path(run)
    if path.is_file() and path.suffix.lower() == ".onnx":
        raise UsageError(f"{path} is for ONNX Runtime. Give its run folder, or an .npz export")
    if path.is_file() and epoch is not None:
        raise UsageError(f"{path} is an export, which holds one epoch's policy")
    if path.is_file():
        return read_npz(path)[0]
    # An export loads without JAX and Orbax.
    from acdc_jax.config.code import warn_of_changed_code
    from acdc_jax.policy.saved import SavedPolicy

    saved = SavedPolicy.of(path, epoch)
    if policy := saved.in_numpy():
        return policy
    warn_of_changed_code(saved.config, import_code)
    return saved.through_agent(import_code)
