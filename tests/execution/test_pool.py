"""Both pools, with plain toy workers. Every test on Ray shares one small cluster."""

import itertools
import json
import logging
import os
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from functools import partial
from math import ceil
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from commands import descendants, is_gone, sockets_of, wait_until
from hypothesis import given
from hypothesis import strategies as st
from pool_toys import Desk, Toy, Tree, tree_of

from rlsys.cluster.private import _TOKEN, environment
from rlsys.core.errors import LearnerLostError, RunError
from rlsys.core.reduction import combine
from rlsys.execution import block_pool
from rlsys.execution.calls import CallSet, Result
from rlsys.execution.config import PoolConfig
from rlsys.execution.local_cluster import local_cluster
from rlsys.execution.memory import Growth, shortage
from rlsys.execution.opening import open_pool
from rlsys.execution.pool import Work
from rlsys.execution.schedule import Scheduler
from rlsys.execution.sums import Sums
from rlsys.job.schema import RuntimeConfig

pytestmark = pytest.mark.xdist_group("pool")

#: So many numbers go to the object store, and only one worker with so much CPU fits a node.
BIG, LARGE = 2**15, 0.6
#: Unequal, so that their blocks are not aligned.
GROUPS = [range(1, 3), range(3, 4)]
KINDS = itertools.count()
# A dead node is declared in about 3 s, which is still well after its actors fall silent. A frozen
# one is not, since each of its checks waits for its timeout.
HEALTH = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "600",
    "RAY_health_check_timeout_ms": "60000",
}


@pytest.fixture(scope="module")
def cluster():
    with environment(HEALTH), local_cluster([1], _TOKEN, jobs_api=False) as running:
        import ray

        # Only a node that has the plugin of this name reads the setting.
        with ray.init(running.address, runtime_env={"unfit": True}, log_to_driver=False):
            yield running


@contextmanager
def pool_of(workers, desk, ready=None, learner=False, cpus_per_worker=0.05, **settings):
    config = RuntimeConfig(cpus_per_worker=cpus_per_worker, **settings)
    pool_config = PoolConfig(partial(Toy, desk.folder), workers, config, True, learner=learner)
    with open_pool(pool_config) as pool:
        pool.wait_for_workers(ready or workers)
        yield pool


@contextmanager
def blocks_of(groups, desk, ready=None, on_worker=None, cpus_per_worker=0.05, **settings):
    """Args: `groups` has the numbers of each actor's workers."""
    config = RuntimeConfig(cpus_per_worker=cpus_per_worker, **settings)
    pool_config = PoolConfig(
        partial(Toy, desk.folder), groups[-1][-1], config, True, on_worker=on_worker
    )
    with closing(block_pool.BlockPool(pool_config, groups)) as pool:
        with patch.object(block_pool, "_GATHERING_S", 0):
            pool.wait_for_workers(ready or pool_config.workers)
        yield pool


def actor_of(pool, group):
    """Return the process of a block's actor."""
    import ray

    actor = pool._dispatcher._groups[group].actor
    return psutil.Process(ray.get(actor.__ray_call__.remote(lambda _: os.getpid())))


@contextmanager
def frozen(processes):
    with ExitStack() as stack:
        for process in processes:
            process.suspend()
            stack.callback(process.resume)
        yield


def fill_the_head():
    """Leave no room for a worker of LARGE, until the returned function is called."""
    import ray

    group = ray.util.placement_group([{"CPU": LARGE}])
    assert group.wait(60)
    return partial(ray.util.remove_placement_group, group)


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
    with pool_of(2, shared_desk, learner=True, max_attempts=2, learner_processes=2) as pool:
        yield pool


@pytest.fixture(scope="module")
def arrivals():
    return []


@pytest.fixture(scope="module")
def blocks(cluster, shared_desk, arrivals):
    def on_worker(name, platform, probe):
        arrivals.append((name.partition(" (")[0], probe))

    settings = {"max_attempts": 2, "learner_processes": 2}
    with blocks_of(GROUPS, shared_desk, on_worker=on_worker, **settings) as pool:
        yield pool


@pytest.fixture(params=["local", "remote", "blocks"])
def pool(request, desk):
    if request.param != "local":
        remote = request.getfixturevalue(request.param)
        remote.wait_for_workers(3)
        yield remote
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
    on_workers = merges and pool.remote and not isinstance(pool, block_pool.BlockPool)
    assert len(desk.seen("merge")) >= merges if on_workers else not desk.seen("merge")
    assert pool.learn("update", 7, [reduced], "the test") == (7, [tree_of(count)])


