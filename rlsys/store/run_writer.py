"""Writing a run folder: checkpoints, with the metric rows and messages since the one before."""

import json
import logging
import time
from typing import Any

from rlsys.job.describe import as_toml
from rlsys.job.schema import Job
from rlsys.policies.policy import Policy
from rlsys.policies.spec import Parameters
from rlsys.store.checkpoint import Best, Iteration, State, policy_to_bytes, state_to_bytes
from rlsys.store.ledger import Ledger
from rlsys.store.manifest import Manifest
from rlsys.store.promise import new_promise
from rlsys.store.run import INPUTS
from rlsys.store.tensorboard import event_file

_FOLDERS = ("checkpoints", "metrics", "logs", "tensorboard")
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
    lists: dict[str, Any] = {"checkpoints": [], "metrics": [], "logs": []}
    return Manifest("run", {}, {**content, **lists, "best": None, "promise": new_promise()})


class RunWriter:
    def __init__(
        self,
        ledger: Ledger,
        manifest: Manifest,
        job: Job,
        policy: Policy,
        state: State,
        inputs: dict[str, bytes],
        journal: Journal,
    ) -> None:
        """Continue from `manifest`, which is at `state`, adding the files of `inputs` to it."""
        self.state = state
        self.content = manifest.content
        self._ledger = ledger
        self._files = manifest.files
        self._job = job
        self._policy = policy
        self._journal = journal
        self._unwritten = {f"{INPUTS}{name}": data for name, data in inputs.items()}
        if self.content.get("job") != job.model_dump():
            name = f"job-{ledger.tag}.toml" if "job" in self.content else "job.toml"
            self._unwritten[name] = as_toml(job).encode()
        self.content.update(job=job.model_dump(), job_folder=str(job.folder))
        self._metrics: list[dict[str, Any]] = []
        self._timings: list[dict[str, float]] = []
        self._best: Best | None = None
        self._stored: set[str] | None = None
        self._commits = 0
        self._saved = self._claimed = time.monotonic()

    def record(self, iteration: Iteration) -> None:
        """Take note of an iteration, and checkpoint if it is time."""
        self.state = iteration.state
        self._metrics.append(iteration.metrics)
        self._timings.append({"iteration": self.state.iteration, **iteration.timing})
        measured, best = iteration.measured, self.content["best"]
        if (
            measured
            and measured.score is not None
            and (not best or measured.score >= best["score"])
        ):
            self._best = measured
            self.content["best"] = {"iteration": measured.iteration, "score": measured.score}
        now = time.monotonic()
        if now - self._saved >= self._job.runtime.checkpoint_every_s:
            self.checkpoint()
        elif now - self._claimed >= _CLAIM_CHECK_S:
            self._claimed = now
            self._ledger.require_newest()

    def checkpoint(self) -> None:
        """Store all that was recorded. If this fails, the last checkpoint stands."""
        if self._commits and not (self._metrics or self._journal.events):
            return
        self._ledger.require_newest()
        content, state, tag = dict(self.content), self.state, self._ledger.tag
        new = dict(self._unwritten)
        kept = content["checkpoints"]
        if not kept or kept[-1]["iteration"] != state.iteration:
            learner = f"checkpoints/{state.iteration:08d}-{tag}.learner.safetensors"
            new[learner] = state_to_bytes(state)
            policy = self._add_policy(new, state.parameters, state.iteration)
            kept = [*kept, {"iteration": state.iteration, "policy": policy, "learner": learner}]
        content["checkpoints"] = kept[-self._job.runtime.keep_checkpoints :]
        if self._best:
            policy = self._add_policy(new, self._best.parameters, self._best.iteration)
            content["best"] = {**content["best"], "policy": policy}
        if self._metrics:
            span = f"{self._metrics[0]['iteration']:08d}-{state.iteration:08d}-{tag}"
            content["metrics"] = [*content["metrics"], f"metrics/{span}.jsonl"]
            rows = (json.dumps(row) + "\n" for row in self._metrics)
            new[content["metrics"][-1]] = "".join(rows).encode()
            new[f"tensorboard/events.out.tfevents.{span}"] = event_file(self._metrics)
        events = list(self._journal.events)
        if self._timings or events:
            content["logs"] = [*content["logs"], f"logs/{tag}-{self._commits:08d}.json"]
            log = {"timings": self._timings, "events": events}
            new[content["logs"][-1]] = json.dumps(log).encode()
        self._commit(content, new)
        self._unwritten, self._metrics, self._timings, self._best = {}, [], [], None
        del self._journal.events[: len(events)]
        self._saved = self._claimed = time.monotonic()

    def _add_policy(self, files: dict[str, bytes], parameters: Parameters, iteration: int) -> str:
        name = f"checkpoints/{iteration:08d}-{self._ledger.tag}.policy.safetensors"
        if name not in self._files:
            files[name] = policy_to_bytes(self._policy.spec, self._policy.shapes, parameters)
        return name

    def _commit(self, content: dict[str, Any], new: dict[str, bytes]) -> None:
        folder = self._ledger.folder
        if self._stored is None:
            # Whatever a crash left behind is deleted with the first commit.
            self._stored = {
                name for under in _FOLDERS for name in folder.names(under, recursive=True)
            }
        files = self._files | {name: folder.write(name, data) for name, data in new.items()}
        entries = [*content["checkpoints"], content["best"] or {}]
        wanted = {name for entry in entries for name in entry.values()}
        files = {k: v for k, v in files.items() if k in wanted or not k.startswith("checkpoints/")}
        self._ledger.commit(Manifest("run", files, content), self._job.runtime.keep_checkpoints)
        self._ledger.discard(self._stored - files.keys())
        self._files, self._stored = files, set(files)
        self.content.update(content)
        self._commits += 1
