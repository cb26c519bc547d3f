import json

import numpy as np
import pytest
from tiny_runs import replays, resumes_alike

import rlsys
from rlsys.envs.cells import Cell
from rlsys.exploring.algorithm import Explore
from rlsys.exploring.curriculum import RouteCurriculum
from rlsys.exploring.route import Route
from rlsys.exploring.stored import archive_of, route_of
from rlsys.job.route import RouteConfig
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.store.run import Run

PPO = {
    "policy.body": "table",
    "rollout": {"lanes": 8, "shard_size": 4, "segment": 32},
    "algorithm": {"name": "ppo", "learning_rate": 0.1, "target_kl": 0.0, "discount": 0.9},
    "route": {"explore_steps": 4000, "span": 6, "patience": 10},
    "evaluation": {"scenarios": 16, "actions": "greedy"},
}
REINFORCE = PPO | {
    "rollout": {"episodes": 32, "shard_size": 16},
    "algorithm": {"name": "reinforce", "learning_rate": 0.3, "discount": 0.9},
}
QLEARNING = PPO | {"algorithm": {"name": "qlearning", "replays": 8}}


def train(job, out, settings=PPO, **changes):
    return rlsys.train(job, {**settings, **changes}, workers=0, out=out)


@pytest.mark.parametrize("kind", ["Vault", "SavedVault"])
@pytest.mark.parametrize("settings", [PPO, REINFORCE, QLEARNING])
def test_any_algorithm_learns_a_route_and_resumes_on_it(kind, settings, vault, tmp_path):
    steps = 4000 if settings is REINFORCE else 8000
    run = resumes_alike(vault(kind, slip=0.2), {**settings, "steps": steps}, tmp_path)
    result = rlsys.evaluate(run, workers=0)
    assert result["success_rate"] == 1 and result["length"] >= 19
    assert replays(run)
    failures = [row["route_failures"] for row in Run.open(run).metrics()]
    assert failures[-1] < failures[0] / 2


def test_training_ends_once_the_route_is_mastered_and_a_resume_may_ask_for_more(vault, tmp_path):
    job, key = vault(), "route.stop_at_failures"
    settings = {**QLEARNING, "steps": 10**6}
    first = rlsys.train(job, settings | {key: 3.0}, workers=0, out=tmp_path / "run")
    failures = [row["route_failures"] for row in Run.open(first.run).metrics()]
    assert first.stopped == key and failures[-1] <= 3 < min(failures[:-1])
    again, more = (
        rlsys.train(job, settings | {key: most}, workers=0, out=first.run, resume=True)
        for most in (3.0, failures[-1] / 2)
    )
    assert again.steps == first.steps < more.steps


def test_evaluations_during_training_start_at_the_real_start(vault, tmp_path):
    run = train(vault(), tmp_path / "run", steps=4000, **{"evaluation.every": 4}).run
    last = [row for row in Run.open(run).metrics() if "evaluation_length" in row][-1]
    assert last["length"] < 12 and last["evaluation_length"] >= 19


def test_a_goal_ends_evaluations_where_the_task_has_no_success_of_its_own(vault, tmp_path):
    job = vault(length=60)
    changes = {"steps": 8000, "language.goal": "take the key"}
    run = train(job, tmp_path / "run", QLEARNING, **changes).run
    result = rlsys.evaluate(run, workers=0)
    assert result["return"] == 0 and result["success_rate"] > 0
    plan = json.loads(Run.open(run).inputs("plan")["plan.json"])
    assert plan["steps"] == ["move left", "take the key"]
    rlsys.collect(run, episodes=2, out=tmp_path / "data", workers=0)
    assert replays(tmp_path / "data")


def test_a_given_archive_is_followed_and_planned_in(vault, tmp_path):
    archive = rlsys.explore(vault(), workers=0, out=tmp_path / "archive")["run"]
    run = train(vault(), tmp_path / "run", steps=1, **{"route.archive": archive}).run
    assert archive_of(Run.open(run)) is None and route_of(Run.open(run)).ends_task

    tasks = ["take the key, then finish the task", "finish the task, then take the key"]
    both, backwards, bell = rlsys.plan([*tasks, "ring the bell"], domain=archive)["plans"]
    assert both["steps"] == ["move left", "take the key", "move right", "finish the task"]
    assert "in that order" in backwards["reason"]
    assert "has not reached" in bell["reason"] and "take the key" in bell["reason"]
    (rest,) = rlsys.plan("finish the task", domain=archive, done=both["steps"][:2])["plans"]
    assert rest["steps"] == both["steps"][2:]
    assert not rlsys.plan("take the key", domain=archive, failed="move left")["plans"][0]["steps"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"language.goal": "ring the bell"}, "not reached the goal 'ring the bell'.*take the key"),
        ({"route.deed": "take the kay"}, "Did you mean 'take the key'"),
        ({"route.archive": "nowhere"}, "nowhere"),
        ({"language.instruction": "go left"}, "cannot both guide"),
        ({"language.goal": "take the key", "route.deed": "take the key"}, "Remove one"),
        ({"algorithm": {"name": "pegasus"}}, "cannot follow a route"),
    ],
)
def test_a_route_that_cannot_be_had_is_refused_and_leaves_no_run(changes, cause, vault, tmp_path):
    with pytest.raises(rlsys.InputError, match=cause):
        train(vault(), tmp_path / "run", **changes)
    assert not (tmp_path / "run" / "_manifests").exists()