def test_a_stream_is_in_order_and_only_a_little_ahead(pool, desk):
    stream = pool.stream(play(10**12, writes=True))
    assert [tree.shape for tree in itertools.islice(stream, 20)] == [str(n) for n in range(20)]
    stream.close()
    assert pool.map(Work("plain", 0, [], "nothing")) == []
    assert list(pool.stream(Work("slowly", None, range(2), "the test"))) == [0, 1]
    assert len(desk.played()) <= 20 + 2 * pool.size


@pytest.mark.parametrize("pool", ["local", "remote"], indirect=True)
def test_cancelled_calls_are_not_made_unless_they_are_read(pool, desk):
    batch = pool.reduce(pool.submit(play(40, writes=True)))
    pool.cancel(batch)
    pool.map(Work("plain", 0, range(8), "the test"))
    assert len(desk.played()) <= (pool.size if pool.remote else 0)
    assert pool.gather(batch)[0].shape == tree_of(40)


@pytest.mark.parametrize("pool", ["local", "remote"], indirect=True)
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


def rows(count, size=None, method="rows", **options):
    """Each is a kind of work of its own, and so has not been measured."""
    return Work(method, size, range(count), "the test", rows=6, kind=str(next(KINDS)), **options)


def shapes(trees):
    return [tree.shape for tree in trees]


@pytest.mark.parametrize("sticky", [False, True])
def test_one_shard_reaches_every_worker_and_reads_like_any_other(sticky, pool, desk):
    whole = "0:" + {1: "012345", 2: "012|345", 3: "01|23|45"}[pool.size]
    batch = pool.submit(rows(1, BIG, sticky=sticky))
    assert [len(set(processes)) for processes in pool.notes(batch)] == [pool.size]
    assert shapes(pool.gather(batch)) == [whole]
    assert pool.learn("update", 0, [batch, pool.reduce(batch)], "the test")[1] == [[whole], whole]
    assert len(desk.seen("rows")) == pool.size
    assert shapes(pool.stream(rows(1, method="rows_slowly"))) == [whole]
    five = [shape.replace("|", "") for shape in shapes(pool.map(rows(5, sticky=sticky)))]
    assert five == [f"{item}:012345" for item in range(5)]


@pytest.mark.parametrize("pool", ["remote", "blocks"], indirect=True)
def test_a_pieces_error_is_its_items_and_what_cannot_be_divided_is_soon_left_whole(pool, desk):
    for read in (pool.map, lambda work: [*pool.stream(work)]):
        desk.plant("rows-0:0", "refuse")
        with pytest.raises(RunError, match="The toy refuses"):
            read(rows(1))
    work = rows(1, method="play")
    assert [shapes(pool.map(work)) for _ in range(2)] == [["0"], ["0"]]
    assert len(desk.played()) == pool.size + 1 + 1


def test_a_piece_is_retried_alone_until_its_item_has_failed(remote, desk):
    remote.wait_for_workers(2)
    desk.plant("rows-0:3", "raise", times=2)
    (cause,) = remote.map(rows(1, on_failure=str))
    assert "ZeroDivisionError" in cause
    assert sorted(piece for piece, _ in desk.seen("rows")) == ["0:0", "0:3", "0:3"]


def test_a_kept_value_is_fetched_from_inside_an_item(pool):
    items = deepcopy([{"kept": pool.keep(np.full(BIG, number))} for number in (1, 2)])
    assert pool.map(Work("kept", None, items, "the test")) == [BIG, 2 * BIG]


def exchange(pool, handles=(), shares=()):
    return pool.learn_together("exchange", None, handles, "the test", shares)


def test_each_learner_process_takes_in_its_share_and_hears_the_others(pool):
    batch, ranks = pool.submit(play(7, BIG)), range(pool.learner_processes)
    shares = [[range(1, 5), range(5, 7)], [range(0), range(3, 4)], None]
    arrays, heard = exchange(pool, [batch, batch, pool.reduce(batch)], shares)
    assert (arrays.dtype, arrays.tolist()) == (np.int16, [[[rank] * 2] * 2 for rank in ranks])
    expected = [[[*"1234"], [], tree_of(7)], [[*"56"], ["3"], tree_of(7)]]
    assert [received for received, _ in heard] == expected[: 1 + pool.remote]
    assert pool.learn("exchange", None, [], "the test")[1] == [([], heard[0][1])]
    sockets = sockets_of(psutil.Process(pid) for _, pid in heard if pool.remote)
    ends = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert ends <= {"127.0.0.1"}


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [("refuse", RunError, "The toy refuses"), ("freeze", LearnerLostError, "SIGSTOP")],
)
def test_one_failed_learner_process_leaves_no_other_waiting(fault, error, message, remote, desk):
    desk.plant("exchange-1", fault)
    with pytest.raises(error, match=message) as caught:
        exchange(remote)
    assert type(caught.value) is error
    assert exchange(remote)[0][:, 0, 0].tolist() == [0, 1]


