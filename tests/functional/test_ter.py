"""TER against sacrebleu, from strings, subword ids and bare ids."""

import itertools
import pickle
import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import corpus, need, numbered, pad
from tests.text.word_properties import small_tokenizer
from tgmetrics_gpu.functional import ter

OPTIONS = "normalized", "no_punct", "asian_support", "case_sensitive"


def check(preds, refs, given=None, ours=None, **options):
    """Each row and the corpus. `given` are the same texts in another form, which needs the options `ours`."""
    rows = [need("sacrebleu").TER(**options).sentence_score(*row) for row in zip(preds, refs, strict=True)]
    metric = tg.TranslationEditRate(**options, **(ours or {}))
    found = metric(*(given or (preds, refs)), reduction="none")
    assert found.tolist() == pytest.approx([row.score / 100 for row in rows])
    edits, length = sum(row.num_edits for row in rows), sum(row.ref_length for row in rows)
    assert [metric.details()[name].item() for name in ("edits", "target_length")] == [edits, pytest.approx(length)]
    assert metric.compute().item() == pytest.approx(edits / length)


def damaged(rng, words, moves, changes):
    words = list(words)
    for _ in range(moves):
        start, length, target = rng.randrange(len(words)), rng.randint(1, 13), rng.randrange(len(words))
        block, words[start : start + length] = words[start : start + length], []
        words[target:target] = block
    for _ in range(changes):
        at = rng.randrange(len(words) + 1)
        words[at : at + rng.randint(0, 1)] = rng.choices(["x", *words], k=rng.randint(0, 2))
    return words


def check_words(pairs):
    check([" ".join(map(str, pred)) for pred, _ in pairs], [[" ".join(map(str, ref))] for _, ref in pairs])


@pytest.mark.parametrize(
    ("preds", "refs", "wanted"),
    [
        (["on the mat the cat sat"], ["The cat sat on the mat"], 1 / 6),
        (["a b c"], [["a b d", "a b c d e"]], 1 / 4),
        (["a b"], [""], 1),
        ([""], [""], 0),
        ([""], ["a b"], 1),
        (["a b", "c"], ["", "c"], 2),
        (["a"], [["", "b c d"]], 1),  # An empty reference beside another is absent.
        ([[3, 4, 1, 2]], [[1, 2, 3, 4]], 1 / 4),
        ([[]], [[1, 2]], 1),
    ],
)
def test_worked_values(engine, preds, refs, wanted):
    with torch.device(engine.device):
        assert ter(preds, refs, backend=engine.backend).item() == pytest.approx(wanted)


def test_random_rows_with_several_references():
    rng, preds, refs = random.Random(0), [], []
    for _ in range(200):
        words = rng.choices("abcdefghijkl"[: rng.choice([2, 4, 12])], k=rng.randint(1, 12))
        preds.append(" ".join(damaged(rng, words, rng.randint(0, 3), rng.randint(0, 3))))
        refs.append([" ".join(damaged(rng, words, 1, 2) or words) for _ in range(rng.randint(1, 3))])
    check(preds, refs)
    check(preds, refs, numbered(preds, refs))


def test_the_limits_on_a_blocks_length_and_distance():
    words = list(range(70))
    long_blocks = [(words[size : 2 * size] + words[:size], words[: 2 * size]) for size in (10, 11)]
    far_words = [([*words[1 : far + 1], 0, *words[far + 1 :]], words) for far in (50, 51)]
    check_words(long_blocks + far_words + [pair[::-1] for pair in far_words])
    assert ter(*zip(*long_blocks, *far_words, strict=True), reduction="none").tolist() == pytest.approx(
        [1 / 20, 2 / 22, 1 / 70, 2 / 70]
    )


def test_rows_whose_best_path_leaves_the_beam():
    rng, words = random.Random(0), list(range(260))
    pairs = [(words[cut:90], words[: 90 - cut]) for cut in (24, 25, 26)]
    pairs += [(words[:size], words[:90]) for size in (20, 40)]
    # Past 50 reference words for each predicted one, the beam widens.
    pairs += [
        (rng.sample(words[:size], count), words[:size]) for size, count in ((100, 2), (101, 2), (260, 3), (99, 1))
    ]
    pairs += [(damaged(rng, words[:70], 2, 3)[30:], words[:70]) for _ in range(3)]
    check_words(pairs + [pair[::-1] for pair in pairs])


