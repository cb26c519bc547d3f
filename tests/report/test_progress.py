import itertools

from rlsys.report.progress import Progress


def test_time_left_is_told_for_any_length_of_run(capsys, monkeypatch):
    clock = itertools.count(step=10)
    monkeypatch.setattr("rlsys.report.progress.monotonic", lambda: next(clock))
    progress = Progress()
    for done, total in ((0, 700), (100, 700), (200, 2**62)):
        progress.update(done, total)
    lines = capsys.readouterr().err.splitlines()
    assert lines[1] == "100 of 700 steps, 10/s, 0:01:00 left"
    assert lines[2].endswith("over a year left")
