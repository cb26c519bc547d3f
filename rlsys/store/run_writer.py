"""Writing a run folder: checkpoints, with the metric rows and messages since the one before."""

import json
import logging
import time
from dataclasses import replace
from math import isfinite
from typing import Any

from rlsys.core.data import Parameters
from rlsys.job.describe import as_toml
from rlsys.job.schema import Job
from rlsys.policies.policy import Policy
from rlsys.repro.promise import new_promise
from rlsys.store.checkpoint import Best, Checkpoint, Iteration, policy_to_bytes, state_to_bytes
from rlsys.store.history import BOARD, LOGS, METRICS, SERIES, due, file_name, joined, loss, span
from rlsys.store.ledger import Ledger
from rlsys.store.manifest import DamageError, Manifest
from rlsys.store.run import INPUTS
from rlsys.store.tensorboard import event_file

logger = logging.getLogger("rlsys")

# An older driver on an object store notices a newer one within this time, or an iteration.
_CLAIM_CHECK_S = 2.0


class Journal(logging.Handler):
    """Keeps the log's messages until a checkpoint stores them."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.events: list[dict[str, Any]] = []

    def emit(self, record: logging.LogRecord) -> None:
        fault = getattr(record, "fault", False)
        self.events.append({"time": record.created, "message": record.getMessage(), "fault": fault})


def first_manifest(content: dict[str, Any]) -> Manifest:
    lists: dict[str, Any] = {"checkpoints": [], "missing": []}
    return Manifest("run", {}, {**content, **lists, "best": None, "promise": new_promise()})


class RunWriter:
    def __init__(
        self,
        ledger: Ledger,
        manifest: Manifest,
        job: Job,
        policy: Policy,
        state: Checkpoint,
        inputs: dict[str, bytes],
        journal: Journal,
    ) -> None:
        """Continue from `manifest`, which is at `state`, adding the files of `inputs` to it."""
        self.state = state
        self.content = manifest.content
        self._ledger = ledger
        self._job = job
        self._policy = policy
        self._journal = journal
        self._unwritten = {f"{INPUTS}{name}": data for name, data in inputs.items()}
        if self.content.get("job") != job.model_dump():
            name = f"job-{ledger.tag}.toml" if "job" in self.content else "job.toml"
            self._unwritten[name] = as_toml(job).encode()
        self.content.update(job=job.model_dump(), job_folder=str(job.folder))
        self.content.setdefault("missing", [])
        #: The last commit.
        self._stored = Manifest("run", manifest.files, dict(manifest.content))
        self._metrics: list[dict[str, Any]] = []
        self._timings: list[dict[str, float]] = []
        self._best: Best | None = None
        self._commits = 0
        self._saved = self._claimed = time.monotonic()

    def record(self, iteration: Iteration) -> None:
        """Take note of an iteration, and checkpoint if it is time."""
        self.state = iteration.state
        self._metrics.append({key: _plain(value) for key, value in iteration.metrics.items()})
        timing = {key: _plain(value) for key, value in iteration.timing.items()}
        self._timings.append({**timing, "iteration": self.state.iteration})
        measured, best = iteration.measured, self.content["best"]
        if (
            measured
            and _plain(measured.score) is not None
            and (not best or measured.score >= best["score"])
        ):
            self._best = measured
            score = _plain(measured.score)
            self.content["best"] = {"iteration": measured.iteration, "score": score}
        now = time.monotonic()
        if now - self._saved >= self._job.runtime.checkpoint_every_s:
            self.checkpoint()
        elif now - self._claimed >= _CLAIM_CHECK_S:
            self._claimed = now
            self._ledger.require_newest()

    def checkpoint(self) -> None:
        """Store all that was recorded. If this fails, the last checkpoint stands."""
        same_end = self.content.get("ended") == self._stored.content.get("ended")
        if self._commits and same_end and not (self._metrics or self._journal.events):
            return
        self._join_history()
        content, state, tag = dict(self.content), self.state, self._ledger.tag
        new = dict(self._unwritten)
        kept = content["checkpoints"]
        if not kept or kept[-1]["iteration"] != state.iteration:
            learner = f"checkpoints/{state.iteration:08d}-{tag}.learner.safetensors"
            new[learner] = state_to_bytes(state)
            policy = self._add_policy(new, state.parameters, state.iteration, "policy")
            files_of = {"policy": policy, "learner": learner}
            kept = [*kept, {"iteration": state.iteration, "steps": state.steps, **files_of}]
        content["checkpoints"] = kept[-self._job.runtime.keep_checkpoints :]
        if self._best:
            # It has a name of its own, since another learner may have played that iteration.
            policy = self._add_policy(new, self._best.parameters, self._best.iteration, "best")
            content["best"] = {**content["best"], "policy": policy}
        if self._metrics:
            naming = int(self._timings[0]["iteration"]), state.iteration, tag, self._commits
            rows = (json.dumps(row) + "\n" for row in self._metrics)
            new[file_name(METRICS, *naming)] = "".join(rows).encode()
            new[file_name(BOARD, *naming)] = event_file(self._metrics)
        events = list(self._journal.events)
        if self._timings or events:
            log = {"timings": self._timings, "events": events}
            new[file_name(LOGS, 0, 0, tag, self._commits)] = json.dumps(log).encode()
        entries = [*content["checkpoints"], content["best"] or {}]
        wanted = {name for entry in entries for name in entry.values()}
        # Besides the job that the run began with, only the one in force is kept.
        pruned = ("checkpoints/", *(["job-"] if f"job-{tag}.toml" in new else []))
        files = {
            name: entry
            for name, entry in self._stored.files.items()
            if name in wanted or not name.startswith(pruned)
        }
        self._store(Manifest("run", files, content), new)
        self.content.update(content)
        self._unwritten, self._metrics, self._timings, self._best = {}, [], [], None
        del self._journal.events[: len(events)]
        self._ledger.tidy(self._stored)
        self._saved = self._claimed = time.monotonic()

    def _add_policy(
        self, files: dict[str, bytes], parameters: Parameters, iteration: int, kind: str
    ) -> str:
        name = f"checkpoints/{iteration:08d}-{self._ledger.tag}.{kind}.safetensors"
        if name not in self._stored.files:
            spec = replace(self._policy.spec, masked=self.state.masked)
            files[name] = policy_to_bytes(spec, self._policy.shapes, parameters)
        return name

    def _join_history(self) -> None:
        """This is a commit of its own, so that the manifest before a checkpoint's stays whole."""
        stored, new = self._stored, {}
        files = dict(stored.files)
        settled = min((kept["iteration"] for kept in stored.content["checkpoints"]), default=0)
        for series in SERIES:
            parts = {name: self._reread(name) for name in due(series, files, settled)}
            whole = {name: data for name, data in parts.items() if data is not None}
            for name in parts if len(whole) > 1 else parts.keys() - whole.keys():
                del files[name]
            if len(whole) > 1:
                first, last = span(min(whole))[0], span(max(whole))[1]
                name = file_name(series, first, last, self._ledger.tag, self._commits)
                new[name] = joined(series, list(whole.values()))
        if files != stored.files:
            self._store(Manifest("run", files, stored.content), new)
            self._ledger.tidy(self._stored)

    def _reread(self, name: str) -> bytes | None:
        try:
            return self._stored.read(self._ledger.folder, name)
        except DamageError:
            self._ledger.disown(name)
            self.content["missing"].append(loss(name))
            logger.warning(f"{self._ledger.folder}: {loss(name)}")
            return None

    def _store(self, manifest: Manifest, new: dict[str, bytes]) -> None:
        self._ledger.store(manifest, new)
        self._stored = manifest
        self._commits += 1


def _plain(number: Any) -> Any:
    """Return a number of Python's or NumPy's as JSON can hold it, with None if it isn't finite."""
    number = number.item() if hasattr(number, "item") else number
    return None if isinstance(number, float) and not isfinite(number) else number
