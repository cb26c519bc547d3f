import signal

import pyarrow as pa
import pytest

import rlsys
from rlsys.commands.verify import verify
from rlsys.store.folder import Folder
from rlsys.store.outage import PATIENCE_S
from rlsys.store.run import Run


def train(job, bucket, **options):
    return rlsys.train(job, workers=0, out=f"{bucket.uri}/run", **options)


def test_a_folder_that_holds_only_subfolders_is_not_taken_for_empty(bucket, tiny_job):
    mine = bucket.root / "run" / "logs" / "mine.txt"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert Folder(bucket.uri).names("run") == ["run/logs"]
    with pytest.raises(rlsys.InputError, match="holds other files"):
        train(tiny_job, bucket)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("verb", ["list", "read", "write", "delete"])
def test_an_outage_of_minutes_is_waited_out(verb, bucket, tiny_job):
    def fail(asked, _):
        if asked == verb and bucket.slept_s < 300:
            raise (OSError if bucket.calls % 2 else pa.ArrowInvalid)("try later")

    def begin(*_):
        bucket.before = fail

    run = train(tiny_job, bucket, on_iteration=begin).run
    assert bucket.slept_s >= 300
    assert verify(run)["ok"]
    assert sum(event["fault"] for event in Run.open(run).events()) == 1


def failing(verbs, error, first=lambda: None):
    def fail(verb, _):
        if verb in verbs:
            first()
            raise error

    return fail


@pytest.mark.parametrize("verbs", [("list", "read", "write"), ("write",)])
def test_a_store_that_never_worked_fails_at_once(verbs, bucket, tiny_job):
    bucket.before = failing(verbs, pa.ArrowException("who are you"))
    with pytest.raises(rlsys.InputError, match="the bucket and the credentials"):
        train(tiny_job, bucket)
    assert bucket.slept_s < 5


def test_an_endless_outage_ends_the_run_with_one_error_and_it_resumes(bucket, tiny_job):
    def begin(*_):
        bucket.before = failing(["write"], pa.ArrowInvalid("gone"))

    with pytest.raises(rlsys.RunError, match="What was stored is intact"):
        train(tiny_job, bucket, on_iteration=begin)
    assert PATIENCE_S - 20 < bucket.slept_s < PATIENCE_S + 20
    bucket.before = lambda *_: None
    assert verify(train(tiny_job, bucket, resume=True).run)["ok"]


def test_one_ctrl_c_ends_the_wait(bucket, tiny_job):
    signals = [signal.SIGINT]

    def interrupt():
        if signals:
            signal.raise_signal(signals.pop())

    def begin(*_):
        bucket.before = failing(["list"], OSError("gone"), interrupt)

    with pytest.raises((KeyboardInterrupt, rlsys.RunError)):
        train(tiny_job, bucket, on_iteration=begin)
    assert bucket.slept_s < 10
