"""Bits per byte, against a count of the text's own bytes."""

import functools
import math

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need, pad, pretrained_tokenizer
from tests.made_up import train_tokenizer

TEXTS = ["naïve 日本語 🙂", "Größe, déjà vu!", "Привет, мир", "日本", "a"]
LATIN = ["Größe, déjà vu!", "The café is open.", "ä", "x y z"]


@functools.cache
def like_llama():
    tokenizer = train_tokenizer("byte-fallback", LATIN, 300)
    tokenizer.post_processor = need("tokenizers").processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def encode(tokenizer, text):
    ids = tokenizer.encode(text)
    return getattr(ids, "ids", ids)


def counted_bytes(tokenizer, labels, backend=None, shift=False, **options):
    """By way of uniform logits, in which every token that counts has one loss."""
    vocabulary = int(labels.max()) + 1
    logits = torch.zeros(vocabulary, device=labels.device).expand(*labels.shape, -1)
    metric = tg.BitsPerByte(tokenizer=tokenizer, shift=shift, backend=backend)
    value, details = metric(logits, labels, **options).item(), metric.details()
    assert value == pytest.approx(details["tokens"].item() * math.log2(vocabulary) / details["bytes"].item(), rel=1e-6)
    return details["bytes"].item()


def size(texts):
    return len("".join(texts).encode())


def test_the_worked_value():
    tokenizer = pretrained_tokenizer("openai-community/gpt2")
    metric = tg.BitsPerByte(tokenizer=tokenizer, shift=True)
    metric.update_from_log_probs([[math.log(0.5), math.log(0.25)]], [tokenizer.encode("hi there")])
    assert metric.compute().item() == pytest.approx(0.375)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("openai-community/gpt2", [*TEXTS, " two  spaces\n"]),
        ("FacebookAI/xlm-roberta-base", TEXTS),
        ("google-t5/t5-small", LATIN),
        (None, TEXTS),
    ],
)
def test_the_bytes_are_those_of_the_text(name, texts):
    tokenizer = pretrained_tokenizer(name) if name else like_llama()
    rows = [encode(tokenizer, text) for text in texts]
    for text, row in zip(texts, rows, strict=True):
        assert counted_bytes(tokenizer, torch.tensor([row])) == size([text])
    assert counted_bytes(tokenizer, pad(rows, -100)) == size(texts)
    assert counted_bytes(tokenizer, torch.tensor([id for row in rows for id in row])) == size(texts)


@pytest.mark.interpreted
def test_causal_rows_as_collators_make_them(engine):
    tokenizer = like_llama()
    rows = [[*encode(tokenizer, text), 2] for text in TEXTS]
    count = functools.partial(counted_bytes, tokenizer, backend=engine.backend, shift=True)
    assert count(pad(rows, -100, engine.device)) == size(TEXTS)
    # Padding-free rows hide each BOS.
    hidden = [[-100, *row[1:]] for row in rows]
    assert count(torch.tensor([[id for row in hidden for id in row]], device=engine.device)) == size(TEXTS)
    left = pad([row[::-1] for row in hidden], -100, engine.device).flip(1)
    mask = pad([[1] * len(row) for row in rows], 0, engine.device).flip(1)
    assert count(left, attention_mask=mask) == size(TEXTS)
    # After a prompt, the space is part of the text.
    prompt, whole = (encode(tokenizer, text) for text in ("The café", "The café is open."))
    labels = torch.tensor([[-100] * len(prompt) + whole[len(prompt) :]], device=engine.device)
    assert count(labels) == size([" is open."])


@pytest.mark.interpreted
def test_logits_hidden_states_and_log_probs_agree_with_a_hand_calculation(engine):
    tokenizer, generator = like_llama(), torch.Generator().manual_seed(0)
    labels = pad([[*encode(tokenizer, text), 2] for text in TEXTS], -100)
    hidden, weight = (torch.randn(*shape, 8, generator=generator) for shape in (labels.shape, [300]))
    log_probs = (hidden @ weight.T).double().log_softmax(2)[:, :-1].gather(2, labels[:, 1:, None].clamp(min=0))[..., 0]
    wanted = -log_probs[labels[:, 1:] > 3].sum().item() / math.log(2) / size(TEXTS)

    labels, hidden, weight, log_probs = (part.to(engine.device) for part in (labels, hidden, weight, log_probs))
    metrics = [tg.BitsPerByte(tokenizer=tokenizer, shift=True, backend=engine.backend) for _ in range(3)]
    metrics[0].update(hidden @ weight.T, labels)
    metrics[1].update_from_hidden(hidden, weight, labels)
    metrics[2].update_from_log_probs(log_probs, labels[:, 1:])
    assert [metric.compute().item() for metric in metrics] == pytest.approx([wanted] * 3, rel=2e-6)


def test_a_mask_that_hides_a_prompt_starts_no_text():
    prompt, whole = (encode(like_llama(), text) for text in ("The café", "The café is open."))
    metric = tg.BitsPerByte(tokenizer=like_llama(), shift=True)
    metric.update_from_log_probs([[-1.0] * len(whole)], [whole], mask=[[at >= len(prompt) for at in range(len(whole))]])
    assert metric.details()["bytes"] == size([" is open."])


def test_left_padding_is_not_taken_for_a_bos():
    tokenizer = train_tokenizer("metaspace", LATIN, 100)
    _, second = encode(tokenizer, "The café")
    tokenizer.enable_padding(direction="left", length=9)
    assert counted_bytes(tokenizer, torch.tensor([[-100, second]]), shift=True) == size([" café"])


def test_a_few_unknown_tokens_are_left_out_and_many_are_refused():
    tokenizer = pretrained_tokenizer("google-t5/t5-small")
    with pytest.warns(tg.ScoreWarning, match="1 of the 32 labels were the tokenizer's unknown token"):
        assert counted_bytes(tokenizer, torch.tensor([tokenizer.encode("to " * 30 + "日本")])) == size(["to " * 30])
    with pytest.raises(tg.ScoreError, match="1 of the 3 labels were the tokenizer's unknown token"):
        counted_bytes(tokenizer, torch.tensor([tokenizer.encode("to 日本")]))


@pytest.mark.interpreted
def test_a_label_that_the_tokenizer_lacks_raises(engine):
    metric = tg.BitsPerByte(tokenizer=like_llama(), shift=False, backend=engine.backend)
    assert metric(torch.zeros(1, 2, 900, device=engine.device), [[9, 800]]).isnan()
    with pytest.raises(ValueError, match="outside the vocabulary of the logits or of `tokenizer`"):
        metric.compute()


def test_what_it_needs_is_named():
    with pytest.raises(TypeError, match="`tokenizer` is required"):
        tg.BitsPerByte(shift=True)
    with pytest.raises(TypeError, match="must be a Hugging Face tokenizer"):
        tg.BitsPerByte(shift=True, tokenizer=None)
    with pytest.raises(TypeError, match="needs `target`"):
        tg.BitsPerByte(shift=True, tokenizer=like_llama()).update_from_log_probs([[-1.0]])
    with pytest.warns(tg.BackendWarning), pytest.raises(ValueError, match="each token's own bytes"):
        tg.BitsPerByte(shift=True, tokenizer=need("transformers").ByT5Tokenizer())
