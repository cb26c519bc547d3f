"""The names of a sweep's trials, and finding a trial that another version of rlsys named."""

import hashlib
import json
import logging
import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import rlsys
from rlsys.core.errors import InputError
from rlsys.job.load import differences, dotted
from rlsys.job.schema import Job
from rlsys.store.folder import Folder, below
from rlsys.store.run import Run

logger = logging.getLogger("rlsys")

TRIALS = "runs"
_MODEL = "language.model"


def trial_name(job: Job, model_hash: str | None) -> str:
    """Name a trial by what decides its results, so that a resumed sweep may have another grid."""
    settings = job.model_dump(exclude={"runtime"})
    if model_hash:
        settings["language"]["model"] = model_hash
    text = json.dumps(settings, sort_keys=True)
    return f"{hashlib.sha256(text.encode()).hexdigest()[:12]}-seed{job.seed}"


def model_hash(job: Job) -> str | None:
    """The reward model counts by its content, since its path changes with the project's."""
    model = job.language and job.language.model
    return hashlib.sha256(Path(model).read_bytes()).hexdigest() if model else None


class EarlierTrials:
    """Trials stored by another version, whose keys and defaults, and so whose names, differ."""

    def __init__(self, folder: Folder, known: Collection[str]) -> None:
        self._jobs: dict[str, Job] = {}
        self._indices: dict[frozenset[str], dict[str, list[str]]] = {}
        self._told: set[str] = set()
        for path in folder.names(TRIALS):
            if (name := path.removeprefix(f"{TRIALS}/")) not in known:
                with suppress(InputError):  # Not a run, or one that stored nothing.
                    run = Run.open(below(folder.location, path))
                    if run.made_by != rlsys.__version__:
                        self._jobs[name] = run.job

    def find(self, job: Job, stated: frozenset[str]) -> tuple[str, Job] | None:
        """Return the name and job of the trial that agrees with `job` in the stated keys."""
        if not self._jobs:
            return None
        if stated not in self._indices:
            self._indices[stated] = defaultdict(list)
            for name, stored in self._jobs.items():
                self._indices[stated][_view(stored, stated)].append(name)
        changes = {
            name: _changes(self._jobs[name], job)
            for name in self._indices[stated][_view(job, stated)]
            if _same_model(self._jobs[name], job)
        }
        if not changes:
            return None
        name = min(changes, key=lambda name: len(changes[name]))
        if untold := [text for text in changes[name] if text not in self._told]:
            self._told.update(untold)
            logger.warning(
                f"Settings that another version of rlsys began keep {', '.join(untold)}. Any "
                "others take today's defaults. State a key in the job to give all one value."
            )
        return name, self._jobs[name]


def _view(job: Job, stated: frozenset[str]) -> str:
    """Return the values that a user chose. Options have no defaults, so they all count."""
    chosen = tuple(f"{key}." for key in (*stated, "seed", "env.options"))
    values: dict[str, Any] = {
        key: value
        for key, value in dotted(job.model_dump(exclude={"runtime"}))
        if f"{key}.".startswith(chosen) and key != _MODEL
    }
    return json.dumps([values, job.language is None], sort_keys=True)


def _changes(stored: Job, job: Job) -> list[str]:
    return [
        f"{key} = {old!r} (now {new!r} by default)"
        for key, (old, new) in differences(stored, job).items()
        if key != _MODEL and not key.startswith("runtime.")
    ]


def _same_model(stored: Job, job: Job) -> bool:
    old, new = (each.language and each.language.model for each in (stored, job))
    if not old or not new:
        return not old and not new
    return old == new or os.path.relpath(old, stored.folder) == os.path.relpath(new, job.folder)
