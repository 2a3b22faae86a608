"""Seeded comparisons of word rules with their reference tools, and of ids with `decode`, on any back end."""

import functools
import random
import unicodedata

import pytest
import regex
import torch
from torchmetrics.functional.text.squad import _normalize_text

import tgmetrics_gpu as tg
from tests import textbook
from tests.helpers import need, pad
from tests.made_up import for_transformers, train_tokenizer
from tgmetrics_gpu.inputs import Reader

RULES = ["13a", "intl", "zh", "char", "none", "rouge", "unicode"]
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\u3099\u309a\u30fc\uff70\uff9e\uff9f\p{Bopomofo}\p{Thai}\p{Lao}\p{Khmer}"
    r"\p{Myanmar}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Tai_Viet}\p{Ahom}\p{Tibetan}\p{Javanese}\p{Balinese}"
    r"\p{Buginese}\p{Batak}\p{Kawi}\p{Makasar}\p{Yi}\p{Tangut}\p{Nushu}\p{Khitan_Small_Script}\p{Cuneiform}"
    r"\p{Egyptian_Hieroglyphs}"
)
_PIECES = [
    *"0123456789....,,,,---    \n\n\t\r\0\x1c\x85\xa0\u2003\u2028\u3000\u200b",
    *"abzAZ'\"!$%&()/:;<>?@[\\]_`{~",
    *"\u03a3\u03a3\u03c3\u0391\u0130\u0131\u212a\u1e9e\u01c5\u00c9\u0301\u02b0\u00ad\u2019\u2014\u00bf\u20ac\u00bd\u0663",
    *"\u4e2d\u6587\u3002\uff0c\uff11\u3042\u30a2\u2a6d\u2a6e\u9fbb\u9fbc\U00020000\U0001f600\U00010400\U0001fae8",
    *"\ud800\udfff\ufffd\U0010ffff",
    *[
        "<skipped>",
        "<skip",
        "ped>",
        "<SKIPPED>",
        "-\n",
        "&amp;",
        "&quot;",
        "&lt;",
        "&gt;",
        "&AMP;",
        "amp;",
        "lt;",
        "quot;",
    ],
]


def random_text(rng, longest):
    def piece():
        return rng.choice(_PIECES) if rng.random() < 0.97 else chr(rng.randrange(0x110000))

    pool = [piece() for _ in range(rng.choice([3, 6, 40]))] + list("1.a ")
    return "".join(rng.choices(pool, k=rng.randint(0, longest)))


@functools.cache
def _tool(rule):
    if rule == "rouge":
        return functools.partial(need("rouge_score.tokenize").tokenize, stemmer=None)
    if rule == "unicode":
        single = rf"\p{{Han}}\p{{Hiragana}}\p{{Katakana}}[[{UNSPACED}]&&[\p{{L}}\p{{M}}]]"
        return regex.compile(rf"(?V1)[{single}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{single}]]+").findall
    tokenizer = need("sacrebleu").BLEU(tokenize=rule).tokenizer
    return lambda text: tokenizer(text.rstrip()).split()


def reference_words(rule, text, lowercase):
    return _tool(rule)(text.lower() if lowercase else text)


def found_words(engine, texts, **options):
    """Each text's words, after checking their ids and that the row's stated width holds."""
    reader = Reader({"backend": engine.backend, "tokenize": "13a", **options}, with_chars=True)
    batch = reader.read(texts, ["a"] * len(texts), {}, torch.device(engine.device))
    rows, _, split = batch.words_by(reader.rule, True)[0]
    flat = split.decode(rows.slots())
    assert rows.compact().tokens.tolist() == list(map(textbook.word_id, flat))
    assert rows.lengths.max() <= rows.width
    if engine.backend == "numba":  # Without the words' characters, it has a shorter way for ASCII.
        assert reader.rule.apply([batch.text("preds")], "numba")[0].rows.tolist() == rows.tolist()
    words = iter(flat)
    return [[next(words) for _ in range(length)] for length in rows.lengths.tolist()]


def check_rule(engine, rule, lowercase, count, longest):
    rng = random.Random(f"{rule} {longest}")
    texts = [random_text(rng, longest) for _ in range(count)]
    for text, words in zip(texts, found_words(engine, texts, tokenize=rule, lowercase=lowercase), strict=True):
        assert words == reference_words(rule, text, lowercase), ascii(text)


@functools.cache
def small_tokenizer(family):
    rng = random.Random(0)
    texts = [random_text(rng, 30).encode(errors="ignore").decode() + " do not ' s n't" for _ in range(300)]
    tokenizer = for_transformers(train_tokenizer(family, texts, 600))
    tokenizer.add_tokens(["<plain>", "two words", "caf\u00e9"])
    tokenizer.add_tokens(["<special>"], special_tokens=True)
    return tokenizer


def random_ids(rng, tokenizer, longest, size=None):
    """Any ids, with many specials, single bytes, and ids past the vocabulary. Older tokenizers take long to count."""
    size = size or len(tokenizer)
    pools = [range(size), range(min(size, 270)), tokenizer.all_special_ids, range(size - 5, size + 3)]
    row = [rng.choice(pool) for pool in rng.choices(pools, [6, 6, 1, 1], k=rng.randint(0, longest))]
    wide = tokenizer.encode("\u4e2d\U0001f600\u00e9 \u0130", add_special_tokens=False)
    at = rng.randint(0, len(row))
    return row[:at] + wide[rng.randint(0, 2) : rng.randint(0, len(wide))] + row[at:]


