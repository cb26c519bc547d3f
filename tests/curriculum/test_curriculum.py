"""`env.curriculum`, and guides together."""

import re
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest
import staged
from commands import ROOT

import rlsys
from rlsys.job.load import load_job
from rlsys.sampling.guide import Guide, Shaping, Stretch
from rlsys.sampling.guides import Guides
from rlsys.sampling.lanes import SegmentRequest
from rlsys.sampling.places import LaneShard
from rlsys.store.run import Run
from rlsys.training.preparation import Preparation

LANES = {"rollout": {"lanes": 4, "shard_size": 2, "segment": 7}, "algorithm.epochs": 1}
WHOLE = {"rollout": {"episodes": 3, "shard_size": 2}, "algorithm.name": "reinforce"}
JOB = {"env": {"id": "staged:Staged", "curriculum": "staged:adapting"}, "policy.hidden": [4]}


def train(out, steps, keys, **options):
    return rlsys.train(JOB, {**keys, "steps": steps}, workers=0, out=out, resume=True, **options)


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("keys", [WHOLE, {**LANES, "rollout.segment": 12}], ids=["whole", "lanes"])
def test_when_it_is_called_and_when_its_answer_applies(keys, lag, tmp_path):
    calls, resets, rows = [], set(), []

    def curriculum(options, metrics):
        calls.append((options, metrics))
        return staged.counting(options, metrics)

    def heard(_, row):
        rows.append(dict(row))

    keys = {**keys, "rollout.lag": lag, "env.curriculum": curriculum, "env.log_info": ["began"]}
    keys |= {"evaluation.every": 1, "evaluation.scenarios": 2}
    train(tmp_path / "run", 100, keys, on_iteration=heard)
    train(tmp_path / "run", 240, keys, on_iteration=heard)
    assert calls == [(None, {}), *(({"level": at}, row) for at, row in enumerate(rows))]
    for row in rows:
        level, found = max(row["iteration"] - 1 - lag, 0), row["info_began"]
        # An episode of a lane may have begun in the iteration before.
        assert found == level if "algorithm.name" in keys else level - 1 <= found <= level
        resets.add(found)
        assert row["evaluation_info_began"] == -1
    assert len(resets) > 2
    assert rlsys.evaluate(tmp_path / "run", scenarios=2, workers=0)["info_began"] == -1


KINDS = {
    "lanes": {**LANES, "evaluation.every": 2, "evaluation.scenarios": 2},
    "no lag": {**LANES, "rollout.lag": 0},
    "whole episodes": {**WHOLE, "rollout.lag": 1},
    "restorable": {**LANES, "env.id": "staged:SavedStaged"},
    "dropped errors": {**LANES, "env.options.fails": True, "env.drop_errors": 1.0},
    "one copy": {**LANES, "env.exclusive": True},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_resume_after_every_iteration_changes_no_bit(kind, tmp_path):
    keys = KINDS[kind] | {"env.log_info": ["paid.level"]}
    whole = train(tmp_path / "whole", 170, keys)
    for row in (rows := Run.open(whole.run).metrics()):
        resumed = train(tmp_path / "run", row["steps"], keys)
    assert (resumed.digest, resumed.reproducible) == (whole.digest, True), resumed.warnings
    assert Run.open(resumed.run).metrics() == rows
    assert rows[-1]["episodes"] and bool(whole.dropped) == (kind == "dropped errors")
    assert rlsys.verify(resumed.run, workers=0)["ok"]
    assert rlsys.evaluate(f"{whole.run}@best", scenarios=2, workers=0)["iteration"] > 1


def test_an_audit_retraces_an_episode_with_its_own_options():
    with closing(Preparation(load_job(JOB, LANES))) as prepared:
        setup, _ = prepared.resolve(0, None)
    sampler, shard = setup.build().sampler, LaneShard(0, 2)
    for level in (3, 5):
        sampler.begin({"level": level})
        _, note = sampler.segments(SegmentRequest(prepared.parameters, 3), shard)
        shard = LaneShard(0, 2, note.place)
    witness, env = sampler.statistics.witness, setup.task.env_factory.build()
    assert witness.options == {"level": 3} and witness.repeats(env)
    assert not witness._replace(options={"level": 5}).repeats(env)


def test_it_works_together_with_language_shaping(tmp_path):
    keys = {"env": {"id": "rlsys/Courier-v0"}, "rollout.horizon": 10, **LANES}
    keys["language.instruction"] = "go right, pick up the parcel, then go down"
    # Courier ignores its options, so the shaping alone decides the weights.
    alone = train(tmp_path / "alone", 168, keys)
    keys["env.curriculum"] = "staged:counting"
    train(tmp_path / "run", 84, keys)
    both = train(tmp_path / "run", 168, keys)
    assert both.digest == alone.digest
    shaper, curriculum = Run.open(both.run).state().shaping["guides"]
    assert shaper == Run.open(alone.run).state().shaping
    assert curriculum == {"options": [{"level": 5}, {"level": 6}]}


def test_the_example_on_its_page_learns_only_with_it(tmp_path):
    page = (ROOT / "docs" / "curricula.md").read_text()
    for language, name in (("python", "field.py"), ("toml", "field.toml")):
        (tmp_path / name).write_text(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)[0])
    runs = (
        rlsys.train(tmp_path / "field.toml", keys, workers=0, out=tmp_path / str(len(keys))).run
        for keys in ({}, {"env.curriculum": None})
    )
    helped, alone = (rlsys.evaluate(run, scenarios=40, workers=0)["success_rate"] for run in runs)
    assert helped > 0.9 > 0.1 > alone


