"""`breakdown=True`, `align`, `format_alignment` and `common_errors` against jiwer."""

import random
import sys

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import corpus, need, pad, pretrained_tokenizer
from tgmetrics_gpu.analysis import align, common_errors, format_alignment

KINDS = "hits", "substitutions", "deletions", "insertions"
both = pytest.mark.parametrize("make", [tg.WordErrorRate, tg.CharErrorRate])


def operations(output):
    for ref, pred, chunks in zip(output.references, output.hypotheses, output.alignments, strict=True):
        row = []
        for chunk in chunks:
            refs, preds = ref[chunk.ref_start_idx : chunk.ref_end_idx], pred[chunk.hyp_start_idx : chunk.hyp_end_idx]
            pairs = zip(refs or [None] * len(preds), preds or [None] * len(refs), strict=True)
            row += [(chunk.type, *pair) for pair in pairs]
        yield row


def check(make, preds, refs, given=None, **options):
    """`given` are the same texts in another form. Returns our rows and jiwer's result."""
    jiwer, metric = need("jiwer"), make(breakdown=True, **options)
    wanted = (jiwer.process_words if make is tg.WordErrorRate else jiwer.process_characters)(refs, preds)
    rows = align(metric, *(given or (preds, refs)))
    assert rows == list(operations(wanted))
    assert not metric.update_called

    metric.update(*(given or (preds, refs)))
    assert [metric.details()[kind].item() for kind in KINDS] == [getattr(wanted, kind) for kind in KINDS]
    assert metric.compute().item() == pytest.approx(getattr(wanted, metric.scorer.name))

    found, counts = common_errors(iter(rows), n=None), jiwer.collect_error_counts(wanted)
    for kind, errors in zip(("substitutions", "insertions", "deletions"), counts, strict=True):
        assert found[kind] == sorted(errors.items(), key=lambda item: -item[1])
        assert common_errors(rows)[kind] == found[kind][:10]
    return rows, wanted


def test_the_worked_example():
    metric = tg.WordErrorRate(breakdown=True)
    metric.update(["the cat sit on mat today now"], ["the cat sat on the mat"])
    assert [metric.details()[kind] for kind in KINDS] == [3, 3, 0, 1]


@both
def test_random_rows(engine, make):
    rng, words = random.Random(0), ["a", "b", "cat", "Cat", "né,", "dog"]
    texts = [" ".join(rng.choices(words, k=rng.choice([0, 1, 3, 8, 8, 90]))) for _ in range(200)]
    with torch.device(engine.device):
        rows, wanted = check(make, texts[:100], texts[100:], backend=engine.backend)
    shown = "\n".join(f"=== SENTENCE {at} ===\n\n{format_alignment(row)}\n" for at, row in enumerate(rows, 1))
    theirs = need("jiwer").visualize_alignment(wanted, show_measures=False, skip_correct=False)
    assert list(map(str.rstrip, shown.splitlines())) == list(map(str.rstrip, theirs.splitlines()))


@both
def test_wmt22(make):
    preds, refs = corpus("mt/wmt22.de-en.LT22.jsonl")
    check(make, *([" ".join(text.split()) for text in side[:300]] for side in (preds, [row[0] for row in refs])))


@both
def test_ctc_frames(make):
    tokenizer, rng = pretrained_tokenizer("facebook/wav2vec2-base-960h"), random.Random(0)
    frames, refs = [rng.choices([0, 0, 4, 5, 6], k=30) for _ in range(20)], ["", *["E T ET TE EE TT"] * 19]
    check(make, tokenizer.batch_decode(frames), refs, (pad(frames), refs), tokenizer=tokenizer)


@both
def test_whispers_ids(make):
    tokenizer = pretrained_tokenizer("openai/whisper-tiny")
    said = [" Mr. Brown's twenty-one colours, um, aren't there.", " Thank you.", " Hmm."]
    written = ["mister brown's 21 colors are not here", "[noise]", "Yes"]
    texts = ([tokenizer.normalize(text) for text in side] for side in (said, written))
    given = [pad(tokenizer(side).input_ids, -100) for side in (said, written)]
    check(make, *texts, given, tokenizer=tokenizer, normalize=tokenizer.normalize)


def test_bare_ids_with_a_batchs_options():
    same_hash = 2**61 + 4  # As that of 5, in Python.
    preds = torch.tensor([[9, 5, 5, 0, 6], [9, same_hash, 0, 0, 0], [9, 7, 0, 0, 0]])
    options = {"prompt_length": 1, "num_return_sequences": 3, "sample_mask": [1, 1, 0]}
    rows = align(tg.CharErrorRate(ctc_blank_id=0), preds, [[5]], **options)
    assert rows == [[("equal", 5, 5), ("insert", None, 6)], [("substitute", 5, same_hash)], []]
    assert format_alignment(rows[0]) == "REF: 5 *\nHYP: 5 6\n       I"


def test_words_are_those_that_the_metric_compares():
    metric = tg.WordErrorRate(lowercase=True, eos_id=2, keep_eos=True)
    (row,) = align(metric, ["<think>Hm</think>我用Java"], ["我用Go"])
    assert [step[1:] for step in row] == [("我", "我"), ("用", "用"), ("go", "java"), ("<eos>", "<eos>")]
    assert align(tg.WordErrorRate(tokenize=lambda text: text.split("-")), ["a b-c"], ["c"])[0][0][2] == "a b"
    assert (align(metric, [], []), align(metric, [""], [""])) == ([], [[]])


def test_columns_line_up_with_wide_letters_and_line_breaks():
    row = align(tg.CharErrorRate(), ["我的a"], ["我们的书"])[0]
    assert format_alignment(row) == "REF: 我们的书\nHYP: 我**的 a\n        D   S"
    assert format_alignment(align(tg.CharErrorRate(), ["ab"], ["a\nb"])[0]) == "REF: a\\nb\nHYP: a**b\n       D "


def test_refusals(monkeypatch):
    rows = align(tg.WordErrorRate(), ["a b c"], ["a b d"])
    with pytest.raises(TypeError, match="must be `tg.WordErrorRate"):
        align(tg.BLEUScore(), ["a"], ["a"])
    with pytest.raises(TypeError, match="Pass one row"):
        format_alignment(rows)
    with pytest.raises(TypeError, match="Pass a list of rows"):
        common_errors(rows[0])
    with pytest.raises(tg.ScoreError, match="`prompt_length` below 0 or past"):
        align(tg.WordErrorRate(pad_id=0), torch.tensor([[3, 4]]), [[3]], prompt_length=torch.tensor([5]))
    monkeypatch.setitem(sys.modules, "rapidfuzz.distance", None)
    with pytest.raises(ImportError, match="pip install rapidfuzz"):
        tg.WordErrorRate(breakdown=True)
    assert tg.WordErrorRate()(["a"], ["b"]) == 1