def decode_each(tokenizer, rows):
    """Not `batch_decode`, in which transformers 5 forgets to drop Whisper's prompts."""
    return [tokenizer.decode(row, skip_special_tokens=True, clean_up_tokenization_spaces=False) for row in rows]


def check_decode(engine, tokenizer, count, longest, rows=None):
    rng, size = random.Random(longest), len(tokenizer)
    rows = rows or [random_ids(rng, tokenizer, longest, size) for _ in range(count)]
    decoded = decode_each(tokenizer, rows)
    ids, options = pad(rows, -100, engine.device), {"tokenizer": tokenizer, "eos_id": None}
    batch = Reader({**options, "backend": engine.backend}).read(ids, ids, {}, ids.device)
    assert batch.text("preds").strings() == decoded
    assert found_words(engine, ids, **options) == [reference_words("13a", text, False) for text in decoded]


def check_words_with_loose_widths(engine, tokenizer, count, longest, rows=None):
    rng, size = random.Random(longest), len(tokenizer)
    rows = rows or [random_ids(rng, tokenizer, longest, size) for _ in range(count)]
    decoded = decode_each(tokenizer, rows)
    ids, reader = (
        pad(rows, -100, engine.device),
        Reader({"tokenizer": tokenizer, "eos_id": None, "backend": engine.backend}),
    )
    found = reader.read(ids, ["a"] * len(rows), {}, ids.device).with_loose_widths().tokens()[0].rows
    wanted = [reference_words("13a", text, False) for text in decoded]
    assert found.tolist() == [list(map(len, wanted)), [textbook.word_id(word) for row in wanted for word in row]]
    assert bool(found.usual_width) == (engine.backend == "triton")


def check_byte_runs(engine):
    """One stray byte spoils its whole run, however many blocks that covers, and no other."""
    tokenizer = small_tokenizer("byte-fallback")
    *han, stray, word = tokenizer.convert_tokens_to_ids(["<0xE4>", "<0xB8>", "<0xAD>", "<0x80>", "\u2581do"])
    run = han * 90
    rows = [
        [word, *run, word, stray],
        [*run, stray, word, *han],
        [*han, word, stray, *run],
        [word] * 254 + han[:2] + [word],
    ]
    check_words_with_loose_widths(engine, tokenizer, 0, 0, rows)


def check_degenerate_rows(engine, tokens):
    """Each token is 60 words, as when a policy collapses to punctuation."""
    tokenizer = for_transformers(train_tokenizer("byte-level", ["a b"], 270))
    tokenizer.add_tokens(["!?" * 30])
    ids = pad([[len(tokenizer) - 1] * count for count in (tokens, 1)], 0, engine.device)
    options = {"tokenizer": tokenizer, "tokenize": "13a", "backend": engine.backend, "reduction": "none"}
    scores = tg.functional.rouge(ids, ids[1:], num_return_sequences=2, **options)
    for key, share in (("rouge1", 1 / tokens), ("rouge2", 59 / (60 * tokens - 1)), ("rougeL", 1 / tokens)):
        assert scores[f"{key}_precision"].tolist() == pytest.approx([share, 1])
        assert scores[f"{key}_recall"].tolist() == [1, 1]


def check_whisper(engine, tokenizer, count):
    """Rows with prompts, timestamp tokens, and timestamps that ordinary tokens spell, which `decode` drops too."""
    rng = random.Random(0)
    marks = tokenizer.convert_tokens_to_ids(["<|startofprev|>", "<|startoftranscript|>", "<|en|>", "<|1.20|>"])
    words = [tokenizer.encode(text, add_special_tokens=False) for text in ("<|", "1", ".5", "|>", " we", "\u9f8d")]
    spelled, half = [id for word in words[:4] for id in word], words[-1][:1]
    parts = [*words, *([mark] for mark in marks), spelled, half, words[-1][1:]]
    rows = [[id for part in rng.choices(parts, k=rng.randint(0, 9)) for id in part] for _ in range(count)]
    rows = [marks[:1] * (at % 2) + row for at, row in enumerate(rows)]
    rows += [words[4] * 84 + spelled * 2 + words[4], marks[:1] + words[4] * 600 + marks[1:2] + words[1]]
    check_decode(engine, tokenizer, 0, 0, rows)
    check_words_with_loose_widths(engine, tokenizer, 0, 0, rows[:-1])


def check_rules_of_squad_and_cer(engine, count, longest):
    """torchmetrics has the official SQuAD script's rule. Characters newer than Python's tables are left out."""
    rng, words = random.Random(longest), ["a", "A", "an", "the", "The", "t.he", "a'n", "then", " ", " "]
    pieces = [[rng.choice([*words, *[random_text(rng, 2)] * 6]) for _ in range(longest)] for _ in range(count)]
    texts = ["".join(char for char in "".join(row) if unicodedata.category(char) != "Cn") for row in pieces]
    assert found_words(engine, texts, tokenize="squad") == [_normalize_text(text).split() for text in texts]
    assert found_words(engine, texts, tokenize="char+space") == [list(text.strip()) for text in texts]
