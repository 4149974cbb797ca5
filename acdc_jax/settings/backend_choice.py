"""Which physics `--backend auto` gives a run, and why."""

from typing import NamedTuple

from acdc_envs.devices import Device
from acdc_envs.gym.task import GymTask
from acdc_envs.physics import NARROWEST_FOR_MJX, races, resolve_backend
from acdc_envs.robot import MujocoTask


class BackendChoice(NamedTuple):
    """A backend, the boolean settings to switch on with it, and a sentence on why."""

    backend: str
    options: tuple[str, ...] = ()
    reason: str = ""


def choose_backend(task_class: type, width: int, device: Device) -> BackendChoice:
    """Return the backend for `width` episodes of `task_class` at once on `device`.

    It is the winner of this GPU's benchmark race if there has been one, and else follows a rule.
    """
    if issubclass(task_class, GymTask):
        return BackendChoice("native")
    by_rule = resolve_backend("auto", width, device)
    if device.platform != "gpu" or not issubclass(task_class, MujocoTask):
        return BackendChoice(by_rule)
    if winner := races.winner(device, task_class, width):
        entrant = " with ".join([winner.backend, *winner.options])
        reason = f"{entrant} won this card's race at {winner.width:,} episodes at once"
        return BackendChoice(winner.backend, winner.options, f"The backend {reason}.")
    side = "at least" if by_rule == "mjx" else "fewer than"
    return BackendChoice(
        by_rule,
        reason=f"The backend is {by_rule} because this run has {side} {NARROWEST_FOR_MJX} episodes "
        "at once. `make gpu-check` races the backends on this card.",
    )
