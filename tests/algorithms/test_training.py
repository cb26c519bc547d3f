import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from toys import Control

import rlsys
from rlsys.store.run import Run

PEGASUS = {"algorithm.name": "pegasus", "policy.body": "linear", "steps": 6000}
KINDS = {
    "default": {},
    "value and lag": {"algorithm.baseline": "value", "rollout.lag": 1, "evaluation.every": 4},
    "recurrent": {"policy.body": "recurrent", "policy.hidden": [8], "algorithm.baseline": "value"},
    "own module": {"policy.body": "toys:two_layers"},
    "search": PEGASUS,
    "diagonal search": {**PEGASUS, "policy.body": "mlp", "algorithm.diagonal_above": 0},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_is_extended_has_the_bits_of_a_fresh_one_and_learns(kind, job_file, tmp_path):
    job, overrides = job_file(noisy=True), {"steps": 4000, **KINDS[kind]}
    fresh = rlsys.train(job, overrides, workers=0, out=tmp_path / "fresh")
    for steps in (1, overrides["steps"] // 2, overrides["steps"]):
        parts = rlsys.train(
            job, {**overrides, "steps": steps}, workers=0, out=tmp_path / "parts", resume=True
        )
    runs = Run.open(fresh.run), Run.open(parts.run)
    assert parts.digest == fresh.digest
    assert parts.reproducible
    assert runs[0].metrics() == runs[1].metrics()
    assert runs[0].policy("best")[1].digest() == runs[1].policy("best")[1].digest()
    assert rlsys.evaluate(fresh.run, workers=0)["success_rate"] > 0.9


def test_cartpole_reaches_475(tmp_path):
    rlsys.train("cartpole", {"steps": 200_000}, workers=0, out=tmp_path)
    assert rlsys.evaluate(tmp_path, workers=0)["return"] >= 475


def test_the_helicopter_learns_to_hover(tmp_path):
    rlsys.train("helicopter", {"steps": 300_000}, workers=0, out=tmp_path)
    result = rlsys.evaluate(tmp_path, workers=0)
    assert result["success_rate"] == 1
    assert -result["reward_per_step"] <= 0.025


def test_search_sees_the_same_value_for_the_same_weights_and_shows_overfitting(job_file, tmp_path):
    job = job_file(tables={"policy": {"normalize": False}, "algorithm": {"scenarios": 2}})
    result = rlsys.train(job, PEGASUS, workers=0, out=tmp_path / "a")
    longer = {**PEGASUS, "steps": result.steps + 1}
    rlsys.train(job, longer, workers=0, out=tmp_path / "a", resume=True)
    assert Run.open(tmp_path / "a").metrics()[-1]["fixed_return"] == result.fixed_return
    assert result.unseen_return != result.fixed_return
    assert rlsys.evaluate(result.run, workers=0) == rlsys.evaluate(result.run, workers=0)


def test_a_belief_policy_comes_within_five_percent_of_the_tigers_optimum(tmp_path):
    @cache
    def optimum(lead, steps):
        """The value when the tiger was heard `lead` times more on one side than on the other."""
        if not steps:
            return 0
        belief = 1 / (1 + (0.15 / 0.85) ** lead)
        again = 0.85 * belief + 0.15 * (1 - belief)
        listen = (
            -1
            + again * optimum(lead + 1, steps - 1)
            + (1 - again) * optimum(abs(lead - 1), steps - 1)
        )
        return max(listen, 10 * belief - 100 * (1 - belief) + optimum(0, steps - 1))

    rlsys.train("tiger", {"steps": 500_000}, workers=0, out=tmp_path)
    result = rlsys.evaluate(
        tmp_path, overrides={"rollout.shard_size": 5000}, scenarios=20_000, workers=0
    )
    assert result["interval"][0] >= 0.95 * optimum(0, 100)
    assert result["interval"][0] <= optimum(0, 100)


@pytest.mark.parametrize("quantity", ["reward", "observation", "gradient"])
def test_a_non_finite_value_stops_the_run_until_its_episode_may_be_dropped(
    quantity, job_file, tmp_path
):
    control, out = Control(tmp_path / "control"), tmp_path / "run"
    control.plant(27, quantity, once=False)
    job = job_file(control=str(control.folder))
    with pytest.raises(
        rlsys.RunError, match=f"non-finite {quantity} .* scenario 27, in iteration 4"
    ):
        rlsys.train(job, workers=0, out=out)
    assert Run.open(out).state().iteration == 3
    drop = {"rollout.non_finite": "drop"}
    resumed = rlsys.train(job, drop, workers=0, out=out, resume=True)
    assert resumed.dropped == 1
    assert resumed.digest == rlsys.train(job, drop, workers=0, out=tmp_path / "fresh").digest
    assert np.isfinite([row["return"] for row in Run.open(out).metrics()]).all()


def test_a_run_that_drops_everything_stops(job_file, tmp_path):
    job = job_file("toys:Constant-v0", arms=[float("inf")] * 2)
    with pytest.raises(rlsys.RunError, match="Every episode of the last 20 iterations"):
        rlsys.train(job, {"rollout.non_finite": "drop"}, workers=0, out=tmp_path / "run")


def test_init_from_takes_the_weights_and_cannot_change_on_resume(job_file, tmp_path):
    first = rlsys.train(job_file(), workers=0, out=tmp_path / "a")
    rlsys.train(
        job_file(), {"steps": 1, "seed": 5}, workers=0, out=tmp_path / "b", init_from=first.run
    )
    assert Run.open(tmp_path / "b").policy("0")[1].digest() == first.digest
    with pytest.raises(rlsys.InputError, match="change with --init-from"):
        rlsys.train(job_file(), out=first.run, init_from=tmp_path / "b", resume=True)


def test_a_loaded_policy_acts_as_it_did_in_evaluation_and_needs_no_ray(job_file, tmp_path):
    job = job_file(
        "toys:Steer-v0",
        {"policy": {"body": "recurrent", "hidden": [4]}, "rollout": {"shard_size": 1}},
    )
    run = rlsys.train(job, workers=0, out=tmp_path / "run").run
    program = f"""
import sys, gymnasium, rlsys
from rlsys.core.scenarios import Purpose, Scenario
policy, env, total = rlsys.load_policy({run!r}), gymnasium.make("toys:Steer-v0"), 0
for index in range(2):
    policy.reset()
    seen, _ = env.reset(seed=Scenario(0, Purpose.EVALUATE, index).reset_seed)
    for _ in range(20):
        seen, reward, *_ = env.step(policy(seen))
        total += reward
assert "ray" not in sys.modules
print(total / 2)"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert found == pytest.approx(rlsys.evaluate(run, scenarios=2, workers=0)["return"], rel=1e-12)
