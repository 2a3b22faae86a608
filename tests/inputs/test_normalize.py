"""`normalize`: the user's function on both sides' text."""

import dataclasses
import pickle
import random

import pytest

import tgmetrics_gpu as tg
from tests.cases import CASES, subword_batch, text_batch
from tests.helpers import need, pad, plain, pretrained_tokenizer
from tests.inputs.answer_properties import thinking_tokenizer
from tgmetrics_gpu.functional import bleu, chrf, cider


def without_cats(text):
    return text.replace("cat", "home").replace("(", "")


@pytest.mark.parametrize("case", [case for case in CASES if case.batch in (text_batch, subword_batch)], ids=str)
def test_every_metric(case):
    preds, target = text_batch(random.Random(0), 12)
    by_hand = list(map(without_cats, preds)), [list(map(without_cats, row)) for row in target]
    options = {"keep_eos": False} if case.batch is subword_batch else {}  # An empty string has no EOS.
    metric = pickle.loads(pickle.dumps(case.make(normalize=without_cats, **options)))
    found = metric(*case.batch(random.Random(0), 12))
    assert plain(found) == case.close_to(plain(case.make(**options)(*by_hand)))
    assert plain(found) != plain(case.make(**options)(preds, target))
    assert "normalize:without_cats()[" in metric.signature


def test_whispers_normaliser_on_its_ids(engine):
    tokenizer = pretrained_tokenizer("openai/whisper-tiny")
    said, written = "Mr. Brown's twenty-one colours, um, aren't here.", "mister brown's 21 colors are not here"
    ids = pad([tokenizer.encode(said)], -100, engine.device)
    options = {"tokenizer": tokenizer, "backend": engine.backend}
    assert bleu(ids, [written], normalize=tokenizer.normalize, **options).item() == 1
    assert bleu(ids, [written], **options).item() < 0.2


@pytest.mark.parametrize("as_ids", [False, True])
def test_the_marker_is_found_whether_the_function_makes_it_or_removes_it(as_ids):
    tokenizer, text = thinking_tokenizer("byte-level", "added"), "<think>a</think>cat"
    preds, options = [tokenizer.encode(text) if as_ids else text], {"tokenizer": tokenizer}
    assert chrf(preds, ["Cat"], normalize=str.upper, answer_after="</think>", **options).item() == 1
    assert chrf(preds, ["Cat"], normalize=str.upper, answer_after="</THINK>", **options).item() == 1
    assert chrf(preds, ["Cat"], normalize=str.lower, answer_after="</think>", **options).item() == 1
    with pytest.warns(tg.ScoreWarning, match="lacks the `answer_after` marker"):
        assert chrf(preds, ["Cat"], normalize=str.lower, answer_after="</THINK>", **options).item() == 0
    assert chrf(preds, ["cat"], normalize=lambda text: text.split(">")[-1], **options).item() == 1
    assert chrf(preds, ["cat"], normalize=str.lower, **options).item() == 1


def test_an_absent_reference_stays_absent():
    options = {"normalize": lambda text: f"x {text}", "n_gram": 1, "reduction": "none"}
    assert plain(bleu(["b", "a"], [["c d e"], ["a", "b"]], **options)) == plain(
        bleu(["x b", "x a"], [["x c d e"], ["x a", "x b"]], n_gram=1, reduction="none")
    )


def test_functions_of_one_name_are_told_apart_in_a_collection():
    @dataclasses.dataclass
    class Unhashable:
        def __call__(self, text):
            return text

    functions = {"lower": lambda text: text.lower(), "same": lambda text: text, "object": Unhashable()}
    members = need("torchmetrics").MetricCollection({name: tg.CHRFScore(normalize=f) for name, f in functions.items()})
    members.update(["A"], ["a"])
    members.update(["B"], ["b"])
    assert plain(members.compute()) == {"lower": 1, "same": 0, "object": 0}


@pytest.mark.parametrize(
    ("name", "text", "reference", "rate"),
    [
        ("nfc", "Vie\u0323\u0302t Nam", "Vi\u1ec7t nam", 0.5),
        ("basic", "\u00abCafe\u0301\u00bb \u2014 isn't it?", "caf\u00e9 isnt it", 0),
        ("basic", "\u092e\u0947\u0930\u0940 cafe\u0964", "\u092e\u0947\u0930\u093e caf\u00e9", 1),
        ("whisper", "Mr. Gray's twenty-one colours.", "mister gray is 21 colors", 0),
    ],
)
def test_named_normalisers(name, text, reference, rate):
    name == "whisper" and pretrained_tokenizer("openai/whisper-tiny")
    metric = pickle.loads(pickle.dumps(tg.WordErrorRate(normalize=name)))
    assert metric([text], [reference]) == rate
    assert f"|normalize:{name}|" in metric.signature


def test_a_table_remembers_its_function(tmp_path):
    target = ["a cat ran", "the cat sat", "a dog"]
    tg.NgramTable.fit(target, normalize=without_cats).save(tmp_path / "table")
    table = tg.NgramTable.load(tmp_path / "table")
    assert cider(target, target, table=table, normalize=without_cats) == cider(target, target, normalize=without_cats)
    with pytest.raises(ValueError, match=r"fitted with normalize=without_cats\(\).*got normalize=None"):
        tg.CIDErScore(table=table)
    with pytest.raises(ValueError, match="fitted with normalize=None"):
        tg.CIDErScore(table=tg.NgramTable.fit(target), normalize=without_cats)


@pytest.mark.parametrize(
    ("preds", "normalize", "error", "message"),
    [
        (["a"], True, TypeError, "must be a function from a string to a string"),
        (["a"], str.split, TypeError, "must return a string"),
        ([[3]], str.lower, ValueError, "`normalize` needs text"),
    ],
)
def test_bad_functions(preds, normalize, error, message):
    with pytest.raises(error, match=message):
        bleu(preds, preds, normalize=normalize)
