import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rlsys.core.statistics import deviation, merge_moments, moments_of
from rlsys.envs.observations import Observations
from rlsys.policies.network import Perceptron, unflatten
from rlsys.policies.population import Population
from rlsys.policies.table import LookupTable
from rlsys.policies.torch_networks import RecurrentNetwork


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def size(network):
    return len(network.initial(np.random.default_rng(0)))


@given(st.lists(st.integers(1, 6), max_size=3), st.sampled_from([1, 7, 2500]))
def test_the_perceptrons_backward_pass_matches_autograd(hidden, rows):
    network, inputs, upstream = Perceptron(3, hidden, 2), noise(rows, 3), noise(rows, 2, seed=1)
    weights = noise(size(network), seed=2)
    network.load(weights)
    leaves = [
        torch.tensor(p, requires_grad=True) for p in unflatten(weights, network.shapes).values()
    ]
    outputs = torch.tensor(inputs)
    for layer in range(len(hidden) + 1):
        outputs = (outputs.tanh() if layer else outputs) @ leaves[2 * layer] + leaves[2 * layer + 1]
    expected = torch.autograd.grad(outputs, leaves, torch.tensor(upstream))
    found = network.gradients(inputs, None, [upstream])[0]
    np.testing.assert_allclose(
        found, torch.cat([g.ravel() for g in expected]), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 2, (3,), int)])
def test_the_tables_backward_pass_matches_autograd(space):
    space.seed(0)
    table, upstream = LookupTable(space, 2), noise(20, 2, seed=1)
    inputs = Observations(space).stack([space.sample() for _ in range(20)]).astype(np.float32)
    table.load(weights := noise(size(table)))
    leaf = torch.tensor(weights, requires_grad=True)
    outputs = table.on_tensors(unflatten(leaf, table.shapes), torch.tensor(inputs))
    np.testing.assert_allclose(table.outputs(inputs, None), outputs.detach(), atol=1e-5)
    (expected,) = torch.autograd.grad(outputs, leaf, torch.tensor(upstream))
    np.testing.assert_allclose(table.gradients(inputs, None, [upstream])[0], expected, atol=1e-5)


def test_a_recurrent_body_gives_the_same_outputs_step_by_step_as_for_whole_episodes():
    network, mask = RecurrentNetwork(2, [4, 3], 2), np.arange(5)[:, None] < [5, 2, 4]
    network.load(noise(size(network)))
    inputs = noise(5, 3, 2)
    network.reset(3)
    stepped = [
        network.step(inputs[t, alive], np.flatnonzero(alive)) for t, alive in enumerate(mask)
    ]
    np.testing.assert_allclose(
        np.concatenate(stepped), network.outputs(inputs[mask], mask), atol=1e-5
    )


@pytest.mark.parametrize(
    "build", [lambda: Perceptron(2, [4], 3), lambda: RecurrentNetwork(2, [4], 3)]
)
def test_each_candidate_of_a_population_acts_on_its_own_episodes(build):
    population, alone, live = Population(build), build(), np.arange(6)
    candidates, inputs = noise(3, size(alone)), noise(6, 2)
    population.load(candidates)
    population.reset(6)
    for row, found in enumerate(population.step(inputs, live)):
        alone.load(candidates[live[row] // 2])
        alone.reset(1)
        np.testing.assert_allclose(found, alone.step(inputs[[row]], np.arange(1))[0], atol=1e-5)


@given(st.integers(0, 40), st.floats(-1e6, 1e6))
def test_merged_moments_are_those_of_the_whole_sample(cut, offset):
    rows = noise(40, 2).astype(float) + offset
    merged = merge_moments(moments_of(rows[:cut]), moments_of(rows[cut:]))
    np.testing.assert_allclose(
        [merged[1], deviation(merged)], [rows.mean(0), rows.std(0)], atol=1e-6
    )
