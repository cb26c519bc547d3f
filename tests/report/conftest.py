import pytest

import rlsys


@pytest.fixture(scope="package")
def pole(tmp_path_factory):
    """A short run with every checkpoint kept. Ten scenarios end in a shard of two."""
    out = tmp_path_factory.mktemp("runs") / "pole"
    settings = {
        "steps": 600,
        "rollout.episodes": 6,
        "rollout.shard_size": 4,
        "evaluation.scenarios": 10,
        "evaluation.horizon": 60,
        "runtime.checkpoint_every_s": 0,
        "runtime.keep_checkpoints": 100,
    }
    rlsys.train("cartpole", settings, workers=0, out=out)
    return out


@pytest.fixture(scope="package")
def montezuma(tmp_path_factory):
    """One shaped iteration."""
    out = tmp_path_factory.mktemp("runs") / "montezuma"
    settings = {
        "steps": 1,
        "env.options": {"task": "key", "sticky": 0.0},
        "language.instruction": "climb down the ladder, then walk right",
        "evaluation.horizon": 30,
    }
    rlsys.train("montezuma", settings, workers=0, out=out)
    return out
