"""What a user's algorithm gets with no code of its own, and what its mistakes get."""

import pytest
from small import train, value

import rlsys
from rlsys.commands.verify import verify
from rlsys.report.page import write_report
from rlsys.store.run import Run


def own(out, name, steps=2000, resume=False, **settings):
    keys = {f"algorithm.{key}": setting for key, setting in settings.items()}
    keys |= {"policy.body": "linear", "runtime.checkpoint_every_s": 0}
    return train(out, "Dial", f"own_algorithms:{name}", steps, keys, resume=resume)


@pytest.mark.parametrize("name", ["Evolution", "HillClimb", "Critic"])
def test_it_learns_resumes_verifies_and_loads(name, tmp_path):
    whole = own(tmp_path / "whole", name)
    for steps in (1, 900, 2000):
        parts = own(tmp_path / "parts", name, steps, resume=True)
    assert (parts.digest, parts.reproducible) == (whole.digest, True)
    assert Run.open(parts.run).metrics() == Run.open(whole.run).metrics()
    assert value(whole.run) > 4
    checked = verify(whole.run)
    assert checked["ok"] and checked["replayed"]
    assert [rlsys.load_policy(whole.run)([x]) for x in (-0.9, 0.9)] == [0, 1]


def test_it_gets_sweeps_over_its_keys_a_summary_and_a_report(job_file, tmp_path):
    job = job_file(
        "quirks:Dial-v0", {"steps": 200, "algorithm": {"name": "own_algorithms:Evolution"}}
    )
    cells = {"algorithm.spread": [0.1, 1.0]}
    first, second = rlsys.sweep(job, out=tmp_path / "sweep", grid=cells, seeds=1, workers=0)["rows"]
    alone = rlsys.train(job, {"algorithm.spread": 1.0}, workers=0, out=tmp_path / "run")
    assert first["digest"] != second["digest"] == alone.digest
    assert second["reproducible"]
    assert alone.summary == {"final": value(alone.run, 100)}
    write_report([alone.run, str(tmp_path / "sweep")], str(tmp_path / "report.html"))
    assert "own_algorithms:Evolution" in (tmp_path / "report.html").read_text()
    with pytest.raises(rlsys.InputError, match=r"Did you mean 'algorithm\.spread'"):
        rlsys.train(job, {"algorithm.sperad": 1.0})
    with pytest.raises(rlsys.InputError, match=r"algorithm\.spread cannot be -1"):
        rlsys.train(job, {"algorithm.spread": -1})


@pytest.mark.parametrize("where", ["driver", "worker", "learner"])
def test_state_on_self_is_not_promised(where, tmp_path):
    result = own(tmp_path / "run", "Hoarder", 700, where=where)
    assert not result.reproducible
    assert "keeps on `self` what belongs in its state" in result.warnings[0]


def test_work_that_was_started_ahead_with_other_arguments_is_not_used(caplog, tmp_path):
    assert own(tmp_path / "a", "Hasty", 900).digest == own(tmp_path / "b", "Evolution", 900).digest
    assert caplog.text.count("other arguments than on.ahead had") == 1


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    {
        "no metrics": r"return the pair \(state, metrics\)",
        "no policy": '"policy" holds the Parameters',
        "bare weights": '"policy" holds the Parameters',
        "an object in the state": r"state\['dice'\] holds a Generator",
        "an array as a metric": "metric 'spread' .* Give one number",
        "our metric": "rlsys logs return itself",
        "a lambda": "pass it as self.NAME",
        "a count for items": "Give it a list",
        "numbers for shards": "one of self.shards",
        "the state for the policy": r'such as state\["policy"\]',
        "a loop over results": "Fetch them with on.gather",
        "results in a list": "an argument of their own",
        "results as shared": "Fetch them with on.gather",
        "gathering twice": "what on.map returned",
        "adding rollouts": "on.reduce cannot add",
    }.items(),
)
def test_a_mistake_gets_one_clear_error(mistake, remedy, tmp_path):
    with pytest.raises(rlsys.InputError, match=remedy):
        own(tmp_path / "run", "Mistaken", mistake=mistake)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("Idle", "Nothing was played in iteration 1"),
        ("Unfinished", "give it `iterate`"),
        ("Unchecked", "Subclass rlsys.AlgorithmConfig"),
        ("Evolutoin", "Evolution"),
        ("Mistaken", "needs algorithm.mistake"),
    ],
)
def test_a_class_that_cannot_work_is_named(name, remedy, tmp_path):
    with pytest.raises((rlsys.InputError, rlsys.RunError), match=remedy):
        own(tmp_path / "run", name)


@pytest.mark.parametrize("tuned", ["[algorithm]\nentropy = 0.1", "[rollout]\nepisodes = 4"])
def test_a_tuned_job_has_the_default_algorithm_unless_it_resumes_another(tuned, tmp_path):
    job, out = tmp_path / "job.toml", tmp_path / "run"
    job.write_text(f'steps = 1\n[env]\nid = "quirks:Dial-v0"\n{tuned}')
    default = rlsys.train(job, {"algorithm.learning_rate": 0.02}, workers=0, out=tmp_path / "ppo")
    stored = Run.open(default.run).job.algorithm
    assert (stored.name, stored.settings["learning_rate"]) == ("ppo", 0.02)
    unusual = {"algorithm.name": "reinforce", "algorithm.momentum": 0.5, "policy.hidden": [3]}
    rlsys.train(job, unusual, workers=0, out=out)
    resumed = rlsys.train(job, {"steps": 400}, workers=0, out=out, resume=True)
    fresh = rlsys.train(job, {**unusual, "steps": 400}, workers=0, out=tmp_path / "fresh")
    assert resumed.digest == fresh.digest
    with pytest.raises(rlsys.InputError, match=r"would change with .*algorithm\.name"):
        rlsys.train(job, {"steps": 900, "algorithm.name": "ppo"}, out=out, resume=True)


def test_a_job_that_is_not_tuned_gets_the_default_and_stores_its_name(tmp_path):
    (job := tmp_path / "job.toml").write_text('steps = 1\n[env]\nid = "quirks:Dial-v0"')
    result = rlsys.train(job, {"rollout.horizon": 3}, workers=0, out=tmp_path / "run")
    assert Run.open(result.run).job.algorithm.name == "ppo"
