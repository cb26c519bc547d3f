import json
import subprocess
import sys

import pytest
from clusters import start_cluster
from studios import POTTERY, model_server


def rlsys(*arguments, env=None):
    command = [sys.executable, "-m", "rlsys", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_own_files_give_plans_with_their_goals_and_a_reason_for_a_task_with_none():
    files = ("--domain", POTTERY / "domain.pddl", "--problem", POTTERY / "problem.pddl")
    files += ("--actions", POTTERY / "actions.txt")

    done = rlsys("plan", "switch on the fan", "close the kiln", *files, "--json")

    assert done.returncode == 0, done.stderr
    fan, kiln = json.loads(done.stdout)["plans"]
    assert (fan["goal"], fan["steps"]) == (["switch on fan"], ["go to window", "switch on fan"])
    assert (fan["facts"], fan["pddl"]) == (["(fan)"], ["(go-to window sink)", "(switch-on-fan)"])
    assert (kiln["steps"], "already" in kiln["reason"]) == ([], True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["make tea", ""], "empty"),
        (["x", "--domain", "houshold"], "Did you mean 'household'"),
        (["x", "--domain", "a.pddl"], "two files"),
        (["x", "--actions", "absent.txt", "--examples", "b.txt"], "absent.txt"),
        (["x", "--address", "auto", "--model", "m"], "rlsys serve start"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(arguments, cause):
    done = rlsys("plan", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_served_planner_outlives_its_starter_and_answers_until_it_is_stopped():
    with start_cluster(cpus=(1,)) as cluster, model_server(lambda _: "switch on lamp") as (url, _):

        def ask(*arguments):
            return rlsys(*arguments, "--address", cluster.address, "--json", env=cluster.env)

        started = ask("serve", "start", "--model", url)
        assert started.returncode == 0, started.stderr
        (plan,) = json.loads(ask("plan", "brighten the place").stdout)["plans"]
        assert "switch on lamp" in plan["steps"]
        (listed,) = json.loads(ask("serve", "list").stdout)["planners"]
        assert (listed["pid"], listed["answered"]) == (json.loads(started.stdout)["pid"], 1)

        assert ask("serve", "stop").returncode == 0
        refused = ask("plan", "turn on the light")
        assert (refused.returncode, "No planner named" in refused.stderr) == (2, True)
