"""WER and CER against jiwer, from strings, subword ids, CTC frames and bare ids."""

import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import corpus, need, numbered, pad, pretrained_tokenizer
from tests.text.word_properties import random_text, small_tokenizer
from tgmetrics_gpu.functional import cer, wer

both = pytest.mark.parametrize("function", [wer, cer], ids=["wer", "cer"])


def jiwer(function, preds, refs):
    """jiwer splits words at spaces alone, and we at any white space."""
    if function is wer:
        preds, refs = ([" ".join(text.split()) for text in side] for side in (preds, refs))
    return getattr(need("jiwer"), function.__name__)(refs, preds)


def check(function, preds, refs, given=None, **options):
    """The corpus and each row. `given` are the same texts in another form."""
    given = given or (preds, refs)
    assert function(*given, **options).item() == pytest.approx(jiwer(function, preds, refs))
    wanted = [jiwer(function, [pred], [ref]) for pred, ref in zip(preds, refs, strict=True)]
    assert function(*given, reduction="none", **options).tolist() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("function", "preds", "refs", "wanted"),
    [
        (wer, ["the cat sit on mat today now"], ["the cat sat on the mat"], 4 / 6),
        (cer, ["the cat sit on mat today now"], ["the cat sat on the mat"], 12 / 22),
        (wer, ["a b c d", "x y"], ["a b c d", ""], 0.5),
        (wer, ["a b"], [""], 2),
        (wer, [""], [""], 0),
        (wer, [""], ["a b"], 1),
        (wer, ["ab"], ["a b"], 1),
        (cer, ["ab"], ["a b"], 1 / 3),
        (cer, [" a  b\n"], ["a b"], 1 / 3),
        (wer, ["a\tb"], ["a b"], 0),
        (wer, ["A b."], ["a b"], 1),
        (wer, [[1, 2, 3], [4]], [[], []], 4),
    ],
)
def test_worked_values(engine, function, preds, refs, wanted):
    with torch.device(engine.device):
        assert function(preds, refs, backend=engine.backend).item() == pytest.approx(wanted)


@both
def test_random_text(engine, function):
    rng = random.Random(0)
    refs = [random_text(rng, rng.choice([3, 30, 150])) for _ in range(100)]
    preds = ["".join(char if rng.random() < 0.8 else random_text(rng, 2) for char in ref or "a") for ref in refs]
    with torch.device(engine.device):
        check(function, preds, refs, tokenize="none" if function is wer else "char+space", backend=engine.backend)


@pytest.mark.parametrize(
    ("function", "system"), [(wer, "de-en.Online-A"), (wer, "de-en.LT22"), (cer, "de-en.LT22"), (cer, "en-zh.DLUT")]
)
def test_wmt22(function, system):
    preds, refs = corpus(f"mt/wmt22.{system}.jsonl")
    refs = [row[0] for row in refs]
    options = {"tokenize": "char+space"} if "zh" in system else {}
    assert function(preds, refs, **options).item() == pytest.approx(jiwer(function, preds, refs))
    if function is wer:
        assert wer(*numbered(preds, [[ref] for ref in refs])) == wer(preds, refs)


@both
def test_a_tokenizers_ids(engine, function):
    tokenizer, rng = small_tokenizer("metaspace"), random.Random(0)
    texts = [" ".join(rng.choices(["do", "not", "a", "1.", "ab"], k=rng.randint(0, 9))) for _ in range(40)]
    rows = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    given = pad(rows[:20], tokenizer.pad_token_id, engine.device), pad(rows[20:], -100, engine.device)
    check(function, texts[:20], texts[20:], given, tokenizer=tokenizer, backend=engine.backend)


@both
def test_ctc_frames_with_a_silent_clip(engine, function):
    tokenizer, rng = pretrained_tokenizer("facebook/wav2vec2-base-960h"), random.Random(0)
    frames = [rng.choices([0, 0, 4, 5, 6], k=30) for _ in range(20)]
    refs = ["", *["E T ET TE EE TT"] * 19]
    labels = pad([tokenizer(ref).input_ids for ref in refs], -100, engine.device)
    for target in (refs, labels):
        given = pad(frames, device=engine.device), target
        check(function, tokenizer.batch_decode(frames), refs, given, tokenizer=tokenizer, backend=engine.backend)


def test_ctc_frames_of_bare_ids():
    assert wer(torch.tensor([[5, 5, 0, 5, 6, 6, 7]]), [[5, 5, 6, 8]], ctc_blank_id=0).item() == 0.25


@both
def test_whispers_ids_with_its_normaliser(engine, function):
    tokenizer = pretrained_tokenizer("openai/whisper-tiny")
    said = [" Mr. Brown's twenty-one colours, um, aren't there.", " Thank you.", " Hmm."]
    written = ["mister brown's 21 colors are not here", "[noise]", "Yes"]
    preds, refs = ([tokenizer.normalize(text) for text in side] for side in (said, written))
    assert (refs[1], preds[2]) == ("", "")
    given = [pad(tokenizer(side).input_ids, -100, engine.device) for side in (said, written)]
    check(function, preds, refs, given, tokenizer=tokenizer, normalize=tokenizer.normalize, backend=engine.backend)


@both
def test_only_the_answer_is_scored(function):
    assert function(["a</think> B c"], ["b c"], answer_after="</think>", normalize=str.lower).item() == 0
    with pytest.warns(tg.ScoreWarning, match="lacks the `answer_after` marker"):
        assert function(["b c"], ["b c"], answer_after="</think>").item() == 1
    assert function(["a</think> b c"], ["b c"]).item() == 0


def test_cer_without_spaces_or_case():
    assert cer(["A b"], ["ab"], tokenize="char", lowercase=True).item() == 0
    with pytest.raises(ValueError, match="`tokenize='13a'` makes words"):
        tg.CharErrorRate(tokenize="13a")


@pytest.mark.parametrize("make", [tg.WordErrorRate, tg.CharErrorRate])
@pytest.mark.parametrize(
    "batch", [(["a", "b"], [["a"], ["b", "c"]]), (torch.ones(2, 3).long(), torch.ones(2, 2, 3).long())]
)
def test_several_references_are_refused(make, batch):
    metric = make(pad_id=0)
    with pytest.raises(ValueError, match="takes one reference for each prediction, but `target` has up to 2"):
        metric.update(*batch)
    assert not metric.update_called


def test_a_row_past_the_limit_is_refused_in_characters():
    with pytest.raises(ValueError, match="`target` has a row of 131,073 characters"):
        cer(["a"], ["a" * (2**17 + 1)])


def test_details_and_direction():
    preds, refs = ["the cat sit on mat today now", "x y"], ["the cat sat on the mat", ""]
    words, metric = need("jiwer").process_words(refs, preds), tg.WordErrorRate()
    metric.update(preds, refs)
    edits = words.substitutions + words.deletions + words.insertions
    assert metric.details() == {"edits": edits, "pred_length": 9, "target_length": 6, "rows": 2}
    assert metric.higher_is_better is tg.CharErrorRate.higher_is_better is False
