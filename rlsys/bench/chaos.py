"""Random faults in one run, whose digest must still be that of the undisturbed run."""

import contextlib
import json
import logging
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from rlsys.bench.speed import hardware
from rlsys.core.errors import RunError
from rlsys.job.describe import as_settings
from rlsys.job.load import load_job
from rlsys.store.manifest import MANIFESTS
from rlsys.store.results import stamped
from rlsys.store.run import Run

logger = logging.getLogger("rlsys")

_ODDS = {"killed worker": 60, "frozen worker": 15, "killed learner": 21, "killed driver": 4}
_RUNTIME = {
    "runtime.checkpoint_every_s": 0.3,
    "runtime.shard_timeout_s": 3,
    "runtime.max_attempts": 20,
}
_PATIENCE_S = 180


def run_chaos(
    name: str, overrides: Mapping[str, Any], *, faults: int, workers: int
) -> dict[str, Any]:
    """Train until the given number of faults have struck, then train as far again without any."""
    rng = random.Random(load_job(name, overrides).seed)
    struck: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="rlsys-chaos-") as scratch:
        settings = {**_RUNTIME, **overrides}
        faulty = _Driver(name, {**settings, "steps": 2**62}, Path(scratch, "faulty"), workers)
        started = time.monotonic()
        try:
            for count in range(1, faults + 1):
                (fault,) = rng.choices(list(_ODDS), list(_ODDS.values()))
                faulty.await_progress()
                time.sleep(rng.uniform(0, 0.2))
                faulty.strike(fault, rng)
                struck[fault] += 1
                if count % 10 == 0:
                    logger.info(f"{count} of {faults} faults.")
            faulty.await_progress()
        finally:
            faulty.stop()
        faulty_s = time.monotonic() - started
        state = Run.open(faulty.out).state()
        started = time.monotonic()
        clean = _Driver(name, {**settings, "steps": state.steps}, Path(scratch, "clean"), workers)
        undisturbed = json.loads(clean.process.communicate()[0])["digest"]
        undisturbed_s = time.monotonic() - started
    digest = state.parameters.digest()
    outcome = {
        "digest": digest,
        "undisturbed_digest": undisturbed,
        "same_digest": digest == undisturbed,
    }
    times = {
        "seconds": faulty_s,
        "undisturbed_seconds": undisturbed_s,
        "lost_per_fault_s": (faulty_s - undisturbed_s) / faults,
    }
    counts = {
        "job": name,
        "faults": dict(struck),
        "steps": state.steps,
        "iterations": state.iteration,
    }
    return stamped("chaos", {**hardware(workers), **counts, **outcome, **times})


class _Driver:
    """`rlsys train` in a process of its own. Faults strike only that process and its children."""

    def __init__(self, name: str, settings: Mapping[str, Any], out: Path, workers: int) -> None:
        self.out = out
        self._command = [sys.executable, "-m", "rlsys", "train", name, *as_settings(settings)]
        self._command += ["--out", str(out), "--resume", "--workers", str(workers), "--json"]
        self._log = out.with_suffix(".log")
        self._frozen: list[psutil.Process] = []
        self._start()

    def await_progress(self) -> None:
        before = self._newest()
        self._await(lambda: self._newest() != before)

    def strike(self, fault: str, rng: random.Random) -> None:
        if fault == "killed driver":
            self.process.kill()
            self.process.communicate()
            self._thaw()
            self._start()
            return
        title = "ray::LearnerActor" if fault == "killed learner" else "ray::RolloutActor"
        victim = rng.choice(self._await(lambda: self._actors(title)))
        with contextlib.suppress(psutil.NoSuchProcess):
            if fault == "frozen worker":
                victim.suspend()
                self._frozen.append(victim)
            else:
                victim.kill()

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()
        self._thaw()

    def _start(self) -> None:
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, stderr=log)

    def _thaw(self) -> None:
        for process in self._frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _newest(self) -> str:
        return max((path.name for path in (self.out / MANIFESTS).glob("*.json")), default="")

    def _actors(self, title: str) -> list[psutil.Process]:
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if " ".join(child.cmdline()).startswith(title) and child not in self._frozen:
                    found.append(child)
        return found

    def _await(self, condition: Any) -> Any:
        deadline = time.monotonic() + _PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            if answer := condition():
                return answer
            time.sleep(0.05)
        raise RunError(f"The run did not survive:\n{self._log.read_text()[-3000:]}")
