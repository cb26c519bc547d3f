"""Data-parallel learning, and what crosses between a torch network's device and the host."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small import LANES, train

import rlsys
from rlsys.algorithms import Parts, combine
from rlsys.core.division import share
from rlsys.job.schema import RolloutConfig
from rlsys.training.messages import Slot

HERE = threading.local()


@dataclass
class Group:
    """Threads stand for the learner processes."""

    rank: int
    size: int
    board: dict
    barrier: threading.Barrier

    def all_gather(self, value):
        self.board[self.rank] = value
        self.barrier.wait()
        values = [self.board[rank] for rank in range(self.size)]
        self.barrier.wait()
        return values

    all_gather_objects = all_gather


@given(st.integers(1, 12), st.integers(1, 12))
def test_a_sum_over_parts_has_the_same_bits_on_any_number_of_processes(count, processes):
    processes, board = min(processes, count), {}
    vectors = list(np.random.default_rng(count).lognormal(0, 5, (count, 50)).astype(np.float32))
    barrier = threading.Barrier(processes)

    def process(rank):
        HERE.group, own = Group(rank, processes, board, barrier), share(count, rank, processes)
        parts = Parts([None] * len(own), own, count)
        return parts.sum([vectors[n] for n in own]).tobytes(), parts.gather(own)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(processes) as threads:
        patch.setattr("rlsys.algorithms.parts.learner_group", lambda: HERE.group)
        found = list(threads.map(process, range(processes)))
    assert found == [(combine(vectors).tobytes(), list(range(count)))] * processes


def test_a_process_takes_in_only_the_shards_that_hold_its_lanes():
    rollout = RolloutConfig(lanes=64, shard_size=8)
    assert Slot(0, True, 4).shares(rollout, 2) == [range(4), range(4, 8)]
    assert Slot(0, True, 3).shares(rollout, 3) == [range(3), range(2, 6), range(5, 8)]


def test_more_processes_than_parts_are_refused_before_any_work(tmp_path):
    keys = {"algorithm.learners": 2, "runtime.learner_processes": 3}
    with pytest.raises(rlsys.InputError, match=r"learner_processes = 3 is more than the 2 part"):
        train(tmp_path / "run", "Dial", "ppo", 100, keys, workers=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("body", ["cnn", "recurrent"])
def test_weights_leave_the_device_once_an_update_and_not_once_a_minibatch(
    body, monkeypatch, tmp_path
):
    def to_numpy(tensor):
        sizes.append(tensor.numel())
        return original(tensor)

    def crossings(epochs):
        sizes.clear()
        keys = LANES | {"policy.body": body, "algorithm.epochs": epochs, "algorithm.target_kl": 0}
        size = rlsys.load_policy(train(tmp_path / str(epochs), "Lamp", "ppo", 28, keys).run).size
        return len(sizes), sum(each >= size for each in sizes)

    original, sizes = torch.Tensor.numpy, []
    monkeypatch.setattr(torch.Tensor, "numpy", to_numpy)
    few, many = crossings(1), crossings(6)
    assert many[0] > few[0]
    assert many[1] == few[1]
