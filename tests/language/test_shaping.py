import json
from itertools import groupby
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import rlsys
from rlsys.job.language import LanguageConfig
from rlsys.language.frequency import FrequencyPotential
from rlsys.language.reward import LanguageReward
from rlsys.language.shaper import LanguageShaper, shaping_terms
from rlsys.sampling.guide import Stretch
from rlsys.sampling.statistics import EpisodeStatistics
from rlsys.store.run import Run

POTENTIALS = np.array([[0.0, 0.0], [1.0, 0.5], [3.0, 0.5]])
MASK = np.array([[True, True], [True, False]])
UNPAID = Stretch(None, None, MASK, np.zeros((2, 2)), np.ones(2, bool))


VARIED = -np.arange(8.0)


def guidances(potentials, successes=0, returns=0.0, episodes=8, empty=False, **keys):
    """Yield the guidance after each iteration of 500 steps. `successes` may be one for each."""
    config = LanguageConfig(scale=1.0, patience=5000, **keys)
    shaper = LanguageShaper(SimpleNamespace(notable_change=0, is_empty=empty), config)
    state = shaper.first_state()
    for potential, count in np.broadcast(potentials, successes):
        won = None if count is None else np.arange(episodes) < count
        ended = EpisodeStatistics.of(np.full(episodes, returns), np.ones(episodes), won)
        statistics = ended.merge(
            EpisodeStatistics({"steps": 500, "potential": episodes * potential})
        )
        state, _ = shaper.update(state, statistics)
        yield shaper.guidance(state)


def weight_after(potentials, successes=0, weight="weight", returns=0.0):
    return getattr(list(guidances(potentials, successes, returns))[-1], weight)


def turns(*given, **keys):
    return [
        (aside, len(list(run)))
        for aside, run in groupby(g.aside for g in guidances(*given, **keys))
    ]


def test_the_published_term_is_the_discounted_change():
    config = LanguageConfig(credit="published", scale=2.0)
    added, credit = shaping_terms(config, POTENTIALS, UNPAID, 0.5)
    assert not credit.any() and added.tolist() == [[1.0, 0.5], [1.0, 0.0]]


@pytest.mark.parametrize("stored_by_0_3", [False, True])
def test_published_terms_are_the_authors_and_an_earlier_run_keeps_the_papers(stored_by_0_3):
    weights = {"actions.0.weight": np.zeros((2, 1)), "actions.0.bias": np.zeros(1)}
    weights |= {"joint.0.weight": np.zeros((1, 1)), "joint.0.bias": -np.ones(1)}
    potential = FrequencyPotential(weights | {"meaning": np.zeros(1)}, True)
    files = LanguageReward("", "", potential).to_files()
    if stored_by_0_3:
        record = {"format": 2, "instruction": "", "model_sha256": "", "bounded": True}
        files["language.json"] = json.dumps(record).encode()
    shaper = LanguageShaper(LanguageReward.from_files(files), LanguageConfig(credit="published"))
    stretch = UNPAID._replace(actions=np.zeros((2, 2), int), mask=np.ones((2, 2), bool))
    first = shaper.shape(stretch, 0.9)
    later = shaper.shape(stretch._replace(carry=first.carry * [[1], [0]]), 0.9)
    # The logit is always −1, and the scale is a half.
    phi = np.tanh(-0.5) if stored_by_0_3 else np.exp(-1) - 1
    opening, each = 0.45 * phi * stored_by_0_3, -0.05 * phi
    np.testing.assert_allclose(first.bonus, [[opening, opening], [each, each]])
    np.testing.assert_allclose(later.bonus, [[each, opening], [each, each]])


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
    rising = np.linspace(0, 3, 40)
    assert weight_after(rising, returns=1 - VARIED) > 0.98
    assert weight_after(rising, successes=None, returns=0.005) < 0.001


def test_exploration_outlasts_a_stall_but_not_success():
    assert weight_after([0.3] * 40, weight="exploration") == 1
    assert weight_after([0.3] * 40, successes=8, weight="exploration") < 0.001


def test_shaping_lasts_while_it_leads_further_and_fades_when_it_does_not():
    assert weight_after(np.linspace(0, 3, 40), returns=VARIED) > 0.98
    assert weight_after([0.3] * 11, returns=VARIED) == pytest.approx(0.5)
    assert weight_after([0.3] * 40, returns=VARIED) < 0.001


def test_shaping_gives_way_to_the_task_reward():
    assert weight_after(np.linspace(0, 3, 40), successes=6) == pytest.approx(0.25, abs=0.01)


def test_where_nothing_pays_the_learners_take_turns_and_the_guided_ones_grow():
    (_, first), (_, rest), (_, second), (_, again), *_ = turns([0.3] * 80)
    assert second > 1.5 * first and again == rest


def test_a_learner_keeps_its_turn_while_it_gets_somewhere():
    kept = [(False, 40)]
    assert turns([0.3] * 40, 4) == kept
    assert 2 * turns([0.3] * 40)[0][1] < turns(np.linspace(0, 3, 40))[0][1] < 40
    assert turns([0.3] * 40, returns=VARIED) == turns([0.3] * 40, credit="published") == kept
    late = [0] * 8 + [4] * 32
    assert [aside for aside, _ in turns(0.3, late)] == [False, True]
    assert list(guidances(0.3, late))[-1].overtaken
    assert not any(each.overtaken or (each.aside and each.weight) for each in guidances([0.3] * 80))


def test_an_instruction_that_was_read_as_nothing_has_no_weight_and_takes_no_turn():
    assert not any(each.weight or each.aside for each in guidances([0.0] * 40, empty=True))


def test_patience_lasts_longer_where_episodes_are_long():
    assert turns([0.3] * 40, episodes=1)[0][1] > 3 * turns([0.3] * 40)[0][1]


class Fork(gymnasium.Env):
    """It pays for four steps to the right, and for nothing else."""

    action_names = ("left", "right")
    action_space, observation_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(1)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.taken = []
        return 0, {}

    def step(self, action):
        self.taken.append(action)
        return 0, self.pay * (sum(self.taken) == 4), len(self.taken) == 4, False, {}


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce"])
def test_a_misleading_instruction_stops_nothing_and_turns_resume_exactly(algorithm, tmp_path):
    keys = {"env": {"id": Fork, "options": {"pay": 1.0}}, "policy.body": "linear"}
    keys |= {"language": {"instruction": "left", "scale": 20, "patience": 2000}}
    keys |= {"algorithm": {"name": algorithm, "learning_rate": 0.1, "shaping_entropy": 0}}
    keys |= {"rollout": {"lanes": 8, "segment": 16}, "stop_at_return": None}

    def train(name, steps, resume=False, **more):
        changes = keys | more | {"steps": steps}
        return rlsys.train("cartpole", changes, workers=0, out=tmp_path / name, resume=resume)

    whole = train("whole", 9000)
    assert rlsys.load_policy(whole.run)(0) == 1
    assert Run.open(whole.run).state().learned["turns"]["overtaken"]
    train("parts", 4500)
    assert train("parts", 9000, resume=True).digest == whole.digest
    # Where neither is ever paid, the policy is the one that did as it was told.
    unpaid = Run.open(train("unpaid", 5000, **{"env.options.pay": 0.0}).run).state().learned
    assert unpaid["turns"]["other"] and not unpaid["turns"]["overtaken"]
    assert not unpaid["turns"]["other"]["policy"].weights.any()
