"""`rlsys explore`."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlsys.commands.train import carry_out
from rlsys.envs.actions import Actions
from rlsys.exploring.archive import WON
from rlsys.exploring.exploration import Exploration
from rlsys.exploring.stored import archive_of
from rlsys.job.load import load_job
from rlsys.job.schema import Job, RolloutConfig
from rlsys.store.run import Run

logger = logging.getLogger("rlsys")

_NO_REPLAY = (
    "The best route earns another return when it is played from the start, so the environment's "
    "saved states leave something out. If its save() is your own, add what is missing."
)
# What a job that was written for training has, and exploring has no use for.
_UNTRAINED = {"language": None, "route": None, "rollout.lag": 0, "stop_at_return": None}
_UNTRAINED |= {"evaluation.every": 0, "rollout.episodes": RolloutConfig().episodes}
_UNTRAINED |= {"env.curriculum": None, "distillation": None}


def explore(
    job: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    address: str | None = None,
    on_iteration: Callable[[Job, dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Explore a job's environment, and return what `--json` prints. The arguments are `train`'s."""
    loaded = exploring(job, overrides)
    given: Any = {"workers": workers, "out": out, "resume": resume, "address": address}
    result = carry_out("explore", job, overrides, loaded, on_iteration, **given)
    run = Run.open(result.run if out is None else out)
    archive, actions = archive_of(run), Actions(run.specs()[0].action_space)
    assert archive is not None
    deed = archive.default_deed
    moves = actions.moves(archive.route(deed).astype(actions.dtype)) if deed else []
    if deed and archive.first_save and not Exploration.of(run, archive).replays(deed):
        logger.warning(_NO_REPLAY)
        result.warnings.append(_NO_REPLAY)
    return {
        "run": result.run,
        "steps": result.steps,
        "cells": archive.cells,
        "areas": archive.areas,
        "best_return": archive.deeds[deed].score if deed else 0.0,
        "success": deed == WON,
        "best_actions": _plain(moves),
        "reset_seed": archive.seed,
        "deeds": [
            {"deed": deed, "steps": path.length, "return": path.score}
            for deed, path in archive.by_length()
        ],
        "digest": result.digest,
        "reproducible": result.reproducible,
        "warnings": result.warnings,
    }


def exploring(job: str | Path, overrides: Mapping[str, Any] | None) -> Job:
    """Load a job as one of exploring, whichever algorithm it was written for."""
    written = load_job(job, overrides).algorithm.name
    own = {} if written == "explore" else _UNTRAINED
    loaded = load_job(job, {**(overrides or {}), **own, "algorithm.name": "explore"})
    if not written:
        loaded._inherited = frozenset()
    return loaded


def _plain(action: Any) -> Any:
    if isinstance(action, dict):
        return {key: _plain(part) for key, part in action.items()}
    if isinstance(action, list | tuple):
        return list(map(_plain, action))
    return np.asarray(action).tolist()
