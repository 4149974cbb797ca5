"""Gymnasium goal environments with every habit that ours lack, and ones that cannot be used."""

import os
import re
from pathlib import Path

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


class Roof(gymnasium.Env):
    """Each step away from the goal costs 1. A fall ends the episode, and `step` adds a `fine`."""

    observation_space = Ledge.observation_space
    action_space = spaces.Box(-1, 1, (2,), np.float64)
    metre, fine, steps = 1.0, 30.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.metre * self.np_random.uniform(-0.8, 0.8, (2, 2))
        self.steps = 0
        return self.obs(), {}

    def step(self, action):
        self.place, self.steps = self.place + self.metre * 0.25 * action, self.steps + 1
        fell = bool(np.abs(self.place).max() > self.metre)
        info = {"fell": fell, "effort": action @ action}
        reward = self.pay(self.goal, info)
        return self.obs(), reward, fell, False, info | self.verdict(self.meets(self.goal), fell)

    obs = Ledge.obs

    def meets(self, goal):
        return Roof.compute_reward(self, self.place, goal, {}) == 0

    def verdict(self, met, fell):
        return {"is_success": met and not fell}

    def pay(self, goal, info):
        """What this step would pay if the goal were `goal`, which makes it the tests' oracle."""
        return self.compute_reward(self.place, goal, info) - self.fine * info["fell"]

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.abs(achieved - desired).max(axis=-1) > 0.25 * self.metre)


class FreeFall(Roof):
    fine = 0.0


class InMillimetres(FreeFall):
    metre = 1e3


class InMicrometres(FreeFall):
    metre = 1e6


class Tiring(Roof):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - 0.1 * info["effort"]


class Gated(FreeFall):
    """A hard push spoils a goal. Its batches take an array of infos."""

    def compute_reward(self, achieved, desired, info):
        efforts = [one["effort"] for one in info] if achieved.ndim > 1 else info["effort"]
        return np.where(np.greater(efforts, 0.7), -1, super().compute_reward(achieved, desired, {}))


class Weighted(Roof):
    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired, axis=-1) * (1 + info.get("effort", 0))


class Ageing(Roof):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - 0.01 * self.steps


class WithAPrize(Roof):
    def pay(self, goal, info):
        has_won = self.meets(goal) and not info["fell"] and np.allclose(goal, self.goal)
        return super().pay(goal, info) + 10 * has_won


class Shaped(Roof):
    def pay(self, goal, info):
        return (
            super().pay(goal, info) - np.linalg.norm(self.place - goal) + self.fine * info["fell"]
        )


class Warped(Roof):
    def compute_reward(self, achieved, desired, info):
        return -(np.linalg.norm(achieved - desired, axis=-1) ** (1 + info["effort"]))


class Goalless(Roof):
    def compute_reward(self, achieved, desired, info):
        return -1.0 * info["fell"]


def rescaled():
    return gymnasium.wrappers.TransformReward(Roof(), lambda reward: 10 * reward)


class WrongFarOut(Roof):
    """Its batches are wrong only where no probe goes."""

    def compute_reward(self, achieved, desired, info):
        right = super().compute_reward(achieved, desired, info)
        return np.where(achieved[:, 0] > 5, 7, right) if achieved.ndim > 1 else right


class LateVerdict(Roof):
    def step(self, action):
        obs, reward, _, _, info = super().step(action)
        return obs, reward, False, self.steps == 14, info

    def verdict(self, met, fell):
        return {"is_success": met} if self.steps == 14 else {}


class Lamps(gymnasium.Env):
    bits = spaces.MultiBinary(2)
    observation_space = spaces.Dict(observation=bits, achieved_goal=bits, desired_goal=bits)
    action_space = Roof.action_space
    obs = Ledge.obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.integers(0, 2, (2, 2), np.int8)
        return self.obs(), {}

    def step(self, action):
        self.place = (action > 0).astype(np.int8)
        reward = self.compute_reward(self.place, self.goal, {})
        return self.obs(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved ^ desired).any(axis=-1)


class UsingJax(Roof):
    def reset(self, *, seed=None, options=None):
        import jax

        super().reset(seed=seed)
        self.goal = np.asarray(jax.random.uniform(jax.random.key(seed), (2,), maxval=0.5), float)
        return self.obs(), {}


class BusyWithJax(Roof):
    def step(self, action):
        import jax.numpy as jnp

        square = jnp.eye(300).at[0, :2].set(action)  # So large that JAX gives it to a thread.
        return super().step(np.array((square @ jnp.eye(300))[0, :2], float))


class Leaky(Roof):
    """From its step `leaks_from` on, a push that `reset` does not clear adds to each action."""

    leaks_from, push = 0, 0.0

    def step(self, action):
        if self.steps >= self.leaks_from:
            action, self.push = action + self.push, 0.1 * action
        obs, reward, _, _, info = super().step(action)
        return obs, reward, False, False, info


class LeakyLater(Leaky):
    leaks_from = 11


class Hanging(Roof):
    def step(self, action):
        if int(os.environ["TRAINER"]) != os.getpid():
            Path(os.environ["WORKER_FILE"]).write_text(str(os.getpid()))
            re.match("(a+)+b", "a" * 34)  # It takes many minutes.
        return super().step(action)


if "Ledge-v0" not in gymnasium.registry:
    gymnasium.register("Ledge-v0", Ledge, max_episode_steps=12, disable_env_checker=True)
