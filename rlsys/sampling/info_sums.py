"""`env.log_info`: the sums of entries of `info` over the training episodes that have ended."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlsys.job.env import info_metric
from rlsys.sampling.batch import Batch
from rlsys.sampling.places import Place
from rlsys.sampling.rollout import Rollout
from rlsys.sampling.statistics import EpisodeStatistics


def of_episodes(names: Sequence[str], kept: Rollout) -> EpisodeStatistics:
    found = (name for name in names if name in kept.info)
    return EpisodeStatistics({info_metric(name): float(kept.info[name].sum()) for name in found})


def of_segment(
    names: Sequence[str], batch: Batch, place: Place, began: np.ndarray, endings: Sequence[Any]
) -> EpisodeStatistics:
    """The place keeps the sums so far of the episodes that go on.

    Args:
        began: Each row's episode's length before the segment.
    """
    nothing = np.zeros(batch.at.shape)
    steps = np.stack([batch.info.get(name, nothing) for name in names], -1).astype(float)
    steps[~batch.valid] = 0
    running = np.where((began > 0)[:, None], place.get("info_sums", np.zeros(len(names))), 0)
    for step, ended in zip(steps, batch.ended, strict=True):
        step += running
        running = np.where(ended[:, None], 0, step)
    place["info_sums"] = running
    kept = (steps[each.t, each.row] for each in endings if each.whole and not each.fault)
    totals = sum(kept, np.zeros(len(names)))
    return EpisodeStatistics(dict(zip(map(info_metric, names), totals.tolist(), strict=True)))
