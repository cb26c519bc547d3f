"""Each hand-derived gradient is the autograd gradient of its scalar loss."""

from contextlib import closing

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from rlsys.algorithms import ActorCritic, Adam, Guidance, Rollout, combine
from rlsys.algorithms.ppo.algorithm import (
    Coefficients,
    Samples,
    epoch_totals,
    minibatches,
    ppo_loss,
)
from rlsys.algorithms.reinforce import reinforce_loss
from rlsys.job.load import load_job
from rlsys.training.preparation import Preparation

STEPS, HIDDEN = 40, 5


def built(job_file, env, **algorithm):
    tables = {"policy": {"hidden": [HIDDEN], "normalize": False}, "algorithm": algorithm}
    with closing(Preparation(load_job(job_file(env, tables)))) as prepared:
        return prepared.algorithm, prepared.parameters


def perceptron(weights, inputs, outputs):
    """Also return the weights that are left."""
    values = torch.tensor(inputs).double()
    for layer, width in enumerate((HIDDEN, outputs)):
        values = values.tanh() if layer else values
        size = values.shape[1] * width
        values = values @ weights[:size].reshape(-1, width) + weights[size : size + width]
        weights = weights[size + width :]
    return values, weights


def scored(weights, inputs, samples, width):
    """Return log-probabilities, the pair of entropies, and the critic's weights."""
    logits, rest = perceptron(weights, inputs, width)
    if samples.ndim == 1:
        choice = Categorical(logits=logits)
        return choice.log_prob(torch.tensor(samples)), (choice.entropy(), 0), rest
    normal = Normal(logits, rest[:width].exp())
    log_probabilities = normal.log_prob(torch.tensor(samples)).sum(1)
    return log_probabilities, (0, normal.entropy().sum(1)), rest[width:]


@pytest.mark.parametrize("learners", [1, 3])
@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCarContinuous-v0"])
def test_ppos(env, learners, job_file):
    ppo, parameters = built(job_file, env, name="ppo", learners=learners)
    generator, width = np.random.default_rng(0), ppo.policy.distribution.width
    size = len(parameters.weights) + len(ppo.new_learner(parameters)["critic"])
    weights = generator.normal(0, 0.5, size).astype(np.float32)
    inputs = generator.normal(size=(STEPS, *ppo.task.policy.observation_space.shape))
    inputs = inputs.astype(np.float32)
    samples = generator.normal(size=(STEPS, 1)) if width == 1 else generator.integers(2, size=STEPS)
    advantages, targets, shifts = generator.normal(size=(3, STEPS)).astype(np.float32)

    leaf = torch.tensor(weights).double().requires_grad_()
    log_probabilities, entropies, critic = scored(leaf, inputs, samples, width)
    old = log_probabilities.detach() + 0.3 * torch.tensor(shifts)
    ratios, coefficients = (log_probabilities - old).exp(), Coefficients(0.2, 0.7, 0.3, 0.1, 0, 0)
    errors = perceptron(critic, inputs, 1)[0][:, 0] - torch.tensor(targets)
    ppo_loss(ratios, torch.tensor(advantages), errors, entropies, coefficients).backward()

    at, hidden_states = np.arange(STEPS), np.zeros((STEPS, 0))
    data = Samples(
        inputs.__getitem__, hidden_states, at, samples, None, old.numpy(), advantages, targets
    )
    model, record = ActorCritic(ppo.policy), []
    gradient = sum(
        ppo.gradient(coefficients, weights, STEPS, model, data, part, record)
        for part in minibatches(np.arange(learners + 1), at[None], generator)
    )
    assert 5 < epoch_totals(record, 0.2)[1] < STEPS - 5
    np.testing.assert_allclose(gradient, leaf.grad, atol=1e-5)


@pytest.mark.parametrize("baseline", ["none", "value"])
@pytest.mark.parametrize("env", ["toys:Walk-v0", "toys:Steer-v0"])
def test_reinforces(env, baseline, job_file):
    keys = {"baseline": baseline, "entropy": 0.3, "discount": 0.9}
    reinforce, parameters = built(job_file, env, name="reinforce", **keys)
    parameters.weights[:] = np.random.default_rng(0).normal(0, 0.5, len(parameters.weights))
    state, shards = reinforce.first_state(parameters), reinforce.shards(0)
    total = combine([reinforce.gradient((state, Guidance()), shard) for shard in shards])

    rollout = Rollout.join([reinforce.play(parameters, shard) for shard in shards])
    inputs = np.float32(rollout.observations[rollout.acted_on])
    leaf = torch.tensor(parameters.weights).double().requires_grad_()
    width = reinforce.policy.distribution.width
    log_probabilities, entropies, _ = scored(leaf, inputs, rollout.decision.samples, width)
    returns = torch.tensor(rollout.to_go(rollout.rewards, 0.9))  # A new critic's values are 0.
    advantages = (returns - returns.mean()) / returns.std(correction=0)
    reinforce_loss(log_probabilities, advantages, sum(entropies), 0.3).backward()
    np.testing.assert_allclose(-reinforce.mean_gradient(total, Guidance())[0], leaf.grad, atol=1e-4)

    if baseline == "value":
        critic = torch.tensor(state["value_weights"]).double().requires_grad_()
        errors = perceptron(critic, inputs, 1)[0][:, 0] - returns
        torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "sum", 10.0).backward()
        np.testing.assert_allclose(-total.value, critic.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("body", ["cnn", "recurrent", "toys:two_layers"])
def test_a_torch_actor_critics_flat_gradient_is_that_of_its_outputs(body, job_file):
    env = "quirks:Lamp-v0" if body == "cnn" else "MountainCarContinuous-v0"
    job = load_job(job_file(env, {"policy": {"body": body, "hidden": [HIDDEN]}}))
    with closing(Preparation(job)) as prepared:
        policy, space = prepared.policy, prepared.env.observation_space
    policy.load(prepared.parameters)
    model, generator = ActorCritic(policy), np.random.default_rng(0)
    size = policy.size + len(model.initial_value(generator))
    weights, direction = generator.normal(0, 0.1, (2, size)).astype(np.float32)
    space.seed(0)
    given = policy.inputs(np.stack([space.sample() for _ in range(6)])), np.ones((2, 3), bool), None
    shapes = (6, policy.distribution.width), policy.size - policy.body_size, 6
    upstream = [generator.normal(size=shape).astype(np.float32) for shape in shapes]

    def objective(at):
        own = model.load(model.to_device(at))
        logits, values, backward = model.differentiate(*given)
        total = sum(np.vdot(a, b) for a, b in zip((logits, own, values), upstream, strict=True))
        return total, logits, model.to_host(backward(*upstream))

    _, logits, gradient = objective(weights)
    ahead, behind = (objective(weights + step * direction)[0] for step in (1e-4, -1e-4))
    assert gradient @ direction == pytest.approx((ahead - behind) / 2e-4, rel=0.03)
    policy.network.load(weights[: policy.body_size])
    np.testing.assert_allclose(logits, policy.network.outputs(*given[:2]), atol=1e-5)


def test_adam_takes_the_same_steps_on_tensors():
    gradients = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
    ours, reference = torch.ones(7), torch.ones(7, requires_grad=True)
    adam, theirs = Adam(7), torch.optim.Adam([reference], 0.1)
    for gradient in map(torch.tensor, gradients):
        ours, reference.grad = adam.step(ours, gradient, torch.full((7,), 0.1)), gradient
        theirs.step()
        adam.load_state_dict(adam.state_dict())
    torch.testing.assert_close(ours, reference.detach())
