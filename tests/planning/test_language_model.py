import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsys.core.errors import InputError
from rlsys.lm.pretrained import DEFAULT_ENCODER
from rlsys.planning.language_model import LanguageModel
from rlsys.planning.readers import ReencodingReader, SharedCacheReader


def tiny_llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=20,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.5,
    )
    return transformers.LlamaForCausalLM(config).eval()


def alone(model, tokens):
    with torch.inference_mode():
        return model(input_ids=torch.tensor([tokens])).logits[0, -1].log_softmax(dim=-1)


def tokens(least):
    return st.lists(st.integers(1, 3), min_size=least, max_size=4).map(tuple)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(tokens(1), st.lists(tokens(0), min_size=1, max_size=4)), max_size=5))
def test_the_shared_cache_gives_what_each_text_gives_alone_whatever_was_read_before(reads):
    plain = tiny_llama()
    reader = SharedCacheReader(plain)
    for prompt, branches in reads + reads[-1:]:
        expected = torch.stack([alone(plain, prompt + branch) for branch in branches])
        torch.testing.assert_close(reader.read(prompt, branches), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shared", [True, False])
def test_a_text_scores_the_same_alone_and_beside_a_longer_one(planner, monkeypatch, shared):
    model = planner.model
    assert model.shares_cache
    monkeypatch.setattr(model, "shares_cache", shared)
    prompt = model.prompt("Task: make tea\nStep 1:", 20)
    short, long, text = model.continuations([" Boil", " Walk all the way to the cold", " water"])

    ((lone,),) = model.score(prompt, [short], [text])
    (_, beside), (_, other) = model.score(prompt, [short, long], [long, text])

    assert beside == pytest.approx(lone, abs=1e-3)
    assert other != pytest.approx(lone, abs=1e-2)


def test_log_probabilities_of_samples_are_raw_whatever_the_temperature(planner):
    model = planner.model
    prompt = model.prompt("Task: make tea\nStep 1:", 6)
    luck = np.random.default_rng(0).random((4, 6))
    samples = model.sample(model.reader(), prompt, luck, 0.7, finished=lambda text: False)

    assert len({sample.text for sample in samples}) > 1
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", local_files_only=True
    )
    for sample in samples:
        with torch.inference_mode():
            logits = plain(input_ids=torch.tensor([prompt + sample.tokens])).logits[0]
        log_probs = logits[len(prompt) - 1 : -1].log_softmax(dim=-1)
        rescored = float(log_probs[range(6), list(sample.tokens)].sum())
        assert np.exp(sample.log_prob - rescored) == pytest.approx(1, abs=1e-3)


def test_a_prompt_longer_than_the_context_keeps_its_end(planner):
    prompt = planner.model.prompt("la " * 3000 + "the end", room=100)
    assert len(prompt) + 100 <= planner.model.context == 1024
    assert prompt[-1:] == planner.model.continuations([" end"])[0]


def test_a_model_that_ignores_the_tree_mask_is_reencoded(tmp_path):
    config = transformers.BloomConfig(hidden_size=8, n_layer=1, n_head=2, vocab_size=50257)
    transformers.BloomForCausalLM(config).save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.save_pretrained(tmp_path)

    model = LanguageModel(str(tmp_path))

    assert isinstance(model.reader(), ReencodingReader)
    (sample,) = model.sample(model.reader(), (5, 6), np.full((1, 3), 0.5), 1.0, lambda text: False)
    assert len(sample.tokens) == 3


def test_an_encoder_is_refused_as_the_language_model():
    with pytest.raises(InputError, match="left to right"):
        LanguageModel(DEFAULT_ENCODER)
