"""The policies that ship with the package, which users name as `trained:TASK`."""

from pathlib import Path

from acdc_envs import registry
from acdc_envs.errors import UsageError

# It has a folder for each task, with the run's config.json and its policy's arrays.
TRAINED = Path(__file__).parents[1] / "trained"
POLICY_FILE = "policy.npz"
_PREFIX = "trained:"


def trained_tasks() -> list[str]:
    """Return the names of the tasks that have a shipped policy."""
    return sorted(file.parent.name for file in TRAINED.glob(f"*/{POLICY_FILE}"))


def locate(run: Path) -> Path:
    """Return the folder of the shipped policy that `run` names, or else `run` itself."""
    if not str(run).lower().startswith(_PREFIX) or run.exists():
        return run
    name = str(run)[len(_PREFIX) :]
    if (task := registry.task_name(name)) not in trained_tasks():
        raise UsageError(
            f"no policy ships for {task}. These have one: {', '.join(trained_tasks())}"
        )
    return TRAINED / task
