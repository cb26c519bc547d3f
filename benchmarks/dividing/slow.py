"""A simulator that sleeps 20 ms a step, and the speed of three-line jobs on it."""

import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import rlsys

STEP_S, EPISODE, ITERATIONS = 0.02, 100, 5
#: The iterations before each measurement. Workers are still starting in the first few, and PPO's
#: segments grow until the 43rd.
STARTS = {"ppo": (8, 45), "reinforce": (2,)}


class Slow(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, seconds=STEP_S, uneven=False):
        self.seconds, self.uneven = seconds, uneven

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.seen = 0, self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        factor, reward = self.np_random.exponential(), float(action == (self.seen[0] > 0))
        time.sleep(self.seconds * (factor if self.uneven else 1))
        self.steps, self.seen = self.steps + 1, self.np_random.uniform(-1, 1, 4).astype(np.float32)
        return self.seen, reward, self.steps == EPISODE, False, {}


def train(algorithm, workers, **options):
    """Return the digest, and the time and the steps at the end of each iteration."""
    marks = []

    def note(job, row):
        marks.append((time.perf_counter(), row["steps"]))
        if len(marks) == STARTS[algorithm][-1] + ITERATIONS + 1:
            raise rlsys.StopTraining

    keys = {"algorithm.name": algorithm, "env.options": options}
    with tempfile.TemporaryDirectory() as out:
        job = Path(__file__).with_name("job.toml")
        digest = rlsys.train(job, keys, workers=workers, out=out, on_iteration=note).digest
    return digest, marks


def bare_speed():
    env, started = Slow(), time.perf_counter()
    env.reset(seed=0)
    for _ in range(EPISODE):
        env.step(0)
    return EPISODE / (time.perf_counter() - started)


if __name__ == "__main__":
    uneven = "--uneven" in sys.argv
    for algorithm, starts in STARTS.items():
        alone = train(algorithm, 0, seconds=0)[0]  # Sleeping changes no bit.
        for workers in (16, 32):
            digest, marks = train(algorithm, workers, uneven=uneven)
            bare = workers * bare_speed()
            for start in starts:
                seconds, steps = np.diff(marks[start:][: ITERATIONS + 1], axis=0).T
                share, each = steps.sum() / seconds.sum() / bare, steps / seconds / bare
                print(
                    f"{algorithm} on {workers} workers, from step {marks[start][1]:,}: "
                    f"{share:.3f} of bare ({each.min():.3f} to {each.max():.3f}), "
                    f"the digest of --workers 0: {digest == alone}",
                    flush=True,
                )
