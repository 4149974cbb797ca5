"""Acting towards the task's waypoint, which stands in for the goal once and only once."""

import functools
from collections.abc import Callable
from typing import Any

from acdc_envs.sensing import for_policy
from acdc_envs.task import Observation


class Steered(Observation):
    """An observation whose desired goal is a waypoint already."""


def towards_waypoint(method: Callable) -> Callable:
    """Return an agent's `method(state, obs, ...)`, which then sees the waypoint as its goal."""

    @functools.wraps(method)
    def steered(agent: Any, state: Any, obs: Observation, *rest: Any, **named: Any) -> Any:
        if agent.features.has_waypoints and not isinstance(obs, Steered):
            waypoint = agent.task.waypoint_towards(*for_policy(agent.task, obs)[1:])
            obs = Steered(obs.observation, obs.achieved_goal, waypoint)
        return method(agent, state, obs, *rest, **named)

    vars(steered)["is_steered"] = True
    # An inherited method stays the same object, by which others know that it is unchanged.
    return method if hasattr(method, "is_steered") else steered
