"""The names of a sweep's trials, and which stored trial a job continues."""

import hashlib
import json
import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import rlsys
from rlsys.core.errors import InputError
from rlsys.job.changes import differences, require_same_results
from rlsys.job.load import dotted
from rlsys.job.schema import Job
from rlsys.store.finding import TRIALS
from rlsys.store.folder import Folder, below
from rlsys.store.run import Run

logger = logging.getLogger("rlsys")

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


class StoredTrials:
    """The trials in a sweep's folder. Each keeps its first name, even when it is extended.

    Args:
        extended: For each trial that was extended, the `trial_name`s of its later jobs.
        wanted: The `trial_name`s of the jobs that are asked for now.
    """

    def __init__(
        self, folder: Folder, extended: dict[str, list[str]], wanted: Collection[str]
    ) -> None:
        self._folder, self._extended = folder, extended
        self.names = {path.removeprefix(f"{TRIALS}/") for path in folder.names(TRIALS)}
        self._by_job = {extended.get(name, [name])[-1]: name for name in sorted(self.names)}
        #: The jobs of the trials whose names do not show them to be as they are wanted.
        self.jobs: dict[str, Job] = {}
        self._of_other_versions: set[str] = set()
        self._indices: dict[frozenset[str], dict[str, list[str]]] = {}
        self._told: set[str] = set()
        for name in sorted(self.names - {self._by_job.get(each) for each in wanted}):
            with suppress(InputError):  # Not a run, or one that stored nothing.
                run = Run.open(below(folder.location, f"{TRIALS}/{name}"))
                self.jobs[name] = run.job
                if run.made_by != rlsys.__version__:
                    self._of_other_versions.add(name)

    def of_another_version(self, job: Job, stated: frozenset[str]) -> tuple[str, Job] | None:
        """Return the name and job of the trial that agrees with `job` in the stated keys.

        Another version had other keys and defaults, and so gave the same job another name.
        """
        changes = {
            name: changed_keys(self.jobs[name], job)
            for name in self._agreeing(job, stated)
            if name in self._of_other_versions and _same_model(self.jobs[name], job)
        }
        if not changes:
            return None
        name = min(
            changes,
            key=lambda n: (len(changes[n]), self.jobs[n].steps > job.steps, -self.jobs[n].steps),
        )
        texts = [
            f"{key} = {old!r} (now {new!r} by default)"
            for key, (old, new) in changes[name].items()
            if key != "steps"
        ]
        if untold := [text for text in texts if text not in self._told]:
            self._told.update(untold)
            logger.warning(
                f"Settings that another version of rlsys began keep {', '.join(untold)}. Any "
                "others take today's defaults. State a key in the job to give all one value."
            )
        return name, self.jobs[name]

    def continued_by(self, job: Job, model: str | None, swept: frozenset[str]) -> str | None:
        """Return the trial that has this job, or else the longest that `--resume` can extend to it.

        A trial that differs in a swept key is another point of the grid, and keeps its own row.
        """
        if same := self._by_job.get(own := trial_name(job, model)):
            return same
        if own in self.names and own in self.jobs:  # Its name is taken, by its own extension.
            require_same_results(below(self._folder.name, f"{TRIALS}/{own}"), self.jobs[own], job)
            return own
        found = list(self._extensible(job, model, swept))
        return max(found, key=lambda name: self.jobs[name].steps, default=None)

    def _extensible(self, job: Job, model: str | None, swept: frozenset[str]) -> Iterator[str]:
        for name in self._agreeing(job, swept):
            stored = self.jobs[name]
            with suppress(InputError):
                require_same_results(self._folder, stored, job)
                # Only a name shows that the reward model's content is the same.
                if trial_name(stored, model) in (name, *self._extended.get(name, ())):
                    yield name

    def _agreeing(self, job: Job, keys: frozenset[str]) -> list[str]:
        if keys not in self._indices:
            self._indices[keys] = defaultdict(list)
            for name, stored in self.jobs.items():
                self._indices[keys][_view(stored, keys)].append(name)
        return self._indices[keys][_view(job, keys)] if self.jobs else []


def changed_keys(stored: Job, job: Job) -> dict[str, tuple[Any, Any]]:
    """Return both values of each key that differs, other than those of how a job is run."""
    return {
        key: values
        for key, values in differences(stored, job).items()
        if key != _MODEL and not key.startswith("runtime.")
    }


def is_under(key: str, keys: Collection[str]) -> bool:
    """Whether a dotted key is one of these, or lies in a table that is."""
    return f"{key}.".startswith(tuple(f"{each}." for each in keys))


def _view(job: Job, stated: frozenset[str]) -> str:
    """Return the values that a user chose. Options have no defaults, so they all count."""
    values: dict[str, Any] = {
        key: value
        for key, value in dotted(job.model_dump(exclude={"runtime"}))
        if is_under(key, (*stated, "seed", "env.options")) and key != _MODEL
    }
    return json.dumps([values, job.language is None], sort_keys=True)


def _same_model(stored: Job, job: Job) -> bool:
    old, new = (each.language and each.language.model for each in (stored, job))
    if not old or not new:
        return not old and not new
    return old == new or os.path.relpath(old, stored.folder) == os.path.relpath(new, job.folder)
