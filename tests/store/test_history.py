import json
from math import log2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlsys
from rlsys.commands.verify import verify
from rlsys.report.page import write_report
from rlsys.store import history
from rlsys.store.run import Run

pytestmark = pytest.mark.usefixtures("no_fsync")


def train(job, out, iterations, overrides=None, **options):
    overrides = {"steps": 20 * iterations, **(overrides or {})}
    return rlsys.train(job, overrides, workers=0, out=out, resume=True, **options)


def count_files(folder):
    return sum(path.is_file() for path in folder.rglob("*"))


def iterations_on_disk(out):
    lines = (
        line for path in sorted(out.glob("metrics/*")) for line in path.read_text().splitlines()
    )
    return [json.loads(line)["iteration"] for line in lines]


def test_the_500th_checkpoint_costs_what_the_10th_did(bucket, tiny_job):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    spent = [(0, 0)]
    note = lambda *_: spent.append((bucket.calls, bucket.written))  # noqa: E731
    train(tiny_job, f"{bucket.uri}/run", 500, on_iteration=note)
    costs, out = np.diff(spent, axis=0), bucket.root / "run"
    assert len(costs) == 500
    assert count_files(out) < 100
    assert (np.median(costs[-50:], axis=0) <= [1, 1.25] * costs[9]).all()
    assert (costs[-100:].mean(axis=0) <= 1.25 * costs[10:110].mean(axis=0)).all()

    assert iterations_on_disk(out) == list(range(1, 501))
    run = Run.open(out)
    assert [row["iteration"] for row in run.timings()] == list(range(1, 501))
    points = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("return")
    assert [(point.step, point.value) for point in points] == [
        (row["steps"], pytest.approx(row["return"])) for row in run.metrics()
    ]

    bucket.read.clear()
    train(tiny_job, f"{bucket.uri}/run", 500)
    assert len([path for path in bucket.read if "learner" in path]) == 1


@given(st.lists(st.integers(200, 20 * 2**20), min_size=1, max_size=4), st.integers(1, 30))
def test_joining_keeps_files_few_and_rewrites_each_row_seldom(sizes, keep):
    files, rewritten, total = {}, 0, 0
    for number in range(1, 200):
        if names := history.due(history.METRICS, files, number - keep):
            size = sum(files.pop(name)["bytes"] for name in names)
            first, last = history.span(names[0])[0], history.span(names[-1])[1]
            assert len(names) > 1
            assert last <= number - keep
            assert size < 2 * history._FULL_BYTES
            files[history.file_name(history.METRICS, first, last, "t", 0)] = {"bytes": size}
            rewritten += size
        size = sizes[number % len(sizes)]
        files[history.file_name(history.METRICS, number, number, "t", 0)] = {"bytes": size}
        total += size
    assert rewritten <= total * log2(200)
    assert len(files) <= 16 + keep + 15 * (total // history._FULL_BYTES)


def test_many_resumes_leave_no_more_files_than_a_few(tiny_job, tmp_path):
    out = tmp_path / "run"
    for iterations in range(1, 21):
        train(tiny_job, out, iterations)
    assert len(list(out.glob("job*.toml"))) == 2
    assert len(list(out.glob("_drivers/0*"))) == 2
    assert count_files(out) < 60
    assert iterations_on_disk(out) == list(range(1, 21))


@pytest.mark.parametrize("cut", ["_manifests/*", "checkpoints/*learner*"])
def test_going_back_just_after_files_were_joined_loses_no_history(cut, tiny_job, tmp_path):
    out = tmp_path / "run"
    digest = train(tiny_job, out, 16).digest
    assert history.span(f"metrics/{min(out.glob('metrics/*')).name}")[1] > 1
    for path in sorted(out.glob(cut))[-1 if cut.startswith("_") else -2 :]:
        path.write_bytes(path.read_bytes()[:-9])
    assert train(tiny_job, out, 16).digest == digest
    assert iterations_on_disk(out) == list(range(1, 17))
    assert len(Run.open(out).timings()) == 16
    assert Run.open(out).missing == []


def test_damaged_history_is_named_and_blocks_neither_report_nor_resume(tiny_job, tmp_path, caplog):
    out, page = tmp_path / "run", tmp_path / "report.html"
    train(tiny_job, out, 6)
    spoilt = sorted(out.glob("metrics/*"))[1]
    spoilt.write_text("spoilt")
    sorted(out.glob("logs/*"))[3].unlink()
    write_report([out], page)
    assert "metrics of iteration 2 are missing" in page.read_text()

    caplog.clear()
    assert train(tiny_job, out, 20).digest == train(tiny_job, tmp_path / "whole", 20).digest
    assert "metrics of iteration 2 are missing" in caplog.text
    assert [row["iteration"] for row in Run.open(out).metrics()] == [1, *range(3, 21)]
    assert spoilt.read_text() == "spoilt"
    found = verify(out)
    assert (found["ok"], found["replayed"], len(found["notes"])) == (True, 2, 2)


def test_a_reader_follows_files_that_were_joined_after_it_opened_the_run(tiny_job, tmp_path):
    run = Run.open(train(tiny_job, tmp_path / "run", 10).run)
    train(tiny_job, tmp_path / "run", 18)
    assert [row["iteration"] for row in run.metrics()] == list(range(1, 19))
