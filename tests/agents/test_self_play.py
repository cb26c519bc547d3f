"""Competitive games: the rule, the opponent pool, head-to-head results and ratings."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from in_process import shown

import rlsys
from rlsys.agents import league
from rlsys.agents.ratings import points_of, rating_against, ratings_of, tally
from rlsys.agents.rivalry import cancel
from rlsys.agents.self_play import board_axes
from rlsys.store.run import Run

NIM = {"env": {"id": "kinds.games:Nim"}}
PERFECT, TIMID = "kinds.games:perfect_nim", "kinds.games:timid_nim"
together = pytest.mark.xdist_group("nim")


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    keys = {"steps": 30_000, "policy.hidden": [16], "agents.opponents": 2}
    return rlsys.train(NIM, keys, workers=0, out=tmp_path_factory.mktemp("nim")).run


@together
def test_self_play_finds_the_perfect_strategy(nim):
    for checkpoint in (nim, f"{nim}@best"):
        policy = rlsys.load_policy(checkpoint)
        for stones in (stones for stones in range(1, 12) if stones % 4):
            seen = {"stones": stones, "action_mask": np.arange(3) < stones}
            assert policy(seen) + 1 == stones % 4
    stored = Run.open(nim)
    assert stored.job.agents.competitive
    assert stored.job.agents.teams == [["player_0"], ["player_1"]]
    assert len(stored.state().learned["league"]["snapshots"]) == 2
    rows = stored.metrics()
    assert rows[-1]["rating"] > rows[0]["rating"] + 100
    assert rows[-1]["return"] > 0.4
    assert stored.content["best"]["score"] == max(row["rating"] for row in rows)


@together
def test_a_better_policy_is_seen_to_win_in_both_seats(nim, tmp_path):
    found = rlsys.compare(nim, "random", scenarios=40, workers=0, out=tmp_path / "result")
    assert found["wins"] + found["losses"] == 80
    assert all(seat["wins"] > 30 for seat in found["seats"])
    assert found["interval"][0] > 0.5 < found["score_interval"][0]
    against = rlsys.evaluate(nim, scenarios=40, workers=0)["against_random"]
    assert (against["wins"], against["return"]) == (found["wins"], found["a"]["return"])
    assert "in all" in shown("compare", nim, "random", "--scenarios", 4, "--workers", 0)
    assert "against random" in shown("evaluate", nim, "--scenarios", 4, "--workers", 0)
    rlsys.make_report([nim, tmp_path / "result"], out=tmp_path / "page.html", replays=False)
    assert all(text in (tmp_path / "page.html").read_text() for text in ("Elo", "s wins"))


@together
def test_a_policy_draws_level_with_itself_and_its_checkpoints_are_rated(nim, tmp_path):
    found = rlsys.compare(nim, nim, scenarios=8, workers=0)
    assert (found["wins"], found["losses"], found["a"]["actions"]) == (8, 8, "sampled")
    rated = rlsys.rate(nim, scenarios=16, workers=0, out=tmp_path / "ratings")["ratings"]
    assert {row["policy"] for row in rated[-2:]} == {"random", f"{nim}@0"}
    assert rated[0]["interval"][0] > 100
    assert abs(rated[-1]["rating"] - rated[-2]["rating"]) < 100  # An untrained policy is random.
    rlsys.make_report([tmp_path / "ratings"], out=tmp_path / "page.html")
    assert f"{nim}@0" in (tmp_path / "page.html").read_text()


def test_the_counts_are_those_of_the_game(job_file):
    """Perfect play beats timid play from either seat."""
    job = job_file("kinds.games:Nim")
    found = rlsys.compare(PERFECT, TIMID, job, scenarios=12, workers=0)
    assert (found["wins"], found["draws"], found["losses"]) == (24, 0, 0)
    turned = rlsys.compare(TIMID, PERFECT, job, scenarios=12, workers=0)
    assert (turned["losses"], turned["difference"]) == (24, -2)
    table = shown("rate", TIMID, PERFECT, "--job", job, "--scenarios", 8, "--workers", 0)
    assert table.index(PERFECT) < table.index(TIMID)
    with pytest.raises(rlsys.InputError, match="no competitive game"):
        rlsys.rate(PERFECT, "CartPole-v1")


@pytest.mark.parametrize(
    ("env", "options", "teams"),
    [
        ("kinds.relay:Relay", {}, None),
        ("mpe2.simple_spread_v4:parallel_env", {"max_cycles": 2}, None),
        ("kinds.games:Rivals", {"size": 2}, [["a0", "a1"], ["b0", "b1"]]),
        ("kinds.games:Rivals", {"others": 3}, [["a0"], ["b0", "b1", "b2"]]),
    ],
)
def test_random_play_decides_who_competes(env, options, teams, tmp_path):
    job = {"env": {"id": env, "options": options}, "steps": 1, "rollout.lanes": 2}
    agents = Run.open(rlsys.train(job, workers=0, out=tmp_path).run).job.agents
    assert (agents.competitive, agents.teams) == (bool(teams), teams)


def test_a_key_overrides_the_rule(tmp_path):
    keys = {"agents.competitive": False, "steps": 1, "rollout.lanes": 2}
    run = rlsys.train(NIM, keys, workers=0, out=tmp_path).run
    assert "rating" not in Run.open(run).metrics()[0]
    assert "wins" not in rlsys.compare(run, "random", scenarios=2, workers=0)


@given(st.integers(0, 99), st.integers(2, 5), st.floats(-9, 9))
def test_returns_cancel_if_their_sum_is_nearly_constant(seed, agents, constant):
    generator = np.random.default_rng(seed)
    own = generator.normal(size=(200, agents))
    opposed = own - own.mean(axis=1, keepdims=True) + constant
    assert cancel(opposed + 0.1 * generator.normal(size=own.shape))
    assert not any(map(cancel, (own, own[:, [0] * agents], 0 * own + constant)))


@given(arrays(float, st.integers(2, 6), elements=st.floats(-800, 800)))
def test_ratings_are_recovered_from_expected_results(ratings):
    ratings = ratings - ratings[-1]
    games = 1e9 * (1 - np.eye(len(ratings)))
    points = games / (1 + 10 ** ((ratings - ratings[:, None]) / 400))
    assert ratings_of(points, games) == pytest.approx(ratings, abs=0.1)
    assert rating_against(ratings, points[0], games[0]) == pytest.approx(ratings[0], abs=0.1)


def test_points_go_by_stakes():
    def points(*leads):
        return points_of(np.sum([tally(lead) for lead in leads], axis=0))

    assert (points(2, 2, 0, -2), points(1, 1, 1, -3), points(0, 0)) == (2.5, 2, 1)


def test_self_play_nears_a_mixed_equilibrium(tmp_path):
    """In Kuhn poker the second player, with the middle card, calls a third of all bets."""
    env = {"id": "kinds.games:open_spiel", "options": {"game": "kuhn_poker"}}
    keys = {"steps": 40_000, "policy.hidden": [32], "algorithm.entropy": 0.1}
    policy = rlsys.load_policy(
        rlsys.train({"env": env}, keys, workers=0, out=tmp_path).run, sample=True
    )
    seen = np.tile([[0, 1, 1, 0, 0, 2, 1], [0, 1, 0, 1, 0, 2, 1], [0, 1, 0, 0, 1, 2, 1]], (999, 1))
    low, middle, high = policy(seen * 1.0, np.ones((len(seen), 2))).reshape(-1, 3).mean(axis=0)
    assert low < 0.1 and 0.2 < middle < 0.6 and high > 0.9


def test_the_pool_favours_who_wins_and_drops_who_loses_most():
    state = league.with_results(league.new_league(), np.array([tally(1.0)]))
    for steps, name in enumerate("abc", 1):
        state = league.with_snapshot(state, name, steps * 10**5, 3, 1)
    results = [[0, 0, 0, 0], [20, 20, -10, 20], [20, 20, 16, 20], [20, 20, 0, 20]]
    state = league.with_results(state, np.array(results))
    *_, a, b, c = shares = league.shares(state, 10**6)
    assert a > c > b > 0 and shares.sum() == pytest.approx(1)
    assert league.with_snapshot(state, "d", 3 * 10**5 + 1, 3, 1)["snapshots"] == list("abc")
    assert league.with_snapshot(state, "d", 10**6, 3, 1)["snapshots"] == list("adc")


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((6, 7, 2), (2, 0, 1)),
        ((3, 6, 7), (0, 1, 2)),
        ((8, 8, 111), (2, 0, 1)),
        ((20, 8, 8), (0, 1, 2)),
        ((3, 3, 2), None),
        ((6, 7), None),
    ],
)
def test_a_board_is_told_by_its_shape(shape, axes):
    assert board_axes(spaces.Box(0, 1, shape)) == axes


@pytest.mark.parametrize(
    "env",
    [
        {"id": "pettingzoo.classic.connect_four_v3:env"},
        {"id": "shimmy:OpenSpielCompatibilityV0", "options": {"game_name": "connect_four"}},
    ],
)
def test_a_board_gets_convolutions_unless_the_job_shapes_its_network(env, tmp_path):
    def train(name, steps, **keys):
        job = {"env": env, "steps": steps, "rollout.lanes": 2, "rollout.segment": 16} | keys
        return rlsys.train(job, workers=0, out=tmp_path / name, resume=True)

    train("halves", 32)
    whole = train("whole", 64)
    assert train("halves", 64).digest == whole.digest
    assert Run.open(whole.run).job.policy.body.endswith(":BoardNetwork")
    assert rlsys.export(whole.run, out=tmp_path / "board.onnx", sample=False)["inputs"]
    assert Run.open(train("own", 32, **{"policy.hidden": [4]}).run).policy()[0].config.body == "mlp"
