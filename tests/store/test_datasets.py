import duckdb
import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from toys import Control

import rlsys
from rlsys.commands.verify import verify
from rlsys.core.scenarios import Purpose


@pytest.fixture(autouse=True)
def a_file_a_shard(monkeypatch):
    monkeypatch.setattr("rlsys.collection.driver._PART_BYTES", 1)


def collect(job, out, policy="random", episodes=9, **options):
    return rlsys.collect(policy, job, episodes=episodes, out=out, workers=0, **options)


@pytest.mark.parametrize(("job", "policy"), [("cartpole", "random"), ("helicopter", "stock")])
def test_a_late_episode_replays_alone_from_its_seed_and_actions(job, policy, tmp_path):
    result = collect(job, tmp_path, policy, episodes=40)
    table = pq.read_table(tmp_path).to_pylist()
    assert len({(row["eps_id"], row["t"]) for row in table}) == len(table) == result["steps"]
    assert len({row["seed"] for row in table}) == 40
    rows = [row for row in table if row["eps_id"] == 37]
    env = gymnasium.make("CartPole-v1" if job == "cartpole" else "rlsys/Helicopter-v0")
    seen, _ = env.reset(seed=rows[0]["seed"])
    for t, row in enumerate(rows):
        assert (row["t"], row["obs"]) == (t, seen.tolist())
        seen, reward, terminated, *_ = env.step(
            row["actions"] if job == "cartpole" else np.float32(row["actions"])
        )
        assert (row["new_obs"], row["rewards"], row["terminateds"]) == (
            seen.tolist(),
            reward,
            terminated,
        )
        assert (row["terminateds"] or row["truncateds"]) == (row is rows[-1])
    assert rows[0]["action_logp"] == pytest.approx(np.log(0.5) if policy == "random" else 0)
    query = "select count(*) from read_parquet(?)"
    assert duckdb.execute(query, [f"{tmp_path}/**/*.parquet"]).fetchone() == (result["steps"],)


def test_language_rewards_are_stored_apart_from_the_tasks(tmp_path):
    collect("montezuma", tmp_path, episodes=4)
    table = pq.read_table(tmp_path)
    assert set(table["rewards"].to_pylist()) <= {0, 1}
    assert np.abs(table["language_rewards"]).sum() > 0
    assert verify(tmp_path)["ok"]


def test_a_failed_collection_resumes_with_no_shard_half_written_or_played_twice(job_file, tmp_path):
    control = Control(tmp_path / "control")
    job = job_file(control=str(control.folder))
    control.plant(5, "raise", purpose=Purpose.COLLECT)
    with pytest.raises(rlsys.RunError, match="the toy broke"):
        collect(job, tmp_path / "data")
    assert pq.read_table(tmp_path / "data").num_rows == 40
    assert "not complete" in verify(tmp_path / "data")["problems"][0]
    with pytest.raises(rlsys.InputError, match="began with episodes 9"):
        collect(job, tmp_path / "data", episodes=10, resume=True)
    before = len(control.played(Purpose.COLLECT))
    collect(job, tmp_path / "data", resume=True)
    assert control.played(Purpose.COLLECT)[before:] == [4, 5, 6, 7, 8, 8]  # The last is audited.
    collect(job, tmp_path / "whole")
    assert pq.read_table(tmp_path / "data").equals(pq.read_table(tmp_path / "whole"))


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-9], lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:]]
)
def test_verify_names_a_spoilt_file_and_resume_repairs_it(spoil, job_file, tmp_path):
    collect(job_file(), tmp_path / "data")
    part = tmp_path / "data" / "part-000002.parquet"
    part.write_bytes(spoil(part.read_bytes()))
    (problem,) = verify(tmp_path / "data")["problems"]
    assert part.name in problem
    collect(job_file(), tmp_path / "data", resume=True)
    assert verify(tmp_path / "data")["ok"]
    (tmp_path / "data" / "copy.parquet").write_bytes(part.read_bytes())
    assert "copy.parquet" in verify(tmp_path / "data")["problems"][0]


def test_a_dropped_episode_is_counted_and_left_out(job_file, tmp_path):
    control = Control(tmp_path / "control")
    control.plant(8, "reward", purpose=Purpose.COLLECT, once=False)
    job = job_file(control=str(control.folder))
    with pytest.raises(rlsys.RunError, match="non-finite reward at step 3 of scenario 8"):
        collect(job, tmp_path / "data")
    result = collect(job, tmp_path / "data", overrides={"rollout.non_finite": "drop"}, resume=True)
    assert (result["episodes"], result["dropped"], result["steps"]) == (8, 1, 80)
