"""MLflow and Weights & Biases, and the loop of the child process that keeps one up to date.

A row that is played again after a crash has the same values, so each is sent only once.
"""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import Event, Thread
from typing import Any

Row = dict[str, Any]

#: The answer that everything has arrived.
COMPLETE = None
_ROWS_AT_ONCE, _EVERY_S, _LONGEST_PAUSE_S = 200, 1.0, 30.0
_PROBE_EVERY_S, _PROBE_TIMEOUT_S = 10.0, 5.0
#: When a row came from the driver, under the name that W&B has for that.
_TIME = "_timestamp"


class MLflow:
    def __init__(self, identity: str, folder: str, settings: Row) -> None:
        import mlflow

        self._mlflow, self._client = mlflow, mlflow.MlflowClient()
        client, experiment = self._client, os.environ.get("MLFLOW_EXPERIMENT_ID")
        if not experiment:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "rlsys")
            known = client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else client.create_experiment(name)
        found = client.search_runs([experiment], f"tags.`rlsys.run` = '{identity}'")
        tags = {"rlsys.run": identity, "rlsys.folder": folder}
        run = found[0] if found else client.create_run(experiment, None, tags, _name(folder))
        self._id = run.info.run_id
        # A batch may have been cut short anywhere, so each metric has its own last step.
        self._sent = {each.key: each.step for each in run.data.to_proto().metrics}
        client.update_run(self._id, "RUNNING")
        # MLflow keeps a parameter's first value, so one that a resume has changed becomes a tag.
        texts, had = {_key(k): str(v)[:6000] for k, v in settings.items()}, run.data.params
        new = [mlflow.entities.Param(k, v) for k, v in texts.items() if k not in had]
        client.log_batch(self._id, params=new)
        self._tag({key: text for key, text in texts.items() if had.get(key, text) != text})

    def log(self, rows: list[Row]) -> None:
        # With the same time, a database drops a point that arrives twice, as after a timeout.
        found = [
            self._mlflow.entities.Metric(key, value, round(row[_TIME] * 1000), row["steps"])
            for row in rows
            for name, value in row.items()
            if name != _TIME and value is not None
            if row["steps"] > self._sent.get(key := _key(name), -1)
        ]
        self._client.log_batch(self._id, found)

    def finish(self, status: str, result: Row) -> None:
        self._tag(result)
        self._client.set_terminated(self._id, status)

    def _tag(self, values: Row) -> None:
        tags = [self._mlflow.entities.RunTag(key, str(value)) for key, value in values.items()]
        self._client.log_batch(self._id, tags=tags)


class WeightsAndBiases:
    def __init__(self, identity: str, folder: str, settings: Row) -> None:
        import wandb

        self._settings = wandb.setup().settings
        self._require_server()
        # These would describe this process, and not the training.
        quiet = wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True)
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "rlsys"),
            id=identity,
            name=os.environ.get("WANDB_NAME", _name(folder)),
            resume="allow",
            settings=quiet,
        )
        self._run.config.update(settings, allow_val_change=True)
        self._next = self._run.step

    def log(self, rows: list[Row]) -> None:
        if time.monotonic() - self._probed > _PROBE_EVERY_S:
            self._require_server()
        for row in rows:
            if row["steps"] >= self._next:
                known = {name: value for name, value in row.items() if value is not None}
                self._run.log(known, row["steps"], commit=True)

    def finish(self, status: str, result: Row) -> None:
        self._require_server()
        self._run.summary.update(result)
        self._run.finish(int(status != "FINISHED"))

    def _require_server(self) -> None:
        """Raise if the server is down, since W&B itself would retry in silence."""
        import requests

        self._probed = time.monotonic()
        if self._settings.mode in ("online", "shared"):
            proxies = {"http": self._settings.http_proxy, "https": self._settings.https_proxy}
            # W&B has settings of its own for whom to trust, and the server did answer.
            with suppress(requests.exceptions.SSLError):
                answer = requests.head(
                    self._settings.base_url,
                    timeout=_PROBE_TIMEOUT_S,
                    proxies={scheme: url for scheme, url in proxies.items() if url},
                )
                if answer.status_code in (502, 503, 504):
                    answer.raise_for_status()


TRACKERS = {"mlflow": MLflow, "wandb": WeightsAndBiases}


def serve(new_tracker: Callable[[], Any], pipe: Connection) -> None:
    """Send the driver's rows until it ends or dies. Answer each try, and `COMPLETE` at the end."""
    rows, ended = list[Row](), Event()
    ending: Row = {"status": "KILLED", "result": {}}

    def listen() -> None:
        with suppress(EOFError, OSError):
            while "row" in (message := pipe.recv()):
                rows.append({**message["row"], _TIME: time.time()})
            ending.update(message)
        ended.set()

    def answer(error: str | None) -> None:
        with suppress(OSError):
            pipe.send(error)

    Thread(target=listen, daemon=True).start()
    tracker, pause = None, _EVERY_S
    while True:
        try:
            tracker = tracker or new_tracker()
            last = ended.is_set()
            for left in range(len(rows), 0, -_ROWS_AT_ONCE):
                tracker.log(batch := rows[: min(left, _ROWS_AT_ONCE)])
                del rows[: len(batch)]
                answer("")
            if last:
                tracker.finish(**ending)
                answer(COMPLETE)
                return
            pause = _EVERY_S
        except Exception as error:
            cause = re.sub(r"(?<=://)[^/\s]*@", "", f"{type(error).__name__}: {error}")
            answer(" ".join(cause.split())[:300])
            if ended.is_set():
                return
            tracker, pause = None, min(2 * pause, _LONGEST_PAUSE_S)
        ended.wait(pause)


def _name(folder: str) -> str:
    return folder.rstrip("/").rpartition("/")[2]


def _key(name: str) -> str:
    """Return a name that MLflow accepts."""
    return re.sub(r"[^\w\-. /]|^[./]|[./]$|(?<=[./])[./]", "_", name)[:250] or "_"
