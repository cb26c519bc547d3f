import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import duckdb
import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import ROOT

import rlsys
from rlsys.analysis.logs import Logs
from rlsys.collection.collector import Collector
from rlsys.commands.verify import verify
from rlsys.envs.factory import EnvFactory
from rlsys.store.dataset import Dataset

STAMP = 2**60 + 1


def info_of(shard, rows):
    def all_are(value, dtype=None):
        return np.array([value] * rows, dtype)

    info = {
        "stamp": all_are(STAMP + shard),
        "costs.fuel": all_are(0.1),
        "phase": all_are("läuft", object),
        "open": all_are(True),
        "is_success": all_are(shard == 1),
        "rising": all_are([True, 2, 2.5, 3][shard]),
        "widening": all_are([7, [1, 2], [1, 2, 3], 7][shard]),
    }
    if shard >= 2:
        info["late"] = all_are("n/a", object) if shard == 3 else all_are(5)
    return info


@pytest.fixture
def rich(monkeypatch):
    play = Collector.play

    def play_richly(self, turn, shard, **options):
        rollout = play(self, turn, shard, **options)
        return replace(rollout, info=info_of(shard.first // 2 % 4, len(rollout.rewards)))

    monkeypatch.setattr(Collector, "play", play_richly)


def test_every_entry_gets_an_exact_column_however_the_parts_are_cut(
    rich, job_file, tmp_path, monkeypatch
):
    tables = []
    for shards in (1, 3, 4):
        monkeypatch.setattr("rlsys.collection.driver.shards_per_part", lambda *_, n=shards: n)
        out = tmp_path / str(shards)
        rlsys.collect("random", job_file(), episodes=8, out=out, workers=0)
        assert len({str(pq.read_schema(path)) for path in out.glob("*.parquet")}) == 1
        tables.append(pq.read_table(out))
    assert tables[0] == tables[1] == tables[2]
    firsts = tables[0].take([0, 20, 40, 60]).to_pydict()
    assert {key[5:]: values for key, values in firsts.items() if key.startswith("info_")} == {
        "stamp": [STAMP, STAMP + 1, STAMP + 2, STAMP + 3],
        "costs.fuel": [0.1] * 4,
        "phase": ["läuft"] * 4,
        "open": [True] * 4,
        "is_success": [0, 1, 0, 0],
        "rising": [1, 2, 2.5, 3],
        "widening": [[7, 0, 0], [1, 2, 0], [1, 2, 3], [7, 0, 0]],
        "late": ["", "", "5", "n/a"],
    }
    query = "select sum(info_is_success) from read_parquet(?)"
    assert duckdb.execute(query, [f"{out}/*.parquet"]).fetchone() == (20,)
    assert verify(out)["ok"]
    episodes = Logs(str(out), EnvFactory.of(Dataset.open(out).job.env, out).build()).episodes(8)
    assert episodes.success_rate == 0.25
    assert episodes.totals["costs.fuel"] == pytest.approx([1.0] * 8)


def test_an_unfinished_dataset_of_format_1_resumes_with_its_own_columns(
    rich, unlist_parts, tmp_path, caplog
):
    samples, out = ROOT / "tests" / "samples", tmp_path / "data"
    shutil.copytree(samples / "dataset-v1", out)
    unlist_parts(out)
    before = pq.read_table(out)
    rlsys.collect(samples / "run-v1", episodes=3, out=out, workers=0, resume=True)
    assert pq.read_table(out).schema == before.schema
    assert set(pq.read_table(out)["eps_id"].to_pylist()) == {0, 1, 2}
    assert "phase" in caplog.text
    assert verify(out)["ok"]


class Serial(gymnasium.Wrapper):
    """Numbers the steps of the whole process, in `info` or in the reward."""

    numbers = itertools.count()

    def __init__(self, env, paid=False):
        super().__init__(env)
        self.paid = paid

    def step(self, action):
        seen, reward, *ends, info = self.env.step(action)
        number = next(self.numbers)
        return seen, number if self.paid else reward, *ends, {**info, "n": number, "gap": np.nan}


@pytest.mark.parametrize(
    ("wrapper", "said"),
    [
        ({"id": "gymnasium.wrappers:RecordEpisodeStatistics"}, "column(s) info_episode.t had"),
        ({"id": f"{__name__}:Serial"}, "column(s) info_n had"),
        ({"id": f"{__name__}:Serial", "paid": True}, "other steps"),
        ({"id": "gymnasium.wrappers:TimeAwareObservation"}, None),
    ],
)
def test_a_collection_says_what_does_not_repeat(wrapper, said, tmp_path, caplog, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    asked = {"episodes": 9, "out": tmp_path / "data", "workers": 0}
    for resume in (False, True):
        made = rlsys.collect(
            "random", "cartpole", {"env.wrappers": [wrapper]}, **asked, resume=resume
        )
        assert made["reproducible"] == (not said) == (not made["warnings"])
        assert not said or (said in " ".join(made["warnings"]) and said in caplog.text)


@pytest.mark.parametrize("job", ["helicopter", "cartpole"])
def test_a_learned_policys_collection_passes_its_audit(job, tmp_path):
    keys = {"steps": 1, "rollout.horizon": 20, "algorithm.name": "reinforce", "rollout.episodes": 2}
    run = rlsys.train(job, keys, workers=0, out=tmp_path / "run").run
    assert rlsys.collect(run, episodes=7, out=tmp_path / "data", workers=0)["reproducible"]