def test_rows_that_reach_the_limit_on_candidates(monkeypatch):
    rng, search = random.Random(0), need("sacrebleu.metrics.lib_ter")
    shift, rounds = search._shift, []

    def counting(*args):
        result = shift(*args)
        rounds.append((args[-1], result[-1]))
        return result

    monkeypatch.setattr(search, "_shift", counting)
    check_words([(rng.choices("ab", k=size), rng.choices("ab", k=size)) for size in (24, 26, 28, 30, 32, 45)])
    # Some reach it in their first round, and some after shifts.
    assert {before > 0 for before, after in rounds if after >= 1000} == {False, True}


@pytest.mark.parametrize("values", list(itertools.product([False, True], repeat=4)), ids=str)
def test_each_option_on_random_text(values):
    pieces = [*"aAb19 .,-'\n\t\"(?!/&;_`", " ", " ", "'s", "'S", "&amp;", "&quot;", "&lt;", "gt;", "\n-", "İ", "Σ"]
    pieces += "中文あカ。・\uff0c\uff01\u2e80\u31c0\u3200\u4dbf\u4dc0\uf900\ufe30\u3000\u00a0"
    rng = random.Random(str(values))
    texts = [rng.choices(pieces, k=rng.randint(1, 14)) for _ in range(120)]
    preds = ["".join(damaged(rng, text, 1, 1)) for text in texts] + ["it's.", "a"]
    refs = [
        [ref for ref in ("".join(text), "".join(damaged(rng, text, 0, 2))) if ref.strip()] or [""] for text in texts
    ]
    check(preds, [*refs, ["it's."], ["...", "b c d"]], **dict(zip(OPTIONS, values, strict=True)))


@pytest.mark.parametrize(
    ("system", "rows", "options"),
    [
        ("de-en.LT22", 150, {}),
        ("en-cs.Online-B", 60, {"normalized": True, "case_sensitive": True}),
        ("en-ru.Online-B", 60, {"no_punct": True}),
        ("en-zh.DLUT", 15, {"normalized": True, "asian_support": True}),
        ("en-ja.Online-B", 15, {"normalized": True, "asian_support": True, "no_punct": True}),
    ],
)
def test_wmt22(system, rows, options):
    preds, refs = corpus(f"mt/wmt22.{system}.jsonl")
    check(preds[:rows], refs[:rows], **options)


def test_sacrebleus_figure_for_wmt22():
    preds, refs = corpus("mt/wmt22.de-en.Online-A.jsonl")
    assert ter(preds[:300], refs[:300]).item() == pytest.approx(0.39511373)


@pytest.mark.parametrize("options", [{}, {"normalized": True}], ids=str)
def test_a_tokenizers_ids(engine, options):
    tokenizer, rng = small_tokenizer("metaspace"), random.Random(0)
    texts = [" ".join(rng.choices(["do", "not", "a", "1.", "ab"], k=rng.randint(0, 9))) for _ in range(40)]
    rows = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    given = pad(rows[:20], tokenizer.pad_token_id, engine.device), pad(rows[20:], -100, engine.device)
    ours = {"tokenizer": tokenizer, "backend": engine.backend}
    check(texts[:20], [[text] for text in texts[20:]], given, ours, **options)


def test_scripts_without_spaces_are_split_unless_an_option_names_the_rule():
    texts = ["我用Java写代码"], ["我用Python写代码"]
    assert ter(*texts).item() == pytest.approx(1 / 6)
    assert ter(*texts, normalized=False) == ter(*texts, tokenize="none") == 1


def test_the_signature_survives_a_pickle_and_names_the_options():
    metric = pickle.loads(pickle.dumps(tg.TranslationEditRate(no_punct=True, asian_support=True, lowercase=False)))
    assert "|no_punct:yes|asian_support:yes|tok:tercom|case:mixed|" in metric.signature
    assert metric(["A。 b"], ["a b."]) == 0.5


def test_the_longest_row_is_scored_and_a_longer_one_refused():
    ids, metric = list(range(1, 16_385)), tg.TranslationEditRate(pad_id=0)
    assert metric(pad([ids[3:6] + ids[:3] + ids[6:] + [0]]), [ids]) == 1 / 16_384
    with pytest.raises(ValueError, match="`preds` has a row of 16,385 ids, and TER's limit is 16,384"):
        metric.update([[*ids, 1]], [ids])
    with pytest.raises(ValueError, match="`target` has a row of 100,000 words"):
        ter(["a"], ["a " * 100_000])
    assert metric.details()["rows"] == 1


def test_options_that_cannot_apply_are_refused():
    with pytest.raises(ValueError, match="`no_punct=True` needs text"):
        ter([[1]], [[1]], no_punct=True)
    with pytest.raises(ValueError, match="`normalized=True` and `tokenize`"):
        tg.TranslationEditRate(normalized=True, tokenize="13a")
    with pytest.raises(ValueError, match="contradict"):
        tg.TranslationEditRate(case_sensitive=True, lowercase=True)
