import numpy as np
import pytest
from rlsys.learning.shaping import (
    exploration,
    initial_fade,
    next_fade,
    shaping_terms,
    shaping_weight,
)

from rlsys.job.language import LanguageConfig

POTENTIALS = np.array([[0.0, 0.0], [1.0, 0.5], [3.0, 0.5]])
MASK = np.array([[True, True], [True, False]])
UNPAID = np.zeros((2, 2))


def weight_after(potentials, successes=0, weight=shaping_weight):
    config, fade = LanguageConfig(scale=1.0, patience=5000), initial_fade()
    for potential in potentials:
        fade = next_fade(
            config,
            fade,
            steps=500,
            episodes=8,
            successes=successes,
            rewarded=0,
            potential=potential,
        )
    return weight(config, fade)


def test_the_published_term_is_the_discounted_change():
    config = LanguageConfig(credit="published", scale=2.0)
    added, credit = shaping_terms(config, POTENTIALS, UNPAID, MASK, 0.5)
    assert credit is None and added.tolist() == [[1.0, 0.5], [1.0, 0.0]]


def test_immediate_credit_is_the_near_change_less_the_other_episodes():
    # The sums are 1 + 2/2 and 1/2 at first, and then 2 for the episode that is left alone.
    added, credit = shaping_terms(
        LanguageConfig(credit_discount=0.5), POTENTIALS, UNPAID, MASK, 0.99
    )
    assert added is None and credit.tolist() == [[1.5, -1.5], [2.0, 0.0]]


def test_an_ending_that_the_task_pays_for_is_not_charged():
    config, falling = LanguageConfig(credit_discount=0), np.array([[0.0], [-1.0], [-3.0]])
    credits = [
        shaping_terms(config, falling, np.full((2, 1), pay), MASK[:, :1], 1)[1][:, 0].tolist()
        for pay in (0, 1)
    ]
    assert credits == [[-1, -2], [-1, 0]]


def test_exploration_outlasts_a_stall_but_not_success():
    assert weight_after([0.3] * 40, weight=exploration) == 1
    assert weight_after([0.3] * 40, successes=8, weight=exploration) < 0.001


def test_shaping_lasts_while_it_leads_further_and_fades_when_it_does_not():
    assert weight_after(np.linspace(0, 1, 40)) > 0.98
    assert weight_after([0.3] * 11) == pytest.approx(0.5)
    assert weight_after([0.3] * 40) < 0.001


def test_shaping_gives_way_to_the_task_reward():
    assert weight_after(np.linspace(0, 1, 40), successes=6) == pytest.approx(0.25, abs=0.01)
