"""Which trials a sweep has: new ones, stored ones, and stored ones that it extends."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlsys.commands.stored_trials import (
    StoredTrials,
    changed_keys,
    is_under,
    model_hash,
    trial_name,
)
from rlsys.commands.sweep_trial import Trial
from rlsys.core.errors import InputError
from rlsys.job.changes import described
from rlsys.job.load import dotted, with_overrides
from rlsys.job.schema import Job
from rlsys.migrations import stored_job
from rlsys.store.finding import TRIALS
from rlsys.store.folder import Folder, below
from rlsys.training.catalog import settled

logger = logging.getLogger("rlsys")


@dataclass(frozen=True)
class GridPoint:
    """One point of the grid: its columns in the table, and what it changes in the job."""

    labels: Mapping[str, Any]
    overrides: Mapping[str, Any]


def plan_trials(
    folder: Folder,
    content: dict[str, Any],
    base: Job,
    cells: Sequence[GridPoint],
    jobs: Sequence[Job],
    seeds: int,
) -> list[tuple[GridPoint, Trial]]:
    """Return each cell's trials, under the names and with the jobs that they were stored with.

    Args:
        content: That of the sweep's manifest, in which extended trials are marked as not done.
    """

    def seeded(job: Job) -> list[Job]:
        return [with_overrides(job, {"seed": job.seed + offset}) for offset in range(seeds)]

    stated = {key for key, _ in dotted(base.model_dump(exclude_unset=True))}
    models, each_seed = list(map(model_hash, jobs)), list(map(seeded, jobs))
    wanted = {trial_name(one, m) for m, own in zip(models, each_seed, strict=True) for one in own}
    stored = StoredTrials(folder, content["extended"], wanted)
    planned = []
    for cell, job, model, own in zip(cells, jobs, models, each_seed, strict=True):
        swept = frozenset(cell.overrides)
        keys = swept | (stated - {"steps"})
        found = {one.seed: old for one in own if (old := stored.of_another_version(one, keys))}
        if found:
            # The seeds of a setting are summarised together, so they all take the stored job.
            ours = {"seed", "runtime", *({"steps"} & stated)}
            tables = found[min(found)][1].model_dump() | job.model_dump(include=ours)
            if job.language:
                tables["language"]["model"] = job.language.model
            own = seeded(settled(stored_job(tables, job.folder)))
        for one in own:
            old = found.get(one.seed)
            name = old[0] if old and old[1].steps <= one.steps else None
            name = name or stored.continued_by(one, model, swept) or trial_name(one, model)
            planned.append((cell, Trial(name, one, below(folder.location, f"{TRIALS}/{name}"))))
            if name in stored.jobs and _goes_further(stored.jobs[name], one, bool(old)):
                content["extended"].setdefault(name, []).append(trial_name(one, model))
                content["done"].pop(name, None)
    _account_for_the_rest(folder, stored, content["done"], planned, stated)
    return planned


def _goes_further(stored: Job, job: Job, of_another_version: bool) -> bool:
    return stored.steps < job.steps if of_another_version else bool(changed_keys(stored, job))


def _account_for_the_rest(
    folder: Folder,
    stored: StoredTrials,
    done: Mapping[str, Mapping[str, Any]],
    planned: Sequence[tuple[GridPoint, Trial]],
    stated: set[str],
) -> None:
    """Refuse a changed job that would begin all over, and tell of any stored trial left out."""
    names = {trial.name for _, trial in planned}
    known = {*stored.jobs, *done}
    left = sorted(name for name in known - names if "error" not in done.get(name, {}))
    if not left:
        return
    new, (cell, first) = names - stored.names - done.keys(), planned[0]
    changes = [
        [
            described(stored.jobs[name], key, old, now)
            for key, (old, now) in changed_keys(stored.jobs[name], first.job).items()
            if is_under(key, stated | {"steps"}) and not is_under(key, [*cell.overrides, "seed"])
        ]
        for name in left
        if name in stored.jobs
    ]
    if new == names and (nearest := min(changes, key=len, default=None)):
        raise InputError(
            f"Cannot resume {folder}: with {', '.join(nearest[:6])}, every trial would train from "
            "the start. Undo that, give the key by --grid to compare its values, or choose a new "
            "--out."
        )
    logger.warning(
        f"{len(left):,} stored trial(s) of {folder} are not among these settings and seeds. Their "
        "runs stay, and their rows move to the result's earlier_rows. "
        f"{len(new):,} new trial(s) train from the start."
    )
