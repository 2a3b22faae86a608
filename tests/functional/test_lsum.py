import random

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.functional.corpora import REALSUMM, new_tokenizer
from tests.helpers import corpus, pad, plain, random_rows
from tests.peers import rouge_score
from tgmetrics_gpu.functional import rouge
from tgmetrics_gpu.ops.alignment import union
from tgmetrics_gpu.text import sentences

KEYS = ("rouge2", "rougeL", "rougeLsum")


def check(preds, refs, texts=None, use_stemmer=False, **options):
    ours = rouge(preds, refs, rouge_keys=KEYS, use_stemmer=use_stemmer, reduction="none", **options)
    for key, wanted in rouge_score(*(texts or (preds, refs)), KEYS, use_stemmer=use_stemmer).items():
        assert ours[key].tolist() == pytest.approx(wanted, abs=1e-6), key


@pytest.mark.parametrize("system", REALSUMM)
def test_equals_rouge_score_on_realsumm(system):
    batch = corpus(f"summarization/realsumm.abs-{system}.jsonl")
    check(*batch)
    check(*batch, use_stemmer=True, backend="torch")


def test_ties_on_random_rows(engine, monkeypatch):
    monkeypatch.setattr(union, "_CELLS_AT_ONCE", 50_000)
    preds, refs = random_rows(random.Random(0), 500, 20, vocabulary=5)
    refs = [[[*ref, 4] for ref in row] for row in refs]

    def text(row):
        return " ".join("\n" if id == 3 else f"w{id}" for id in row)

    texts = list(map(text, preds)), [list(map(text, row)) for row in refs]
    with torch.device(engine.device):
        check(preds, refs, texts, sentence_sep_ids=3, backend=engine.backend)
        check(*texts, backend=engine.backend)
        check(*texts, tokenize=str.split, use_stemmer=True, backend=engine.backend)


def test_the_worked_example():
    assert rouge(["b a\na"], ["a b"], rouge_keys="rougeLsum")["rougeLsum_fmeasure"].item() == pytest.approx(0.4)


@pytest.mark.parametrize("rule", ["unicode", "13a", str.split])
def test_splitting_at_punctuation(rule):
    sentences = ["It is 3.5 m.", 'He said "go!"', "Is it?", "it is"]
    options = {"rouge_keys": "rougeLsum", "tokenize": rule}
    by_line = rouge(["\n".join(sentences)], ["\n".join(sentences[2::-1])], **options)
    assert plain(
        rouge([" ".join(sentences)], [" ".join(sentences[2::-1])], sentence_split="punctuation", **options)
    ) == plain(by_line)
    chinese = rouge(
        ["\u7532\u4e59\u3002\u4e19\u4e01\u3002"],
        ["\u4e19\u4e01\u3002\u7532\u4e59"],
        rouge_keys="rougeLsum",
        tokenize="unicode",
        sentence_split="punctuation",
    )
    assert chinese["rougeLsum_fmeasure"] == 1


def test_a_tokenizers_separator_stands_for_a_newline():
    tokenizer = new_tokenizer()
    tokenizer.add_tokens(["<n>"], special_tokens=True)
    ids = pad(tokenizer(["a b<n>c d", "c<n>d a"]).input_ids)
    options = {"tokenizer": tokenizer, "sentence_sep_ids": tokenizer.encode("<n>")}
    check(ids, ids.flip(0), (["a b\nc d", "c\nd a"], [["c\nd a"], ["a b\nc d"]]), **options)


def test_warnings_and_refusals():
    with pytest.warns(tg.ScoreWarning, match="never saw a sentence break"):
        rouge(["a b. c\n"], ["a. b"], rouge_keys="rougeLsum")
    with pytest.warns(tg.ScoreWarning, match="none in the predictions"):
        rouge(["a b c"] * 8, ["c\na b"] * 8, rouge_keys="rougeLsum")
    with pytest.raises(ValueError, match="rougeLsum without `sentence_sep_ids` needs text"):
        rouge([[1]], [[1]], rouge_keys="rougeLsum")
    with pytest.raises(ValueError, match=r"has \[2\], which `pad_id`, `eos_id`"):
        tg.ROUGEScore(rouge_keys="rougeLsum", sentence_sep_ids=2, eos_id=2)
    with pytest.raises(ValueError, match="widths multiply to at most"):
        rouge([[1] * 40_000], [[1] * 40_000], rouge_keys="rougeLsum", sentence_sep_ids=2)


@pytest.mark.parametrize("by", sentences.SPLITS)
def test_sentences_end_where_the_pattern_says(engine, by):
    rng, pieces = random.Random(0), ["a", "bc", " ", " ", "\n", ".", '"', "\u3002", "\u4e2d", "?"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(16))) for _ in range(300)]
    options = {"rouge_keys": "rougeLsum", "sentence_split": by}
    metrics = [
        tg.ROUGEScore(tokenize=rule, backend=engine.backend, **options).to(engine.device)
        for rule in ("char", lambda text: list("".join(text.split())))
    ]
    for metric in metrics:
        metric.update(texts, [text[::-1] + "a" for text in texts])
    assert plain(metrics[0].compute()) == plain(metrics[1].compute())


def test_what_lies_between_texts_ends_no_sentence(engine, monkeypatch):
    """A quote that opens a text must not be taken to close a full stop that is left over in memory."""
    metric = tg.ROUGEScore(rouge_keys="rougeLsum", tokenize="13a", sentence_split="punctuation", backend=engine.backend)
    empty, empty_like = np.empty, torch.empty_like

    def full_of_stops(array):
        if array.dtype in (np.int32, torch.int32):
            array[...] = ord(".")
        return array

    batch = ["\u00e9. x", '" a b'], ["\u00e9. x", 'a b "']
    metric.to(engine.device).update(*batch)  # Whatever compiles does so now.
    monkeypatch.setattr(np, "empty", lambda *args, **options: full_of_stops(empty(*args, **options)))
    monkeypatch.setattr(torch, "empty_like", lambda *args, **options: full_of_stops(empty_like(*args, **options)))
    assert metric(*batch)["rougeLsum_fmeasure"].item() == pytest.approx((1 + 2 / 3) / 2)


def test_shared_references_with_separators(engine):
    preds, refs = random_rows(random.Random(1), 24, 20, vocabulary=5)
    refs = [[[*row[0], 4], [3, 5, 3, 4, *row[-1]]] for row in refs[:8]]
    options = {"rouge_keys": KEYS, "sentence_sep_ids": 3, "reduction": "none", "backend": engine.backend}
    with torch.device(engine.device):
        repeated = rouge(preds, [row for row in refs for _ in range(3)], **options)
        assert plain(rouge(preds, refs, num_return_sequences=3, **options)) == plain(repeated)


def test_a_reference_of_separators_alone_counts_and_scores_0(engine):
    options = {"rouge_keys": "rougeLsum", "sentence_sep_ids": 3, "output": "rougeLsum_recall"}
    with torch.device(engine.device):
        assert rouge([[4, 3, 5], [4]], [[5, 3, 4], [3, 3]], backend=engine.backend, **options) == 0.5


def test_sentences_around_a_machine_word(engine):
    rng = random.Random(0)

    def text(*sizes):
        return "\n".join(" ".join(rng.choices("abcdefghijklmnopqrst", k=size)) for size in sizes)

    preds, refs = [text(70, 1, 9), text(130), text(3)], [[text(63, 64), text(65)], [text(129, 2, 128)], [text(200)]]
    with torch.device(engine.device):
        check(preds, refs, backend=engine.backend)
