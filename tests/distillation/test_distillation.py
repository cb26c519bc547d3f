import shutil
from unittest.mock import Mock

import pytest
import tomli_w
from tiny_runs import replays

import rlsys
from rlsys.distillation.algorithm import Distillation
from rlsys.job.distillation import DistillationConfig
from rlsys.store.run import Run

BEACON = "kinds.corridors:Beacon-v0"
ROLLOUT = {"lanes": 4, "shard_size": 2, "segment": 16}
TEACHER = {"steps": 1500, "env": {"id": BEACON}, "policy": {"hidden": [8]}, "rollout": ROLLOUT}


def student(see, steps=256, **keys):
    own = {"env.options": {"see": see}, "steps": steps, "algorithm.name": "distillation"}
    return {"env.id": BEACON, "rollout": ROLLOUT, **own, **keys}


def score(run):
    return rlsys.evaluate(run, None, {"evaluation.actions": "greedy"}, scenarios=8, workers=0)[
        "return"
    ]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    run = rlsys.train(TEACHER, workers=0, out=tmp_path_factory.mktemp("teacher")).run
    assert score(run) == 6
    return run


@pytest.mark.parametrize(
    ("see", "keys"),
    [
        ("mirror", {}),
        ("picture", {}),
        ("both", {}),
        (
            "flash",
            {
                "policy.body": "recurrent",
                "policy.hidden": [8],
                "steps": 1000,
                "algorithm.learning_rate": 0.02,
            },
        ),
    ],
)
def test_a_student_learns_from_its_own_observations(see, keys, teacher, tmp_path):
    run = rlsys.train(student(see, **keys), workers=0, out=tmp_path, init_from=teacher).run
    assert score(run) == 6 and Run.open(run).metrics()[-1]["agreement"] > 0.9


def test_it_has_the_same_bits_on_workers_and_resumes_without_its_teacher(teacher, tmp_path):
    job = student("mirror", **{"algorithm.teacher_share": 0.5})
    whole = rlsys.train(job, workers=2, out=tmp_path / "whole", init_from=teacher)
    copy = shutil.copytree(teacher, tmp_path / "teacher")
    rlsys.train(job, {"steps": 1}, workers=0, out=tmp_path / "halves", init_from=copy)
    shutil.rmtree(copy)
    resumed = rlsys.train(job, workers=0, out=tmp_path / "halves", resume=True)
    assert resumed.digest == whole.digest and whole.reproducible and resumed.reproducible
    assert replays(resumed.run)


def test_the_teacher_begins_its_share_of_the_episodes(teacher, tmp_path):
    def first_return(share):
        job = student("mirror", 1, **{"algorithm.teacher_share": share, "rollout.stagger": False})
        run = rlsys.train(job, workers=0, out=tmp_path / str(share), init_from=teacher).run
        return Run.open(run).metrics()[0]["return"]

    assert first_return(0.0) < 5 and first_return(1.0) == 6


@pytest.mark.parametrize("see", ["mirror", "side"])
def test_weights_that_do_not_fit_are_distilled_before_the_jobs_own_training(
    see, teacher, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "rlsys.distillation.feature.DistillationConfig", lambda: DistillationConfig(steps=500)
    )
    job = student(see, 64, **{"algorithm.name": "ppo", "policy.hidden": [5]})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Distillation, "iterate", Mock(side_effect=KeyboardInterrupt))
        rlsys.train(job, workers=0, out=tmp_path, init_from=teacher)
    result = rlsys.train(job, workers=0, out=tmp_path, resume=True)
    run, stage = Run.open(tmp_path), Run.open(tmp_path / "_stages/distillation")
    assert run.policy("0")[1].digest() == stage.policy()[1].digest()
    assert score(result.run) == 6 and run.input("cloning/leash.npy")
    assert [each["run"] for each in rlsys.status(tmp_path)["runs"]] == [result.run]


def test_a_job_may_train_its_teacher_first_and_skips_that_when_given_one(teacher, tmp_path):
    (tmp_path / "teacher.toml").write_text(tomli_w.dumps(TEACHER | {"steps": 1}))
    (job := tmp_path / "student.toml").touch()
    keys = student("mirror", distillation={"teacher": "teacher.toml", "overrides": {"steps": 1500}})
    both = rlsys.train(job, keys, workers=0, out=tmp_path / "both")
    given = rlsys.train(job, keys, workers=0, out=tmp_path / "given", init_from=teacher)
    assert both.digest == given.digest and not (tmp_path / "given/_stages").exists()


def test_the_pixel_quest_hands_its_goal_to_its_teacher_and_is_judged_by_it(tmp_path):
    keys = {"steps": 16, "env.options.task": 7, "rollout": {"lanes": 2, "segment": 8}}
    keys |= {"language": None, "route": {"deed": "get the orb", "explore_steps": 2000}}
    keys["distillation.overrides"] = {"steps": 1, "env": {"options": {"task": 7}}}
    keys["distillation.overrides"] |= {"language": None, "rollout": {"lanes": 2, "segment": 8}}
    run = rlsys.train("montezuma-quest-pixels", keys, workers=0, out=tmp_path).run
    assert Run.open(tmp_path / "_stages/teacher").job.route.deed == "get the orb"
    assert rlsys.load_policy(run).spec.observation_space.shape == (4, 84, 84)
    assert Run.open(run).input("teacher/deed.txt") == b"get the orb"


def test_a_student_can_be_checked_before_it_has_a_teacher():
    assert rlsys.check(student("mirror"))["algorithm"] == "distillation"


@pytest.mark.parametrize(
    ("keys", "taught", "cause"),
    [
        ({"env.options": {"see": "mirror", "noisy": True}}, True, "diverge.*on step 4 the reward"),
        ({"env": {"id": "Pendulum-v1"}}, True, "the teacher has .* actions"),
        ({"env.id": "CartPole-v1", "env.options": {}, "algorithm.name": "ppo"}, True, "diverge"),
        ({"algorithm.name": "sac", "env": {"id": "Pendulum-v1"}}, True, "spaces don't match"),
        ({}, False, "needs a teacher"),
        ({"distillation.teacher": "montezuma-qest"}, False, "Did you mean 'montezuma-quest'"),
        ({"distillation.teacher": "montezuma-quest-pixels"}, False, "teacher of its own"),
        ({"distillation.teacher": "helicopter"}, False, "the teacher has .* actions"),
    ],
)
def test_what_cannot_be_taught_is_refused_before_any_work(keys, taught, cause, teacher, tmp_path):
    with pytest.raises(rlsys.InputError, match=cause):
        source = teacher if taught else None
        rlsys.train(student("mirror"), keys, workers=0, out=tmp_path / "run", init_from=source)
    assert not (tmp_path / "run").exists()
