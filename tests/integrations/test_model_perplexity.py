"""`model_perplexity` against the model's own logits for each token. GPT-2's published figure is beside perplexity's."""

import math

import pytest
import torch

from tests.helpers import bert_tokenizer, need, pretrained_tokenizer
from tests.integrations.common import toy
from tgmetrics_gpu import ScoreWarning
from tgmetrics_gpu.integrations import model_perplexity, perplexity

TEXTS = [" ".join(text for _, text in toy().pairs(3)), "", "The cat"]
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("kind", "head", "window", "stride"),
    [
        ("Granite", {"logits_scaling": 8.0}, 6, 3),
        ("Cohere", {"logit_scale": 0.0625}, 6, 5),
        ("Gemma2", {"final_logit_softcapping": 2.0, "head_dim": 8}, 5, 5),
    ],
)
def test_each_token_has_the_loss_of_its_window(kind, head, window, stride):
    torch.manual_seed(0)
    transformers, tokenizer, losses, sizes = need("transformers"), toy().tokenizer, [], []
    options = SIZES | head | toy().IDS | {"num_key_value_heads": 2, "vocab_size": 90, "initializer_range": 1.0}
    model = getattr(transformers, f"{kind}ForCausalLM")(getattr(transformers, f"{kind}Config")(**options))
    for ids in tokenizer(TEXTS).input_ids:
        for at in range(1, len(ids)):
            if (start := max(0, (at - window) // stride + 1) * stride) < at:
                logits = model(torch.tensor([ids[start:at]])).logits[0, -1]
                losses.append(-logits.log_softmax(-1)[ids[at]].item())
                sizes.append(len(tokenizer.decode(ids[at], skip_special_tokens=True).encode()))
    bits = sum(loss for loss, size in zip(losses, sizes, strict=True) if size) / sum(sizes) / math.log(2)
    expected = {"perplexity": math.exp(sum(losses) / len(losses)), "bits_per_byte": bits, "tokens": len(losses)}
    found = model_perplexity(model, tokenizer, iter(TEXTS), window=window, stride=stride, batch_size=3)
    assert found == pytest.approx(expected, rel=1e-4)
    assert model.training


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-cased"])
def test_a_text_in_pieces_has_the_tokens_of_the_whole(name, monkeypatch):
    monkeypatch.setattr(perplexity, "_PIECE", 7)
    monkeypatch.setattr(perplexity, "_CONTEXT", 24)
    tokenizer, text = (
        pretrained_tokenizer(name),
        " It's 1234567.89  km,\n\n we'll say: 你好\uff0c世界。" * 4 + "a" * 90 + " end",
    )
    bar = need("tqdm").tqdm(disable=True)
    assert list(perplexity._ids(tokenizer, text, bar)) == tokenizer(text).input_ids


def test_a_text_that_the_tokenizer_cannot_spell_has_only_a_perplexity():
    tokenizer = bert_tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a"])
    model, ids = toy().decoder().eval(), torch.tensor([[2, 5, 1, 3]])
    with pytest.warns(ScoreWarning, match="`bits_per_byte` is NaN"):
        found = model_perplexity(model, tokenizer, "a b")
    expected = {"perplexity": model(ids, labels=ids).loss.exp().item(), "bits_per_byte": math.nan, "tokens": 3}
    assert found == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_a_data_frame_is_refused_and_its_column_is_scored():
    model, frame = toy().decoder(), need("pandas").DataFrame({"text": TEXTS})
    with pytest.raises(TypeError, match="Pass its column"):
        model_perplexity(model, toy().tokenizer, frame)
    assert model_perplexity(model, toy().tokenizer, frame["text"]) == model_perplexity(model, toy().tokenizer, TEXTS)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": 65}, ValueError, "up to 64"),
        ({"window": 4, "stride": 5}, ValueError, "`stride`"),
        ({"batch_size": 0}, ValueError, "`batch_size`"),
        ({"texts": [""]}, ValueError, "nothing to predict"),
        ({"texts": [{"text": "a"}]}, TypeError, "must hold strings"),
        ({"texts": {"text": ["a cat"]}}, TypeError, "Pass its column"),
        ({"model": "gpt2"}, TypeError, "loaded causal language model"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        model_perplexity(**{"model": toy().decoder(), "tokenizer": toy().tokenizer, "texts": "a cat"} | options)
