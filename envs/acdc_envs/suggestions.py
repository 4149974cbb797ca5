"""What a user may have meant by a name that we do not know."""

import difflib
from collections.abc import Collection

# For each of our settings, the names that Stable-Baselines3, its Zoo and CleanRL give to the same
# thing or to the nearest that we have. They are only suggested, because the units may differ.
KNOWN_ELSEWHERE = {
    "task": "env env_id",
    "agent": "algo algorithm",
    "replay": "replay_buffer_class",
    "out": "exp_name log_folder",
    "tensorboard": "tensorboard_log",
    "epochs": "total_timesteps n_timesteps timesteps steps num_iterations n_epochs",
    "require_gpu": "cuda device",
    "deterministic": "torch_deterministic",
    "wandb": "track",
    "wandb_project": "wandb_project_name",
    "video": "capture_video",
    "video_every": "capture_video",
    "num_envs": "n_envs",
    "eval_episodes": "n_eval_episodes",
    "episodes": "n_eval_episodes eval_episodes",
    "episodes_per_epoch": "eval_freq",
    "cycles_per_epoch": "eval_freq",
    "steps_per_cycle": "n_steps num_steps train_freq",
    "return_steps": "n_steps",
    "updates_per_episode": "gradient_steps train_freq",
    "updates_per_step": "gradient_steps train_freq",
    "random_episodes": "learning_starts",
    "random_steps": "learning_starts",
    "batch_size": "minibatch_size num_minibatches",
    "passes": "n_epochs update_epochs",
    "discount": "gamma discount_factor",
    "hidden_size": "net_arch policy_kwargs",
    "hidden_layers": "net_arch policy_kwargs",
    "normalize_inputs": "normalize",
    "actor_lr": "learning_rate lr policy_lr",
    "critic_lr": "learning_rate lr q_lr",
    "ppo_lr": "learning_rate lr",
    "target_rate": "tau polyak",
    "target_period": "target_update_interval target_network_frequency",
    "action_noise": "exploration_noise noise_std",
    "alpha_initial": "alpha ent_coef",
    "alpha_lr": "autotune",
    "entropy_per_action": "target_entropy",
    "entropy_weight": "ent_coef",
    "value_weight": "vf_coef",
    "ratio_clip": "clip_range clip_coef",
    "gradient_clip": "max_grad_norm",
    "bootstrap_time_limits": "handle_timeout_termination",
    "relabel_rate": "n_sampled_goal",
    "relabel_with": "goal_selection_strategy",
}


def suggest(name: str, valid: Collection[str]) -> list[str]:
    """Return the members of `valid` that `name` may stand for, or an empty list if none is near.

    `name` and the members of `valid` must be in lower case, with `_` between words.
    """
    if ours := [key for key, theirs in KNOWN_ELSEWHERE.items() if name in theirs.split()]:
        return [key for key in ours if key in valid]
    for choice in difflib.get_close_matches(name, valid, n=1, cutoff=0.6):
        matcher = difflib.SequenceMatcher(None, choice, name)
        matching = sum(block.size for block in matcher.get_matching_blocks())
        if max(len(name), len(choice)) - matching <= 2 or matcher.ratio() >= 0.85:
            return [choice]
    # Some of a name's words, as in `push` for `fetch_push`, unless many names have them.
    longer = [choice for choice in valid if {*name.split("_")} <= {*choice.split("_")}]
    return longer if len(longer) <= 2 else []