def test_a_cluster_that_rlsys_did_not_start_is_told_the_hash_seed(cluster, desk, monkeypatch):
    monkeypatch.setattr("rlsys.execution.placement.is_private", lambda: False)
    monkeypatch.setattr("rlsys.execution.placement.FIXED_ORDER", {"PYTHONHASHSEED": "7"})
    with pool_of(1, desk) as pool:
        assert pool.map(Work("variable", "PYTHONHASHSEED", [0], "the test")) == ["7"]
        assert pool.learn("variable", "PYTHONHASHSEED", [], "the test") == "7"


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
    schedule, ready, before = Scheduler(), set(), {}
    for worker in comings_and_goings:
        batches = [CallSet(play(count, sticky=True)) for _ in range(2)]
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


def test_faults_in_shards_merges_and_the_learner_cost_only_their_own_calls(remote, desk, caplog):
    for event, fault in {"play-4": "raise", "merge-16": "crash", "update": "crash"}.items():
        desk.plant(event, fault)
    reduced = remote.reduce(remote.submit(play(20, sticky=True)))
    assert remote.learn("update", 0, [reduced], "the test") == (0, [tree_of(20)])
    assert [item for item in desk.played() if item < 16] == sorted([*range(16), 4])
    assert "died on a merge of the test. Replacing it." in caplog.text
    assert "The learner failed on the test" in caplog.text
    raiser = next(pid for item, pid in desk.seen("play") if item == "4")
    assert wait_until(lambda: desk.seen("close")) == [("-", raiser)]


@pytest.mark.parametrize("pool", ["local", "remote"], indirect=True)
def test_running_out_of_memory_is_one_clear_error(pool, desk):
    desk.plant("play-0", "starve", times=2)
    with pytest.raises(RunError, match=r"(?s)Playing 0 .*Out of memory.*fewer --workers") as caught:
        pool.map(play(1))
    assert "Traceback" not in str(caught.value)


def test_a_worker_reserves_memory_and_cpus_by_rays_names(cluster, desk):
    import ray

    with pool_of(1, desk, resources={"memory": 1e7, "CPU": 0.25}):
        total = ray.cluster_resources()["memory"]
        assert wait_until(lambda: ray.available_resources()["memory"] == total - 1e7)


def test_every_way_that_ray_runs_out_of_memory_is_recognised(cluster):
    from ray import exceptions

    for kind in (
        exceptions.OutOfMemoryError,
        exceptions.ObjectStoreFullError,
        exceptions.OutOfDiskError,
    ):
        wrapped = exceptions.RayTaskError("call", "Traceback", kind("full")).as_instanceof_cause()
        assert shortage(wrapped) == shortage(kind("full"))
        assert shortage(wrapped).startswith("Out of memory")
    assert shortage(exceptions.ActorDiedError()) is None


