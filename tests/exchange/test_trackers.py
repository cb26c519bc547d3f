import os
import socket
import sys
import time
from contextlib import closing, contextmanager
from threading import Thread
from types import SimpleNamespace

import pytest
import requests
from tiny_runs import tiny
from wandb.proto.wandb_internal_pb2 import Record

import rlsys
from rlsys.exchange import trackers, tracking
from rlsys.store.run import Run


def train(out, *trackers, **changes):
    settings = tiny("ppo", **{"runtime.trackers": list(trackers), **changes})
    return rlsys.train("cartpole", settings, workers=0, out=out, resume=True)


@pytest.fixture
def port(tmp_path, monkeypatch):
    """A socket of this test's, at which nothing listens yet."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        if "TELEMETRY" not in name and "REPORTING" not in name:
            monkeypatch.delenv(name)
    with closing(socket.socket()) as ours:
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{ours.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        monkeypatch.setattr(tracking, "PATIENCE_S", 200)
        yield ours


def ask(path, method="GET", **body):
    url = f"{os.environ['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/{path}"
    key = "json" if method == "POST" else "params"
    return requests.request(method, url, **{key: body}).json()


@contextmanager
def serving(port, store, monkeypatch):
    """Run MLflow's own server in a thread, which spares two processes its imports."""
    from mlflow import server
    from mlflow.server import constants, handlers
    from werkzeug.serving import make_server

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv(constants.BACKEND_STORE_URI_ENV_VAR, store.as_uri())
    monkeypatch.setattr(handlers, "_tracking_store", None)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    port.listen()
    with monkeypatch.context() as patch:  # The server would point its own process at its store.
        patch.setenv("MLFLOW_TRACKING_URI", os.environ["MLFLOW_TRACKING_URI"])
        handlers._get_tracking_store()
    running = make_server(*port.getsockname(), server.app, fd=port.fileno())
    Thread(target=running.serve_forever, args=[0.05]).start()
    try:
        yield
    finally:
        running.shutdown()


def test_mlflow_gets_one_whole_run_through_an_outage_and_resumes(
    port, tmp_path, monkeypatch, caplog
):
    train("run", "mlflow")
    assert "mlflow is not tracking" in caplog.text
    assert "--resume" in caplog.text
    caplog.clear()
    caplog.set_level("WARNING", "werkzeug")
    with serving(port, tmp_path / "store", monkeypatch):
        train("run", "mlflow", steps=60)
        result = train("run", "mlflow", steps=100)
        experiment = ask("experiments/get-by-name", experiment_name="rlsys")["experiment"]
        (run,) = ask("runs/search", "POST", experiment_ids=[experiment["experiment_id"]])["runs"]
        history = ask("metrics/get-history", run_id=run["info"]["run_id"], metric_key="kl")
    assert "mlflow" not in caplog.text
    params, tags = ({e["key"]: e["value"] for e in run["data"][key]} for key in ("params", "tags"))
    assert (params["env.id"], tags["steps"]) == ("CartPole-v1", "100")
    assert (run["info"]["status"], tags["digest"]) == ("FINISHED", result.digest)
    logged = [(int(each["step"]), each["value"]) for each in history["metrics"]]
    assert logged == [(row["steps"], row["kl"]) for row in Run.open("run").metrics()]
    assert result.digest == train("plain", steps=100).digest


def test_a_tracker_that_never_answers_is_left_behind(port, monkeypatch, caplog):
    port.listen()
    monkeypatch.setattr(tracking, "PATIENCE_S", 0.2)
    assert train("run", "mlflow").steps == 40
    assert "has not got all" in caplog.text


def test_mlflow_logs_each_point_once_without_a_server_though_batches_are_cut(port, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    rows = [{"iteration": n, "steps": 10 * n, "kl": n / 8, "return": 1.0} for n in range(1, 6)]
    ending = {"status": "FINISHED", "result": {}}
    about = {"identity": "a", "folder": "run", "settings": {}}
    log_batch = mlflow.MlflowClient.log_batch

    def cut(client, run, metrics=(), **more):
        log_batch(client, run, metrics[:7], **more)
        if metrics[7:]:
            raise ConnectionError

    def all_arrives():
        messages, answers = iter([*({"row": row} for row in rows), ending]), []
        pipe = SimpleNamespace(recv=messages.__next__, send=answers.append)
        trackers.serve(lambda: trackers.MLflow(**about), pipe)
        return answers[-1] is trackers.COMPLETE

    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", cut)
    assert [all_arrives() for _ in range(3)] == [False, False, True]
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("rlsys").experiment_id])
    for key in rows[0]:
        points = client.get_metric_history(run.info.run_id, key)
        assert sorted((p.step, p.value) for p in points) == [(r["steps"], r[key]) for r in rows]


def test_a_wandb_server_that_is_down_is_told_and_not_waited_for(
    port, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("WANDB_BASE_URL", os.environ["MLFLOW_TRACKING_URI"])
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    began = time.monotonic()
    train("run", "wandb")
    assert time.monotonic() - began < tracking.PATIENCE_S / 4
    assert "wandb is not tracking, and training goes on: ConnectionError" in caplog.text
    assert "--resume" in caplog.text


def records(path):
    """Read W&B's log: after its header, pieces with a checksum, a length and a type."""
    data, at = path.read_bytes(), 7
    assert len(data) < 32768  # Or else a record may be in two pieces.
    while at < len(data):
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        yield Record.FromString(data[at + 7 : end])
        at = end


def test_wandb_gets_the_job_the_metrics_and_the_digest_offline(port, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    train("run")
    result = train("run", "wandb", steps=60)
    (file,) = tmp_path.glob("wandb/offline-*/*.wandb")
    found = list(records(file))
    assert Run.open("run").content["tracked_as"] in file.name
    assert [each.history.step.num for each in found if each.HasField("history")] == [20, 40, 60]
    assert any("CartPole-v1" in str(each.config) for each in found)
    assert any(result.digest in str(each.summary) for each in found)


def test_a_missing_library_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(rlsys.InputError, match=r"pip install 'rlsys\[wandb\]'"):
        train(tmp_path / "run", "wandb")
    assert not (tmp_path / "run").exists()
