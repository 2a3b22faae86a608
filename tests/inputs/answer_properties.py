"""Seeded comparisons of `answer_after`, and of the default cut of thoughts, with cutting the texts by hand."""

import functools
import random
import re
import warnings

import torch

import tgmetrics_gpu as tg
from tests import textbook
from tests.helpers import pad, plain
from tests.made_up import for_transformers, train_tokenizer
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.kernels.constants import EOS_WORD, NO_ANSWER

PIECES = ["a", "cat", " sat", " caf\u00e9", ".", "\n", "\n\n", " ", "</", "think", ">", "<", "</think>", "</think>\n\n"]


@functools.cache
def thinking_tokenizer(family, kind):
    """`</think>` is a `special` token, an `added` one, or several `ordinary` ones that merge with their neighbours."""
    rng = random.Random(0)
    texts = ["".join(rng.choices(PIECES, k=12)) for _ in range(100)]
    tokenizer = for_transformers(train_tokenizer(family, texts, 300))
    if kind != "ordinary":
        tokenizer.add_tokens(["<think>", "</think>"], special_tokens=kind == "special")
    return tokenizer


def scores_and_warnings(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return plain(call(*arguments, **options)), [str(warning.message) for warning in caught]


def check_bare_ids(engine, width, rows):
    """The marker is 3, and the EOS 2. A marker in the prompt, under the mask or after the EOS is none."""
    rng, markers = random.Random(width), [3] * 2
    ids = [rng.choices([0, 2, *markers, 4, 5, 6], [3, 0.4, 1, 1, *[width / 3] * 3], k=width) for _ in range(rows)]
    ids[0], ids[1][-1], ids[2][:5] = [3, *[4] * (width - 1)], 3, [4, 3, 3, 2, 3]
    masks, refs = [[rng.random() < 0.9 for _ in row] for row in ids], [[4, 3, 5, 6, 2], [4, 5, 2]] * rows
    refs, cut_refs = refs[:rows], ([[5, 6, 2], [4, 5, 2]] * rows)[:rows]
    for keep_eos in (False, True):
        kept = [textbook.pack(*row, 1, (2,), (0,), keep_eos, True, False)[0] for row in zip(ids, masks, strict=True)]
        answers = [row[len(row) - row[::-1].index(3) :] if 3 in row else [] for row in kept]
        options = {"eos_id": 2, "pad_id": 0, "keep_eos": keep_eos, "reduction": "none"}
        given = {"pred_mask": pad(masks, device=engine.device), "prompt_length": 1, "backend": engine.backend}
        sides = pad(ids, device=engine.device), pad(refs, device=engine.device)
        found, messages = scores_and_warnings(tg.functional.rouge, *sides, answer_after=3, **options, **given)
        mask = [[True] * len(row) for row in answers]
        assert found == plain(tg.functional.rouge(answers, cut_refs, pred_mask=mask, backend="torch", **options))
        assert any(message.startswith(f"{sum(3 not in row for row in kept)} row") for message in messages)


def _texts_and_ids(tokenizer, rows, longest, device):
    rng = random.Random(longest)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(0, longest))) for _ in range(rows)]
    texts[:3] = "a cat", "a</think> <think> sat", "a cat.</think>\n\ncat</think> sat" + " a" * longest
    encoded = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    decoded = [tokenizer.decode(row, clean_up_tokenization_spaces=False) for row in encoded]
    return decoded, pad([[*row, tokenizer.eos_token_id] for row in encoded], -100, device)


def _both_routes(engine, ids, **options):
    """The predictions' words and flags: with their sizes read back, and without."""
    reader = Reader({"backend": engine.backend, "tokenize": "none", **options})
    batch = reader.read(ids, ["a"] * len(ids), {}, ids.device)
    return [each.tokens()[0] for each in (batch, batch.with_loose_widths())]


