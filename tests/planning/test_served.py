import socket

import pytest
from studios import model_server

from rlsys.core.errors import InputError, RunError
from rlsys.planning.planner import Planner
from rlsys.planning.request import Models, Request


@pytest.fixture
def ask(planner, studio):
    def plan(url, task="neaten the mug", method="combined"):
        served = Planner(Models.choose(url))
        served.encoder = planner.encoder
        return served.plan(Request(task, studio, method))

    return plan


@pytest.mark.parametrize("text", ["trim mug", "<think>hm</think>\n1. **Trim the mug**."])
def test_a_served_model_names_the_goal_and_search_does_the_rest(ask, monkeypatch, text):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    with model_server(lambda _: text) as (url, requests):
        answer = ask(url)
    assert answer.goal == ("trim mug",)
    assert answer.steps == ("go to shelf", "take mug", "go to wheel", "trim mug")
    assert {(r["model"], r["key"]) for r in requests} == {("tiny", "Bearer sesame")}


@pytest.mark.parametrize(
    ("texts", "reason"),
    [
        (["sand mug"] * 3, "'sand mug', which this domain lacks"),
        (["trim mug", "rinse mug", "rinse mug"], "unclear"),
        (["trim bowl"] * 3, "No step"),
        (["sand mug", "file mug", "trim mug"], "No step"),
    ],
)
def test_an_answer_that_is_foreign_unsure_or_beside_the_task_gives_no_plan(ask, texts, reason):
    with model_server(lambda request: texts[request["seed"]]) as (url, _):
        answer = ask(url, "see to the mug")
    assert (answer.steps, reason in answer.reason) == ((), True)


@pytest.mark.parametrize(
    ("reply", "error", "cause", "tries"),
    [
        (503, RunError, "failed 3 times", 3),
        (429, RunError, "HTTP 429", 3),
        (401, InputError, "OPENAI_API_KEY", 1),
        (404, InputError, "ends in /v1", 1),
        ({"hello": 1}, RunError, "does not answer as", 1),
    ],
)
def test_a_failing_server_is_named_after_a_few_tries_without_the_key(
    ask, monkeypatch, reply, error, cause, tries
):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    with (
        model_server(lambda _: reply) as (url, requests),
        pytest.raises(error, match=cause) as raised,
    ):
        ask(url)
    assert (len(requests), "sesame" in str(raised.value)) == (tries, False)


def test_one_of_several_models_is_named_after_the_url(ask):
    with model_server(lambda _: "trim mug", models=("a", "b")) as (url, requests):
        with pytest.raises(InputError, match="has 2 models"):
            ask(url)
        assert ask(f"{url}#b").steps
    assert requests[0]["model"] == "b"


def test_a_server_that_is_not_running_and_a_password_in_the_url_are_refused(ask):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot be reached"):
            ask(f"http://{address}/v1")
        with pytest.raises(InputError, match="OPENAI_API_KEY") as raised:
            ask(f"http://me:sesame@{address}/v1")
    assert "sesame" not in str(raised.value)
    with pytest.raises(InputError, match="HOST:PORT"):
        ask("http://127.0.0.1:PORT/v1")


def test_the_papers_method_ranks_a_servers_samples_by_their_log_probabilities(ask):
    def reply(request):
        tokens, log_prob = ([" Trim mug\n"], -1) if request["seed"] % 2 else ([" Sing\n"], -2)
        log_probs = {"tokens": tokens, "token_logprobs": [log_prob]}
        return {"choices": [{"text": tokens[0], "logprobs": log_probs}]}

    with model_server(reply) as (url, requests):
        assert ask(url, method="vanilla").steps == ("trim mug",)
    assert {request["seed"] % 2 for request in requests} == {0, 1}
