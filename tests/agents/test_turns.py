"""Games in which agents wait, join and leave: each gets just its own steps."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from kinds.games import Workshop
from tiny_runs import replays, resumes_alike, tiny

import rlsys
from rlsys.envs.factory import EnvFactory
from rlsys.job.load import load_job

WORKSHOP, NIM = ({"env": {"id": f"kinds.games:{name}"}} for name in ("Workshop", "Nim"))
OPEN_SPIEL = "shimmy:OpenSpielCompatibilityV0"


def episodes_of(env, count=6, **options):
    job = {"env": {"id": env, "options": options}}
    return list(rlsys.rollouts("random", job, episodes=count, workers=0))


def by_pettingzoos_loop(game, episodes):
    """Play one game's recorded actions, and return each agent's observations and rewards."""
    names = game.possible_agents
    actions = {names[each.agent]: iter(each.actions) for each in episodes}
    seen, paid = {name: [] for name in names}, {name: [0.0] for name in names}
    game.reset(seed=episodes[0].seed)
    while game.agents:
        name = game.agent_selection
        seen[name].append(np.copy(game.observe(name)))
        if game.terminations[name]:
            game.step(None)
            continue
        paid[name] += [0.0] * (len(seen[name]) > 1)
        game.step(next(actions[name]))
        for other, reward in game.rewards.items():
            paid[other][-1] += reward
    return seen, paid


@pytest.mark.parametrize("length", [2, 3, 8, 14])
def test_an_agents_episode_is_what_pettingzoos_own_loop_gives_it(length):
    episodes = episodes_of("kinds.games:Workshop", 3, length=length)
    for scenario in range(3):
        own = [each for each in episodes if each.scenario == scenario]
        seen, paid = by_pettingzoos_loop(game := Workshop(length), own)
        assert sum(len(each.rewards) for each in own) == length
        for episode in own:
            name = game.possible_agents[episode.agent]
            expected = np.eye(2)[seen[name]] if name == "buyer" else seen[name]
            assert np.array_equal(episode.observations, expected)
            assert episode.rewards == pytest.approx(paid[name])
            assert episode.terminated


class Spy(rlsys.Algorithm):
    uses_lanes, batches = True, []

    def iterate(self, state, on):
        return on.learn(self.look, state, on.sample(state["policy"]))

    def look(self, state, batch):
        Spy.batches.append(batch)
        return state, {}


@pytest.mark.parametrize("segment", [1, 4, 31])
def test_a_step_is_whole_even_if_its_reward_comes_many_segments_later(segment, tmp_path):
    keys = {"algorithm.name": Spy, "rollout.lanes": 3, "rollout.segment": segment, "steps": 90}
    Spy.batches.clear()
    result = rlsys.train(WORKSHOP, keys, workers=0, out=tmp_path)
    assert result.steps == result.iterations * 3 * segment
    purchases = 0
    for batch in Spy.batches:
        valid, seen, actions = batch.valid, batch.observations, batch.actions
        if buyer := seen.dtype.kind == "i":
            assert np.array_equal(batch.rewards[valid], (actions - 1 == seen)[valid])
            assert batch.terminated[valid].all()
        else:
            assert batch.rewards[valid] == pytest.approx(-abs(actions - seen)[valid][:, 0])
            goes_on = (valid & ~batch.ended)[:-1]
            assert valid[1:][goes_on].all()
            assert np.array_equal(batch.next_observations[:-1][goes_on], seen[1:][goes_on])
        purchases += buyer * valid.sum()
    assert purchases == 3 * (result.steps // 3 // 9)


@pytest.mark.parametrize("algorithm", ["reinforce", "pegasus", "dqn"])
def test_any_algorithm_takes_turns_with_one_policy(algorithm, tmp_path):
    keys = {"algorithm.name": algorithm, "policy.hidden": [4], "runtime.checkpoint_every_s": 0}
    keys |= {"dqn": {"algorithm.learning_starts": 0, "steps": 130}}.get(algorithm, {"steps": 4000})
    keys |= {"reinforce": {"steps": 400}}.get(algorithm, {})
    resumes_alike(NIM, keys, tmp_path)


def test_a_recurrent_policy_keeps_its_state_while_it_waits(tmp_path):
    class Checked(Spy):
        def look(self, state, batch):
            self.policy.load(state["policy"])
            valid, network = batch.valid, self.policy.network
            network.hidden_state = batch.hidden_states[batch.at[valid]].copy()
            inputs = self.policy.inputs(batch.features[batch.at[valid]])
            network.step(inputs, np.arange(len(inputs)))
            after = batch.hidden_states[batch.after[valid]]
            assert np.allclose(network.hidden_state, after, atol=1e-6)
            return state, {"size": abs(after).mean()}

    keys = {"algorithm.name": Checked, "policy.body": "recurrent", "policy.hidden": [4]}
    keys |= {"rollout.lanes": 4, "rollout.segment": 3, "steps": 60}
    for opponents in (0, 1):
        out = tmp_path / str(opponents)
        rlsys.train(NIM, keys | {"agents.opponents": opponents}, workers=0, out=out)
        assert min(rlsys.read_metrics(out)["size"].to_pylist()) > 0


def test_a_time_limit_counts_moves_and_truncates_those_who_wait_too():
    episodes = episodes_of("kinds.games:Nim", max_episode_steps=2)
    assert [(len(each.rewards), each.terminated) for each in episodes] == [(1, False)] * 12
    for first, second in zip(episodes[::2], episodes[1::2], strict=True):
        stones = [each.observations[-1, 3:].argmax() for each in (first, second)]
        taken = first.actions[0] + second.actions[0] + 2
        assert stones == [first.observations[0, 3:].argmax() - taken] * 2


def test_an_agent_may_join_a_parallel_game_late():
    episodes = episodes_of("kinds.relay:Relay", 2, odd="late")
    assert [len(each.rewards) - each.seed % 2 for each in episodes] == [1, 4, 6] * 2


def test_a_turn_based_dataset_is_verified_by_replay(tmp_path):
    rlsys.collect("random", NIM, episodes=5, out=tmp_path, workers=0)
    stored = pq.read_table(tmp_path).to_pandas()
    assert (stored.eps_id == 2 * stored.scenario + stored.agent).all()
    assert stored.groupby("scenario").rewards.apply(lambda r: abs(r).sum()).tolist() == [2] * 5
    assert rlsys.verify(tmp_path)["replayed"] == 10
    assert replays(tmp_path)


def test_the_turn_based_form_of_a_parallel_game_plays_the_same():
    turns, parallel = (
        episodes_of(f"mpe2.simple_speaker_listener_v4:{form}", 1, max_cycles=3)
        for form in ("env", "parallel_env")
    )
    assert [each.observations.shape for each in turns] == [(4, 3), (4, 11)]
    for one, other in zip(turns, parallel, strict=True):
        assert np.array_equal(one.observations, other.observations)


def test_open_spiels_games_are_played_to_their_ends_with_their_own_returns():
    episodes = episodes_of(OPEN_SPIEL, 24, game_name="kuhn_poker")
    assert all(each.terminated for each in episodes)
    assert {each.rewards.sum() for each in episodes} == {-2, -1, 1, 2}
    game = "repeated_game(stage_game=matrix_rps(),num_repetitions=3)"
    job = load_job({"env": {"id": "kinds.games:open_spiel", "options": {"game": game}}})
    with closing(EnvFactory.of(job.env, Path()).build()) as env:
        env.reset([0, 0], 9)
        paid = sum(env.step(np.array([1, 0]), np.arange(2)).rewards for _ in range(6))
    assert paid.tolist() == [3, -3]


def test_pettingzoos_tic_tac_toe_trains_from_three_lines(tmp_path):
    keys = tiny("ppo", env={"id": "pettingzoo.classic.tictactoe_v3:env"})
    run = resumes_alike("cartpole", keys, tmp_path)
    shown = rlsys.replay(run, against="random", frames=2, workers=0)
    assert "against random" in shown.caption
    assert 5 <= shown.summary["length"] <= 9
