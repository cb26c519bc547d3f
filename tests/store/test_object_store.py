import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from commands import run_json
from moto.server import ThreadedMotoServer

import rlsys
from rlsys.commands.verify import verify
from rlsys.store.run import Run


@pytest.fixture(scope="module")
def uri():
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    query = (
        f"endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}&scheme=http&region=us-east-1"
    )
    store, _ = pyarrow.fs.FileSystem.from_uri(
        f"s3://key:hush@bucket?{query}&allow_bucket_creation=true"
    )
    store.create_dir("bucket")
    yield lambda name, bucket="bucket": f"s3://key:hush@{bucket}/{name}?{query}"
    server.stop()


def test_the_newer_of_two_drivers_wins_and_the_run_stays_whole(uri, job_file, tmp_path):
    job, often, newer = job_file(), {"runtime.checkpoint_every_s": 0, "steps": 480}, []

    def take_over(_, metrics):
        if metrics["iteration"] == 2:
            newer.append(rlsys.train(job, often, workers=0, out=uri("run"), resume=True))

    with pytest.raises(rlsys.RunError, match="newer driver has taken over"):
        rlsys.train(job, often, workers=0, out=uri("run"), on_iteration=take_over)
    local = rlsys.train(job, often, workers=0, out=tmp_path / "run")
    assert newer[0].digest == local.digest
    assert "hush" not in newer[0].run
    assert Run.open(uri("run")).metrics() == Run.open(local.run).metrics()
    assert verify(uri("run"))["ok"]
    assert rlsys.load_policy(uri("run") + "@best")([1.0]) in (0, 1)


def test_workers_write_a_dataset_to_the_store(uri, job_file):
    words = "collect", "random", "--job", job_file(), "--episodes", 10, "--out", uri("data")
    assert run_json(*words, "--workers", 1)["steps"] == 100
    store, path = pyarrow.fs.FileSystem.from_uri(uri("data"))
    assert pq.read_table(path, filesystem=store).num_rows == 100
    assert verify(uri("data"))["ok"]


def test_a_missing_bucket_is_one_clear_error(uri, job_file, monkeypatch):
    monkeypatch.setattr("rlsys.store.outage._BRIEF_S", 0)
    with pytest.raises(rlsys.InputError, match="the bucket and the credentials") as caught:
        rlsys.train(job_file(), workers=0, out=uri("run", bucket="absent"))
    assert "hush" not in str(caught.value)


def test_a_search_is_run_listed_and_compared_in_the_store(uri, job_file, monkeypatch):
    monkeypatch.setattr("rlsys.report.paper.to_picture", lambda *_: b"drawn")
    how = {"search": {"algorithm.learning_rate": [0.1]}, "trials": 1, "seeds": 0, "workers": 0}
    found = rlsys.tune(job_file(), {"steps": 1}, out=uri("tuned"), **how)
    (run,) = rlsys.status(uri("tuned"))["runs"]
    assert (run["run"], run["state"], run["steps"]) == (found["run"], "finished", 80)
    compared = rlsys.stats(uri("tuned"), out=uri("figures"))
    assert compared["runs"][0]["score"] == rlsys.read_metrics(uri("tuned"))["return"][0].as_py()
    assert "hush" not in str([found, run, compared])
