"""A Gymnasium goal environment with every habit that ours lack, and ones that cannot be used."""

import gymnasium
import numpy as np
from gymnasium import spaces


def box(*shape):
    return spaces.Box(-np.inf, np.inf, shape, np.float64)


class Ledge(gymnasium.Env):
    """Walk to the goal, which pays 1 and ends the episode. So does a fall, which pays nothing."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Dict(observation=box(2), achieved_goal=box(2), desired_goal=box(2))
    action_space = spaces.Box(np.array([0.0, -30]), np.array([10.0, 10]), dtype=np.float64)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-0.6, 0.6, (2, 2))
        self.is_over = False
        return self.obs(), {}

    def step(self, action):
        assert action in self.action_space and not self.is_over
        self.place = self.place + 0.3 * (action - [5, -10]) / [5, 20]
        reward = self.compute_reward(self.place, self.goal, {})
        self.is_over = bool(reward or np.abs(self.place).max() > 1)
        return self.obs(), reward, self.is_over, False, {"success": reward > 0}

    def obs(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (np.abs(achieved - desired).max(axis=-1) < 0.2)

    def render(self):
        return np.full((16, 16, 3), 100 + 60 * self.place[0], np.uint8)


class Unbatched(Ledge):
    def compute_reward(self, achieved, desired, info):
        return 1.0 * (np.abs(achieved - desired).max() < 0.2)


class Unseeded(Ledge):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class Wandering(Ledge):
    def step(self, action):
        self.goal = self.goal + 0.01
        return super().step(action)


class Brittle(Ledge):
    def reset(self, *, seed=None, options=None):
        assert seed < 1000, "the cable snapped"
        return super().reset(seed=seed)


class WithImages(Ledge):
    observation_space = spaces.Dict({**Ledge.observation_space, "observation": box(8, 8, 3)})


class WithButtons(Ledge):
    action_space = spaces.Discrete(4)


class WithoutSuccess(Ledge):
    def step(self, action):
        return *super().step(action)[:4], {}


class WithABonus(Ledge):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward + 0.5, *rest


class ReadingInfo(Ledge):
    def compute_reward(self, achieved, desired, info):
        return info["weight"]

    def step(self, action):
        return self.obs(), 0.0, False, False, {"success": False}


if "Ledge-v0" not in gymnasium.registry:
    gymnasium.register("Ledge-v0", Ledge, max_episode_steps=12, disable_env_checker=True)
