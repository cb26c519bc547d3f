import re
import tomllib
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from kinds.gates import Gates
from kinds.paid import Paid
from kinds.shaped import Shaped
from tiny_runs import play_again, resumes_alike, tiny

import rlsys
from rlsys.envs.adapter import GymnasiumBatch
from rlsys.envs.factory import EnvFactory
from rlsys.job.load import load_job
from rlsys.job.modules import SHIPPED
from rlsys.training.preparation import own_code


def play(env, **more):
    changes = {"env": {}, **{f"env.{key}": value for key, value in env.items()}, **more}
    return next(rlsys.rollouts("random", "cartpole", changes, episodes=1, workers=0))


def test_wrappers_go_innermost_first_and_the_policy_takes_what_they_show(tmp_path):
    wrappers = [
        {"id": "gymnasium.wrappers:FrameStackObservation", "stack_size": 3},
        {"id": "ReshapeObservation", "shape": [2, 6]},
        {"id": "kinds.paid:Paid", "factor": 2},
    ]
    run = resumes_alike("cartpole", {**tiny("ppo"), "env.wrappers": wrappers}, tmp_path)
    (episode,) = rlsys.rollouts(run, episodes=1, greedy=True, workers=0)
    env = gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 3)
    env = gymnasium.wrappers.ReshapeObservation(env, (2, 6))
    env = gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)
    assert play_again(env, rlsys.load_policy(run), episode) == episode.actions.tolist()
    assert "kinds.paid" in own_code(load_job(f"{run}/job.toml"))


@pytest.mark.parametrize(
    ("wrapper", "horizon", "length"),
    [
        ({"id": "TimeLimit", "max_episode_steps": 7}, None, 7),
        ({"id": "TimeLimit", "max_episode_steps": 230}, None, 230),
        ({"id": "MaxAndSkipObservation", "skip": 4}, None, 50),
        ({"id": "TimeAwareObservation"}, None, 200),
        ({"id": "TimeAwareObservation"}, 230, 230),
    ],
)
def test_the_step_limit_lies_beneath_the_wrappers_and_can_be_changed(wrapper, horizon, length):
    episode = play({"id": "MountainCar-v0", "wrappers": [wrapper]}, **{"rollout.horizon": horizon})
    assert len(episode.rewards) == length


@pytest.mark.parametrize("env_id", ["Hopper-v5", "rlsys/Helicopter-v0"])
def test_a_fast_path_steps_aside_for_a_wrapper(env_id):
    env = {"id": env_id, "wrappers": [{"id": "kinds.paid:Paid", "factor": -1}]}
    job = load_job("cartpole", {"env": env})
    assert type(EnvFactory.of(job.env, job.folder).build()) is GymnasiumBatch
    paid, plain = (play(each, **{"rollout.horizon": 5}) for each in (env, {"id": env_id}))
    assert paid.rewards == pytest.approx(-plain.rewards)


