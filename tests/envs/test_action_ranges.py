import re
import tomllib
from contextlib import closing
from functools import partial
from math import inf
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from kinds.ranges import Aim, declaring
from kinds.shaped import Shaped
from tiny_runs import tiny

import rlsys
from rlsys.envs.factory import EnvFactory
from rlsys.job.load import load_job
from rlsys.store.run import Run
from rlsys.training.action_range import require_action_range

LARGEST = float(np.finfo(np.float32).max)


def built(make, **keys):
    job = load_job("cartpole", {"env": {"id": make, **keys}})
    with closing((env_factory := EnvFactory.of(job.env, Path())).build()) as env:
        return env_factory, env.action_space


def advice(make):
    """Return the range that a refusal gives, having seen that it is then accepted."""
    with pytest.raises(rlsys.InputError) as caught:
        require_action_range(*built(make))
    line = tomllib.loads(re.search("^action_range = .*", str(caught.value), re.M)[0])
    require_action_range(*built(make, **line))
    return line["action_range"]


def thermostat():
    return Aim(16, 30, 18, 28)


def trained(out, make, **keys):
    changes = tiny("ppo", env={"id": make, **keys}, steps=60)
    return rlsys.train("cartpole", changes, workers=0, out=out)


def test_clip_action_changes_no_bit_wherever_it_is(tmp_path):
    def inside():
        return wrappers.RecordEpisodeStatistics(wrappers.ClipAction(thermostat()))

    def vector(num_envs):
        return wrappers.vector.ClipAction(gymnasium.vector.SyncVectorEnv([inside] * num_envs))

    results = [
        trained(tmp_path / "bare", thermostat),
        trained(tmp_path / "listed", thermostat, wrappers=["ClipAction", "ClipAction"]),
        trained(tmp_path / "inside", inside),
        trained(tmp_path / "vector", vector),
    ]
    assert len({result.digest for result in results}) == 1


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_a_wrapper_around_clip_action_sees_the_bounds_and_revision_1_hides_them():
    rescale = {"id": "RescaleAction", "min_action": -1.0, "max_action": 1.0}
    assert built(thermostat, wrappers=["ClipAction", rescale])[1] == spaces.Box(-1, 1, (1,))
    env_factory, space = built(thermostat, wrappers=["ClipAction"], revision=1)
    assert space == spaces.Box(-inf, inf, (1,))
    require_action_range(env_factory, space)


@pytest.mark.parametrize("bound", [100, 1e4, 1e9, LARGEST, inf])
@pytest.mark.parametrize(("name", "useful"), [("Pendulum-v1", 2), ("MountainCarContinuous-v0", 1)])
def test_bounds_that_mean_no_limit_are_refused_with_the_range_at_which_the_task_clips(
    name, useful, bound
):
    assert advice(partial(declaring, name, bound)) == [-useful, useful]


@pytest.mark.parametrize(("low", "high"), [(0, inf), (0, 1e6), (0, 1500), (-inf, 0), (-inf, inf)])
def test_the_advised_range_holds_the_targets_and_little_more(low, high):
    targets = (40, 90) if high else (-90, -40)
    least, most = advice(partial(Aim, low, high, *targets))
    assert max(low, -300) <= least <= targets[0] < targets[1] <= most <= min(high, 300)


def test_only_the_loose_values_of_an_action_are_narrowed():
    low, high = advice(partial(Aim, [0, -1e4, 1], [900, 1e4, 2], [100, -1, 1], [800, 1, 2]))
    assert (low[::2], high[::2]) == ([0, 1], [900, 2])
    assert 0.5 <= high[1] == -low[1] <= 4


@pytest.mark.parametrize(
    "make",
    [
        partial(Aim, 0, 100, 0, 100),
        partial(Aim, -1e7, 1e7, -8e6, 8e6),
        partial(Aim, [0, 0.001], [5000, 0.002], [500, 0.001], [4000, 0.002]),
        partial(declaring, "Pendulum-v1", 1000, 2e-3),
        partial(declaring, "MountainCarContinuous-v0", 1000, 1e-3),
        partial(declaring, "Hopper-v5", 100, 1e-2),
    ],
)
def test_a_wide_range_that_is_real_is_accepted(make):
    require_action_range(*built(make))


def test_boxes_in_a_dict_are_narrowed_in_order_and_the_policy_stays_within(tmp_path):
    actions = spaces.Dict(
        flow=spaces.Box(0, inf, (2,)),
        gear=spaces.Discrete(3),
        rest=spaces.Tuple([spaces.Box(-1, 1, ()), spaces.Box(0, 10**7, (1,), np.int64)]),
    )
    make = partial(Shaped, spaces.Discrete(2), actions)
    assert np.isfinite(np.hstack(advice(make))).all()
    run = trained(tmp_path, make, action_range=[-5, [2, 3, 9, 4.5]]).run
    assert Run.open(run).specs()[0].action_space == spaces.Dict(
        flow=spaces.Box(np.float32([0, 0]), np.float32([2, 3])),
        gear=spaces.Discrete(3),
        rest=spaces.Tuple([spaces.Box(-1, 1, ()), spaces.Box(0, 4, (1,), np.int64)]),
    )


def test_a_stated_range_learns_as_if_it_were_declared(tmp_path):
    stated = trained(tmp_path / "a", partial(Aim, 0, inf, 18, 28), action_range=[16, 30])
    assert stated.digest == trained(tmp_path / "b", thermostat).digest
    origin = Run.open(stated.run)
    require_action_range(*built(thermostat), origin)
    with pytest.raises(rlsys.InputError, match=r"Set env.action_range = \[16.0, 30.0\]"):
        require_action_range(*built(thermostat, action_range=[16, 20]), origin)


def test_weights_that_were_learned_without_bounds_keep_their_meaning(tmp_path):
    origin = Run.open(trained(tmp_path, thermostat, wrappers=["ClipAction"], revision=1).run)
    require_action_range(*built(partial(Aim, -inf, inf, 18, 28)), origin)
    with pytest.raises(rlsys.InputError, match=r"Set env\.revision = 1"):
        require_action_range(*built(thermostat, wrappers=["ClipAction"]), origin)


@pytest.mark.parametrize(
    ("make", "given", "said"),
    [
        (thermostat, [2, 1], "low below high"),
        (thermostat, [1], "low below high"),
        (thermostat, [float("nan"), 1], "low below high"),
        (thermostat, [[1, 1], 20], "a list of 1"),
        (thermostat, [-1, 1], "leaves nothing"),
        ("CartPole-v1", [0, 1], "is for a Box"),
    ],
)
def test_a_range_that_cannot_be_used_is_refused(make, given, said):
    with pytest.raises(rlsys.InputError, match=said):
        built(make, action_range=given)


def test_only_a_new_training_run_is_refused(tmp_path):
    keys = {"env": {"id": partial(Aim, 0, inf, 18, 28)}}
    with pytest.raises(rlsys.InputError, match="action_range = "):
        trained(tmp_path / "run", keys["env"]["id"])
    with pytest.raises(rlsys.InputError, match="action_range = "):
        rlsys.check("cartpole", keys)
    assert not (tmp_path / "run").exists()
    assert rlsys.collect("random", "cartpole", keys, episodes=1, workers=0, out=tmp_path / "data")
