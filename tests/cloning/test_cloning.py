from functools import partial
from itertools import groupby

import numpy as np
import pytest
import torch
from gymnasium import spaces
from kinds.experts import follow
from kinds.shaped import Shaped
from tiny_runs import replays, resumes_alike, tiny

import rlsys
from rlsys.cloning import algorithm as cloning
from rlsys.cloning import trust_region
from rlsys.policies.distributions import Categorical, Composite, Gaussian, masked_logits
from rlsys.store.run import Run

GREEDY = {"evaluation.actions": "greedy", "evaluation.scenarios": 8, "evaluation.horizon": 200}


def collected(folder, policy, job, episodes, **changes):
    return rlsys.collect(policy, job, changes, episodes=episodes, out=folder, workers=0)["dataset"]


@pytest.fixture(scope="module")
def hover(tmp_path_factory):
    data = collected(tmp_path_factory.mktemp("lqr"), "lqr", "helicopter", 100)
    return data, -rlsys.evaluate("lqr", "helicopter", GREEDY, workers=0)["return"]


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    changes = {"rollout.horizon": 100}
    return collected(
        tmp_path_factory.mktemp("pole"), "kinds.experts:balance", "cartpole", 8, **changes
    )


@pytest.mark.parametrize("algorithm", ["reinforce", "ppo"])
def test_a_clone_of_lqr_hovers_as_well_and_training_keeps_that(hover, algorithm, tmp_path):
    (data, cost), job = hover, "helicopter"
    if algorithm == "ppo":
        (job := tmp_path / "plain.toml").write_text('env.id = "rlsys/Helicopter-v0"')
    settings = {**GREEDY, "steps": 40_000, "evaluation.every": 4, "runtime.keep_checkpoints": 99}
    rlsys.train(job, settings, workers=0, out=tmp_path / "run", init_from=data)
    costs = [-row.get("evaluation_return", 0) for row in Run.open(tmp_path / "run").metrics()]
    assert -rlsys.evaluate(tmp_path / "run@0", workers=0)["return"] < 1.1 * cost
    assert 0 < max(costs) < 2 * cost


def test_without_the_trust_region_the_same_training_wrecks_the_clone(hover, tmp_path, monkeypatch):
    monkeypatch.setattr(trust_region, "MOST_CHANGE", np.inf)
    settings = {**GREEDY, "steps": 1}
    run = rlsys.train("helicopter", settings, workers=0, out=tmp_path / "run", init_from=hover[0])
    assert -rlsys.evaluate(run.run, workers=0)["return"] > 2 * hover[1]


def test_cloning_is_an_algorithm_that_streams_resumes_and_hands_on(pole, tmp_path, monkeypatch):
    monkeypatch.setattr(cloning, "POOL_BYTES", 5000)
    own = {"name": "cloning", "dataset": pole, "minibatch": 8}
    settings = {**GREEDY, **tiny("reinforce"), "algorithm": own, "steps": 1500}
    run = resumes_alike("cartpole", {**settings, "rollout.horizon": 50}, tmp_path)
    assert replays(run)
    assert Run.open(run).metrics()[-1]["agreement"] > 0.8
    assert rlsys.evaluate(run, workers=0)["return"] > 150

    start = {"job": "cartpole", "workers": 0, "init_from": run}
    whole = rlsys.train(**start, overrides=tiny("ppo"), out=tmp_path / "on")
    rlsys.train(**start, overrides=tiny("ppo", steps=1), out=tmp_path / "cut")
    resumed = rlsys.train(**start, overrides=tiny("ppo"), out=tmp_path / "cut", resume=True)
    assert resumed.digest == whole.digest
    assert Run.open(whole.run).inputs("cloning")
    assert replays(whole.run)


# The perceptron has to find its two inputs among the text's 128 and the picture's.
@pytest.mark.parametrize(("body", "steps"), [("mlp", 600), ("recurrent", 100)])
def test_parts_of_any_kind_are_cloned(body, steps, tmp_path):
    screen = spaces.Box(0, 255, (3, 3, 1), np.uint8)
    seen = spaces.Dict(bit=spaces.Discrete(2), say=spaces.Text(3, charset="ab"), screen=screen)
    moves = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, (1,))])
    env = {"env.id": partial(Shaped, seen, moves)}
    data = collected(tmp_path / "data", "kinds.experts:follow", "cartpole", 100, **env)
    own = {"name": "cloning", "dataset": data, "minibatch": 16, "learning_rate": 0.01}
    settings = {**env, **tiny("reinforce"), "algorithm": own | {"updates": 1000}, "steps": steps}
    settings["policy"] = {"body": body, "hidden": [8]}
    policy = rlsys.load_policy(rlsys.train("cartpole", settings, workers=0, out=tmp_path / "r").run)
    seen.seed(0)
    for observation in (seen.sample() for _ in range(4)):
        (choice, level), wanted = policy(observation), follow(observation)
        assert choice == wanted[0]
        assert level == pytest.approx(wanted[1], abs=0.09)