@pytest.mark.parametrize(
    ("mebibytes", "leak"),
    [
        ([200 + 50 * n for n in range(12)], True),
        ([200 + n // 2 for n in range(1000)], True),
        ([200 + 20 * n + 300 * (n % 2) for n in range(40)], True),
        ([4000] * 50, False),
        ([200] * 9 + [3000 + 3 * n for n in range(40)], False),
        ([200 + 2000 * (n % 7 > 2) for n in range(70)], False),
        ([2000 + 20 * n for n in range(40)], False),
    ],
)
def test_only_memory_that_keeps_growing_is_a_leak(mebibytes, leak):
    growth = Growth()
    for held in mebibytes:
        growth.record(held * 2**20)
    assert growth.is_leak == leak


@given(st.lists(st.booleans(), min_size=20, max_size=60))
def test_a_learner_that_keeps_state_may_grow_whatever_its_calls(stateful):
    growth = Growth()
    for count, each in enumerate([True, *stateful]):
        growth.record((200 + 100 * count) * 2**20, "learn", each)
        assert not growth.is_leak


def test_a_leaking_worker_is_replaced_and_everything_is_closed(cluster, desk, caplog):
    with pool_of(1, desk) as pool:
        assert pool.map(Work("leak", 50 * 2**20, range(13), "the test")) == list(range(13))
    assert caplog.text.count("keeps growing in memory") == 1
    assert len({pid for _, pid in desk.seen("close")}) == 2


@pytest.fixture(scope="module")
def impatient(cluster, shared_desk):
    with pool_of(1, shared_desk, shard_timeout_s=1.5, max_attempts=2) as pool:
        yield pool


def test_a_call_that_reports_progress_outlasts_its_time_limit(impatient, caplog):
    assert impatient.map(Work("replay", 3.5, [0], "the test")) == [None]
    assert not caplog.text


def test_a_hung_learner_is_closed_and_restarted_until_it_has_failed_too_often(
    impatient, desk, monkeypatch
):
    # The interruption comes from a new process, which a busy machine is slow to start.
    monkeypatch.setattr("rlsys.execution.supervisor.Supervisor.CLOSE_S", 120)
    desk.plant("update", "hang", times=2)
    with pytest.raises(RunError, match=r"(?s)learner failed 2 times on it.*shard_timeout_s"):
        impatient.learn("update", 0, [], "it")
    impatient.close()
    hung = {pid for _, pid in desk.seen("update")}
    assert len(hung) == 2
    assert hung < {pid for _, pid in desk.seen("close")}


def test_a_lost_node_costs_only_what_it_held_and_counts_against_nobody(cluster, desk, caplog):
    make_room = fill_the_head()
    doomed = cluster.add_node(1, {}, None)
    settings = {"cpus_per_worker": LARGE, "max_attempts": 1, "shard_timeout_s": 2}
    with pool_of(1, desk, learner=True, **settings) as pool:
        pool.learn("update", 0, [], "the test")
        learner = desk.seen("update")
        learned, merged, read = (pool.submit(play(count, BIG)) for count in (2, 18, 3))
        small = pool.submit(play(2))
        pool.notes(small)
        make_room()
        desk.clear()
        desk.plant("play-99", "hang")
        running = pool.submit(Work("play", None, [99], "the test"))
        victim = psutil.Process(wait_until(lambda: desk.seen("play"))[0][1])
        cluster.remove_node(doomed)
        wait_until(lambda: is_gone(victim))
        inputs = [learned, small, pool.reduce(merged)]
        _, received = pool.learn("update", 0, inputs, "the test")
        assert received == [["0", "1"], ["0", "1"], tree_of(18)]
        assert [tree.shape for tree in pool.gather(read) + pool.gather(running)] == [*"012", "99"]
    assert desk.played() == sorted([*range(2), *range(18), *range(3), 99, 99])
    assert "were lost" in caplog.text
    assert desk.seen("update") == learner  # It was on the driver's node.


def processes_of(cluster, node_id):
    (node,) = (node for node in cluster.ray.worker_nodes if node.node_id == node_id)
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [raylet, *raylet.children(recursive=True)]


def test_a_silent_node_loses_its_work_and_is_taken_back_and_a_slow_one_keeps_it(
    cluster, desk, caplog, monkeypatch
):
    monkeypatch.setattr("rlsys.execution.watchdog.POLL_S", 0.4)
    caplog.set_level(logging.INFO, "rlsys")
    make_room = fill_the_head()
    node = cluster.add_node(1, {}, None)
    with pool_of(2, desk, ready=1, learner=True, cpus_per_worker=LARGE, max_attempts=1) as pool:
        (slow,) = pool.map(Work("hold_the_gil", 4, [0], "the test"))
        raylet = processes_of(cluster, node)[0]
        (sentinel,) = wait_until(lambda: descendants(raylet, "ray::Sentinel"))
        with frozen([sentinel]):  # As an overloaded machine would starve it.
            assert pool.map(Work("replay", 3, [0], "the test")) == [None]
        assert not caplog.text.count("silent")
        merged, learned, read = (pool.submit(play(count, BIG)) for count in (17, 2, 3))
        assert {pid for _, pid in pool.notes(read)} == {slow}
        make_room()
        pool.wait_for_workers(2)
        caplog.clear()
        with frozen(processes_of(cluster, node)):
            running = pool.submit(play(2, sticky=True))
            inputs = [learned, running, pool.reduce(merged)]
            assert pool.learn("update", 0, inputs, "it")[1] == [[*"01"], [*"01"], tree_of(17)]
            assert shapes(pool.gather(read)) == [*"012"]
            assert pool.size == 1
        pool.wait_for_workers(2)
        assert len({pid for _, pid in pool.notes(pool.submit(play(2, sticky=True)))} - {slow}) == 2
    news = [line for line in caplog.messages if "lost. Playing" not in line]
    assert news == [
        "The node 127.0.0.1 is silent. Giving its work to the others.",
        "The node 127.0.0.1 answers again.",
    ]
    cluster.remove_node(node)


def test_a_result_that_is_always_lost_ends_the_run(remote, desk, monkeypatch):
    import ray

    def get(references, **options):
        if isinstance(references, list) and len(references) == 3:
            raise ray.exceptions.ObjectLostError(references[1].hex(), None, "")
        return real_get(references, **options)

    real_get = ray.get
    monkeypatch.setattr(ray, "get", get)
    with pytest.raises(RunError, match="The result of 1 of the test was lost 3 times"):
        remote.map(play(3, writes=True))
    assert desk.played() == [0, 1, 1, 1, 2]


@given(st.integers(1, 70), st.randoms())
def test_sums_of_any_parts_in_any_order_make_the_fixed_tree(count, random):
    parts = [Sums(random.choice([count, None])) for _ in range(random.randint(1, 5))]
    for position in random.sample(range(count), count):
        random.choice(parts).added([((0, position), Tree(str(position)))])
    assert combine([Sums(count), *parts]).merge(Sums()).total.shape == tree_of(count)


@given(st.integers(1, 10_000), st.integers(0, 3000), st.randoms())
def test_blocks_cover_the_work_evenly_and_stay_put_when_a_worker_is_replaced(
    workers, count, random
):
    groups = block_pool.worker_groups(workers)
    assert [number for group in groups for number in group] == list(range(1, workers + 1))
    assert len(groups) <= 1.5 * workers**0.5 and (len(groups) > 1) == (workers >= 24)
    ready = {group: random.randint(1, len(group)) for group in groups}
    spans = block_pool.cut(count, ready)
    assert [position for span in spans.values() for position in span] == list(range(count))
    assert all(len(spans[t]) <= ready[t] * ceil(count / sum(ready.values())) for t in spans)
    whole = {group: len(group) for group in groups}
    aligned = block_pool.cut(workers, whole)
    assert all(span.start % len(groups[0]) == 0 for span in aligned.values())
    assert (
        block_pool.cut(workers, whole | {groups[0]: max(1, len(groups[0]) - 1)}, aligned) == aligned
    )


def test_every_process_of_a_block_is_compared_with_the_run(blocks, arrivals):
    actors = {("The actor of workers 1 to 2", None), ("The actor of workers 3 to 3", None)}
    assert set(arrivals) >= {(f"Worker {number}", "probed") for number in (1, 2, 3)} | actors


def test_a_block_sends_only_its_sum_and_one_note_when_no_more_is_wanted(blocks, desk):
    batch = blocks.submit(play(7, summed=True, brief=True))
    assert blocks.learn("update", 0, [blocks.reduce(batch)], "the test") == (0, [tree_of(7)])
    assert [items for items, _ in blocks.notes(batch)] == [0 + 1 + 2 + 3, 4 + 5 + 6]
    assert desk.played() == list(range(7))
    assert blocks.learn("update", 0, [batch], "the test") == (0, [list("0123456")])
    assert [tree.shape for tree in blocks.gather(batch)] == list("0123456")


def test_what_a_block_cannot_add_is_left_to_the_learner(blocks):
    reduced = blocks.reduce(blocks.submit(Work("ragged", None, range(6), "the test", summed=True)))
    with pytest.raises(RunError, match="The toy cannot add"):
        blocks.learn("update", 0, [reduced], "the test")


def test_a_block_does_not_hold_up_the_next_and_can_be_cancelled(blocks, desk):
    desk.plant("play-0", "hold")
    held = blocks.submit(play(3, sticky=True))
    wait_until(lambda: len(desk.played()) == 3)
    queued = blocks.submit(Work("play", None, [10, 11, 12], "the test", sticky=True))
    wait_until(lambda: {11, 12} <= set(desk.played()))
    third = blocks.submit(Work("play", None, [20, 21, 22], "the test", sticky=True))
    blocks.cancel(third)
    blocks.map(Work("plain", 0, range(3), "the test"))
    (desk.folder / "play-0.0.hold").unlink()
    first, second = ([pid for _, pid in blocks.notes(batch)] for batch in (held, queued))
    assert first == second and len(set(first)) == 3
    assert 20 not in desk.played()
    assert [item for item, _ in blocks.notes(third)] == [20, 21, 22]


def test_a_block_retries_its_own_shards_and_the_driver_logs_that(blocks, desk, caplog):
    desk.plant("play-1", "crash")
    assert blocks.gather(blocks.reduce(blocks.submit(play(6, sticky=True))))[0].shape == tree_of(6)
    assert desk.played() == [0, 1, 1, 2, 3, 4, 5]
    (record,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert record.fault and "died on 1 of the test. Replacing it." in record.message
    desk.plant("play-0", "refuse")
    with pytest.raises(RunError, match="The toy refuses"):
        blocks.map(play(1))


def test_the_others_take_the_work_of_a_blocks_frozen_worker_or_actor(blocks, desk, caplog):
    blocks.wait_for_workers(3)
    actor = actor_of(blocks, GROUPS[1])
    actor.suspend()
    desk.plant("play-0", "freeze")
    batch = blocks.submit(play(3, summed=True, sticky=True))
    assert blocks.gather(blocks.reduce(batch))[0].shape == tree_of(3)
    assert "is frozen on 0 of the test. Replacing it." in caplog.text
    assert "The actor of workers 3 to 3 is frozen. Replacing it and them." in caplog.text
    wait_until(lambda: is_gone(actor))


def test_a_lost_node_takes_a_blocks_actor_and_its_results_and_counts_against_nobody(
    cluster, desk, caplog, monkeypatch
):
    monkeypatch.setattr("rlsys.execution.watchdog._MISSED", 1000)  # Ray's word is to come first.
    doomed = cluster.add_node(1, {}, None)
    with blocks_of([range(1, 2), range(2, 3)], desk, max_attempts=1) as pool:
        (group,) = [
            group for group, found in pool._dispatcher._groups.items() if found.node == doomed
        ]
        finished = pool.submit(play(4, BIG))
        pool.notes(finished)
        desk.plant("play-98", "hold")
        desk.plant("play-99", "hold")
        running = pool.submit(Work("play", None, [98, 99], "the test"))
        wait_until(lambda: {98, 99} <= set(desk.played()))
        victim = actor_of(pool, group)
        cluster.remove_node(doomed)
        wait_until(lambda: is_gone(victim))
        desk.clear()
        inputs = [pool.reduce(finished), running]
        assert pool.learn("update", 0, inputs, "the test")[1] == [tree_of(4), ["98", "99"]]
        pool.wait_for_workers(2)
        workers = {pid for _, pid in pool.notes(pool.submit(play(2)))}
    assert f"The actor of workers {group[0]} to {group[0]}" in caplog.text
    assert "was lost" in caplog.text
    assert len(workers) == 2 and workers <= {pid for _, pid in desk.seen("close")}


def test_a_run_stops_once_no_block_has_a_place_for_a_worker(cluster, desk):
    with (
        pytest.raises(RunError, match="No rollout worker could be placed"),
        blocks_of([range(1, 2)], desk, cpus_per_worker=100, placement_timeout_s=0.1),
    ):
        pass


def test_a_node_that_cannot_set_up_the_job_is_left_out(cluster, desk, caplog, monkeypatch):
    plugins = {"RAY_RUNTIME_ENV_PLUGINS": json.dumps([{"class": "unfit_node.Unfit"}])}
    make_room = fill_the_head()
    cluster.add_node(1, plugins, None)
    # The head gets room only once the other node has been tried.
    monkeypatch.setattr(
        caplog.handler, "filters", [lambda news: "cannot set up" not in news.msg or not make_room()]
    )
    with pool_of(1, desk, cpus_per_worker=LARGE) as pool:
        assert pool.map(play(1))[0].shape == "0"
    assert caplog.text.count("cannot set up the job") == 1
    # One block's actor tries that node too, and only one of the two gets a worker.
    monkeypatch.setattr(caplog.handler, "filters", [])
    with blocks_of([range(1, 2), range(2, 3)], desk, ready=1, cpus_per_worker=LARGE) as pool:
        assert pool.gather(pool.reduce(pool.submit(play(5))))[0].shape == tree_of(5)
