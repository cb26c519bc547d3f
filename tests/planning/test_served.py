import json
import socket

import jsonschema
import pytest
from studios import model_server

from rlsys.core.errors import InputError, RunError
from rlsys.lm.model import MenuQuery, Shot
from rlsys.lm.served import ServedModel
from rlsys.planning.planner import Planner
from rlsys.planning.request import Models, Request


@pytest.fixture
def ask(planner, studio):
    def plan(url, task="neaten the mug", method="combined"):
        served = Planner(Models.choose(url))
        served.encoder = planner.encoder
        return served.plan(Request(task, studio, method))

    return plan


@pytest.mark.parametrize(
    "text", ['{"lacking": "", "steps": ["trim mug"]}', "<think>hm</think>\n1. **Trim the mug**."]
)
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
        (['{"lacking": "sandpaper", "steps": []}'] * 3, "'sandpaper', which this domain lacks"),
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


def test_a_large_menu_is_a_short_schema_and_not_a_part_of_the_prompt():
    menu = [f"{verb} thing{number}" for verb in ("push", "pull") for number in range(5000)]
    shots = [Shot(f"Shove thing{number}", [f"push thing{number}"]) for number in range(500)]
    query = MenuQuery(
        "Read it.", shots, (), "Tug thing77", menu, barred=frozenset({"push thing77"})
    )
    with model_server(lambda _: '{"steps": ["pull thing77"]}') as (url, requests):
        assert ServedModel(url).choose(query)[0].phrases == ("pull thing77",)
    schema = requests[0]["response_format"]["json_schema"]["schema"]
    jsonschema.validate({"lacking": "", "steps": ["pull thing77"]}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"lacking": "", "steps": ["push thing77"]}, schema)
    contents = [message["content"] for message in requests[0]["messages"]]
    assert len("".join(contents)) < 5000 and len(json.dumps(schema)) < 10_000
    assert contents[-1].startswith("Read it.") and "max_tokens" not in requests[0]


def test_an_option_that_a_server_refuses_is_left_out_and_a_cut_answer_is_an_error(ask):
    def reply(request):
        return (400, "Unsupported: 'temperature'") if "temperature" in request else "trim mug"

    with model_server(reply) as (url, requests):
        assert ask(url).goal == ("trim mug",)
    assert ["temperature" in request for request in requests] == [True, False, False, False]
    cut = {"choices": [{"message": {"content": "<think>"}, "finish_reason": "length"}]}
    with model_server(lambda _: cut) as (url, _), pytest.raises(RunError, match="cut its answer"):
        ask(url)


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
        tokens, log_prob = (["Trim", "mug"], -1) if request["seed"] % 2 else (["Sing"], -2)
        log_probs = {"tokens": tokens, "token_logprobs": [log_prob] * len(tokens)}
        return {"choices": [{"text": f" {' '.join(tokens)}\n", "logprobs": log_probs}]}

    with model_server(reply) as (url, requests):
        assert ask(url, method="vanilla").steps == ("trim mug",)
    assert {request["seed"] % 2 for request in requests} == {0, 1}
