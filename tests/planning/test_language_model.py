import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from rlsys.core.errors import InputError
from rlsys.lm.local import LocalModel
from rlsys.lm.model import DEFAULT_MODEL, MenuQuery, Shot
from rlsys.lm.pretrained import DEFAULT_ENCODER, pack_weights
from rlsys.lm.readers import ReencodingReader, SharedCacheReader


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


@pytest.fixture(scope="module")
def plain():
    return tiny_llama()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    reads=st.lists(st.tuples(tokens(1), st.lists(tokens(0), min_size=1, max_size=4)), max_size=5)
)
def test_the_shared_cache_gives_what_each_text_gives_alone_whatever_was_read_before(plain, reads):
    reader = SharedCacheReader(plain)
    for prompt, branches in reads + reads[-1:]:
        expected = torch.stack([alone(plain, prompt + branch) for branch in branches])
        torch.testing.assert_close(reader.read(prompt, branches), expected, atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, planner):
    """Return a function that loads a random model of a kind, with a real tokenizer."""
    tokenizer = planner.model._tokenizer

    def load(model):
        folder = tmp_path_factory.mktemp("model")
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return LocalModel(str(folder)), tokenizer

    return load


def test_log_probabilities_of_samples_are_raw_whatever_the_temperature(tiny):
    plain = tiny_llama()
    model, tokenizer = tiny(plain)
    uniforms = np.linspace(0, 0.9, 4)[:, None]
    samples = model.sampler(0.7, lambda text: False)("Step 1:", uniforms)

    log_probs = alone(plain, tokenizer("Step 1:")["input_ids"]).topk(50)
    texts = tokenizer.batch_decode(log_probs.indices[:, None])
    raw = dict(zip(texts, log_probs.values.tolist(), strict=True))
    assert len({sample.text for sample in samples}) > 1
    assert [p for _, p in samples] == pytest.approx([raw[text] for text, _ in samples], abs=1e-3)


def test_a_model_that_ignores_the_tree_mask_is_reencoded(tiny):
    config = transformers.BloomConfig(hidden_size=8, n_layer=1, n_head=2, vocab_size=20)
    model, _ = tiny(transformers.BloomForCausalLM(config))
    assert isinstance(model.reader(), ReencodingReader)
    assert len(model.sampler(1.0, lambda text: False)("a", np.full((2, 3), 0.5))) == 2


QUERY = MenuQuery(
    "Steps: eat pie, eat fig, drink tea.",
    [Shot("Have some tea", ["drink tea"]), Shot("Have some pie", ["eat pie"])],
    [],
    "Have a fig",
    ["eat pie", "eat fig", "drink tea"],
)


def test_choices_keep_to_the_menu_and_do_not_depend_on_earlier_questions(planner):
    model = planner.model
    assert model.shares_cache
    first = model.choose(QUERY)
    assert first[0].phrases == ("eat fig",)
    assert model.choose(QUERY._replace(barred=frozenset({"eat fig"})))[0].phrases == ("eat pie",)
    lacking = model.choose(QUERY._replace(question="Have a plum", foreign=["plum"]))[0]
    assert (lacking.stray, lacking.stray_odds > 1) == ("plum", True)
    assert model.choose(QUERY) == first


def test_an_encoder_is_refused_as_the_language_model():
    with pytest.raises(InputError, match="left to right"):
        LocalModel(DEFAULT_ENCODER)


def test_packed_weights_give_the_same_products():
    if not torch.backends.mkldnn.is_available():
        pytest.skip("Without oneDNN nothing is packed.")
    model = tiny_llama()
    expected = alone(model, [1, 2, 3])
    pack_weights(DEFAULT_MODEL, model)
    assert model.lm_head.weight is None
    torch.testing.assert_close(alone(model, [1, 2, 3]), expected, atol=1e-4, rtol=0)
