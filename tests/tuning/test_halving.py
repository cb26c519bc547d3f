"""The rounds and the sampler, on scores that need no training."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsys import InputError
from rlsys.tuning.halving import RUNGS, Halving, rung_steps, waves
from rlsys.tuning.sampler import propose
from rlsys.tuning.space import Choice, Range, parse_space


def search(trials, loss):
    """Return the finished search, and its rounds as (rung, trials)."""
    halving, rounds = Halving(), []

    def train(chosen, rung):
        rounds.append((rung, list(chosen)))
        return {trial: loss(trial, rung) for trial in chosen}

    for total in waves(trials):
        halving.run_wave(total - len(halving.losses), total, total == trials, train)
    return halving, rounds


def test_thirty_trials_take_under_ten_full_runs_and_a_waiting_trial_can_go_on():
    halving, rounds = search(30, lambda trial, rung: (trial,))
    assert rounds[:4] == [(0, [*range(10)]), (1, [0, 1, 2, 3, 4]), (2, [0, 1]), (3, [0])]
    assert rounds[5:8] == [(1, [5, 6, 7, 8, 9]), (2, [2, 3, 4]), (3, [1])]
    assert sum(rung_steps(8000)[len(own) - 1] for own in halving.losses) == 9.625 * 8000
    assert halving.ranking() == [*range(30)]


def test_a_rung_that_tells_nothing_does_not_shut_out_the_later_waves():
    _, rounds = search(30, lambda trial, rung: (0,))
    assert [chosen[0] for rung, chosen in rounds if rung == 1] == [0, 10, 20]


@given(st.integers(1, 120), st.integers(0, 99), st.floats(0, 0.9))
def test_the_winner_is_the_best_full_run_unless_every_trial_failed(trials, seed, failing):
    losses, luck = np.random.default_rng(seed).random((2, trials, RUNGS))
    halving, rounds = search(trials, lambda i, r: None if luck[i, r] < failing else (losses[i, r],))
    trained = [(rung, trial) for rung, chosen in rounds for trial in chosen]
    assert len(trained) == len(set(trained))
    full = [i for rung, i in trained if rung == RUNGS - 1 and luck[i, rung] >= failing]
    if full:
        assert halving.ranking()[0] == min(full, key=lambda trial: losses[trial, -1])
    else:
        assert all(own[-1] is None for own in halving.losses)


def test_the_sampler_learns_repeats_itself_and_opens_no_socket():
    space, events = parse_space({"a": "log(1e-6,1)", "b": "uniform(0.999,0.9999)"}), []
    watched = events
    sys.addaudithook(lambda name, _: watched is not None and watched.append(name))
    first = propose(space, [], 20, (0, 0))
    ranked = sorted(first, key=lambda point: abs(np.log10(point["a"]) + 5))
    second = propose(space, ranked, 10, (0, 1))
    watched = None
    assert not [name for name in events if name.startswith(("socket.", "subprocess."))]
    assert second == propose(space, ranked, 10, (0, 1)) != propose(space, ranked, 10, (1, 1))
    assert np.median([abs(np.log10(point["a"]) + 5) for point in second]) < 1.3  # At random, 2.
    assert all(0.999 <= p["b"] <= 0.9999 and p["a"] == float(f"{p['a']:.4g}") for p in first)
    assert len({point["b"] for point in first}) == 20


def test_a_small_space_is_tried_once():
    space = parse_space({"a": "int(1,2)", "b": [[8], [8, 8], [8]]})
    first = propose(space, [], 10, (0, 0))
    assert sorted((p["a"], p["b"]) for p in first) == [(1, 0), (1, 1), (2, 0), (2, 1)]
    assert propose(space, first, 10, (0, 1)) == []


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" Log ( 1E-4 ,\u00a0.01 )\r\n", Range(1e-4, 0.01, True, False)),
        ("uniform(−1,1)", Range(-1, 1, False, False)),
        ("INT(1_000,2e3)", Range(1000, 2000, False, True)),
        ('["a", true, 1, [2]]', Choice(["a", True, 1, [2]])),
        (np.array([[8, 8], [4, 4]]), Choice([[8, 8], [4, 4]])),
    ],
)
def test_values_are_read_as_people_type_them(text, values):
    assert parse_space({"key": text}) == {"key": values}


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("a", "log(0,1)", "Start above 0"),
        ("a", "uniform(2,1)", "the lower first"),
        ("a", "uniform(0,inf)", "finite"),
        ("a", "uniform(nan,1)", "finite"),
        ("a", "uniform(0,5,0,9)", "Cannot read"),
        ("a", "int(0.5,3)", "whole numbers"),
        ("a", "[tanh,relu]", "needs quotes"),
        ("a", [], "List from 1"),
        ("a", [object()], "List numbers"),
        ("a", 3, "Cannot read"),
        ("steps", [1, 2], "length of a full run"),
        ("runtime.max_attempts", [1, 2], "changes no result"),
    ],
)
def test_bad_values_are_refused(key, text, message):
    with pytest.raises(InputError, match=message):
        parse_space({key: text})
