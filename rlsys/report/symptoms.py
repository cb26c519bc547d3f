"""What looks wrong in a run, in plain words. Each symptom is None where there is no sign of it."""

from contextlib import suppress
from math import exp

import numpy as np

from rlsys.core.errors import InputError, RunError
from rlsys.envs.actions import Actions
from rlsys.report.curves import Record

#: Nothing is said of a run with fewer iterations, in which all is still unsettled.
FEWEST_ITERATIONS = 10
WORKER_PHASES = ("simulator", "policy", "gradient", "language")


def symptoms(record: Record) -> list[str]:
    if record.total("iteration") < FEWEST_ITERATIONS:
        return []
    checks = _no_signal, _no_progress, _collapsed_entropy, _useless_value, _idle_workers
    return list(filter(None, (check(record) for check in checks)))


def _succeeds(record: Record) -> bool:
    return (record.lately("success_rate") or 0) >= 0.9


def _no_signal(record: Record) -> str | None:
    returns = record.known("return")
    if not len(returns):
        return "No episode has ended. Limit episodes with env.options.max_episode_steps."
    if np.ptp(returns) or record.known("return_std").any() or _succeeds(record):
        return None
    return (
        f"Every episode returned {returns[0]:.4g}, so the task's reward tells no action from "
        "another. If the goal is never reached by chance, start from demonstrations or reward "
        "progress towards it."
    )


def _no_progress(record: Record) -> str | None:
    returns = record.known("return")
    if len(returns) < FEWEST_ITERATIONS or not np.ptp(returns):
        return None
    # The first fifth is left out of the peak, since the episodes that end first are not typical.
    fifths = np.array_split(returns, 5)
    first, last, best = fifths[0], fifths[-1], max(fifths[1:], key=np.mean)
    luck = 4 * np.sqrt((best.var() + last.var()) / len(last))
    gained, lost = best.mean() - first.mean(), best.mean() - last.mean()
    if lost > max(luck, gained / 3, 0.1 * abs(best.mean())):
        return (
            f"The return fell from {best.mean():.4g} to {last.mean():.4g}. Use RUN@best, and try a "
            "lower algorithm.learning_rate or set algorithm.decay_steps."
        )
    if gained <= 0 and not (_succeeds(record) or record.run.content.get("init_from")):
        return (
            f"The return has not risen: it was {first.mean():.4g} at first, and is "
            f"{last.mean():.4g} now. Train for longer, or ask `rlsys diagnose` why."
        )
    return None


def _collapsed_entropy(record: Record) -> str | None:
    entropy, actions = record.lately("entropy"), None
    with suppress(InputError, RunError):  # A damaged checkpoint takes nothing else from the page.
        actions = Actions(record.run.policy()[0].action_space)
    if entropy is None or actions is None or _succeeds(record):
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


def _useless_value(record: Record) -> str | None:
    explained = record.lately("explained_variance")
    # Where episodes all go alike, there is nothing left to explain.
    alike = (record.lately("return_std") or 0) <= 0.02 * abs(record.lately("return") or 0)
    if explained is None or explained >= 0.1 or alike or _succeeds(record):
        return None
    return (
        f"The value explains next to nothing of the returns (explained variance {explained:.2f}), "
        "so updates are mostly noise. If observations hide what decides the reward, try "
        'policy.body = "recurrent". Otherwise lower algorithm.discount.'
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
        cause = "The learner is the limit: use fewer workers, or fewer algorithm.epochs."
    else:
        cause = (
            "An iteration has too little for them to do: use fewer workers, or raise "
            "rollout.lanes or rollout.episodes."
        )
    return f"The workers mostly wait, for {waiting:.0%} of their time. {cause}"
