"""Which built-in algorithm suits a job, from its spaces, its simulator's speed and its budget."""

from gymnasium import spaces

from rlsys.envs.spaces import needs_convolutions
from rlsys.policies.distributions import is_continuous
from rlsys.policies.spec import PolicySpec

#: Up to this budget, PPO has too few steps for most tasks, and replaying them takes minutes.
_FEW_STEPS = 150_000
#: A simulator is slow if a step of it costs about as much as the learner spends on that step.
_SLOW_S, _SLOW_WITH_IMAGES_S = 0.001, 0.005


def recommended(
    spec: PolicySpec, goals: bool, steps: int, step_s: float, workers: int
) -> tuple[str, str]:
    """Return the algorithm's name, and the reason as a clause."""
    name = "dqn" if isinstance(spec.action_space, spaces.Discrete) else "sac"
    if name == "sac" and not is_continuous(spec.action_space):
        return "ppo", "sac and dqn do not take these actions"
    if spec.config.body == "recurrent":
        return "ppo", "sac and dqn do not train a recurrent policy"
    if goals:
        return name, "hindsight replay learns from the episodes that miss their goal"
    if steps <= _FEW_STEPS:
        return name, f"{steps:,} steps are few, and it learns from each many times"
    slow = _SLOW_WITH_IMAGES_S if needs_convolutions(spec.observation_space) else _SLOW_S
    if step_s / max(workers, 1) >= slow:
        return name, "the simulator is slow, so replaying its steps costs little more time"
    return (
        "ppo",
        f"the simulator is fast and steps are many, so {name}'s learner would be the limit",
    )