@dataclass
class Counter(Guide):
    """Pays the steps of the episode before this stretch, which it carries in several columns."""

    width: int

    def first_state(self):
        return {}

    def shape(self, stretch, discount):
        before = np.zeros((2, self.width)) if stretch.carry is None else stretch.carry
        assert before.shape == (2, self.width)
        bonus = stretch.mask * before.sum(axis=1)
        return Shaping(bonus, 2 * bonus, {"columns": self.width}, before + len(stretch.mask))


def test_shapers_add_up_and_each_gets_its_own_carry():
    mask = np.ones((4, 2), bool)
    stretch = Stretch(mask, None, mask, mask, mask[0])
    carry = Guides([Counter(1), Counter(3)]).shape(stretch, 1).carry
    again = Guides([Counter(1), Counter(3)]).shape(stretch._replace(carry=carry), 1)
    assert (again.bonus == 16).all() and (again.credit == 32).all()
    assert again.counts == {"columns": 4}


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"env.curriculum": "difficulty"}, "use module:function"),
        ({"env.curriculum": "staged:countin"}, "Did you mean 'counting'"),
        ({"env.curriculum": lambda options, metrics: None}, "It is None. Return a dictionary"),
        ({"env.curriculum": lambda options, metrics: {"level": {1}}}, "holds a set"),
        ({"env.curriculum": lambda options, metrics: metrics["return"]}, "KeyError.* at first"),
        ({"env.curriculum": lambda options: {}}, r"function of \(options, metrics\)"),
        ({"env.curriculum": lambda *_: {"other": 1}}, r"reset\(\) raised KeyError\('level'\)"),
        ({"env.native_vector": True}, "env.curriculum needs a copy"),
    ],
)
def test_a_curriculum_that_cannot_work_is_refused_before_any_work(keys, told, tmp_path):
    with pytest.raises(rlsys.InputError, match=told):
        train(tmp_path / "run", 1, keys)
    assert not (tmp_path / "run").exists()


def test_one_that_raises_later_ends_the_run_with_its_place(tmp_path):
    def curriculum(options, metrics):
        return {"level": 1 / (3 - metrics.get("iteration", 0))}

    told = r"(?s)raised ZeroDivisionError.* after iteration 3.*test_curriculum.py, line"
    with pytest.raises(rlsys.RunError, match=told):
        train(tmp_path / "run", 200, {**LANES, "env.curriculum": curriculum})
    assert Run.open(tmp_path / "run").iteration() <= 2
