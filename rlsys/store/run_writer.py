"""Writing a run folder: checkpoints, with the metric rows and messages since the one before."""

import json
import logging
import time
from functools import partial
from math import inf, isfinite
from typing import Any

from rlsys.core.data import Parameters
from rlsys.job.describe import as_toml
from rlsys.job.schema import Job
from rlsys.policies.policy import Policy
from rlsys.repro.promise import new_promise
from rlsys.store.checkpoint import Best, Checkpoint, Iteration, policies_to_bytes, state_to_bytes
from rlsys.store.history import LOGS, METRICS, SERIES, due, file_name, joined, loss, span
from rlsys.store.ledger import Ledger
from rlsys.store.manifest import DamageError, Manifest
from rlsys.store.run import INPUTS, files_of
from rlsys.store.tensorboard import events_after

logger = logging.getLogger("rlsys")

# An older driver on an object store notices a newer one within this time, or an iteration.
_CLAIM_CHECK_S = 2.0


class EventLog(logging.Handler):
    """Keeps the log's messages until a checkpoint stores them. It listens until it is closed."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.events: list[dict[str, Any]] = []
        # A library with a handler of its own would lose the warnings that Python prints by default.
        self._handlers = [self] if logger.hasHandlers() else [self, logging.lastResort or self]
        for handler in self._handlers:
            logger.addHandler(handler)

    def close(self) -> None:
        for handler in self._handlers:
            logger.removeHandler(handler)
        super().close()

    def emit(self, record: logging.LogRecord) -> None:
        fault = getattr(record, "fault", False)
        self.events.append({"time": record.created, "message": record.getMessage(), "fault": fault})


def first_manifest(init_from: dict[str, str] | None, learns: bool) -> Manifest:
    content: dict[str, Any] = {"init_from": init_from, "learns": learns, "promise": new_promise()}
    content |= {"checkpoints": [], "missing": [], "best": None, "ended": None, "code": None}
    return Manifest("run", {}, content | {"simulator_steps": 0})


class RunWriter:
    def __init__(
        self,
        ledger: Ledger,
        manifest: Manifest,
        job: Job,
        policies: dict[str, Policy],
        state: Checkpoint,
        inputs: dict[str, bytes],
        event_log: EventLog,
    ) -> None:
        """Continue from `manifest`, which is at `state`, adding the files of `inputs` to it."""
        self._state, self._recorded = state, state.iteration
        self.content = manifest.content
        self._ledger = ledger
        self._job = job
        self._policies = policies
        self._event_log = event_log
        self._unwritten = {f"{INPUTS}{name}": data for name, data in inputs.items()}
        if self.content.get("job") != job.model_dump():
            name = f"job-{ledger.tag}.toml" if "job" in self.content else "job.toml"
            self._unwritten[name] = as_toml(job).encode()
        self.content.update(job=job.model_dump(), job_folder=str(job.folder))
        #: The last commit.
        self._stored = Manifest("run", manifest.files, dict(manifest.content))
        #: The iterations since the last checkpoint, each with its policy if it is the best so far.
        self._unstored: list[tuple[dict[str, Any], dict[str, Any], Best | None]] = []
        self._best_score = self.content["best"]["score"] if self.content["best"] else -inf
        self._commits = 0
        self._saved = self._claimed = time.monotonic()

    def record(self, iteration: Iteration) -> bool:
        """Take note of an iteration, and say whether it is time for a checkpoint."""
        metrics = {key: _plain(value) for key, value in iteration.metrics.items()}
        timing = {key: _plain(value) for key, value in iteration.timing.items()}
        self._recorded, best = iteration.state.iteration, iteration.measured
        if best and (score := _plain(best.score)) is not None and score >= self._best_score:
            self._best_score = score
        else:
            best = None
        timing["iteration"] = self._recorded
        self._unstored.append((metrics, timing, best))
        self._ledger.live.add(metrics, timing)
        now = time.monotonic()
        if now - self._saved >= self._job.runtime.checkpoint_every_s:
            return True
        if now - self._claimed >= _CLAIM_CHECK_S:
            self._claimed = now
            self._ledger.require_newest()
        return False

    def checkpoint(self, state: Checkpoint) -> None:
        """Store a state, and what was recorded up to it. If this fails, the last one stands."""
        state = state if state.iteration <= self._recorded else self._state
        due = [each for each in self._unstored if each[1]["iteration"] <= state.iteration]
        same_end = self.content["ended"] == self._stored.content["ended"]
        if self._commits and same_end and not (due or self._event_log.events):
            return
        shown = self._ledger.live.hand_over(self._stored.files, state.iteration)
        self._join_history()
        self._ledger.adopt(shown)
        content, tag, new = dict(self.content), self._ledger.tag, dict(self._unwritten)
        metrics, timings = [each[0] for each in due], [each[1] for each in due]
        kept = content["checkpoints"]
        if not kept or kept[-1]["iteration"] != state.iteration:
            kept = [*kept, self._add_state(new, state)]
        content["checkpoints"] = kept[-self._job.runtime.keep_checkpoints :]
        if best := next((each[2] for each in reversed(due) if each[2]), None):
            # It has a name of its own, since another learner may have played that iteration.
            policy = self._add_policy(new, state, best.parameters, best.iteration, "best")
            score = _plain(best.score)
            content["best"] = {"iteration": best.iteration, "score": score, "policy": policy}
        if metrics:
            naming = timings[0]["iteration"], state.iteration, tag, self._commits
            rows = (json.dumps(row) + "\n" for row in metrics)
            new[file_name(METRICS, *naming)] = "".join(rows).encode()
            new |= events_after(self._stored.files, metrics, tag)
        events = list(self._event_log.events)
        if timings or events:
            log = {"timings": timings, "events": events}
            new[file_name(LOGS, 0, 0, tag, self._commits)] = json.dumps(log).encode()
        entries = [*content["checkpoints"], content["best"] or {}]
        wanted = {name for entry in entries for name in files_of(entry)}
        # Besides the job that the run began with, only the one in force is kept.
        pruned = ("checkpoints/", *(["job-"] if f"job-{tag}.toml" in new else []))
        files = {
            name: entry
            for name, entry in self._stored.files.items()
            if name in wanted or not name.startswith(pruned)
        }
        self._store(Manifest("run", files, content), new)
        self.content.update(content)
        # The driver need not hold what is stored.
        for chunk, name in kept[-1]["chunks"].items():
            state.chunks[chunk] = partial(self._read, name)
        self._state, self._unwritten = state, {}
        del self._unstored[: len(due)], self._event_log.events[: len(events)]
        self._ledger.tidy(self._stored)
        self._ledger.live.forget(shown)
        self._saved = self._claimed = time.monotonic()

    def _add_state(self, files: dict[str, bytes], state: Checkpoint) -> dict[str, Any]:
        """Add the files that are new, and return the checkpoint's entry in the manifest."""
        tag, earlier = self._ledger.tag, self.content["checkpoints"]
        stored = {k: name for entry in earlier for k, name in entry["chunks"].items()}
        chunks = {
            k: stored.get(k, f"checkpoints/chunk-{k[:32]}-{tag}.safetensors") for k in state.chunks
        }
        for chunk in chunks.keys() - stored.keys():
            data = state.chunks[chunk]
            files[chunks[chunk]] = data() if callable(data) else data
        learner = f"checkpoints/{state.iteration:08d}-{tag}.learner.safetensors"
        files[learner] = state_to_bytes(state)
        policy = self._add_policy(files, state, state.parameters, state.iteration, "policy")
        names = {"policy": policy, "learner": learner, "chunks": chunks}
        return {"iteration": state.iteration, "steps": state.steps, **names}

    def _add_policy(
        self,
        files: dict[str, bytes],
        state: Checkpoint,
        parameters: Parameters,
        iteration: int,
        kind: str,
    ) -> str:
        name = f"checkpoints/{iteration:08d}-{self._ledger.tag}.{kind}.safetensors"
        if name not in self._stored.files:
            files[name] = policies_to_bytes(self._policies, parameters, state.masked)
        return name

    def _read(self, name: str) -> bytes:
        return self._stored.read(self._ledger.folder, name)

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
            return self._read(name)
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
