import numpy as np
import pyarrow.parquet as pq
import pytest
from tiny_runs import job_for, replays, resumes_alike, tiny

import rlsys


def episodes_of(env, count=4, policy="random"):
    return list(rlsys.rollouts(policy, "cartpole", {"env": env}, episodes=count, workers=0))


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_plays_the_episodes_of_its_single_environment_in_any_autoreset_mode(mode):
    found = episodes_of({"id": "kinds.counting:CountingVector-v0", "options": {"mode": mode}}, 12)
    assert {episode.terminated for episode in found} == {True, False}
    for ours, single in zip(found, episodes_of({"id": "kinds.counting:Counter"}, 12), strict=True):
        steps = np.arange(len(ours.observations))
        assert len(set(ours.observations[:, 0])) == 1
        assert np.array_equal(ours.observations[:, 1], steps)
        assert np.array_equal(ours.info["steps"], steps[1:])
        assert np.array_equal(ours.observations, single.observations)


@pytest.mark.parametrize("env", ["kinds.counting:counting_vector", "envpool:CartPole-v1"])
def test_a_vector_resumes_in_mid_episode_with_the_same_bits(tmp_path, env):
    run = resumes_alike("cartpole", tiny("ppo", env={"id": env}), tmp_path)
    rlsys.collect(run, episodes=3, workers=0, out=tmp_path / "data")
    assert replays(tmp_path / "data")


def test_a_vector_that_ignores_seeds_is_said_to_break_the_promise(tmp_path):
    def make():
        import envpool

        return envpool.make_gymnasium("CartPole-v1", num_envs=1)

    with pytest.warns(UserWarning):
        changes = {**tiny("ppo", steps=1), "env.id": make}
        result = rlsys.train("cartpole", changes, workers=0, out=tmp_path)
    assert not result.reproducible
    assert "keeps state" in result.warnings[0]


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce", "own_algorithm:ClippedGradient"])
def test_agents_that_leave_early_each_learn_from_their_own_rewards(tmp_path, algorithm):
    changes = tiny(algorithm, env={"id": "kinds.relay:Relay"}, steps=600)
    run = resumes_alike(job_for(algorithm), changes, tmp_path)
    episodes = list(rlsys.rollouts(run, episodes=2, greedy=True, workers=0))
    assert [(each.scenario, each.agent) for each in episodes] == list(np.ndindex(2, 3))
    for episode in episodes:
        length = 2 * episode.agent + 2 + episode.seed % 2
        assert episode.actions.tolist() == [episode.agent] * length
        assert episode.terminated == (episode.agent != 1)
    found = rlsys.evaluate(run, overrides={"evaluation.actions": "greedy"}, scenarios=4, workers=0)
    assert (found["return"], found["length"], found["scenarios"]) == (4.5, 6.5, 4)
    rlsys.collect(run, episodes=3, workers=0, out=tmp_path / "data")
    stored = pq.read_table(tmp_path / "data").to_pandas()
    assert (stored.eps_id == 3 * stored.scenario + stored.agent).all()
    assert replays(tmp_path / "data")


def test_lanes_count_no_step_of_an_agent_that_has_left(tmp_path):
    changes = {**tiny("ppo", env={"id": "kinds.relay:Relay"}, steps=1), "rollout.segment": 6}
    result = rlsys.train("cartpole", changes, workers=0, out=tmp_path)
    assert (result.steps, result.episodes) == (2 * (2 + 4 + 6) + 2 * (3 + 5 + 6), 2 * 3 + 2 * 2)


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
def test_a_game_in_which_one_agent_is_not_finite_can_be_dropped(tmp_path, algorithm):
    changes = tiny(algorithm, env={"id": "kinds.relay:Relay", "options": {"odd": "nan"}}, steps=100)
    run = resumes_alike("cartpole", {**changes, "rollout.non_finite": "drop"}, tmp_path)
    found = rlsys.evaluate(run, scenarios=4, workers=0)
    assert (found["scenarios"], found["dropped"]) == (2, 2)


def test_a_pettingzoo_task_trains_and_is_replayed_with_its_evaluated_return(tmp_path):
    env = {"id": "mpe2.simple_spread_v4:parallel_env", "options": {"max_cycles": 3}}
    changes = tiny("ppo", env=env, steps=70, evaluation={"scenarios": 2, "actions": "greedy"})
    run = resumes_alike("cartpole", changes, tmp_path)
    shown = [rlsys.replay(run, scenario=n, frames=2, workers=0).summary["return"] for n in (0, 1)]
    assert np.mean(shown) == pytest.approx(rlsys.evaluate(run, workers=0)["return"])


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"id": "kinds.counting:three_counters"}, "take num_envs"),
        ({"id": "envpool:CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"id": "envpool:CartPole-v1", "options": {"seed": 1}}, "sets EnvPool's seed"),
        ({"id": "kinds.relay:Relay", "options": {"odd": "back"}}, "after its episode has ended"),
        ({"id": "kinds.relay:Relay", "wrappers": ["ClipAction"]}, "single agent"),
    ],
)
def test_what_cannot_be_played_is_refused(env, message):
    with pytest.raises(rlsys.InputError, match=message):
        episodes_of(env)
