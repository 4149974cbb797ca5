"""Stable-Baselines3's DDPG and HER on our FetchReach. Prints the return before and after."""

from stable_baselines3 import DDPG, HerReplayBuffer
from stable_baselines3.common.evaluation import evaluate_policy

from acdc_envs import make_gymnasium

with make_gymnasium("fetch_reach") as env:
    model = DDPG(
        "MultiInputPolicy",
        env,
        replay_buffer_class=HerReplayBuffer,
        learning_starts=1000,
        buffer_size=10_000,
        policy_kwargs={"net_arch": [64, 64]},
        gamma=0.9,
        tau=0.05,
        seed=0,
    )
    for steps in (50, 8000):
        print(evaluate_policy(model.learn(steps), model.get_env())[0])
