"""Reading a run folder."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

from rlsys.core.data import Parameters
from rlsys.core.errors import InputError
from rlsys.job.schema import Job, no_policy
from rlsys.migrations import stored_job
from rlsys.policies.spec import PolicySpec
from rlsys.store.checkpoint import Checkpoint, policies_from_bytes, state_from_bytes
from rlsys.store.folder import Folder
from rlsys.store.history import LOGS, METRICS, in_series, loss
from rlsys.store.manifest import DamageError, Manifest, latest

logger = logging.getLogger("rlsys")

INPUTS = "_inputs/"


def split_checkpoint(name: str | Path) -> tuple[str, str]:
    """Split RUN@best, RUN@last or RUN@120 into the folder and the checkpoint."""
    match = re.fullmatch(r"(.+)@(best|last|\d+)", str(name))
    return (match[1], match[2]) if match and not Path(name).exists() else (str(name), "last")


class Stored:
    """A run or a dataset, as one manifest describes it."""

    kind: ClassVar[str]

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.content = manifest.content
        #: Files that were read to be checked, each kept until it is first asked for.
        self.checked: dict[str, bytes] = {}

    @classmethod
    def open(cls, location: str | Path) -> Self:
        folder = Folder(location)
        return cls(folder, latest(folder, cls.kind))

    @cached_property
    def job(self) -> Job:
        return stored_job(self.content["job"], Path(self.content["job_folder"]))

    @property
    def platform(self) -> dict[str, str]:
        """The software and the processor that it began on."""
        return self.content["promise"]["platform"] or {}

    @property
    def made_by(self) -> str | None:
        """The version of rlsys that began it."""
        return self.platform.get("rlsys")

    def read(self, name: str) -> bytes:
        return self.checked.pop(name, None) or self.manifest.read(self.folder, name)

    def inputs(self, kind: str = "") -> dict[str, bytes]:
        """Return the files that the driver resolved once, or those in one folder of them."""
        prefix = f"{INPUTS}{kind}/" if kind else INPUTS
        names = [name for name in self.manifest.files if name.startswith(prefix)]
        return {name.removeprefix(prefix): self.read(name) for name in names}

    def input(self, name: str) -> bytes | None:
        return self.read(INPUTS + name) if INPUTS + name in self.manifest.files else None


class Run(Stored):
    kind = "run"

    def checkpoints(self) -> dict[int, str]:
        """Return the policy file of each kept checkpoint, by its iteration."""
        kept = [*filter(None, [self.content["best"]]), *self.content["checkpoints"]]
        return {entry["iteration"]: entry["policy"] for entry in kept}

    def iteration(self, which: str = "last") -> int:
        """Return that of the "last" checkpoint, the "best", or one that is named by its number."""
        last = self.content["checkpoints"][-1]
        named = {"last": last, "best": self.content["best"] or last}
        return named[which]["iteration"] if which in named else int(which)

    def steps(self, which: str = "last") -> int | None:
        """Return a checkpoint's steps. Where history is lost, they may be unknown."""
        iteration = self.iteration(which)
        for entry in filter(None, [*self.content["checkpoints"], self.content["best"]]):
            if entry["iteration"] == iteration and "steps" in entry:
                return entry["steps"]
        steps = {0: 0} | {row["iteration"]: row["steps"] for row in self.metrics()}
        if iteration not in steps and iteration == self.iteration():
            return self.state().steps
        return steps.get(iteration)

    def policy(self, which: str = "last") -> tuple[PolicySpec, Parameters]:
        """Of several, this is the first."""
        return next(iter(self.policies(which).values()))

    def policies(self, which: str = "last") -> dict[str, tuple[PolicySpec, Parameters]]:
        return policies_from_bytes(self.policy_file(which), self.job.folder)

    def policy_file(self, which: str) -> bytes:
        if not self.learns:
            raise no_policy(self.folder)
        kept, iteration = self.checkpoints(), self.iteration(which)
        if iteration not in kept:
            raise InputError(
                f"{self.folder} keeps no checkpoint of iteration {iteration}. Choose from: last, "
                f"best, {', '.join(map(str, sorted(kept)))}."
            )
        # Another learner than the checkpoint's may have played the best iteration.
        best = which == "best" and self.content["best"]
        return self.read(best["policy"] if best else kept[iteration])

    def specs(self) -> list[PolicySpec]:
        data = self.read(self.content["checkpoints"][-1]["policy"])
        return [spec for spec, _ in policies_from_bytes(data, self.job.folder).values()]

    @property
    def learns(self) -> bool:
        """Whether its algorithm trains the policy at all."""
        return self.content["learns"]

    @property
    def maximises(self) -> bool:
        """Whether training's returns are expected to rise."""
        return self.content["maximises"]

    def state(self, position: int = -1) -> Checkpoint:
        entry = self.content["checkpoints"][position]
        state = state_from_bytes(self.read(entry["learner"]), self.job.algorithm.name)
        state.chunks.update({k: partial(self.read, v) for k, v in entry["chunks"].items()})
        return state

    def metrics(self) -> list[dict[str, Any]]:
        """Return one row for each iteration. Nothing in them depends on the clock."""
        return [json.loads(line) for data in self._history(METRICS) for line in data.splitlines()]

    def timings(self) -> list[dict[str, float]]:
        """Return a row for each iteration, from the last time that it was played."""
        rows = {row["iteration"]: row for row in self._logged("timings")}
        last = self.iteration()
        return [rows[iteration] for iteration in sorted(rows) if iteration <= last]

    def newest_first(self, series: str) -> Iterator[dict[str, Any]]:
        """Yield the rows of metrics or of timings backwards, and read only the files that takes."""
        for name in reversed(in_series(series, self.manifest.files)):
            try:
                data = self.read(name)
            except DamageError:
                return
            if series == LOGS:
                yield from reversed(json.loads(data)["timings"])
            else:
                yield from map(json.loads, reversed(data.splitlines()))

    def events(self) -> list[dict[str, Any]]:
        """Return the messages of the run's drivers. A fault has "fault" true."""
        return self._logged("events")

    @property
    def missing(self) -> list[str]:
        """Sentences on the history that is known to be lost, which reading it may add to."""
        return self.content["missing"]

    def _logged(self, key: str) -> list[Any]:
        return [row for data in self._history(LOGS) for row in json.loads(data)[key]]

    def _history(self, series: str) -> list[bytes]:
        """Read a series' whole files, and say what the others held."""
        listing = self.manifest
        found: dict[str, bytes] = {}
        while True:
            names = in_series(series, listing.files)
            for name in set(names) - found.keys():
                with suppress(DamageError):
                    found[name] = listing.read(self.folder, name)
            if not (lacking := set(names) - found.keys()):
                break
            # A driver at work may have joined them with others since the run was opened.
            newest = latest(self.folder)
            if lacking <= newest.files.keys():
                break
            listing = newest
        for lost in filter(None, map(loss, sorted(lacking))):
            if lost not in self.missing:
                self.missing.append(lost)
                logger.warning(f"{self.folder}: {lost}")
        return [found[name] for name in names if name in found]


def files_of(entry: dict[str, Any]) -> set[str]:
    """Return the files of a checkpoint, or of the best policy, as a manifest lists it."""
    return {entry[key] for key in ("policy", "learner") if key in entry} | {
        *entry.get("chunks", {}).values()
    }
