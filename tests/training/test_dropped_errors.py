import re

import pytest
from small import train

import rlsys

DROP = {"env.drop_errors": 0.2}


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("Solver", {}),
        ("Solver", {"at": 0}),
        ("Solver", {"global_luck": True}),
        ("SavedSolver", {}),
        ("SavedSolver", {"at": 0}),
    ],
)
def test_the_error_names_a_setting_with_which_the_resume_finishes(
    tmp_path, algorithm, env, options
):
    env, out = f"sensors:{env}-v0", tmp_path / "run"
    with pytest.raises(rlsys.RunError, match="no convergence") as stop:
        train(out, env, algorithm, **options)
    key, value = re.search(r"--set (\S+)=([\d.]+)", str(stop.value)).groups()
    keys = {key: float(value)}
    resumed = train(out, env, algorithm, 2400, keys, resume=True, **options)
    whole = train(tmp_path / "whole", env, algorithm, 2400, keys, **options)
    assert resumed.digest == whole.digest
    assert resumed.reproducible
    assert 3 < resumed.dropped == whole.dropped < 20
    assert rlsys.evaluate(out, scenarios=100, workers=0)["return"] > 4.5


def test_more_errors_than_the_share_stop_the_run_and_name_a_share_that_does(tmp_path):
    out, keys = tmp_path / "run", {"env.drop_errors": 0.05}
    with pytest.raises(rlsys.RunError, match=r"more than the share") as stop:
        train(out, "sensors:Solver-v0", "ppo", 2000, keys, rarity=5)
    keys["env.drop_errors"] = float(re.search(r"drop_errors=([\d.]*\d)", str(stop.value))[1])
    result = train(out, "sensors:Solver-v0", "ppo", 2000, keys, resume=True, rarity=5)
    assert result.dropped == pytest.approx(result.episodes / 5, rel=0.1)


def test_an_exception_that_does_not_repeat_drops_nothing(tmp_path):
    out, options = tmp_path / "run", {"only_once": f"{tmp_path}/struck.", "rarity": 11}
    (tmp_path / "struck.txt").touch()
    clean = train(tmp_path / "clean", "sensors:Solver-v0", "ppo", 800, DROP, **options)
    train(out, "sensors:Solver-v0", "ppo", 300, DROP, **options)
    (tmp_path / "struck.txt").unlink()
    with pytest.raises(rlsys.RunError, match="did not repeat on replay"):
        train(out, "sensors:Solver-v0", "ppo", 800, DROP, resume=True, **options)
    resumed = train(out, "sensors:Solver-v0", "ppo", 800, DROP, resume=True, **options)
    assert (resumed.digest, resumed.dropped) == (clean.digest, 0)