def test_demonstrations_that_do_not_fit_are_refused_before_any_work(pole, tmp_path):
    start = partial(rlsys.train, workers=0, out=tmp_path / "run")
    with pytest.raises(rlsys.InputError, match="4 values in an observation"):
        start("helicopter", init_from=pole)
    with pytest.raises(rlsys.InputError, match=r"algorithm\.dataset"):
        start("cartpole", {"algorithm.name": "cloning"})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("options", "numbers"), [(4, 0), (0, 2), (4, 2)])
def test_the_gradient_is_the_autograd_gradient_of_the_loss(options, numbers):
    generator, choice, box = np.random.default_rng(0), spaces.Discrete(4), spaces.Box(-1, 1, (2,))
    outputs = generator.normal(0, 4, (32, options + numbers)).astype(np.float32)
    picked, levels = generator.integers(3, size=32), generator.uniform(-1, 1, (32, 2))
    allowed = np.ones((32, options), bool)
    allowed[::2, 3:] = False
    distribution, samples = {
        (4, 0): (Categorical(choice), picked),
        (0, 2): (Gaussian(box, 1.0, True), levels),
        (4, 2): (Composite(spaces.Tuple([choice, box]), 1.0, True), np.c_[picked, levels]),
    }[options, numbers]

    leaf = torch.tensor(outputs, dtype=torch.float64, requires_grad=True)
    means, log_probabilities, bonuses = leaf[:, options:], 0, 0
    if options:
        log_p = leaf[:, :options].masked_fill(~torch.tensor(allowed), -1e12).log_softmax(1)
        rare = (log_p.exp() < 0.01 / options) & torch.tensor(allowed)
        assert rare.any()
        log_probabilities += log_p[range(32), picked]
        bonuses += 2 * 0.01 / options * (log_p * rare).sum(1)
    if numbers:
        log_probabilities += -((means - torch.tensor(levels)) ** 2).sum(1) / 2
    if options and numbers:
        bonuses -= ((means - means.clamp(-1.2, 1.2)) ** 2).sum(1) / 2
    cloning.cloning_loss(log_probabilities, bonuses).backward()
    found = cloning.cloning_gradient(distribution, masked_logits(outputs, allowed), samples)
    np.testing.assert_allclose(found, leaf.grad, atol=1e-6)


@pytest.mark.parametrize("algorithm", ["ppo", "reinforce", "kinds.pushing:Pushing"])
def test_the_trust_region_never_blends_alternating_learners(algorithm, tmp_path, monkeypatch):
    data = collected(tmp_path / "data", "random", "courier", 2, language=None)
    steps, iterate = {}, trust_region.TrustRegion.iterate

    def recorded(self, state, on):
        inner, old, wanted = self.inner.iterate, state["policy"].weights.copy(), []
        self.inner.iterate = lambda *given: wanted.append(inner(*given)) or wanted[0]
        state, metrics = iterate(self, state, on)
        del self.inner.iterate
        weights = wanted[0][0]["policy"].weights, state["policy"].weights
        steps[on.iteration] = on.learner.name, old, *weights  # An audit may repeat an iteration.
        return state, metrics

    monkeypatch.setattr(trust_region.TrustRegion, "iterate", recorded)
    monkeypatch.setattr(trust_region, "MOST_CHANGE", 1e-4)
    monkeypatch.setattr(cloning, "_MOST_PASSES", 2)
    keys = {"algorithm": {"name": algorithm}, "steps": 4000, "rollout.horizon": 6}
    keys |= {"rollout.lanes": 8, "rollout.segment": 16}
    keys |= {"language.patience": 50, "language.instruction": "move left"}
    rlsys.train("courier", keys, workers=0, out=tmp_path / "run", init_from=data)

    assert len([name for name, _ in groupby(step[0] for step in steps.values())]) >= 3
    clone, latest, scaled = steps[0][1], {}, set()
    for name, old, wanted, new in steps.values():
        # Each learner goes on from its own last weights, part of the way to its own update.
        np.testing.assert_array_equal(old, latest.get(name, clone))
        share = np.linalg.norm(new - old) / (np.linalg.norm(wanted - old) or 1)
        np.testing.assert_allclose(new, old + share * (wanted - old), atol=1e-5)
        latest[name], scaled = new, scaled | ({name} if share < 0.9 else set())
    assert scaled and len(latest) == 2
