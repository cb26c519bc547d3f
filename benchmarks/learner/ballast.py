"""An algorithm that keeps a replay buffer of a given size and learns nothing, and its timing."""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import rlsys

CHUNK_MB, WARM_UP, SECONDS = 5, 20, 26


class Ballast(rlsys.Algorithm):
    class Config(rlsys.AlgorithmConfig):
        megabytes: int = 0

    uses_lanes = True

    def new_learner(self, parameters):
        generator, count = np.random.default_rng(0), self.config.megabytes // CHUNK_MB
        return {"buffer": [rlsys.Chunk(generator.random(CHUNK_MB * 2**17)) for _ in range(count)]}

    def iterate(self, state, on):
        return on.learn(self.update, on.learner, state, on.sample(state["policy"]))

    def update(self, learner, state, batch):
        learner["latest"] = rlsys.Chunk(batch.rewards)
        return state, {}


def measure(megabytes, core, deadline):
    """Return when each iteration ended after the buffer was stored, and a checkpoint's bytes."""
    os.sched_setaffinity(0, [core])
    times, sizes, written = [], {}, []

    def look(job, row):
        times.append(time.time())
        if row["iteration"] % WARM_UP == 0:
            now = {path: path.stat().st_size for path in Path(out, "checkpoints").iterdir()}
            written.append(sum(now[path] for path in now.keys() - sizes.keys()))
            sizes.update(now)
        if times[-1] > deadline:
            raise rlsys.StopTraining

    keys = {"algorithm.megabytes": megabytes, "steps": 10**9}
    with tempfile.TemporaryDirectory() as out:
        job = Path(__file__).with_name("job.toml")
        rlsys.train(job, keys, workers=1, out=out, on_iteration=look)
    # The buffer itself is stored by the first checkpoint that follows it.
    first = 1 + next(n for n, size in enumerate(written) if n and size)
    return np.array(times[WARM_UP * first :]), max(written[first:])


if __name__ == "__main__":
    # Both run at once on a core each, so that a machine whose speed drifts favours neither.
    for cores in ((0, 1), (1, 0)) * 2:
        with ProcessPoolExecutor(2, get_context("spawn")) as processes:
            runs = list(processes.map(measure, (0, 500), cores, [time.time() + SECONDS] * 2))
        start = max(times[0] for times, _ in runs)
        none, full = (1000 * np.median(np.diff(times[times > start])) for times, _ in runs)
        print(
            f"An iteration: {none:.2f} ms with 0 MB and {full:.2f} with 500, or {full / none:.3f} "
            f"times. A checkpoint: {runs[0][1]:,} and {runs[1][1]:,} bytes.",
            flush=True,
        )
