import json
import subprocess
import sys

import pytest
from clusters import start_cluster


def rlsys(*arguments, env=None):
    command = [sys.executable, "-m", "rlsys", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env)


def test_own_files_give_plans_and_a_reason_for_a_task_with_none(tmp_path):
    actions, examples = tmp_path / "actions.json", tmp_path / "examples.json"
    actions.write_text(json.dumps(["boil water", "add tea", "add coffee"]))
    examples.write_text(json.dumps(["Task: Make tea\nStep 1: Boil water\nStep 2: Add tea"]))
    files = ("--actions", actions, "--examples", examples)

    done = rlsys(
        "plan", "make coffee", "prove a theorem", *files, "--method", "retrieval", "--json"
    )

    assert done.returncode == 0, done.stderr
    coffee, theorem = json.loads(done.stdout)["plans"]
    assert coffee == {"task": "make coffee", "steps": ["boil water", "add coffee"]}
    assert (theorem["steps"], "outside" in theorem["reason"]) == ([], True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["make tea", ""], "empty"),
        (["x", "--domain", "houshold"], "Did you mean 'household'"),
        (["x", "--actions", "a.txt"], "two files"),
        (["x", "--actions", "absent.txt", "--examples", "b.txt"], "absent.txt"),
        (["x", "--address", "auto", "--model", "m"], "rlsys serve start"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(arguments, cause):
    done = rlsys("plan", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_a_served_planner_outlives_its_starter_and_answers_until_it_is_stopped():
    with start_cluster(cpus=(1,)) as cluster:

        def ask(*arguments):
            return rlsys(*arguments, "--address", cluster.address, "--json", env=cluster.env)

        started = ask("serve", "start", "--model", "distilbert/distilgpt2")
        assert started.returncode == 0, started.stderr
        (plan,) = json.loads(ask("plan", "turn on the light").stdout)["plans"]
        assert "switch on lamp" in plan["steps"]
        (listed,) = json.loads(ask("serve", "list").stdout)["planners"]
        assert (listed["pid"], listed["answered"]) == (json.loads(started.stdout)["pid"], 1)

        assert ask("serve", "stop").returncode == 0
        refused = ask("plan", "turn on the light")
        assert (refused.returncode, "No planner named" in refused.stderr) == (2, True)
