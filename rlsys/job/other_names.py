"""Stable-Baselines3's, CleanRL's and RLlib's names for a job's keys, for an error to correct."""

from collections.abc import Collection

_THEIRS = {
    "steps": "total_timesteps n_timesteps",
    "env.id": "env_id",
    "env.options": "env_kwargs env_config",
    "env.wrappers": "wrapper_class env_wrapper",
    "rollout.lanes": "n_envs num_envs",
    "rollout.segment": "n_steps num_steps rollout_fragment_length",
    "policy.hidden": "net_arch policy_kwargs fcnet_hiddens",
    "policy.body": "activation_fn features_extractor_class use_lstm",
    "policy.initialization": "ortho_init",
    "evaluation.scenarios": "n_eval_episodes",
    "algorithm.discount": "gamma",
    "algorithm.gae_lambda": "lambda_ lambda lam",
    "algorithm.learning_rate": "lr",
    "algorithm.schedule": "anneal_lr lr_schedule",
    "algorithm.epochs": "n_epochs update_epochs num_epochs",
    "algorithm.minibatch": "batch_size minibatch_size",
    "algorithm.clip": "clip_range clip_coef clip_param",
    "algorithm.entropy": "ent_coef entropy_coeff",
    "algorithm.max_gradient_norm": "max_grad_norm grad_clip",
    "algorithm.standardize": "normalize_advantage norm_adv",
    "algorithm.epsilon": "exploration_final_eps end_e",
    "algorithm.updates_per_step": "utd_ratio",
    "algorithm.hindsight": "replay_buffer_class",
}
#: Those whose values differ too, each with our key and how.
_CONVERTED = {
    "vf_coef": ("algorithm.value_weight", ", and is twice as large"),
    "vf_loss_coeff": ("algorithm.value_weight", ", and is twice as large"),
    "log_std_init": ("policy.noise", ", and is its exponential"),
    "eval_freq": ("evaluation.every", ", and counts iterations"),
    "save_freq": ("runtime.checkpoint_every_s", ", and counts seconds"),
    "gradient_steps": ("algorithm.updates_per_step", ", and is gradient_steps over train_freq"),
    "train_freq": ("algorithm.updates_per_step", ", and is gradient_steps over train_freq"),
    "exploration_fraction": ("algorithm.exploration_steps", ", and counts steps"),
    "target_update_interval": ("algorithm.tau", ", a Polyak coefficient, at the nearest"),
    "use_sde": ("algorithm.drift", ", at the nearest"),
    "sde_sample_freq": ("algorithm.drift_steps", ", at the nearest"),
}
_LACKING = "clip_range_vf", "clip_vloss", "vf_clip_param"
_OURS = {name: (key, "") for key, names in _THEIRS.items() for name in names.split()} | _CONVERTED


def our_name(name: str, section: str, known: Collection[str]) -> str | None:
    """Return a sentence that gives our key for another library's, if it is one.

    Args:
        known: The dotted keys. They include the algorithm's only if that is the `section`.
    """
    if name in _LACKING:
        return "rlsys does not clip the value loss. Remove it."
    key, how = _OURS.get(name, ("", ""))
    fits = key in known or (key and section != "algorithm")
    return f"In rlsys it is {key!r}{how}." if fits else None
