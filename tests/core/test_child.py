"""Child processes, and the environment check in a process whose threads hold locks."""

import os
import sys
import threading
import time
from functools import partial

import pytest

from rlsys.core.child import call_in_child
from rlsys.core.errors import RunError
from rlsys.core.opened_files import opened_files
from rlsys.envs.factory import EnvFactory
from rlsys.job.schema import EnvConfig
from rlsys.repro import env_check

MODULE = """
import pathlib, threading, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv
LOCK = threading.Lock()
class Locking(CartPoleEnv):
    def __init__(self, where, data):
        super().__init__()
        self.where, self.data = where, pathlib.Path(data)
        self.use("open")
    def step(self, action):
        self.use("step")
        return super().step(action)
    def use(self, where):
        if where == self.where:
            with LOCK:
                self.data.read_text()
gymnasium.register("Locking-v0", Locking, max_episode_steps=20)
"""


@pytest.mark.parametrize(
    ("function", "timeout_s", "told"),
    [
        (partial(divmod, 1, 0), None, "ZeroDivisionError"),
        (partial(os._exit, 3), None, "the status 3"),
        (partial(time.sleep, 600), 0.1, "no answer in 0.1 s"),
    ],
)
def test_a_failure_in_a_child_is_one_error_that_says_how(function, timeout_s, told):
    with pytest.raises(RunError, match=f"(?s)^The toy failed.*{told}"):
        call_in_child(function, "The toy", timeout_s=timeout_s)


def test_a_child_has_the_variables_that_it_is_given():
    assert call_in_child(partial(os.getenv, "TOY"), "The toy", os.environ | {"TOY": "7"}) == "7"


@pytest.mark.parametrize("where", ["start", "open", "step"])
def test_a_lock_that_a_fork_inherits_decides_nothing(where, tmp_path, monkeypatch, caplog):
    (tmp_path / f"locking_{where}.py").write_text(MODULE.replace("Locking-", f"Locking{where}-"))
    (data := tmp_path / "data.txt").touch()
    monkeypatch.syspath_prepend(tmp_path)
    options = {"where": where.replace("start", "open"), "data": str(data)}
    config = EnvConfig(id=f"locking_{where}:Locking{where}-v0", options=options)
    env_factory = EnvFactory.of(config, tmp_path)
    env_factory.find_spec()
    lock, attempt = sys.modules[f"locking_{where}"].LOCK, env_check._attempt
    if where == "start":
        monkeypatch.setattr(env_check, "single_threaded", lambda: lock)
    monkeypatch.setattr(env_check, "_FAST_S", 0)

    def impatient_with_forks(env_factory, work, limits, fork=False):
        monkeypatch.setattr(env_check, "LIMIT_S", 0.2 if fork else 30)
        return attempt(env_factory, work, (0.2, 0.2) if fork else limits, fork=fork)

    monkeypatch.setattr(env_check, "_attempt", impatient_with_forks)
    holder = threading.Thread(target=lock.acquire)
    holder.start()
    holder.join()
    with opened_files() as opened:
        found = env_check.check_env(env_factory)
    assert found.trace and not (found.exclusive or found.impure or found.unfinished or caplog.text)
    assert (data, False) in opened