def check_marker_in_text(engine, tokenizer, marker, rows, longest):
    texts, ids = _texts_and_ids(tokenizer, rows, longest, engine.device)
    is_special = not tokenizer.decode(tokenizer.encode("</think>", add_special_tokens=False), skip_special_tokens=True)
    texts = [text.replace("</think>" * (is_special and "</think>" not in marker), "") for text in texts]
    texts = [text.replace("<think>" * is_special, "") for text in texts]
    answers = [text.rpartition(marker)[2].replace("</think>" * is_special, "") for text in texts]
    words = [[*map(textbook.word_id, answer.split()), EOS_WORD] for answer in answers]
    words = [row if marker in text else [] for row, text in zip(words, texts, strict=True)]
    assert any(words)
    for found, flags in _both_routes(engine, ids, tokenizer=tokenizer, answer_after=marker, keep_eos=True):
        assert found.tolist() == [list(map(len, words)), [word for row in words for word in row]]
        assert flags.tolist() == [(marker not in text) << NO_ANSWER for text in texts]


def check_thoughts_are_cut(engine, tokenizer, rows, longest):
    texts, ids = _texts_and_ids(tokenizer, rows, longest, engine.device)
    answers = [text.rpartition("</think>")[2] for text in texts]
    words = [[] if "<think>" in text else list(map(textbook.word_id, text.split())) for text in answers]
    for found, flags in _both_routes(engine, ids, tokenizer=tokenizer):
        assert found.tolist() == [list(map(len, words)), [word for row in words for word in row]]
        assert flags.tolist() == [("<think>" in text) << NO_ANSWER for text in answers]


# Each format's text before a thought, between that and the answer, and after the answer.
FORMATS = {
    "Qwen": ("<think>\n", "\n</think>\n\n", ""),
    "opened by the prompt": ("", "</think>", ""),
    "Seed": ("<seed:think>", "</seed:think>", ""),
    "Mistral": ("[THINK]", "[/THINK]", ""),
    "Kimi": ("\u25c1think\u25b7", "\u25c1/think\u25b7", ""),
    "Cohere": ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    "Gemma 4": ("<|channel>thought\n", "\n<channel|>", ""),
    "Inkling": ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|end_message|>"),
    "gpt-oss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", "<|return|>"),
    "gpt-oss without special tokens": ("analysis", "assistantfinal", ""),
    "Muse": (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", ""),
    "Muse without special tokens": (" to=self", "assistant to=user", ""),
}


@functools.cache
def tokenizer_of_all_formats(special):
    """The tags are special tokens, or are split into ordinary ones."""
    tokenizer = for_transformers(train_tokenizer("byte-level", ["It is Paris."], 270))
    tags = {tag for parts in FORMATS.values() for tag in re.findall(r"<.*?>|\[.*?\]|\u25c1.*?\u25b7", "".join(parts))}
    tokenizer.add_tokens(sorted(tags) * special, special_tokens=True)
    return tokenizer


def check_formats(engine, names, special, thought="Lyon? It is Paris."):
    """A right answer, a wrong one after a right thought, and a thought that never ends. References think too."""
    preds, target, wanted = [], [], []
    for before, between, after in map(FORMATS.get, names):
        preds += [f"{before}{thought}{between}{answer}{after}" for answer in ("It is Paris.", "No idea.")]
        preds += [before + thought] * bool(before)
        target += ["It is Paris.", *[f"{before}No idea.{between}It is Paris.{after}"] * (1 + bool(before))]
        wanted += [1, 0, 0][: 2 + bool(before)]
    options = {"output": "rougeL_fmeasure", "reduction": "none", "backend": engine.backend}
    if special is not None:
        options["tokenizer"] = tokenizer = tokenizer_of_all_formats(special)
        preds, target = (pad(list(map(tokenizer.encode, side)), -100, engine.device) for side in (preds, target))
    with torch.device(engine.device):
        scores, messages = scores_and_warnings(tg.functional.rouge, preds, target, **options)
    assert scores == wanted
    assert [message.partition(" ")[0] for message in messages] == [str(len(wanted) - 2 * len(names))]
