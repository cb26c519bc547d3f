import pytest
from commands import run
from in_process import printed
from studios import POTTERY

from rlsys.core.errors import InputError


def test_own_files_give_plans_with_their_goals_and_a_reason_for_a_task_with_none():
    files = ("--domain", POTTERY / "domain.pddl", "--problem", POTTERY / "problem.pddl")
    files += ("--actions", POTTERY / "actions.txt")

    fan, kiln = printed("plan", "switch on the fan", "close the kiln", *files)["plans"]

    assert (fan["goal"], fan["steps"]) == (["switch on fan"], ["go to window", "switch on fan"])
    assert (fan["facts"], fan["pddl"]) == (["(fan)"], ["(go-to window sink)", "(switch-on-fan)"])
    assert (kiln["steps"], "already" in kiln["reason"]) == ([], True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["x", "--domain", "houshold"], "Did you mean 'household'"),
        (["x", "--domain", "a.pddl"], "two files"),
        (["x", "--actions", "absent.txt", "--examples", "b.txt"], "absent.txt"),
        (["x", "--address", "auto", "--model", "m"], "rlsys serve start"),
    ],
)
def test_bad_input_is_refused_in_one_line(arguments, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        printed("plan", *arguments)
    assert "\n" not in str(refusal.value)


def test_a_refusal_is_one_line_on_standard_error_and_status_2():
    out, err = run("plan", "make tea", "", status=2)
    assert (out, err.count("\n"), "empty" in err) == ("", 1, True)
