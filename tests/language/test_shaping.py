from types import SimpleNamespace

import numpy as np
import pytest

from rlsys.job.language import LanguageConfig
from rlsys.language.shaper import LanguageShaper, shaping_terms
from rlsys.rollout.shaper import Stretch
from rlsys.rollout.tally import Tally

POTENTIALS = np.array([[0.0, 0.0], [1.0, 0.5], [3.0, 0.5]])
MASK = np.array([[True, True], [True, False]])
UNPAID = Stretch(None, None, MASK, np.zeros((2, 2)), np.ones(2, bool))


def weight_after(potentials, successes=0, weight="weight", returns=0.0):
    config = LanguageConfig(scale=1.0, patience=5000)
    shaper = LanguageShaper(SimpleNamespace(notable_change=0), config)
    state, won = shaper.first_state(), None if successes is None else np.arange(8) < successes
    for potential in potentials:
        ended = Tally.of(np.full(8, returns), np.ones(8), won)
        tally = ended.merge(Tally({"steps": 500, "potential": 8 * potential}))
        state, _ = shaper.update(state, tally)
    return getattr(shaper.guidance(state), weight)


def test_the_published_term_is_the_discounted_change():
    config = LanguageConfig(credit="published", scale=2.0)
    added, credit = shaping_terms(config, POTENTIALS, UNPAID, 0.5)
    assert not credit.any() and added.tolist() == [[1.0, 0.5], [1.0, 0.0]]


def test_immediate_credit_is_the_near_change_less_the_other_episodes():
    # The sums are 1 + 2/2 and 1/2 at first, and then 2 for the episode that is left alone.
    added, credit = shaping_terms(LanguageConfig(credit_discount=0.5), POTENTIALS, UNPAID, 0.99)
    assert not added.any() and credit.tolist() == [[1.5, -1.5], [2.0, 0.0]]


def test_an_ending_that_the_task_pays_for_is_not_charged():
    config, falling = LanguageConfig(credit_discount=0), np.array([[0.0], [-1.0], [-3.0]])
    stretches = [
        Stretch(None, None, MASK[:, :1], np.full((2, 1), pay), np.array([ended]))
        for pay, ended in ((0, True), (1, True), (1, False))
    ]
    credits = [shaping_terms(config, falling, each, 1)[1][:, 0].tolist() for each in stretches]
    assert credits == [[-1, -2], [-1, 0], [-1, -2]]


def test_shaping_fades_by_success_where_that_is_reported_and_else_by_reward():
    rising = np.linspace(0, 1, 40)
    assert weight_after(rising, returns=0.005) > 0.98
    assert weight_after(rising, successes=None, returns=0.005) < 0.001


def test_exploration_outlasts_a_stall_but_not_success():
    assert weight_after([0.3] * 40, weight="exploration") == 1
    assert weight_after([0.3] * 40, successes=8, weight="exploration") < 0.001


def test_shaping_lasts_while_it_leads_further_and_fades_when_it_does_not():
    assert weight_after(np.linspace(0, 1, 40)) > 0.98
    assert weight_after([0.3] * 11) == pytest.approx(0.5)
    assert weight_after([0.3] * 40) < 0.001


def test_shaping_gives_way_to_the_task_reward():
    assert weight_after(np.linspace(0, 1, 40), successes=6) == pytest.approx(0.25, abs=0.01)
