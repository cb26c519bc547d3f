import numpy as np
import pytest

from rlsys.sampling.action_choice import sampling_is_better
from rlsys.sampling.episodes import Episodes


def chosen(greedy, sampled):
    return sampling_is_better(
        *(
            Episodes(np.arange(len(r)), np.array(r, float), np.ones(len(r)), {})
            for r in (greedy, sampled)
        )
    )


@pytest.mark.parametrize("n", [1, 2, 3, 8, 32])
def test_luck_seldom_chooses_sampling(n):
    generator = np.random.default_rng(n)
    for draws in (generator.normal(size=(500, 2, n)), generator.random((500, 2, n)) < 0.5):
        assert np.mean([chosen(*pair) for pair in draws]) <= 0.015


def test_a_clear_gap_must_also_be_material():
    noise = np.random.default_rng(0).normal(0, 0.01, 32)
    assert not chosen(np.full(32, -200), noise - 199)
    assert chosen(np.full(32, -200), noise - 150)
    assert not chosen(noise - 150, np.full(32, -200))
    assert chosen(np.zeros(32), np.arange(32) % 2)
    assert not chosen([], [])