def test_an_archive_of_another_world_is_refused(vault, tmp_path):
    archive = rlsys.explore(vault(), workers=0, out=tmp_path / "archive")["run"]
    with pytest.raises(rlsys.InputError, match="goes another way"):
        train(vault(length=20), tmp_path / "run", **{"route.archive": archive})
    with pytest.raises(rlsys.InputError, match="archive is of"):
        train(vault("Vault"), tmp_path / "run", **{"route.archive": archive})


def test_a_task_that_never_says_success_is_finished_by_ending_where_its_route_does(tmp_path):
    (job := tmp_path / "car.toml").write_text('steps = 20_000\nenv.id = "MountainCar-v0"')
    run = rlsys.train(job, {"route.explore_steps": 12_000}, workers=0, out=tmp_path / "run").run
    assert route_of(Run.open(run)).ends_task
    assert Run.open(run).state().shaping["record"][0, -2] > 0


def test_montezuma_is_practised_from_its_own_states_and_resumes_on_them(tmp_path):
    settings = {"steps": 1500, "language": None, "route.deed": "get the orb"}
    settings |= {"env.options.task": 7, "route.explore_steps": 2000, "route.span": 4}
    settings |= {"rollout": {"lanes": 4, "shard_size": 2, "segment": 64}}
    run = resumes_alike("montezuma-quest", settings | {"runtime.checkpoint_every_s": 0}, tmp_path)
    assert Run.open(run).state().shaping["reached"] and replays(run)


def test_a_route_knows_where_its_rewards_are_due_and_where_a_new_life_rejoins_it():
    keys = np.array([[x, 0, 0, 0, x >= 40] for x in range(50)])
    route = Route(0, None, np.zeros(0), keys, np.ones(50, bool), {}, None, False)
    assert [route.expects(1, at) for at in (5, 35)] + [route.expects(2, 45)] == [False, True, False]
    assert route.rejoined(Cell(45), 1) == 45 and route.rejoined(Cell(45, 9), 1) == 40
    assert route.rejoined(Cell(45, area=1), 1) is None


def test_practice_starts_just_before_the_waypoint_where_it_fails(vault, tmp_path):
    route = route_of(Run.open(train(vault(length=24), tmp_path / "run", steps=1).run))
    curriculum, record = RouteCurriculum(route, RouteConfig(), 0), np.zeros((2, len(route)))
    record[0], record[:, 30] = 50, (0, 50)
    state, metrics = curriculum.update(
        curriculum.first_state(), EpisodeStatistics({"record": record})
    )
    draws, heights, costs = state["lessons"][1]
    assert np.mean([20 <= at <= 30 for at, _ in draws]) > 0.7
    assert (metrics["route_failures"], costs[30]) == (1, 2) and costs[29] > 7
    assert np.diff(heights)[29:32].round().tolist() == [1, 7, 1]


def test_a_jobs_event_is_a_goal(vault, tmp_path):
    events = {"reach the far wall": {"observation": 0, "above": 119}}
    changes = {"steps": 8000, "env.events": events, "language.goal": "get to the far wall"}
    run = train(vault("Vault", length=60), tmp_path / "run", QLEARNING, **changes).run
    assert route_of(Run.open(run)).until == "reach the far wall"
    assert rlsys.evaluate(run, workers=0)["success_rate"] == 1


def test_an_event_that_no_cell_shows_must_still_be_done(vault, tmp_path):
    events = {"stumble": {"observation": 0, "equals": 40, "action": 2}}
    changes = {"steps": 4000, "env.events": events, "route.deed": "stumble"}
    run = train(vault("Vault", length=60), tmp_path / "run", QLEARNING, **changes).run
    assert route_of(Run.open(run)).until_event
    assert rlsys.evaluate(run, workers=0)["success_rate"] == 1


@pytest.mark.parametrize("goal", [{"language.goal": "ring the bell"}, {"route.deed": "fly"}])
def test_a_goal_that_can_never_appear_is_refused_before_exploring(goal, vault, tmp_path):
    with pytest.raises(rlsys.InputError, match=r"no plan|no deed"):
        train(vault("Vault"), tmp_path / "run", **goal)
    assert not (tmp_path / "run/_stages").exists()


def test_exploring_that_ends_too_soon_or_is_interrupted_is_kept_and_resumed(vault, tmp_path):
    job, out = vault(length=50), tmp_path / "run"
    settings = PPO | {"steps": 1, "route": {"deed": "finish the task", "explore_steps": 20_000}}
    settings["env.options.max_episode_steps"] = 400
    whole = rlsys.train(job, settings, workers=0, out=tmp_path / "whole")
    with pytest.raises(rlsys.InputError, match=r"kept in .*_stages/exploring.*--resume"):
        rlsys.train(
            job,
            settings | {"route.explore_steps": 1, "route.deed": "ring the bell"},
            workers=0,
            out=out,
        )
    assert Run.open(out / "_stages/exploring").steps() == 2048

    def interrupt(self, state, on, iterate=Explore.iterate):
        assert on.iteration > 0
        if on.iteration == 2:
            raise KeyboardInterrupt
        return iterate(self, state, on)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Explore, "iterate", interrupt)
        rlsys.train(job, settings, workers=0, out=out, resume=True)
    assert Run.open(out / "_stages/exploring").steps() == 4096
    assert rlsys.train(job, settings, workers=0, out=out, resume=True).digest == whole.digest
    assert archive_of(Run.open(out)).digest() == archive_of(Run.open(whole.run)).digest()
