"""How an iteration's time grows with the episode, and the learner's memory with its batch."""

import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

import rlsys


class Endless(gymnasium.Env):
    """Its episodes never end, and it cannot save its state, so its actions must be kept."""

    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def __init__(self, shape=(4,), dtype="float32"):
        self.observation_space = gymnasium.spaces.Box(0, 255, tuple(shape), np.dtype(dtype))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space = self.observation_space
        self.seen = self.np_random.integers(255, size=space.shape).astype(space.dtype)
        return self.seen, {}

    def step(self, action):
        self.seen = 255 - self.seen
        return self.seen, float(action[0]), False, False, {}


def train(keys, on_iteration):
    with tempfile.TemporaryDirectory() as out:
        job = Path(__file__).with_name("job.toml")
        rlsys.train(job, keys, workers=1, out=out, on_iteration=on_iteration)


def long_episode(lanes=8, segment=64):
    times = []
    keys = {"steps": 104_000 * lanes, "rollout.lanes": lanes, "rollout.horizon": 200_000}
    train(keys | {"algorithm.target_kl": 0}, lambda job, row: times.append(time.perf_counter()))
    each = 1000 * np.diff(times)
    for step in (1000, 100_000):
        around = each[step // segment :][:50]
        print(f"From step {step:,}: mean {around.mean():.1f} ms, median {np.median(around):.1f}")


def learner_peak_mb(shape, dtype, lanes, segment):
    peaks = []

    def look(job, row):
        for child in psutil.Process().children(recursive=True):
            if "LearnerActor" in " ".join(child.cmdline()[:1]):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peaks.append(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)

    keys = {"env.options": {"shape": shape, "dtype": dtype}, "steps": 5 * lanes * segment}
    keys |= {"rollout.lanes": lanes, "rollout.segment": segment, "algorithm.epochs": 1}
    train(keys | {"algorithm.first_segment": segment}, look)
    return max(peaks)


def wide_observations():
    for shape, dtype, lanes, segment in (
        ([84, 84, 3], "uint8", 16, 296),
        ([6100], "float32", 64, 64),
    ):
        size = np.prod(shape) * np.dtype(dtype).itemsize * lanes / 1e6
        least = 256 // lanes  # One minibatch.
        small, large = (learner_peak_mb(shape, dtype, lanes, n) for n in (least, segment))
        print(
            f"{dtype} {shape}: {small:.0f} MB with a batch of {size * least:.0f} MB, and "
            f"{large:.0f} with {size * segment:.0f}: "
            f"{(large - small) / (size * (segment - least)):.1f} times"
        )


if __name__ == "__main__":
    {"episode": long_episode, "memory": wide_observations}[sys.argv[1]]()
