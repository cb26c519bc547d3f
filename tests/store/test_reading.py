from dataclasses import asdict

import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import ROOT
from kinds.films import FRAME

import rlsys
from rlsys.analysis.logs import Logs
from rlsys.envs.factory import EnvFactory
from rlsys.job.load import load_job
from rlsys.store.dataset import to_array

FILMS = [{}, {"cuts": 0.3}, {"depth": 1}, {"parts": True}, {"dtype": "float32"}]


def film(**options):
    return {"env.id": "kinds.films:Film-v0", "env.options": options, "rollout.shard_size": 2}


def collect(overrides, out, episodes=5):
    return rlsys.collect("random", "cartpole", overrides, episodes=episodes, out=out, workers=0)


@pytest.mark.parametrize("overrides", [{}, *(film(**each) for each in FILMS)])
def test_stored_episodes_are_those_that_were_played(overrides, tmp_path, monkeypatch):
    monkeypatch.setattr("rlsys.store.dataset._ROW_GROUP_BYTES", 1)
    collect(overrides, data := tmp_path / "data")
    played = list(rlsys.rollouts("random", "cartpole", overrides, episodes=5, workers=0))
    for ours, theirs in zip(rlsys.read_episodes(data), played, strict=True):
        ours, theirs = asdict(ours), asdict(theirs)
        del ours["info"]["is_success"]
        assert ours.pop("log_probabilities") == pytest.approx(theirs.pop("log_probabilities"))
        assert ours["observations"].dtype == theirs["observations"].dtype
        assert ours["actions"].shape == theirs["actions"].shape
        np.testing.assert_equal(ours, theirs)
    verdict = rlsys.verify(data)
    assert (verdict["ok"], verdict["replayed"] > 0) == (True, True)

    rlsys.unpack(data, out=tmp_path / "plain")
    table = pq.read_table(tmp_path / "plain")
    flat = [each.observations.reshape(len(each.observations), -1) for each in played]
    assert np.array_equal(to_array(table["obs"]), np.vstack([each[:-1] for each in flat]))
    assert np.array_equal(to_array(table["new_obs"]), np.vstack([each[1:] for each in flat]))
    with pytest.raises(rlsys.InputError, match="not empty"):
        rlsys.unpack(data, out=tmp_path / "plain")

    job = load_job("cartpole", overrides)
    env = EnvFactory.of(job.env, job.folder).build()
    packed, plain = (Logs(str(tmp_path / name), env).traces() for name in ("data", "plain"))
    np.testing.assert_equal(packed, plain)


@pytest.mark.parametrize("parts", [False, True])
def test_each_frame_is_stored_once(parts, tmp_path):
    result = collect(film(parts=parts), tmp_path, episodes=10)
    assert 1 < result["bytes"] / (FRAME * (result["steps"] + 4 * 10)) < 1.1


def test_a_dataset_begun_with_plain_pictures_is_repaired_and_read_with_them(tmp_path, monkeypatch):
    with monkeypatch.context() as before:
        manifest = rlsys.store.manifest.Manifest

        def unshaped(kind, files, content):
            return manifest(kind, files, content | {"shaped": False})

        before.setattr("rlsys.commands.collect.Manifest", unshaped)
        collect(film(), tmp_path)
    table = pq.read_table(tmp_path)
    (tmp_path / "part-000000.parquet").unlink()
    rlsys.collect("random", "cartpole", film(), episodes=5, out=tmp_path, workers=0, resume=True)
    assert pq.read_table(tmp_path).equals(table)
    assert rlsys.verify(tmp_path)["ok"]
    assert next(rlsys.read_episodes(tmp_path)).observations.shape[1:] == (4 * FRAME,)


def test_a_dataset_of_the_first_release_is_read():
    table = pq.read_table(sample := ROOT / "tests" / "samples" / "dataset-v1")
    seen = np.vstack([episode.observations[1:] for episode in rlsys.read_episodes(sample)])
    assert np.array_equal(seen, to_array(table["new_obs"]))


def test_an_altered_file_is_not_read(tmp_path):
    collect({}, tmp_path)
    (tmp_path / "part-000000.parquet").write_bytes(b"other")
    with pytest.raises(rlsys.InputError, match="part-000000"):
        next(rlsys.read_episodes(tmp_path))
