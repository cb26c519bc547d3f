from functools import partial

import gymnasium
import numpy as np
import pytest
from commands import run_json
from tiny_runs import replays

import rlsys
from rlsys.envs.montezuma import emulator
from rlsys.exploring.stored import archive_of
from rlsys.store.run import Run


def explore(job, out, resume=False, **settings):
    return rlsys.explore(job, settings, workers=0, out=out, resume=resume)


def played(found, name, **options):
    env = gymnasium.make(name, **options)
    env.reset(seed=found["reset_seed"])
    steps = [env.step(action) for action in found["best_actions"]]
    assert not any(ended or cut for _, _, ended, cut, _ in steps[:-1])
    return sum(reward for _, reward, *_ in steps), steps[-1][2]


@pytest.mark.parametrize("kind", ["Vault", "NamedVault", "SavedVault"])
def test_a_route_is_found_that_plays_in_the_environment_itself(kind, vault, tmp_path):
    found = explore(vault(kind, slip=0.2), tmp_path / "whole", seed=3)
    assert found["success"] and found["reproducible"] and found["best_return"] == 1
    assert played(found, f"kinds.vault:{kind}-v0", slip=0.2) == (1, True)
    explore(vault(kind, slip=0.2), tmp_path / "halves", seed=3, steps=300)
    resumed = explore(vault(kind, slip=0.2), tmp_path / "halves", True, seed=3)
    assert {**resumed, "run": found["run"]} == found
    assert replays(found["run"])


def test_restoring_and_replaying_find_the_same_whatever_the_workers(vault, tmp_path):
    replayed = explore(vault("NamedVault", slip=0.2), tmp_path / "replayed")
    restored = run_json("explore", vault(slip=0.2), "--workers", 2, "--out", tmp_path / "restored")
    assert {**restored, "run": replayed["run"]} == replayed
    assert restored["digest"] != explore(vault(slip=0.2), tmp_path / "other", seed=1)["digest"]


def test_masks_are_respected_and_unseeded_randomness_is_reported(vault, tmp_path):
    assert explore(vault(masked=True), tmp_path / "masked")["success"]
    found = explore(vault("Vault", slip=0.5, restless=True), tmp_path / "restless", steps=400)
    assert not found["reproducible"]


@pytest.mark.parametrize("name", ["MountainCar-v0", "MountainCarContinuous-v0"])
def test_default_cells_get_the_car_up_the_hill(name, tmp_path):
    (job := tmp_path / "car.toml").write_text(f'steps = 6000\nenv.id = "{name}"')
    found = explore(job, tmp_path / "run", **{"rollout.segment": 256})
    assert played(found, name) == (pytest.approx(found["best_return"]), True)


def test_routes_make_movies_datasets_and_a_report_but_no_policy(vault, tmp_path):
    found = explore(vault(slip=0.2), run := tmp_path / "run", seed=5)
    lengths = {deed["deed"]: deed["steps"] for deed in found["deeds"]}
    movie = rlsys.replay(run, frames=4, workers=0).summary
    assert (movie["return"], movie["length"]) == (1, lengths["finish the task"])
    key = rlsys.replay(run, None, {"route.deed": "take the key"}, frames=4, workers=0).summary
    assert (key["return"], key["length"]) == (0, lengths["take the key"])

    rlsys.collect(run, episodes=2, out=tmp_path / "data", workers=0)
    first, second = rlsys.read_episodes(tmp_path / "data")
    assert first.actions.tolist() == found["best_actions"]
    assert len(second.actions) == lengths["take the key"]
    assert replays(tmp_path / "data")

    rlsys.make_report([run], out=tmp_path / "report.html")
    assert {"Area 0", "take the key"} <= set(
        (tmp_path / "report.html").read_text().replace("<", ">").replace("\n", ">").split(">")
    )
    with pytest.raises(rlsys.InputError, match=r"has no policy.*route\.archive"):
        rlsys.load_policy(run)
    for refused in (rlsys.evaluate, partial(rlsys.compare, b="random")):
        with pytest.raises(rlsys.InputError, match="seed"):
            refused(run, workers=0)
    with pytest.raises(rlsys.InputError, match="no route for 'fly'"):
        rlsys.replay(run, None, {"route.deed": "fly"}, workers=0)


def test_a_job_for_training_can_be_explored_and_a_misspelt_key_cannot(tmp_path):
    assert explore("montezuma", tmp_path / "run", steps=1, **{"rollout.segment": 8})["cells"] > 1
    (job := tmp_path / "job.toml").write_text('env.id = "CartPole-v1"\nalgorithm.bin = 3')
    with pytest.raises(rlsys.InputError, match=r"algorithm\.bins"):
        explore(job, tmp_path / "none")


@pytest.mark.parametrize("options", [{"task": "game", "sticky": 0.25}, {"task": 7}])
def test_the_emulators_quick_steps_find_what_the_plain_ones_do(options, tmp_path):
    settings = {"steps": 400, "rollout.segment": 100, "env.options": options}
    quick = explore("montezuma-explore", tmp_path / "quick", **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlsys.envs.montezuma.env.MontezumaBatch.stride", None)
        plain = explore("montezuma-explore", tmp_path / "plain", **settings)
    assert quick["digest"] == plain["digest"] and quick["cells"] > 5


def test_every_path_of_the_game_leads_to_its_cell_in_a_bare_emulator(tmp_path):
    explore("montezuma-explore", tmp_path, steps=1000, **{"rollout.segment": 250})
    archive, ale = archive_of(Run.open(tmp_path)), emulator.acquire()
    for row in np.argsort(archive.lengths)[-4:]:
        (x, y, *_), path, *_ = archive.entry(row)
        emulator.set_up(ale, {})
        assert sum(map(ale.act, archive.actions_of(path).tolist())) == path.score
        assert (ale.getRAM()[emulator.X] // 8, ale.getRAM()[emulator.Y] // 12) == (x, y)
