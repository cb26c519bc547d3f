"""Hand-derived gradients are those of their scalar forms, and a distribution can be replaced."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import rlsys
from rlsys.envs.actions import Actions
from rlsys.job.load import load_job
from rlsys.job.policy import PolicyConfig
from rlsys.policies.distributions import Categorical, Gaussian, build_distribution, masked_logits
from rlsys.policies.spec import PolicySpec
from rlsys.policies.torch_distributions import BuiltInDistribution, masked
from rlsys.training.preparation import own_code

BOX = spaces.Box(np.float32([-1, 0, -np.inf]), np.float32([1, 5, np.inf]))
HYBRID = spaces.Tuple([spaces.Discrete(3), BOX, spaces.MultiBinary(2)])
SPACES = [spaces.Discrete(4), BOX, spaces.MultiDiscrete([2, 5, 2]), HYBRID]
SQUASHED = "soft_actor_critic:SquashedGaussian"
STEER = {"env.id": "toys:Steer-v0", "rollout.lanes": 8, "rollout.segment": 16, "policy.hidden": [8]}


def build(space, **keys):
    return build_distribution(PolicySpec(PolicyConfig(**keys), BOX, space, None, False, Path()))


def drawn(space, distribution):
    """Return outputs before their masks, the masks, and samples."""
    generator, actions = np.random.default_rng(0), Actions(space)
    raw = 2 * generator.standard_normal((30, distribution.width), np.float32)
    masks = generator.random((30, actions.flags)) < 0.7
    masks[:, actions.starts] = True
    noise = (generator.standard_normal if distribution.normal_noise else generator.random)(
        raw.shape
    )
    return raw, masks, distribution.sample(masked_logits(raw, masks), noise)


def assert_matches(values, gradients, scalar, leaves):
    np.testing.assert_allclose(values, scalar.detach(), 1e-4, 1e-4)
    wanted = torch.autograd.grad(scalar.sum(), leaves, retain_graph=True, materialize_grads=True)
    for found, expected in zip(gradients, wanted, strict=True):
        found = found if found.ndim == expected.ndim else found.sum(axis=0)
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


@pytest.mark.parametrize("kind", ["categorical", "gaussian"])
def test_distributions_match_torchs(kind):
    space = spaces.Discrete(3) if kind == "categorical" else spaces.Box(-1, 1, (3,))
    ours = Categorical(space) if kind == "categorical" else Gaussian(space, 0.3, learn_noise=True)
    values = np.random.default_rng(0).standard_normal((5, 3), np.float32)
    samples = ours.sample(values, np.random.default_rng(1).random((5, 3)))
    outputs, own = (
        torch.tensor(each, requires_grad=True) for each in (values, np.tile(ours.weights, (5, 1)))
    )
    if kind == "categorical":
        theirs = torch.distributions.Categorical(logits=outputs)
    else:
        theirs = torch.distributions.Independent(torch.distributions.Normal(outputs, own.exp()), 1)
    found = ours.log_probability(values, samples), ours.score(values, samples)
    for pair, scalar in (
        (found, theirs.log_prob(torch.tensor(samples))),
        (ours.entropy(values), theirs.entropy()),
    ):
        np.testing.assert_allclose(pair[0], scalar.detach(), atol=1e-5)
        assert_matches(*pair, scalar, [outputs, own])


def test_categorical_samples_follow_their_probabilities():
    logits, generator = np.tile(np.log([0.1, 0.3, 0.6]), (20_000, 1)), np.random.default_rng(0)
    on_torch = BuiltInDistribution(spaces.Discrete(3), torch.zeros(0))
    for samples in (
        Categorical(spaces.Discrete(3)).sample(logits, generator.random(logits.shape)),
        on_torch.sample(torch.tensor(logits), torch.tensor(generator.normal(size=logits.shape))),
    ):
        np.testing.assert_allclose(np.bincount(samples) / len(samples), [0.1, 0.3, 0.6], atol=0.01)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_hand_derived_gradients_are_the_autograd_gradients_of_their_scalar_forms(space):
    ours, actions = build(space), Actions(space)
    raw, masks, samples = drawn(space, ours)
    leaves = [torch.tensor(each, requires_grad=True) for each in (raw, ours.weights)]
    theirs, outputs = BuiltInDistribution(space, leaves[1]), masked(leaves[0], torch.tensor(masks))
    values = masked_logits(raw, masks)
    scalar = theirs.log_probability(outputs, torch.tensor(samples))
    assert_matches(
        ours.log_probability(values, samples), ours.score(values, samples), scalar, leaves
    )
    assert_matches(*ours.entropy(values), theirs.entropy(outputs), leaves)
    np.testing.assert_array_equal(ours.mode(values), theirs.mode(outputs).detach())

    share, weight, options = 0.3, 0.7, actions.options.tolist()
    *choices, means = outputs.split([*options, len(ours.weights)], 1)
    bounded = torch.tensor(np.isfinite(actions.low[~actions.chosen]))
    bonus = -weight / 2 * ((means.abs() - 1.2).relu() ** 2 * bounded).sum()
    for logits, allowed in zip(
        choices, torch.tensor(masks).split(options, 1), strict=bool(options)
    ):
        rare = allowed & (logits.softmax(1) < share / logits.shape[1])
        bonus = bonus + 2 * share / logits.shape[1] * logits.log_softmax(1)[rare].sum()
    (wanted,) = torch.autograd.grad(bonus, leaves[0])
    assert wanted.any()
    np.testing.assert_allclose(ours.exploration_gradient(values, share, weight), wanted, atol=1e-5)


def test_a_softmax_of_the_users_has_the_gradients_of_the_built_in_one():
    space = spaces.Discrete(4)
    own, built_in = build(space, distribution="soft_actor_critic:Softmax"), build(space)
    raw, masks, samples = drawn(space, own)
    outputs = masked_logits(raw, masks)
    assert masks[np.arange(30), samples].all()
    for part in (
        lambda each: each.log_probability(outputs, samples),
        lambda each: each.score(outputs, samples)[0],
        lambda each: each.entropy(outputs)[0],
        lambda each: each.entropy(outputs)[1][0],
    ):
        np.testing.assert_allclose(part(own), part(built_in), atol=1e-5)


def test_the_estimated_entropy_of_a_narrow_squashed_gaussian_is_that_of_its_gaussian():
    own = build(spaces.Box(-1, 1, (2,)), distribution=SQUASHED)
    entropy, (gradient, _) = own.entropy(np.float32([[0, 0, -4, -3]]))
    assert entropy[0] == pytest.approx(np.log(2 * np.pi * np.e) - 7, abs=0.01)
    assert gradient[0] == pytest.approx([0, 0, 1, 1], abs=0.01)


@pytest.mark.parametrize(
    ("space", "name", "message"),
    [
        (BOX, "SAC", "subclass of rlsys.Distribution"),
        (BOX, "Unsummed", r"log_probability\(\) gave the shape \[2, 3\] in place of \[2\]"),
        (spaces.Discrete(3), "Narrow", "width is 1, and must be at least 3"),
        (spaces.Discrete(3), "SquashedGaussian", r"sample\(\) gave the shape"),
    ],
)
def test_a_class_that_does_not_fit_is_refused(space, name, message):
    with pytest.raises(rlsys.InputError, match=message):
        build(space, distribution=f"soft_actor_critic:{name}")


def test_a_distribution_may_not_choose_a_forbidden_option():
    own = build(spaces.Discrete(2), distribution="soft_actor_critic:Stubborn")
    with pytest.raises(rlsys.InputError, match="mask forbids"):
        own.mode(masked_logits(np.zeros((1, 2), np.float32), np.array([[False, True]])))


def train(out, name, steps, **keys):
    (job := out.parent / "job.toml").write_text("")
    keys = {**STEER, "algorithm.name": name, "steps": steps, **keys}
    return rlsys.train(job, keys, workers=0, out=out, resume=True)


def assert_steers(run):
    """The best action undoes the position."""
    policy = rlsys.load_policy(run)
    left, right = (policy(np.float32([x]))[0] for x in (-1, 1))
    assert left > 0.4 and right < -0.4
    return left, right


@pytest.mark.parametrize(("name", "steps"), [("ppo", 2500), ("reinforce", 8000)])
def test_built_in_algorithms_learn_with_a_squashed_gaussian(tmp_path, name, steps):
    keys = {"policy.distribution": SQUASHED, "rollout.episodes": 16, "algorithm.discount": 0.5}
    assert_steers(train(tmp_path / "run", name, steps, **keys).run)


def test_sac_learns_resumes_exactly_and_exports(tmp_path):
    whole = train(tmp_path / "whole", "soft_actor_critic:SAC", 1280)
    for steps in (500, 1280):
        parts = train(tmp_path / "parts", "soft_actor_critic:SAC", steps)
    assert (parts.digest, parts.reproducible) == (whole.digest, True)
    rlsys.export(whole.run, out=tmp_path / "sac.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "sac.onnx")
    (actions,) = session.run(["action"], {"observation": np.float32([[-1], [1]])})
    assert actions[:, 0] == pytest.approx(assert_steers(whole.run), abs=1e-4)


def test_the_distributions_module_is_hashed_and_uploaded_with_the_job():
    job = load_job("cartpole", {"policy.distribution": SQUASHED})
    assert SQUASHED in job.references
    assert "soft_actor_critic" in own_code(job)


def test_drift_moves_only_the_continuous_values_of_a_mixed_action():
    policy = rlsys.Policy(
        PolicySpec(PolicyConfig(body="mlp"), BOX, HYBRID, None, False, Path()), greedy=False
    )
    policy.load(policy.initial(np.random.default_rng(0)))
    policy.reset()
    actions, _, samples = policy.decide(
        np.zeros((1, 3)), np.arange(1), None, lambda noise, _: np.full_like(noise, 100)
    )
    assert actions[0, [0, 4, 5]].tolist() == samples[0, :3].tolist()
    assert actions[0, 1:4] == pytest.approx([1, 5, 100 + samples[0, -1]])


def test_a_distribution_of_ones_own_starts_only_from_its_own_weights(tmp_path):
    own = {"policy.distribution": SQUASHED}
    run = train(tmp_path / "run", "ppo", 1).run
    rlsys.collect(run, episodes=2, workers=0, out=tmp_path / "data")
    for source in (run, tmp_path / "data"):
        with pytest.raises(rlsys.InputError, match=r"policy\.distribution"):
            job, out = tmp_path / "job.toml", tmp_path / "new"
            rlsys.train(job, STEER | own, workers=0, out=out, init_from=source)
