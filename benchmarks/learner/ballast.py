"""An algorithm that keeps a replay buffer of a given size and learns nothing, and its timing."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import rlsys

CHUNK_MB, WARM_UP, ITERATIONS = 5, 20, 900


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


def measure(megabytes):
    """Return the median milliseconds of an iteration, and the most bytes of a later checkpoint."""
    times, sizes, written = [], {}, []

    def look(job, row):
        times.append(time.perf_counter())
        if row["iteration"] % WARM_UP == 0:
            now = {path: path.stat().st_size for path in Path(out, "checkpoints").iterdir()}
            written.append(sum(now[path] for path in now.keys() - sizes.keys()))
            sizes.update(now)

    keys = {"algorithm.megabytes": megabytes, "steps": 64 * ITERATIONS}
    with tempfile.TemporaryDirectory() as out:
        job = Path(__file__).with_name("job.toml")
        rlsys.train(job, keys, workers=1, out=out, on_iteration=look)
    # The buffer itself is stored by the first checkpoint that follows it.
    start = WARM_UP * (1 + next(n for n, size in enumerate(written) if n and size))
    later = written[start // WARM_UP :]
    return 1000 * statistics.median(np.diff(times[start:])), max(later)


if __name__ == "__main__":
    for megabytes in (0, 500) * 3:
        milliseconds, size = measure(megabytes)
        print(f"{megabytes} MB: {milliseconds:.2f} ms an iteration, {size:,} bytes a checkpoint")
