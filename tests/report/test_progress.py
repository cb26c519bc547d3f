import itertools

from commands import wait_until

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


def test_an_iteration_in_which_no_episode_ended_keeps_the_last_return(capsys):
    progress = Progress()
    progress.trained(9, {"steps": 3, "return": 1.5, "success_rate": 0.25})
    progress.trained(9, {"steps": 9, "return": None})
    assert capsys.readouterr().err.splitlines()[-1].endswith("return 1.5, success 25%")


def test_lines_keep_coming_while_the_work_is_silent(capsys, monkeypatch):
    monkeypatch.setattr("rlsys.report.progress.HEARTBEAT_S", 0.01)
    with Progress() as progress:
        assert wait_until(lambda: "Preparing (at work for 0:00:" in capsys.readouterr().err)
        progress.update(2, 9)
        assert wait_until(lambda: "2 of 9 steps (at work for" in capsys.readouterr().err)


def test_finished_work_is_not_told_again_during_the_next(capsys, monkeypatch):
    monkeypatch.setattr("rlsys.report.progress.HEARTBEAT_S", 0.01)
    with Progress() as progress:
        for steps, end in ((9, lambda: None), (5, progress.next_stage)):
            progress.trained(9, {"steps": steps, "return": 1.5})
            end()
            assert f"{steps} of 9 steps" in capsys.readouterr().err
            assert (told := wait_until(lambda: capsys.readouterr().err))
            assert "at work" in told and "steps" not in told
        progress.trained(20, {"steps": 20, "return": None})
        assert "20 of 20 steps\n" in capsys.readouterr().err
