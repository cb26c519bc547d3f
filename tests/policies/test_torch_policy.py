"""A `TorchPolicy` without a rollout computes what workers compute, on any batch."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rlsys
from rlsys.core.data import mapped, plain_copy
from rlsys.envs.observations import Observations
from rlsys.job.policy import PolicyConfig
from rlsys.policies.distributions import masked_logits
from rlsys.policies.spec import PolicySpec

VECTOR, THREE = spaces.Box(-9, 9, (4,)), spaces.Discrete(3, start=-1)
SCREEN = spaces.Box(0, 255, (2, 40, 40), np.uint8)
NESTED = spaces.Tuple([THREE, spaces.Dict(a=spaces.MultiDiscrete([2, 3]), b=VECTOR)])
RECORD = spaces.Dict(say=spaces.Text(9, charset="ab c"), view=SCREEN, rest=NESTED)


def made(observations=VECTOR, actions=THREE, **keys):
    config = PolicyConfig(**{"body": "mlp", "hidden": [5], **keys})
    policy = rlsys.Policy(PolicySpec(config, observations, actions, None, False, Path()))
    weights, moments = policy.initial(generator := np.random.default_rng(0))
    weights = weights + 0.1 * generator.standard_normal(len(weights), np.float32)
    observations.seed(0)
    rows = Observations(observations).stack([observations.sample() for _ in range(6)])
    return policy, rlsys.TorchPolicy(policy, rlsys.Parameters(weights, moments)), rows


@pytest.mark.parametrize(
    ("observations", "actions", "body"),
    [
        (VECTOR, VECTOR, "mlp"),
        (VECTOR, THREE, "toys:two_layers"),
        (THREE, THREE, "table"),
        (NESTED, NESTED, "recurrent"),
        (SCREEN, THREE, "cnn"),
        (SCREEN, THREE, "linear"),
        (RECORD, NESTED, "cnn"),
        (RECORD, VECTOR, "recurrent"),
    ],
)
def test_outputs_scores_and_gradients_are_those_of_the_workers_policy(observations, actions, body):
    policy, module, rows = made(observations, actions, body=body)
    nested, generator = Observations(observations).nested(rows), np.random.default_rng(1)
    module.observe(nested)
    policy.load(module.learned())
    hidden = generator.standard_normal((6, policy.network.hidden_width), np.float32)
    masks = np.ones((6, policy.distribution.width - len(policy.distribution.weights)), bool)
    masks[::2, :1] = False
    raw, backward = policy.network.differentiate(policy.inputs(rows), np.ones((1, 6), bool), hidden)
    outputs = masked_logits(raw, masks)
    samples = policy.distribution.sample(outputs, generator.random(raw.shape))

    tensors = mapped(nested, np.ndarray, lambda x: x if x.dtype.kind == "U" else torch.tensor(x))
    assert module.preprocess(tensors).shape == (6, module.input_size)
    log_probabilities, entropies = module.score(nested, samples, masks, hidden)
    # A second call comes before the backward pass of the first.
    found = module.outputs(tensors, torch.tensor(masks), torch.tensor(hidden))
    log_probabilities.sum().backward()
    by_outputs, by_noise = policy.distribution.score(outputs, samples)
    for ours, theirs in (
        (found, outputs),
        (log_probabilities, policy.distribution.log_probability(outputs, samples)),
        (entropies, policy.distribution.entropy(outputs)[0]),
        (module.weights.grad, np.append(backward(by_outputs), by_noise.sum(axis=0))),
    ):
        np.testing.assert_allclose(ours.detach(), theirs, 1e-3, 1e-3)


@pytest.mark.parametrize("body", ["mlp", "toys:two_layers"])
def test_a_copy_is_independent_and_a_state_dict_holds_the_statistics(body):
    policy, module, rows = made(body=body)
    target, before = deepcopy(module), module.outputs(rows).detach()
    module.observe(rows)
    module.weights.data += 0.1
    assert module.preprocess(rows).mean(0).abs().max() < 1e-5
    assert not torch.equal(after := module.outputs(rows), before)
    assert torch.equal(target.outputs(rows), before)
    other = rlsys.TorchPolicy(policy, target.learned())
    other.load_state_dict(plain_copy(module.state_dict()))
    target.load(module.learned())
    assert torch.equal(other.outputs(rows), after) and torch.equal(target.outputs(rows), after)


def test_noise_that_is_not_learned_gets_no_gradient():
    policy, module, rows = made(actions=VECTOR, learn_noise=False)
    sum(module.score(rows, np.ones((6, 4)))).sum().backward()
    assert module.weights.grad.any() and not module.weights.grad[policy.body_size :].any()


@pytest.mark.parametrize(
    ("keys", "call", "message"),
    [
        ({}, lambda m, x: m.outputs(x[0]), r"observations has the shape \[4\]"),
        ({}, lambda m, x: m.observe(x.reshape(2, 3, 4)), r"the shape \[2, 3, 4\]"),
        ({}, lambda m, x: m.outputs({"x": x}), "observations has the shape"),
        ({}, lambda m, x: m.outputs(x, np.ones((6, 2))), r"masks of the shape \[6, 3\]"),
        ({}, lambda m, x: m.score(x, np.ones((6, 1))), r"samples of the shape \[6\]"),
        ({}, lambda m, x: m(), "without a rollout"),
        ({"body": "recurrent"}, lambda m, x: m.outputs(x), "hidden_states"),
        ({"observations": THREE}, lambda m, x: m.outputs([2]), "values outside"),
        ({"observations": NESTED}, lambda m, x: m.outputs(([0], {})), r"\[1\]\['a'\] is missing"),
    ],
)
def test_a_misshapen_input_gets_one_clear_error(keys, call, message):
    _, module, rows = made(**keys)
    with pytest.raises(rlsys.InputError, match=message):
        call(module, rows)
