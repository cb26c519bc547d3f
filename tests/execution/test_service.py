import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from commands import run_json, wait_until
from in_process import printed
from studios import model_server, pottery

import rlsys
from rlsys.core.errors import InputError, RunError
from rlsys.execution.connect import connect
from rlsys.planning import job_goal as planner_goal
from rlsys.planning.domains import load_domain
from rlsys.planning.request import Models, Request

pytestmark = pytest.mark.xdist_group("service")

MODELS = Models()
QUEUE = 3


@pytest.fixture(scope="module")
def service():
    with connect(None, 2):
        from rlsys.planning import service

        yield service


@pytest.fixture(scope="module")
def cluster(service):
    import ray

    return "--address", ray.get_runtime_context().gcs_address


@pytest.fixture(scope="module")
def started(cluster):
    return run_json("serve", "start", "--queue", QUEUE, *cluster)


@pytest.fixture(scope="module")
def client(service, started):
    return service.PlannerService.require("planner")


def hold(client, gate):
    """Keep the planner's one thread busy while a file exists, however quick its plans are."""

    def wait():
        while gate.exists():
            time.sleep(0.01)

    import ray

    gate.touch()
    ray.get(client._actor.__ray_call__.remote(lambda actor: bool(actor._thread.submit(wait))))


def test_a_served_planner_outlives_its_starter(cluster, started):
    (plan,) = printed("plan", "switch on the lamp", *cluster)["plans"]
    assert "switch on lamp" in plan["steps"]
    (listed,) = printed("serve", "list", *cluster)["planners"]
    assert (listed["pid"], listed["answered"]) == (started["pid"], 1)


def test_a_served_planner_asks_the_server_that_its_starter_names(cluster):
    server = model_server(None, models=("a", "b"))
    with server as (url, _), pytest.raises(InputError, match=f"{url} has 2 models"):
        printed("serve", "start", "--name", "remote", "--model", url, *cluster)


def test_eight_clients_at_once_get_the_plans_that_they_would_get_alone(service, client, tmp_path):
    tasks = ("wash out the mug", "bake the vase", "display the mug", "clean the mug")
    requests = [Request(task, pottery(pddl)) for task in tasks for pddl in (True, False)]
    alone = [client.plan(request) for request in reversed(requests)][::-1]
    assert len({answer.steps for answer in alone}) >= 3

    hold(client, tmp_path / "gate")
    with ThreadPoolExecutor(8) as clients:
        together = [
            clients.submit(service.PlannerService.require("planner").plan, r) for r in requests
        ]
        queued = {wait_until(lambda: (n := client.status()["pending"]) >= QUEUE and n)}
        (tmp_path / "gate").unlink()
        while not all(answer.done() for answer in together):
            queued.add(client.status()["pending"])
            time.sleep(0.05)

    assert [answer.result() for answer in together] == alone
    assert max(queued) == QUEUE


def test_killing_the_planner_in_mid_request_loses_no_answer(client, tmp_path):
    request = Request("bake the vase", pottery())
    expected = client.plan(request)
    hold(client, tmp_path / "gate")
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(client.plan, request)
        wait_until(lambda: client.status()["pending"])
        os.kill(victim := client.status()["pid"], signal.SIGKILL)
        assert answer.result() == expected
    status = client.status()
    assert status["pid"] != victim
    assert status["answered"] == 1


def test_training_asks_the_served_planner_once_and_a_resume_does_not(client, tmp_path, monkeypatch):
    before = client.status()["answered"]
    rlsys.train("montezuma-goal", {"steps": 1}, workers=1, out=tmp_path)
    assert client.status()["answered"] == before + 1
    (stored,) = tmp_path.rglob("plan*.json")
    assert json.loads(stored.read_text())["steps"][-1] == "finish the task"

    monkeypatch.setattr("rlsys.exploring.feature.RouteSearch.resolve", None)
    resumed = rlsys.train("montezuma-goal", {"steps": 2000}, workers=0, out=tmp_path, resume=True)
    assert resumed.iterations > 1


def test_a_goal_with_no_plan_is_bad_input(client, tmp_path):
    with pytest.raises(InputError, match="no plan for the goal"):
        rlsys.train("household", {"language.goal": "don't sit down"}, workers=1, out=tmp_path)


def test_a_name_in_use_and_more_cpus_than_exist_are_refused(service, client, monkeypatch):
    with pytest.raises(InputError, match="is running"):
        service.start_planner("planner", MODELS)
    monkeypatch.setattr("rlsys.execution.service._STATUS_TIMEOUT_S", 0.1)
    monkeypatch.setattr("rlsys.execution.service._PLACEMENT_TIMEOUT_S", 0.5)
    with pytest.raises(InputError, match=r"64 CPUs.*have 2 CPUs"):
        service.start_planner("large", MODELS, cpus=64)
    monkeypatch.undo()
    assert [planner["name"] for planner in service.PlannerService.statuses()] == ["planner"]


def test_a_client_of_a_stopped_planner_is_told_and_a_job_gets_a_temporary_one(
    service, cluster, client
):
    printed("serve", "stop", *cluster)
    with pytest.raises(InputError, match="No planner named"):
        printed("plan", "turn on the light", *cluster)
    with pytest.raises(RunError, match="was stopped"):
        client.plan(Request("make toast", load_domain("household")))

    request = Request("open fridge", load_domain("household"))
    assert planner_goal.answer_to(request, use_ray=True).steps[-1] == "open fridge"
    assert service.PlannerService.statuses() == []
