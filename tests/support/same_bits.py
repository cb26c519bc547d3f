"""Train several jobs on 0, 1 and 3 workers that dawdle at random, all on one private Ray."""

import random
import sys
import time
from pathlib import Path

import gymnasium
import pyarrow.parquet as pq
import toys

import rlsys
from rlsys.commands import collect as collecting
from rlsys.commands import train as training
from rlsys.execution.connect import connect
from rlsys.execution.trainer import Trainer
from rlsys.store.run import Run


class Dawdler(Trainer):
    def call(self, *arguments):
        time.sleep(random.SystemRandom().uniform(0, 0.02))
        return super().call(*arguments)


class OnlyInThisProgram(toys.Walk):
    pass


SMALL = {"rollout.episodes": 6, "rollout.shard_size": 2}
JOBS = [
    ("cartpole", {**SMALL, "steps": 800, "algorithm.baseline": "value", "evaluation.every": 2}),
    ("helicopter", {**SMALL, "steps": 600, "rollout.lag": 1}),
    ("montezuma", {**SMALL, "steps": 1500, "rollout.horizon": 60}),
    ("helicopter-pegasus", {"steps": 2000, "algorithm.scenarios": 2, "rollout.shard_size": 8}),
    # So many shards that workers combine the lower levels of the tree.
    (
        "cartpole",
        {
            "env": {"id": "Mine-v0", "options": {"noisy": True}},
            "steps": 800,
            "rollout": {"episodes": 37, "shard_size": 1},
        },
    ),
    (
        "cartpole",
        {**SMALL, "env": {"id": "toys:Echo-v0", "options": {"seen": "image"}}, "steps": 18},
    ),
]


def main(folder):
    gymnasium.register("Mine-v0", OnlyInThisProgram)
    training.Trainer = Dawdler
    collecting._PART_BYTES = 1
    with connect(None, 3):
        for number, (job, overrides) in enumerate(JOBS):
            outcomes = []
            for workers in (0, 1, 3) if number < 3 else (0, 2):
                result = rlsys.train(
                    job, overrides, workers=workers, out=folder / f"{number}-{workers}"
                )
                run = Run.open(result.run)
                assert result.reproducible
                assert result.digest != run.policy("0")[1].digest()
                outcomes.append((result.digest, run.metrics()))
            assert all(outcome == outcomes[0] for outcome in outcomes), (job, overrides)
        tables = []
        for workers in (0, 3):
            out = folder / f"data-{workers}"
            rlsys.collect(folder / "1-0", episodes=15, out=out, workers=workers)
            tables.append(pq.read_table(out))
        assert tables[0].equals(tables[1])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