def test_a_secret_of_a_wrapper_is_neither_stored_nor_shown(tmp_path, monkeypatch):
    def train(key):
        wrappers = [{"id": "kinds.paid:Paid", "factor": 1, "api_key": key}]
        changes = {**tiny("ppo", steps=1), "env.wrappers": wrappers}
        return rlsys.train("cartpole", changes, workers=0, out=tmp_path / "run")

    with pytest.raises(rlsys.InputError, match=r"env\.wrappers\.api_key holds a secret"):
        train("open sesame")
    monkeypatch.setenv("DOOR", "open barley")
    with pytest.raises(rlsys.InputError, match=r"\*\*\* is refused"):
        train({"from_env": "DOOR"})
    monkeypatch.setenv("DOOR", "open sesame")
    train({"from_env": "DOOR"})
    assert not any(b"sesame" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_wrapper_that_fails_in_mid_episode_does_not_tell_its_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("DOOR", "open sesame")
    wrappers = [{"id": "kinds.paid:Unpaid", "factor": 1, "api_key": {"from_env": "DOOR"}}]
    changes = {**tiny("ppo", steps=1), "env.wrappers": wrappers}
    with pytest.raises(rlsys.RunError, match=r"402 for \*\*\*"):
        rlsys.train("cartpole", changes, workers=0, out=tmp_path / "run")
    (row,) = rlsys.sweep("cartpole", changes, seeds=1, workers=0, out=tmp_path / "sweep")["rows"]
    assert "402 for ***" in row["error"]
    assert not any(b"sesame" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_function_stands_in_for_an_id_and_two_of_one_name_stay_apart():
    def closure(told):
        return lambda: Gates(told)

    def ids():
        makers = [partial(Gates, told) for told in ("info", "key")]
        makers += [closure(told) for told in ("info", "key")]
        return [load_job("cartpole", {"env.id": make}).env.id for make in makers]

    assert ids() == ids()
    assert [play({"id": each}).observations.shape[1] for each in ids()] == [2, 6, 2, 6]
    env = load_job("cartpole", {"env": {"id": Gates, "wrappers": [{"id": Paid}]}}).env
    assert (env.id, env.wrappers) == ("kinds.gates:Gates", [{"id": "kinds.paid:Paid"}])


def refusal(env):
    with pytest.raises(rlsys.InputError) as caught:
        play(env)
    return str(caught.value)


@pytest.mark.parametrize(
    "space",
    [
        spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
        spaces.Dict(
            a=spaces.Sequence(spaces.Discrete(2)),
            b=spaces.Text(3, charset="ab"),
            c=spaces.Discrete(2),
        ),
    ],
)
def test_the_wrapper_that_an_error_advises_works(space):
    env = {"id": partial(Shaped, space, spaces.Discrete(2))}
    advised = tomllib.loads("wrapper = " + re.search(r"\{ id = .* \}", refusal(env))[0])["wrapper"]
    assert np.isfinite(play({**env, "wrappers": [advised]}).observations).all()


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2)),
        (spaces.Dict(), spaces.Discrete(2)),
        (spaces.Discrete(2), spaces.Dict(say=spaces.Text(3, charset="ab"))),
    ],
)
def test_no_wrapper_of_gymnasium_is_advised_where_none_helps(observations, actions):
    message = refusal({"id": partial(Shaped, observations, actions)})
    assert "wrapper of your own" in message
    assert "gymnasium" not in message


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ({"id": "FlatenObservation"}, {"id": "FlattenObservation"}),
        ({"id": "TimeLimit", "max_steps": 3}, {"id": "TimeLimit", "max_episode_steps": 3}),
        ({"id": "NormalizeObservation"}, None),
    ],
)
def test_a_wrong_wrapper_is_refused_with_its_remedy(wrong, right):
    message = refusal({"id": "CartPole-v1", "wrappers": [wrong]})
    remedy = (set(right) | {right["id"]}) - set(wrong) - {wrong["id"]} if right else {"Remove it"}
    assert remedy.pop() in message
    play({"id": "CartPole-v1", "wrappers": [right] if right else []})


def test_ids_of_installed_packages_work_or_the_error_gives_the_one_that_does(monkeypatch):
    episode = play({"id": "MiniGrid-GoToDoor-5x5-v0"})
    assert re.fullmatch("go to the [a-z]+ door", episode.texts["mission"][0])
    with monkeypatch.context() as patch:
        patch.delitem(gymnasium.registry, "BabyAI-GoToObj-v0")
        message = refusal({"id": "BabyAI-GoToObj-v0"})
    assert play({"id": re.search('env.id = "(.+)"', message)[1]}).texts["mission"][0]


@pytest.mark.parametrize("job", sorted(SHIPPED.glob("packages/*.toml")), ids=lambda job: job.stem)
def test_the_jobs_for_other_packages_can_be_played(job):
    changes = {"rollout.horizon": 2}
    assert len(next(rlsys.rollouts("random", job, changes, episodes=1, workers=0)).rewards)
