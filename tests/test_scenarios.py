import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlsys.core.scenarios import Noise, Purpose, Scenario, Stream, split, stream


def test_reset_seeds_differ_between_episodes_purposes_and_neighbouring_seeds():
    seeds = [
        Scenario(seed, purpose, index).reset_seed
        for seed in range(10)
        for purpose in Purpose
        for index in range(2000)
    ]
    assert len(set(seeds)) == len(seeds)
    assert 0 <= min(seeds) <= max(seeds) < 2**31


def test_streams_are_separate_and_repeatable():
    draws = [stream(7, which).random() for which in Stream]
    assert len(set(draws)) == len(Stream)
    assert draws == [stream(7, which).random() for which in Stream]


@given(st.integers(0, 99), st.integers(1, 200), st.integers(1, 50))
def test_shards_hold_every_scenario_once(first, count, size):
    shards = split(0, Purpose.TRAIN, first, count, size)
    indices = [scenario.index for shard in shards for scenario in shard.scenarios()]
    assert indices == list(range(first, first + count))
    assert all(shard.count == size for shard in shards[:-1])


@given(st.lists(st.integers(1, 300), min_size=1, max_size=4), st.integers(0, 300))
def test_noise_depends_on_neither_the_horizon_nor_the_rest_of_the_batch(lengths, slack):
    generators = [stream(row, Stream.DYNAMICS) for row in range(len(lengths))]
    noise = Noise(len(lengths), 2, max(lengths) + slack, normal=True)
    noise.restart(range(len(lengths)), generators)
    expected = [
        stream(row, Stream.DYNAMICS).standard_normal((300, 2)) for row in range(len(lengths))
    ]
    for t in range(max(lengths)):
        live = np.flatnonzero(np.array(lengths) > t)
        assert np.array_equal(noise.draw(live), [expected[row][t] for row in live])
