import json
import socket
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.constants
import numpy as np
import pytest
import torch

from rlsys.core.errors import InputError, RunError
from rlsys.lm import pretrained
from rlsys.lm.pretrained import DEFAULT_ENCODER, SentenceEncoder, load_pretrained, pooling_of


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


@pytest.mark.parametrize("bars", [False, True])
def test_the_users_logging_of_transformers_is_left_as_it_was(bars, planner, request):
    from transformers import logging

    planner.encoder.encode(["downloaded"])
    request.getfixturevalue("no_network")

    def switches():
        hub_is_quiet = huggingface_hub.utils.are_progress_bars_disabled()
        return logging.get_verbosity(), logging.is_progress_bar_enabled(), hub_is_quiet

    request.addfinalizer(partial(logging.set_verbosity, logging.get_verbosity()))
    logging.set_verbosity_info()
    (logging.enable_progress_bar if bars else logging.disable_progress_bar)()
    before = switches()
    with pytest.raises(InputError):
        load_pretrained("AutoModel", "nobody/never-downloaded")
    SentenceEncoder().encode(["open the door"])
    assert switches() == before


def test_a_missing_network_is_named_without_retries(no_network):
    with pytest.raises(InputError, match="cannot be reached"):
        load_pretrained("AutoModel", "nobody/never-downloaded")
    # The first request of a process is seen to look the host up twice.
    assert 1 <= len(no_network) <= 2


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
    monkeypatch.setattr("rlsys.core.cache.cache_folder", lambda kind: tmp_path)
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


@pytest.mark.parametrize(
    ("status", "error", "cause", "asked"),
    [
        (429, RunError, "busy or down", 3),
        (503, RunError, "HTTP 503", 3),
        (404, InputError, "does not offer", 1),
    ],
)
def test_a_busy_hub_is_asked_again_for_the_pinned_revision_and_named(
    monkeypatch, status, error, cause, asked
):
    paths = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        template = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(pretrained, "_HUB_WAITS_S", (0, 0, 0))
        monkeypatch.setattr(pretrained, "_REVISIONS", {"some/model": "a" * 40})
        with pytest.raises(error, match=cause):
            load_pretrained("AutoModel", "some/model")
        hub.shutdown()
    assert paths == [f"/some/model/{'a' * 40}/config.json"] * asked


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda h: h[0]),
        ({"pooling_mode_max_tokens": True}, lambda h: h.amax(dim=0)),
        ({"pooling_mode": "lasttoken"}, lambda h: h[-1]),
        ({"pooling_mode_mean_tokens": True}, lambda h: h.mean(dim=0)),
    ],
)
def test_an_encoder_pools_as_its_own_files_say(tmp_path, config, pool):
    modules = [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(config))
    tokenizer, model = load_pretrained("AutoModel", DEFAULT_ENCODER)
    with torch.inference_mode():
        alone = pool(model(**tokenizer("sit", return_tensors="pt")).last_hidden_state[0])

    encoder = SentenceEncoder(pooling=pooling_of(str(tmp_path)))

    padded = encoder.encode(["sit", "open the other door"])[0]
    np.testing.assert_allclose(padded, alone / alone.norm(), atol=1e-5)


def test_a_model_fetches_no_compiled_kernels():
    assert not load_pretrained("AutoModel", DEFAULT_ENCODER)[1].use_kernels
