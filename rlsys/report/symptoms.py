"""What looks wrong in a run, in plain words. Each symptom is None where there is no sign of it."""

from contextlib import suppress
from math import exp

import numpy as np

from rlsys.analysis.learning import learning_warnings
from rlsys.core.errors import InputError, RunError
from rlsys.envs.actions import Actions
from rlsys.report.curves import Record

#: Nothing is said of a run with fewer iterations, in which all is still unsettled.
FEWEST_ITERATIONS = 10
# In units of the scaled return.
_LARGE_VALUE = 20
WORKER_PHASES = ("simulator", "policy", "gradient", "language")


def symptoms(record: Record) -> list[str]:
    if record.total("iteration") < FEWEST_ITERATIONS:
        return []
    checks = [_no_episode, _collapsed_entropy, _useless_critic]
    checks += [_diverged_values, _runaway_temperature, _idle_workers]
    learning = learning_warnings(record.rows, record.run.job) if record.run.maximises else []
    return [*learning, *filter(None, (check(record) for check in checks))]


def _succeeds(record: Record) -> bool:
    return (record.lately("success_rate") or 0) >= 0.9


def _no_episode(record: Record) -> str | None:
    if len(record.known("return")):
        return None
    return "No episode has ended. Limit episodes with env.options.max_episode_steps."


def _collapsed_entropy(record: Record) -> str | None:
    entropy, actions = record.lately("entropy"), None
    with suppress(InputError, RunError):  # A damaged checkpoint takes nothing else from the page.
        actions = Actions(record.run.policy()[0].action_space)
    # With a temperature, the entropy is meant to fall to its target.
    if entropy is None or actions is None or _succeeds(record) or record.lately("temperature"):
        return None
    unless = "so it has stopped exploring. Unless the return is already good enough,"
    if free := int((~actions.chosen).sum()):
        fall = (record.known("entropy")[0] - entropy) / free
        if fall > np.log(10):
            return (
                f"The entropy has collapsed: the policy's noise is {exp(-fall):.1%} of what it "
                f"was, {unless} set policy.learn_noise = false."
            )
    elif entropy < 0.05 * (most := np.log(actions.options).sum()):
        return (
            f"The entropy has collapsed to {entropy:.2g} of a possible {most:.2g}: the policy is "
            f"all but certain, {unless} raise algorithm.entropy or lower the learning rate."
        )
    return None


def _useless_critic(record: Record) -> str | None:
    explained = record.lately("explained_variance")
    # Where episodes all go alike, there is nothing left to explain.
    alike = (record.lately("return_std") or 0) <= 0.02 * abs(record.lately("return") or 0)
    if explained is None or explained >= 0.1 or alike or _succeeds(record):
        return None
    return (
        f"The critic explains next to nothing of the returns (explained variance {explained:.2f}), "
        "so updates are mostly noise. If observations hide what decides the reward, try "
        'policy.body = "recurrent". Otherwise lower algorithm.discount.'
    )


def _diverged_values(record: Record) -> str | None:
    """No value can exceed the largest reward over 1 − discount."""
    value, scale = record.lately("q_value"), record.lately("reward_scale")
    discount = record.run.job.algorithm.settings.get("discount", 1)
    if value is None or scale is None or discount >= 1:
        return None
    most = record.known("step_reward_abs").max(initial=0) / (1 - discount)
    if abs(value) < _LARGE_VALUE or abs(value) * scale < 2 * most:
        return None
    return (
        f"The Q-values have diverged: they stand for a return of {value * scale:.3g}, where the "
        f"rewards allow about {most:.3g}. Lower algorithm.learning_rate, algorithm.tau or "
        "algorithm.updates_per_step."
    )


def _runaway_temperature(record: Record) -> str | None:
    temperature, first = record.lately("temperature") or 0, record.known("temperature")[:1].sum()
    if temperature <= max(1, first):
        return None
    return (
        f"The temperature has risen to {temperature:.3g}, so the entropy bonus drowns the task's "
        "reward. Lower algorithm.target_entropy, which is for each value of an action."
    )


def _idle_workers(record: Record) -> str | None:
    # The first iteration includes the workers' start.
    timings = {name: np.nan_to_num(values[1:]) for name, values in record.timings.items()}
    if not timings or (workers := timings["workers"]).max(initial=0) < 2:
        return None
    busy = sum(timings[phase].sum() for phase in WORKER_PHASES if phase in timings)
    if (waiting := 1 - busy / (timings["wall"] * workers).sum()) <= 0.5:
        return None
    if np.sum(timings.get("learner", 0)) > 0.5 * timings["wall"].sum():
        fewer = "updates_per_step" if record.lately("buffer_steps") else "epochs"
        cause = f"The learner is the limit: use fewer workers, or fewer algorithm.{fewer}."
    else:
        cause = (
            "An iteration has too little for them to do: use fewer workers, or raise "
            "rollout.lanes or rollout.episodes."
        )
    return f"The workers mostly wait, for {waiting:.0%} of their time. {cause}"
