from math import ceil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsys.core.division import Cost
from rlsys.execution import config
from rlsys.execution.piece_count import PieceCounts
from rlsys.execution.pieces import in_pieces
from rlsys.execution.pool import Work

#: The wall and CPU time of one row's steps, and the time of the policy.
SLEEPING, BUSY, FAST = (0.64, 0.0, 0.004), (0.64, 0.64, 0.004), (2e-5, 2e-5, 0.004)


def counts_of(simulators, workers, cores, *, sticky=True, spread=0.0, batched=False):
    """Return the count for each of a series of works, which are 2 shards of 32.

    Args:
        spread: The standard deviation of an episode's length, as a share of the mean.
        batched: Whether the simulator takes as long for any number of rows.
    """
    counts, chosen = PieceCounts(workers, cores), []
    for row_s, row_cpu_s, policy_s in simulators:
        pieces, costs = counts.choose(Work("play", None, range(2), "", sticky=sticky, rows=32))
        rows = 32 // pieces
        for sign in (1, -1):
            played = rows + sign * spread * rows**0.5
            paid = played / rows if batched else played
            cost = Cost(32, rows, paid * row_s, policy_s, paid * row_cpu_s + policy_s)
            costs += [(cost, round(played * row_s / 1e-6))] * pieces
        chosen.append(pieces)
    return chosen


@pytest.mark.parametrize("workers", [3, 5, 7, 16, 24, 32, 64, 100])
def test_a_slow_simulator_is_spread_evenly_from_the_start_and_stays_so(workers):
    (pieces,) = set(counts_of([SLEEPING] * 8, workers, 2))
    assert ceil(2 * pieces / workers) * ceil(32 / pieces) <= 1.1 * ceil(64 / workers)


@pytest.mark.parametrize("sticky", [False, True])
def test_shards_stay_whole_where_dividing_gains_nothing(sticky):
    assert set(counts_of([FAST] * 8, 2, 2, sticky=sticky)) == {1}
    assert counts_of([FAST] * 8, 16, 16, sticky=sticky)[3:] == [1] * 5
    assert counts_of([BUSY] * 8, 16, 16, sticky=sticky)[-1] >= 8
    assert counts_of([(0.01, 0.01, 0.02)] * 8, 16, 2, sticky=sticky)[3:] == [1] * 5


def test_one_work_that_replayed_its_lanes_does_not_change_the_count():
    replaying = (0.64, 0.0, 500.0)
    assert set(counts_of([replaying, *[SLEEPING] * 4] * 3, 5, 2)) == {5}


def test_only_uneven_episodes_are_handed_out_one_by_one_even_as_they_grow_longer():
    growing = [(seconds, 0.0, 0.004) for seconds in (0.4, 4, 8, 2)]
    assert counts_of([SLEEPING] * 3, 16, 2, sticky=False) == [8] * 3
    assert counts_of(growing, 16, 2, sticky=False, spread=0.6) == [8, 32, 32, 32]


def test_a_simulator_that_steps_a_batch_at_once_is_not_divided_for_long():
    assert counts_of([SLEEPING] * 4, 2, 2, sticky=False, batched=True) == [1] * 4
    uneven = counts_of([SLEEPING] * 5, 16, 2, sticky=False, spread=0.6, batched=True)
    assert uneven == [8, 32, 8, 8, 8]


@given(st.integers(1, 9), st.integers(2, 9), st.integers(0, 80), st.integers(0, 80))
def test_a_slice_of_pieces_has_the_same_pieces(count, pieces, start, length):
    items = in_pieces(Work("play", None, "abcdefghi"[:count], ""), pieces).items
    whole = [(item, number, pieces) for item in "abcdefghi"[:count] for number in range(pieces)]
    assert list(items[start : start + length]) == whole[start : start + length]


def test_only_a_slow_simulator_gets_more_workers_than_shards(monkeypatch):
    monkeypatch.setattr(config, "local_cores", lambda: 16)
    for address, most in ((None, 16), ("auto", 64)):
        assert config.count_workers(None, address, 2, rows=64, step_s=5e-6) == 2
        assert config.count_workers(None, address, 2, rows=64, step_s=0.02) == most
        assert config.count_workers(3, address, 2, rows=64, step_s=0.02) == 3
