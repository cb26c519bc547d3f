"""Andrew Ng's three checks for a policy that behaves badly while an expert does well."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from rlsys.analysis.evidence import reward_terms, where_they_part
from rlsys.analysis.sources import EpisodeSource
from rlsys.core.errors import InputError, suggest
from rlsys.core.intervals import paired_interval, unpaired_interval
from rlsys.sampling.episodes import Episodes

ALPHA = 0.05
#: The default margin, as a share of the size of the expert's score.
MARGIN = 0.1
REWARD = "reward"
_FIRST_LOOK = 32

_ADVICE = {
    "healthy": "The policy does as well as the expert in the real environment.",
    "simulator": "The policy does well in the simulator only. Model what is missing where the "
    "trajectories part, or randomise it in training.",
    "reward": "The policy earns more training reward than the expert while doing worse. Change "
    "the reward, or lengthen rollout.horizon, until the expert's behaviour scores higher.",
    "algorithm": "The expert earns at least the policy's training reward, so training has not "
    "found the optimum. Raise steps, tune the learning rate, enlarge the policy, or try "
    "another algorithm.name.",
    "inconclusive": "The intervals did not decide. Raise --max-scenarios or --margin, or give "
    "more logs.",
}


class Pair(NamedTuple):
    policy: EpisodeSource
    expert: EpisodeSource


@dataclass(frozen=True)
class Question:
    real: Pair
    simulator: Pair
    #: Episodes as long as those of training, whose return is the training reward.
    training: Pair
    measure: str | None = None
    aggregate: Literal["sum", "mean"] | None = None
    margin: float | None = None
    max_scenarios: int = 1024
    observation_names: Sequence[str] = ()


def looks(limit: int) -> list[int]:
    """Return the counts of scenarios at which intervals are looked at. Each doubles the last."""
    doubling = (_FIRST_LOOK << k for k in range(limit.bit_length()))
    return [*(count for count in doubling if count < limit), limit]


def diagnose(question: Question) -> dict[str, Any]:
    counts = looks(question.max_scenarios)
    first = [source.episodes(counts[0]) for source in (question.real.expert, question.real.policy)]
    measure = question.measure or ("is_success" if any(e.success_rate for e in first) else REWARD)
    _require_measure(measure, first)
    aggregate = question.aggregate or _aggregate(measure, first)

    def score(episodes: Episodes) -> np.ndarray:
        totals = _totals(measure, episodes)
        return totals / episodes.lengths if aggregate == "mean" else totals

    def does_well(name: str, pair: Pair) -> dict[str, Any]:
        margin = question.margin
        if margin is None:
            margin = MARGIN * abs(float(score(pair.expert.episodes(counts[0])).mean()))
        return {"check": name, "margin": margin, **_decide(pair, score, -margin, counts, ties=True)}

    checks = [does_well("does well in the real environment", question.real)]
    verdict = "healthy"
    evidence: dict[str, Any] = {}
    if checks[-1]["holds"] is False:
        checks.append(does_well("does well in the simulator", question.simulator))
        verdict = "simulator"
    if checks[-1]["holds"] is False:
        outcome = _decide(
            question.training, lambda episodes: episodes.returns, 0, counts, ties=False
        )
        checks.append({"check": "earns more training reward", "margin": 0.0, **outcome})
        verdict = "reward" if outcome["holds"] else "algorithm"
    if checks[-1]["holds"] is None:
        verdict = "inconclusive"
    if verdict == "simulator":
        traces = question.simulator.policy.traces(), question.real.policy.traces()
        evidence["parting"] = where_they_part(*traces, question.observation_names)
    if verdict == "reward":
        evidence["terms"] = reward_terms(*(source.episodes(0) for source in question.training))
    how = {"measure": measure, "aggregate": aggregate}
    return {"verdict": verdict, "advice": _ADVICE[verdict], **how, "checks": checks, **evidence}


def _decide(
    pair: Pair,
    score: Callable[[Episodes], np.ndarray],
    bar: float,
    counts: list[int],
    *,
    ties: bool,
) -> dict[str, Any]:
    """Add scenarios until the policy's score less the expert's is shown above or below the bar.

    Bonferroni's correction covers all three checks, at every one of the `counts`.
    """
    alpha = ALPHA / (3 * len(counts))
    for count in counts:
        policy, expert = (source.episodes(count) for source in pair)
        ours, theirs = score(policy), score(expert)
        seeds, in_ours, in_theirs = np.intersect1d(
            policy.scenarios, expert.scenarios, return_indices=True
        )
        paired = bool(len(seeds) >= max(2, 0.9 * min(len(ours), len(theirs))) and seeds[0] >= 0)
        if paired:
            ours, theirs = ours[in_ours], theirs[in_theirs]
        interval = (paired_interval if paired else unpaired_interval)(ours, theirs, alpha)
        assert interval  # Logs and evaluations have two episodes at least.
        low, high = interval
        above, below = (low >= bar, high < bar) if ties else (low > bar, high <= bar)
        if above or below:
            break
    return {
        "holds": above if above or below else None,
        "policy": float(ours.mean()),
        "expert": float(theirs.mean()),
        "interval": (low, high),
        "scenarios": min(len(ours), len(theirs)),
        "paired": paired,
    }


def _totals(measure: str, episodes: Episodes) -> np.ndarray:
    absent = episodes.returns if measure == REWARD else np.zeros(len(episodes.returns))
    totals = episodes.totals.get(measure, absent)
    if not np.isfinite(totals).all():
        raise InputError(f"The measure {measure!r} is not always finite. Fix it, or use another.")
    return totals


def _aggregate(measure: str, samples: Sequence[Episodes]) -> str:
    """A sum of costs would favour ending early, as by a crash, so costs are averaged."""
    costs = measure != REWARD and any(_totals(measure, e).mean() < 0 for e in samples)
    return "mean" if costs else "sum"


def _require_measure(measure: str, samples: Sequence[Episodes]) -> None:
    known = {REWARD, *(key for episodes in samples for key in episodes.totals)}
    if measure not in known:
        raise InputError(
            f"The measure {measure!r} is no entry of the environment's info. "
            + suggest(measure, known)
        )
