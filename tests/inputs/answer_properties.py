"""Seeded comparisons of `answer_after`, and of the search for reasoning tags, with cutting the texts by hand."""

import functools
import random
import warnings

import tgmetrics_gpu as tg
from benchmarks.corpora import for_transformers, train_tokenizer
from tests import textbook
from tests.helpers import pad, plain
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.kernels.constants import EOS_WORD, NO_ANSWER, PRED_REASONING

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
    masks, refs = [[rng.random() < 0.9 for _ in row] for row in ids], [[4, 3, 5, 6, 2]] * rows
    for keep_eos in (False, True):
        kept = [textbook.pack(*row, 1, (2,), (0,), keep_eos, True, False)[0] for row in zip(ids, masks, strict=True)]
        answers = [row[len(row) - row[::-1].index(3) :] if 3 in row else [] for row in kept]
        options = {"eos_id": 2, "pad_id": 0, "keep_eos": keep_eos, "reduction": "none"}
        given = {"pred_mask": pad(masks, device=engine.device), "prompt_length": 1, "backend": engine.backend}
        sides = pad(ids, device=engine.device), pad(refs, device=engine.device)
        found, messages = scores_and_warnings(tg.functional.rouge, *sides, answer_after=3, **options, **given)
        mask = [[True] * len(row) for row in answers]
        assert found == plain(tg.functional.rouge(answers, refs, pred_mask=mask, backend="torch", **options))
        assert any(message.startswith(f"{sum(3 not in row for row in kept)} row") for message in messages)


def _texts_and_ids(tokenizer, rows, longest, device):
    rng = random.Random(longest)
    texts = ["".join(rng.choices(PIECES, k=rng.randint(0, longest))) for _ in range(rows)]
    texts[:2] = "a cat", "a cat.</think>\n\ncat</think> sat" + " a" * longest
    encoded = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    decoded = [tokenizer.decode(row, clean_up_tokenization_spaces=False) for row in encoded]
    return decoded, pad([[*row, tokenizer.eos_token_id] for row in encoded], -100, device)


def _both_routes(engine, ids, **options):
    """The predictions' words and flags: with their sizes read back, and without."""
    reader = Reader({"backend": engine.backend, "tokenize": "none", **options})
    batch = reader.read(ids, ["a"] * len(ids), {}, ids.device)
    return [each.tokens()[0] for each in (batch, batch.without_waiting())]


def check_marker_in_text(engine, tokenizer, marker, rows, longest):
    texts, ids = _texts_and_ids(tokenizer, rows, longest, engine.device)
    is_special = not tokenizer.decode(tokenizer.encode("</think>", add_special_tokens=False), skip_special_tokens=True)
    texts = [text.replace("</think>" * (is_special and "</think>" not in marker), "") for text in texts]
    answers = [text.rpartition(marker)[2].replace("</think>" * is_special, "") for text in texts]
    words = [[*map(textbook.word_id, answer.split()), EOS_WORD] for answer in answers]
    words = [row if marker in text else [] for row, text in zip(words, texts, strict=True)]
    assert any(words)
    for found, flags in _both_routes(engine, ids, tokenizer=tokenizer, answer_after=marker, keep_eos=True):
        assert found.tolist() == [list(map(len, words)), [word for row in words for word in row]]
        assert flags.tolist() == [(marker not in text) << NO_ANSWER for text in texts]


def check_tags_are_flagged(engine, tokenizer, rows, longest):
    texts, ids = _texts_and_ids(tokenizer, rows, longest, engine.device)
    wanted = [("</think>" in text or "<think>" in text) << PRED_REASONING for text in texts]
    assert any(wanted)
    for _, flags in _both_routes(engine, ids, tokenizer=tokenizer):
        assert flags.tolist() == wanted
