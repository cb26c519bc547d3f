"""Both pools, with plain toy workers. Every test on Ray shares one small cluster."""

import itertools
import os
from collections import Counter
from contextlib import contextmanager
from functools import partial
from math import ceil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pool_toys import Desk, Toy, tree_of

from rlsys.cluster.private import _TOKEN, environment
from rlsys.core.errors import RunError
from rlsys.execution.batch import Batch, Result
from rlsys.execution.connect import connect
from rlsys.execution.crew import Crew
from rlsys.execution.local_cluster import local_cluster
from rlsys.execution.schedule import Schedule
from rlsys.job.schema import RuntimeConfig
from rlsys.rollout.pool import Work
from rlsys.runtime.launch import open_pool

pytestmark = pytest.mark.xdist_group("pool")

BIG = 2**15
# A dead node is declared in about 3 s, which is still well after its actors fall silent.
HEALTH = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "600"}


@pytest.fixture(scope="module")
def cluster():
    with (
        environment(HEALTH),
        local_cluster([4], _TOKEN, jobs_api=False) as running,
        connect(running.address, 0),
    ):
        yield running


@contextmanager
def pool_of(workers, desk, learner=False, **settings):
    crew = Crew(
        partial(Toy, desk.folder), workers, RuntimeConfig(**settings), True, learner=learner
    )
    with open_pool(crew) as pool:
        pool.wait_for_workers(workers)
        yield pool


def play(count, size=None, **options):
    return Work("play", size, range(count), "the test", **options)


@pytest.fixture(scope="module")
def shared_desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("desk"))


@pytest.fixture
def desk(shared_desk):
    shared_desk.clear()
    return shared_desk


@pytest.fixture(scope="module")
def remote(cluster, shared_desk):
    with pool_of(2, shared_desk, learner=True, max_attempts=2) as pool:
        yield pool


@pytest.fixture(params=["local", "ray"])
def pool(request, desk):
    if request.param == "ray":
        yield request.getfixturevalue("remote")
    else:
        with pool_of(0, desk) as local:
            yield local


def test_a_batch_is_played_once_however_often_it_is_read(pool, desk):
    batch = pool.submit(play(5, BIG, writes=True))
    for _ in range(2):
        assert [item for item, _ in pool.notes(batch)] == [0, 1, 2, 3, 4]
        assert [tree.shape for tree in pool.gather(batch)] == list("01234")
        assert {p: tree.shape for p, tree in pool.completed(batch)} == dict(enumerate("01234"))
        _, inputs = pool.learn("update", None, [batch, pool.reduce(batch)], "the test")
        assert inputs == [list("01234"), tree_of(5)]
    assert desk.played() == [0, 1, 2, 3, 4]


def test_what_the_driver_reads_is_its_own(pool):
    batch = pool.submit(Work("plain", 10, range(3), "the test"))
    pool.gather(batch)[0][:] = -1
    assert np.concatenate(pool.gather(batch)).tolist() == [10, 11, 12]
    assert pool.notes(batch) == [None] * 3
    state = np.zeros(BIG)
    pool.learn("update", state, [], "the test")[0][:] = 1
    assert not state.any()


@pytest.mark.parametrize(("count", "merges"), [(1, 0), (16, 0), (17, 2), (273, 20)])
def test_a_reduction_is_the_fixed_tree(count, merges, pool, desk):
    reduced = pool.reduce(pool.submit(play(count, writes=True)))
    assert [tree.shape for tree in pool.gather(reduced)] == [tree_of(count)]
    assert len(desk.seen("merge")) >= merges if pool.remote and merges else not desk.seen("merge")
    assert pool.learn("update", 7, [reduced], "the test") == (7, [tree_of(count)])


def test_a_stream_is_in_order_and_only_a_little_ahead(pool, desk):
    stream = pool.stream(play(10**12, writes=True))
    assert [tree.shape for tree in itertools.islice(stream, 20)] == [str(n) for n in range(20)]
    stream.close()
    assert pool.map(Work("plain", 0, [], "nothing")) == []
    assert list(pool.stream(Work("slowly", None, range(2), "the test"))) == [0, 1]
    assert len(desk.played()) <= 20 + 2 * pool.size


def test_cancelled_calls_are_not_made_unless_they_are_read(pool, desk):
    batch = pool.reduce(pool.submit(play(40, writes=True)))
    pool.cancel(batch)
    pool.map(Work("plain", 0, range(8), "the test"))
    assert len(desk.played()) <= (pool.size if pool.remote else 0)
    assert pool.gather(batch)[0].shape == tree_of(40)


def test_an_error_is_raised_only_when_its_result_is_read(pool, desk):
    desk.plant("play-2", "refuse", times=2)
    batch = pool.submit(play(3, writes=True))
    pool.map(Work("plain", 0, range(8), "the test"))
    with pytest.raises(RunError, match="The toy refuses"):
        pool.learn("update", None, [batch], "the test")
    stream = pool.stream(play(4, writes=True))
    assert [next(stream).shape, next(stream).shape] == ["0", "1"]
    with pytest.raises(RunError, match="The toy refuses"):
        next(stream)


def test_sticky_generators_take_turns_on_their_worker(pool):
    assert pool.map(Work("slowly", None, range(4), "the test", sticky=True)) == [0, 1, 2, 3]


def test_sticky_positions_stay_put_and_are_played_while_the_learner_works(remote, desk):
    batches = [remote.submit(play(6, sticky=True)) for _ in range(3)]
    remote.learn("await_plays", 18, [], "the test")
    first, *later = (remote.notes(batch) for batch in batches)
    assert later == [first, first]
    assert sorted(Counter(pid for _, pid in first).values()) == [3, 3]


@given(st.integers(1, 20), st.lists(st.integers(1, 6), max_size=15))
def test_sticky_positions_are_balanced_and_move_only_when_they_must(count, comings_and_goings):
    schedule, ready, before = Schedule(), set(), {}
    for worker in comings_and_goings:
        batches = [Batch(play(count, sticky=True)) for _ in range(2)]
        schedule.want(batches[0].calls())
        schedule.leave(worker) if worker in ready else schedule.join(worker)
        ready ^= {worker}
        schedule.want(batches[1].calls())
        owners, most = {}, ceil(count / max(1, len(ready)))
        for each in ready:
            while call := schedule.take(each):
                assert owners.setdefault(call.position, each) == each
                schedule.settle(call, Result(None))
        if ready:
            assert not any(batch.pending for batch in batches)
            assert max(Counter(owners.values()).values()) <= most
        for each, load in Counter(before.values()).items():
            kept = sum(before[p] == owners.get(p) == each for p in before)
            assert kept == (min(load, most) if each in ready else 0)
        before = owners


def test_the_local_pool_gives_the_global_generators_back(desk):
    torch = pytest.importorskip("torch")
    before = torch.get_rng_state()
    with pool_of(0, desk):
        torch.manual_seed(os.getpid())
    assert torch.equal(torch.get_rng_state(), before)
