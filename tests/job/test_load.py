from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsys import InputError
from rlsys.job.describe import as_settings, as_toml
from rlsys.job.load import load_job, parse_overrides, shipped_jobs
from rlsys.training.catalog import settled
from rlsys.training.preparation import Preparation

CLEAN = '# Caf\u00e9\nseed = 3\n[env]\nid = "CartPole-v1"\n'


@pytest.mark.parametrize("name", shipped_jobs())
def test_a_shipped_job_printed_in_full_reads_back_the_same(name, tmp_path):
    job = settled(load_job(name))
    (tmp_path / "full.toml").write_text(as_toml(job))
    assert settled(load_job(tmp_path / "full.toml")).model_dump() == job.model_dump()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "  \n\n"])
def test_a_job_reads_the_same_however_it_was_saved(encoding, ending, tmp_path):
    (tmp_path / "job.toml").write_bytes(CLEAN.replace("\n", ending).encode(encoding))
    job = load_job(tmp_path / "job.toml")
    assert (job.seed, job.env.id) == (3, "CartPole-v1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "[rollout]\nepisods = 3", "Did you mean 'rollout.episodes'"),
        (CLEAN + "steps = 3", "Did you mean 'steps'"),
        (CLEAN + "[Rollout]\nepisodes = 3", "Did you mean 'rollout'"),
        (CLEAN + '[rollout]\nepisodes = "many"', "rollout.episodes cannot be 'many'"),
        (CLEAN + "[rollout]\nepisodes = 0", "greater than or equal to 1"),
        (CLEAN + "[algorithm]\nname = 'ppo'\nlearning_rate = nan", "finite"),
        (CLEAN + "[algorithm]\nlearning_rate = 0,1", "decimal point"),
        (CLEAN + '[policy]\nbody = "big"', "use one of linear"),
        (CLEAN + '[algorithm]\nname = "pegasus"\n[language]', "no language reward"),
        ("seed =\u00a01", r"xa01.*plain spaces"),
        ("seed = 1", "needs env.id"),
        ("env = 1", "must be a section"),
        ("[env", "not valid TOML"),
        ("a = " + "[" * 5000, "nests"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_job_gets_a_message_that_names_the_cause(text, message, tmp_path):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        settled(load_job(tmp_path / "job.toml"))


def test_a_missing_job_suggests_a_shipped_one():
    with pytest.raises(InputError, match="Did you mean 'helicopter'"):
        load_job("helicoptr")


def test_settings_are_toml_or_else_text():
    settings = ["a=1", "b=[1, 2.5]", "c=go left, then right", 'd="1"', "e=1\nf=2", "g="]
    expected = {"a": 1, "b": [1, 2.5], "c": "go left, then right", "d": "1", "e": "1\nf=2", "g": ""}
    assert parse_overrides(settings) == expected


plain = st.booleans() | st.integers(-(2**60), 2**60) | st.floats(allow_nan=False) | st.text()


@given(st.recursive(plain, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
def test_any_value_survives_the_command_line(value):
    assert parse_overrides(as_settings({"key": value})[1:]) == {"key": value}


def test_another_algorithms_key_is_ignored_only_if_the_algorithm_was_overridden(tmp_path):
    (path := tmp_path / "job.toml").write_text(CLEAN + "[algorithm]\nname = 'ppo'\nclip = 0.2")
    other = {"algorithm.name": "reinforce"}
    assert "clip" not in settled(load_job(path, other)).algorithm.settings
    for keys in (other | {"algorithm.clip": 0.2}, {"algorithm.baseline": "mean"}):
        with pytest.raises(InputError, match="unknown key"):
            settled(load_job(path, keys))


@pytest.mark.parametrize("stated", [{}, {"rollout.episodes": 4}])
def test_an_overridden_algorithms_rollout_keys_give_no_warning(stated, caplog):
    job = load_job("cartpole", {"algorithm.name": "ppo", **stated})
    with closing(Preparation(job)) as prepared:
        prepared.start_from()
    assert ("takes no notice of rollout.episodes" in caplog.text) == bool(stated)
