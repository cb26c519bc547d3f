"""From what lanes have played, on one worker or several, to a shard's batch, place and counts.

All sums are taken here, over the whole shard, so no bit depends on how the lanes were divided.
"""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rlsys.core.reduction import combine
from rlsys.envs.batch import LAST_RESORT, BatchEnv
from rlsys.policies.policy import Policy
from rlsys.sampling import info_sums
from rlsys.sampling.batch import Batch, pieces
from rlsys.sampling.guide import Guide, Stretch
from rlsys.sampling.places import Place, joined_rows, lane_scenario, steps_to_replay
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.sampling.stepping import Raised
from rlsys.sampling.task import Task
from rlsys.sampling.turns import without_gaps
from rlsys.sampling.witness import MOST_STEPS, Witness

_NO_REPLAY = (
    "an episode did not go the same way when its actions were played again, so new episodes were "
    "started in its place"
)


class Ending(NamedTuple):
    """The end of an episode, at step `t` of a row of the shard."""

    t: int
    row: int
    scenario: int
    #: Its return, its length, its success or else NaN, and whether it terminated.
    outcome: tuple[Any, ...]
    #: False if it was cut to stagger the lanes.
    whole: bool
    fault: str | None


class Segment(NamedTuple):
    """What some neighbouring rows of a shard have played."""

    #: Its log-probabilities, bonus and credit are still zero.
    batch: Batch
    logits: np.ndarray
    #: Those of the place after it.
    rows: dict[str, Any]
    #: Each episode's length before the segment, and its observation after it.
    began: np.ndarray
    observations: np.ndarray
    endings: list[Ending]
    #: The steps of agents that were waiting, or had left their games.
    idled: int
    masked: bool
    #: Whether rebuilding an episode failed.
    diverged: bool
    seconds: dict[str, float]
    #: For a `Sampler` of a feature's own.
    notes: Sequence[Any] = ()


def finish(
    segments: Sequence[Segment],
    before: Place,
    first_lane: int,
    task: Task,
    env: BatchEnv,
    policy: Policy,
    discount: float,
) -> tuple[Batch, Place, EpisodeStatistics]:
    """Join a shard's segments. `policy` has the weights that played them."""
    batches = [segment.batch for segment in segments]
    batch = (Batch.join(batches) if len(batches) > 1 else batches[0]).compact()
    logits = np.concatenate(np.hstack([segment.logits for segment in segments]))
    with np.errstate(all="ignore"):  # Steps that are not valid must be finite too.
        found = policy.distribution.log_probability(logits, np.concatenate(batch.samples))
    found = found if batch.valid.all() else np.nan_to_num(found, posinf=0, neginf=0)
    batch = replace(batch, log_probabilities=found.reshape(batch.at.shape))

    rows, actions = joined_rows([segment.rows for segment in segments]), None
    if not env.restorable:
        earlier = [] if before["actions"] is None else [before["actions"]]
        actions = np.concatenate([*earlier, batch.actions])
    place = before | {"segments": before["segments"] + 1, "actions": actions, "rows": rows}

    endings = sorted(ending for segment in segments for ending in segment.endings)
    whole = np.ones(batch.at.shape, bool)
    for ending in endings:
        whole[ending.t, ending.row] = ending.whole
    outcomes = [ending.outcome for ending in endings if ending.whole and not ending.fault]
    totals, sizes, won, terminated = np.array(outcomes).reshape(-1, 4).T
    counts: dict[str, float] = {
        "steps": whole.size - sum(segment.idled for segment in segments),
        "cut": int(((sizes == LAST_RESORT) & (terminated == 0)).sum()),
        "steps_to_replay": 0 if env.restorable else int(steps_to_replay(rows).sum()),
    }
    at_limit = batch.rewards[batch.truncated & whole & batch.valid]
    masked = any(segment.masked for segment in segments)
    alone = env.agents == 1 and env.divisible  # Only then can one episode be replayed by itself.
    rest = EpisodeStatistics(
        counts,
        seconds=combine([segment.seconds for segment in segments]),
        broken=_NO_REPLAY if any(segment.diverged for segment in segments) else None,
        witness=_witness(segments, place, first_lane, task, env) if alone else None,
    )
    statistics = [
        *(_dropped(ending) for ending in endings if ending.fault),
        EpisodeStatistics.of(totals, sizes, None if np.isnan(won).all() else won == 1),
        EpisodeStatistics.of_steps(batch.rewards[batch.valid], at_limit, masked),
        rest,
    ]
    began = np.concatenate([segment.began for segment in segments])
    if names := task.env_factory.log_info:
        statistics.append(info_sums.of_segment(names, batch, place, began, endings))
    if task.guide:
        statistics.append(_shape(task.guide, discount, batch, place, began, whole))
    if env.agents > 1 and (~batch.valid & ~batch.ended).any():
        batch = without_gaps(batch)
    return batch, place, combine(statistics)


def _dropped(ending: Ending) -> EpisodeStatistics:
    raised = isinstance(ending.fault, Raised)
    where = f"{ending.fault} at step {ending.outcome[1]} of scenario {ending.scenario}"
    counts = {"episodes": 1.0, "dropped": 1.0, "errors": float(raised)}
    return EpisodeStatistics(counts, fault=None if raised else where)


def _witness(
    segments: Sequence[Segment], place: Place, first_lane: int, task: Task, env: BatchEnv
) -> Witness | None:
    """Of the episodes whose actions the place holds, take the longest short one, if any is."""
    rows, actions = place["rows"], place["actions"]
    if (
        actions is None
        or not (lengths := rows["lengths"] * (rows["lengths"] <= len(actions))).any()
    ):
        return None
    row = int((lengths * (lengths <= max(MOST_STEPS, lengths[lengths > 0].min()))).argmax())
    seed = lane_scenario(task, first_lane + row, rows["episodes"][row]).reset_seed
    seen = [each for segment in segments for each in segment.observations][row].tobytes()
    taken = actions[-lengths[row] :, row].copy()
    horizon, options = task.rollout.horizon, rows["options"][row] if "options" in rows else None
    return Witness(seed, horizon or env.horizon, taken, rows["returns"][row], seen, options)


def _shape(
    guide: Guide, discount: float, batch: Batch, place: Place, began: np.ndarray, whole: np.ndarray
) -> EpisodeStatistics:
    """Fill in the bonus and the credit. The guide gets each episode's steps as a column."""
    started, index = perf_counter(), pieces(batch.ended, len(batch.ended))
    mask, ends = index >= 0, index.max(axis=0)

    def padded(steps: np.ndarray) -> np.ndarray:
        spread = steps.reshape(batch.ended.size, *steps.shape[2:])[index]
        spread[~mask] = 0
        return spread

    happened = padded(batch.info["events"]) if "events" in batch.info else None
    carry, firsts = None, np.flatnonzero(index[0] < len(began))
    if place["carry"] is not None:
        carry = np.zeros((len(ends), place["carry"].shape[1]))
        carry[firsts] = place["carry"] * (began > 0)[:, None]
    ended = (batch.ended & batch.valid & whole).ravel()[ends]
    stretch = Stretch(padded(batch.samples), happened, mask, padded(batch.rewards), ended, carry)
    shaping = guide.shape(stretch, discount)
    place["carry"] = shaping.carry[[*firsts[1:] - 1, -1]]
    for steps, spread in ((batch.bonus, shaping.bonus), (batch.credit, shaping.credit)):
        steps.flat[index[mask]] = spread[mask]
    return EpisodeStatistics(shaping.counts, seconds={"language": perf_counter() - started})
