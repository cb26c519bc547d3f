import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsys import InputError
from rlsys.job.load import load_job
from rlsys.job.secrets import masked, refuse_literal_secrets, revealed, scrubbed, variables

SECRET = "hunter2hunter2hunter2"
NAMES = (
    "api_key apiKey APIKey apikey X-Api-Key OPENAI_API_KEY api_key_2 password db_password token "
    "access_token hf_token client_secret aws_secret_access_key Authorization weather_token"
)


@pytest.mark.parametrize(
    "options",
    [
        *({name: SECRET} for name in NAMES.split()),
        {"servers": [{"headers": {"Authorization": f"Bearer {SECRET}"}}]},
        {"headers": [["Authorization", SECRET]]},
        {"headers": [f"Authorization: Bearer {SECRET}"]},
        {"api_keys": [SECRET]},
        {"url": f"postgres://me:{SECRET}@localhost/db"},
        {"url": f"http://localhost/v1?size=2&api_key={SECRET}"},
    ],
)
def test_a_secret_that_is_written_out_is_refused_and_never_shown(options):
    with pytest.raises(InputError, match="from_env") as refusal:
        refuse_literal_secrets(options, "env.options")
    shown = str(refusal.value), str(masked(options)), scrubbed(f"Bad: {options}", options)
    assert not any(SECRET in text for text in shown)


@pytest.mark.parametrize("key", ["route.archive", "algorithm.dataset"])
def test_a_password_in_the_uri_of_an_input_is_refused(key):
    load_job("cartpole", {key: "s3://bucket/folder?endpoint_override=localhost:9000"})
    with pytest.raises(InputError, match=f"{key} holds a password") as refusal:
        load_job("cartpole", {key: f"s3://me:{SECRET}@bucket/folder"})
    assert SECRET not in str(refusal.value)


def test_ordinary_options_pass_unchanged():
    names = "key_color max_tokens key pad_token num_keys secret_word api_key_file monkey tokenizer"
    options = {
        **dict.fromkeys(names.split(), "robot0_eye_in_hand_image"),
        **{"secret_door": True, "use_auth_token": False, "secret": 42, "token": "X"},
        **{"api_key": "", "url": "http://me@localhost:80/a@b?key=red", "fields": ["password", "x"]},
        "prompt": "Guess the password: it has four letters.",
    }
    refuse_literal_secrets(options, "env.options")
    assert masked(options) == revealed(options) == options


def test_a_value_comes_from_its_variable_at_any_depth(monkeypatch):
    options = {"api_key": {"from_env": "KEY"}, "a": [{"b": {"from_env": "OTHER"}}, 1]}
    refuse_literal_secrets(options, "env.options")
    assert (variables(options), masked(options)) == (["KEY", "OTHER"], options)
    monkeypatch.setenv("KEY", "k")
    monkeypatch.delenv("OTHER", raising=False)
    with pytest.raises(InputError, match=r"env\.options\.a\.b .* OTHER, which is not set"):
        revealed(options)
    monkeypatch.setenv("OTHER", "o")
    assert revealed(options) == {"api_key": "k", "a": [{"b": "o"}, 1]}
    assert scrubbed("The key k is no good", options) == "The key *** is no good"


@pytest.mark.parametrize(
    "table", [{"from_env": "sk-1"}, {"from_env": 1}, {"from_env": "A", "b": 1}]
)
def test_a_table_that_names_no_variable_is_refused(table):
    with pytest.raises(InputError, match="the name of an environment variable") as refusal:
        refuse_literal_secrets({"a": table}, "env.options")
    assert "sk-1" not in str(refusal.value)


@given(st.text("ab1\\/'\n+.$é", min_size=1).map(lambda text: f"sk-{text}-end"))
def test_no_revealed_value_stays_in_a_message(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEY", value)
        assert "sk-" not in scrubbed(f"{value} or {value!r}", {"a": {"from_env": "KEY"}})
