import json
import socket

import huggingface_hub.constants
import numpy as np
import pytest

from rlsys.core.errors import InputError
from rlsys.lm.pretrained import SentenceEncoder, load_pretrained
from rlsys.planning import embeddings


@pytest.fixture
def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("Network is unreachable")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    huggingface_hub.close_session()
    return attempts


def test_a_downloaded_model_loads_without_trying_the_network(planner, request):
    expected = planner.encoder.encode(["open the door"])
    attempts = request.getfixturevalue("no_network")
    np.testing.assert_allclose(SentenceEncoder().encode(["open the door"]), expected, atol=1e-5)
    assert not attempts


def test_a_missing_network_is_named_after_one_attempt(no_network):
    with pytest.raises(InputError, match="cannot be reached"):
        load_pretrained("AutoModel", "nobody/never-downloaded")
    assert len(no_network) == 1


def test_a_name_that_is_neither_a_folder_nor_a_model_is_refused(no_network, tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        load_pretrained("AutoModel", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="Cannot load the model"):
        load_pretrained("AutoModel", str(tmp_path))


def test_code_in_a_model_folder_is_never_run(tmp_path):
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto_map}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="code of its own"):
        load_pretrained("AutoModelForCausalLM", str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_embeddings_are_cached_by_content_and_survive_damage(planner, tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "cache_folder", lambda kind: tmp_path)
    encoder, encoded = planner.encoder, []
    encode = encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda texts: encoded.append(texts) or encode(texts))

    first = encoder.encode_cached(["open door", "sit"])
    np.testing.assert_array_equal(encoder.encode_cached(["open door", "sit"]), first)
    assert len(encoded) == 1

    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    np.testing.assert_array_equal(encoder.encode_cached(["open door", "sit"]), first)
    assert not np.allclose(encoder.encode_cached(["open door", "run"]), first)
