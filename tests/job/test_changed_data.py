from functools import partial
from pathlib import Path

import pytest
from tiny_runs import tiny

import rlsys

SHOP = """
from pathlib import Path
from gymnasium.envs.classic_control import CartPoleEnv

class Shop(CartPoleEnv):
    def __init__(self, prices, log, mode):
        super().__init__()
        self.prices, self.log = Path(prices), log

    def step(self, action):
        with open(self.log, "a") as log:
            log.write("step")
        observation, _, *rest = super().step(action)
        return observation, float((self.prices / "today").read_text()), *rest
"""
JOB = """
[env]
id = "shop:Shop"
options = { prices = "prices", log = "log.txt", mode = "runs", max_episode_steps = 5 }
"""


@pytest.fixture
def shop(project):
    files = {"shop.py": SHOP, "job.toml": JOB, "prices/today": "1", "log.txt": "", "runs/notes": ""}
    project(files, ".")


def train(steps, on_iteration=None, **more):
    settings = tiny("ppo", steps=steps, **more)
    options = {"out": "runs/a", "resume": True, "on_iteration": on_iteration}
    return rlsys.train("job.toml", settings, workers=0, **options)


def edit(*_):
    Path("prices/today").write_text("2.5")


def test_a_run_resumes_beside_its_log_but_not_on_edited_data(shop):
    train(20)
    assert train(40).reproducible
    edit()
    with pytest.raises(rlsys.InputError, match="the data in prices/today has changed"):
        train(60)
    accepted = train(60, **{"runtime.accept_changed_code": True})
    assert "Not reproducible: its data was changed before a resume." in accepted.warnings


def test_an_edit_during_a_run_breaks_its_promise(shop):
    assert "prices/today was changed during the run" in str(train(40, edit).warnings)


@pytest.mark.parametrize("command", ["collect", "sweep"])
def test_a_dataset_and_a_sweep_do_not_resume_on_edited_data(shop, command):
    if command == "collect":
        go = partial(rlsys.collect, "random", "job.toml", episodes=2)
    else:
        go = partial(rlsys.sweep, "job.toml", tiny("ppo"), grid={"steps": [20]}, seeds=1)
    for _ in range(2):
        go(out="runs/a", resume=True, workers=0)
    edit()
    with pytest.raises(rlsys.InputError, match="the data in prices/today has changed"):
        go(out="runs/a", resume=True, workers=0)
