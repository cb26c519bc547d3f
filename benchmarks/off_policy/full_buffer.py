"""Time the checkpoints of SAC on HalfCheetah with a full buffer, and the start of a resume.

The buffer is filled with random observations, and no gradient step is made, so an iteration is 64
steps and a checkpoint. Run it twice on one folder: the second run resumes.
"""

import json
import statistics
import sys
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

import rlsys
from rlsys.algorithms.replay.episodes import Played, batch_of
from rlsys.algorithms.sac import SAC
from rlsys.store.run import Run

ITERATIONS = 128


def filled(new_learner):
    def build(self, parameters):
        learner, luck = new_learner(self, parameters), np.random.default_rng(0)
        samples, masks = luck.random((1000, 6), np.float32), np.ones((1000, 0), bool)
        batch = batch_of([Played(np.zeros((1001, 17)), samples, np.ones(1000), masks, False)], 8)
        for _ in range(self.config.buffer_size // 1000):
            learner["replay_buffer"].add(replace(batch, features=luck.random((1001, 17))))
        return learner

    return build


def main(out, rows):
    done = Run.open(out).steps() if Path(out).exists() else 0
    if not done:
        SAC.new_learner = filled(SAC.new_learner)
    marks, sizes = [], {}

    def look(*_):
        cpu_s = time.process_time()
        sizes.update({path: path.stat().st_size for path in Path(out).glob("checkpoints/*")})
        marks.append((time.time(), cpu_s, time.process_time(), sum(sizes.values())))

    keys = {"algorithm": {"name": "sac", "buffer_size": rows, "learning_starts": 10**9}}
    keys |= {"steps": done + 64 * (3 if done else ITERATIONS), "runtime.checkpoint_every_s": 0}
    rlsys.train("HalfCheetah-v5", keys, workers=0, out=out, resume=True, on_iteration=look)
    start, marks = marks[0], marks[1:]  # The first checkpoint writes the whole buffer.
    each = [now[1] - before[2] for before, now in pairwise(marks)]
    return {
        "iteration_cpu_s": statistics.mean(each),
        "bytes_written": (marks[-1][3] - marks[0][3]) // len(each),
        # From the launch of this process until its first iteration has ended.
        "start_s": start[0] - psutil.Process().create_time(),
        "start_cpu_s": start[1],
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
