"""`rlsys reward`, run in this process so that the encoder is loaded only once."""

import json

import pytest
from typer.testing import CliRunner

import rlsys
from rlsys.cli.reward import app
from rlsys.core.errors import InputError


def reward(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def reward_json(*words):
    return json.loads(reward(*words, "--json"))


def test_score_shows_the_steps_and_one_potential_for_each_move():
    words = "score", "before you go left, climb down", "--moves", "DOWN,down,5,LEFT"
    result = reward_json(*words)
    assert [step["text"] for step in result["steps"]] == ["climb down", "you go left"]
    assert len(result["potential"]) == 4 and result["potential"] == sorted(result["potential"])
    assert result["current_step"][-1] == "you go left"
    assert "move left" in reward(*words)


def test_played_moves_earn_only_what_they_achieve():
    words = "score", "go left", "--moves", "LEFT,LEFT", "--set", "env.options.task=13"
    assert reward_json(*words)["potential"][-1] > 0
    assert reward_json(*words, "--play")["potential"] == [0, 0]


def test_score_follows_an_episode_of_a_run(tmp_path):
    rlsys.train("courier", {"steps": 20_000}, workers=0, out=tmp_path / "run")
    result = reward_json("score", "go right, then go down", "--run", tmp_path / "run")
    assert result["moves"][0] == "RIGHT" and result["potential"][-1] > 0.15


def test_a_model_fitted_on_clips_serves_an_environment_without_events(tmp_path):
    actions, sentences, model = (tmp_path / name for name in ("actions", "sentences", "model"))
    actions.write_text("a 0 0 0 0\nb 1 1 1 1\n")
    sentences.write_text("a\tpush left\nb\tpush right\nc\tlost\n")
    fit = "fit", "--job", "cartpole", "--actions", actions, "--descriptions", sentences
    assert reward_json(*fit, "--out", model)["unmatched"] == [3]
    score = "score", "push right", "--job", "cartpole", "--model", model, "--actions", actions
    left, right = (reward_json(*score, "--clip", clip)["potential"][-1] for clip in "ab")
    assert left < -0.5 and right > 0.5
    with pytest.raises(InputError, match="exists already"):
        reward(*fit, "--out", model)


def test_the_benchmark_tabulates_every_arm(tmp_path):
    table = tmp_path / "table.tsv"
    table.write_text("task\tinstruction\n12\tgo left\n13\tclimb up and jump\n")
    words = "--instructions", table, "--arms", "none,wrong", "--seeds", 1, "--steps", 1
    words = (
        "benchmark",
        *words,
        "--set",
        "rollout.horizon=9",
        "--workers",
        0,
        "--out",
        tmp_path / "b",
    )
    assert list(reward_json(*words)["arms"]["wrong"]["tasks"]) == ["12", "13"]
    rows = json.loads((tmp_path / "b" / "result.json").read_text())["rows"]
    assert [row["instruction"] for row in rows] == [None, None, "climb up and jump", "go left"]
    assert "ratio" in reward(*words, "--resume")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["score", ""], "empty"),
        (["score", "go " * 700], "limit of 2,000"),
        (["score", "go left", "--moves", "LEFT,LFET"], "Did you mean 'LEFT'"),
        (["score", "go left", "--model", "missing"], "no reward model file"),
        (["fit", "--actions", "clips.txt"], "both --actions and --descriptions"),
    ],
)
def test_bad_input_is_refused_with_its_cause(words, cause):
    with pytest.raises(InputError, match=cause):
        reward(*words)
