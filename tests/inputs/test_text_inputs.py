"""Strings, units and word-rule options."""

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection

import tgmetrics_gpu as tg
from tests.helpers import python, succeeds
from tgmetrics_gpu.functional import bleu, cider, rouge

PREDS, REFS = ["a b c", "d e"], [["a b x", "a"], ["d e"]]
IDS = torch.tensor([[5, 6], [7, 8]])


def test_any_container_and_any_number_of_references():
    wanted = bleu(PREDS, REFS, n_gram=2)
    assert wanted.item() == pytest.approx((4 / 5 * 2 / 3) ** 0.5)
    for target in ([("a b x", "a"), "d e"], np.array([["a b x", "a"], ["", "d e"]]), [np.array(REFS[0]), ["d e", " "]]):
        assert bleu(np.array(PREDS), target, n_gram=2).equal(wanted)
    assert bleu(["a b c"] * 2, [REFS[0]], num_return_sequences=2, n_gram=1).item() == pytest.approx(2 / 3)


def test_a_reference_given_as_its_words_is_warned_of():
    with pytest.warns(tg.ScoreWarning, match="join them with spaces"):
        bleu(["a b c"], [["a", "b", "c"]])


def test_empty_texts():
    with pytest.warns(tg.ScoreWarning, match="2 rows had no reference"):
        assert bleu(["", "a", "a", "a"], ["a", [], "", "a"], reduction="none").tolist() == [0, 0, 0, 1]
    assert bleu([[], []], ["a", "b"]).item() == bleu(torch.empty(2, 0), ["a", "b"]).item() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preds": "a b"}, r"got 'a b'. For a single text, pass `\[preds\]`"),
        ({"target": "ab"}, r"pass `\[target\]`"),
        ({"preds": ["a", None]}, r'`preds\[1\]` must be .*got None. For a missing text, pass ""'),
        ({"target": [["a", None], ["b"]]}, r"`target\[0\]` .*For a missing text"),
        ({"target": [[None, "a"], ["b"]]}, r"`target\[0\]` .*For a missing text"),
        ({"target": ["a", float("nan")]}, "For a missing text"),
        ({"preds": [b"a", b"b"]}, "Decode bytes first"),
        ({"target": [[b"a"], [b"b"]]}, "Decode bytes first"),
        ({"preds": [["a", "b"], ["c"]]}, "Join words with spaces"),
        ({"preds": [["a"], ["b"]]}, "out of its list"),
        ({"target": [[["a", "b"]], [["c"]]]}, "Join words with spaces"),
        ({"preds": {"input_ids": IDS}}, "Pass its `input_ids`"),
        ({"preds": ["a", [1]]}, "mixes strings and token ids"),
        ({"target": [["a", "b"]]}, "2 rows, but `target` has 1.*transposed"),
        ({"preds": IDS}, "`target` holds strings, but `preds` holds bare ids. Pass their `tokenizer`"),
        ({"preds": IDS, "target": IDS}, "has scored words, and this batch holds ids"),
        ({"pred_mask": IDS}, "`pred_mask` marks token ids"),
        ({"prompt_length": 1}, "`prompt_length` counts token ids"),
        ({"preds": ["a" * (2**26 + 1), "b"]}, "the limit is 67,108,864"),
    ],
)
def test_wrong_text_raises_at_once_and_loses_nothing(arguments, message):
    metric = tg.BLEUScore(pad_id=0, n_gram=1)
    metric.update(["a b"], ["a c"])
    for call in (metric.update, metric):
        with pytest.raises((TypeError, ValueError), match=message):
            call(**{"preds": PREDS, "target": REFS, **arguments})
    assert (metric.compute().item(), metric.update_count) == (0.5, 1)


@pytest.mark.parametrize("ids", [None, [0, 1]])
def test_the_unit_survives_a_checkpoint_and_ends_with_a_reset(ids):
    metric, resumed = tg.BLEUScore(), tg.BLEUScore()
    metric.persistent(True)
    metric.update([[1], [2]], [[1], [2]], sample_ids=ids)
    resumed.load_state_dict(metric.state_dict())
    with pytest.raises(ValueError, match="has scored ids"):
        resumed.update(PREDS, REFS)
    resumed.reset()
    resumed.update(PREDS, REFS)
    resumed.merge_state(metric)
    with pytest.raises(ValueError, match="2 were scored as words and the rest as ids"):
        resumed.compute()


@pytest.mark.parametrize("option", [{"tokenize": "13a"}, {"lowercase": True}, {"use_stemmer": True}])
def test_what_needs_text_is_refused_on_ids(option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}.* needs text, but `preds` holds bare ids"):
        rouge(IDS, IDS, pad_id=0, **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenize": "moses"}, "'flores200' or a callable, got 'moses'"),
        ({"tokenize": ["13a"]}, "or a callable"),
        ({"tokenize": len}, "must return a list of words"),
        ({"tokenizer": "gpt2"}, "from_pretrained"),
        ({"tokenizer": str.split}, "as `tokenize`"),
        ({"tokenizer": dict}, "got the class dict"),
        ({"lowercase": "yes"}, "True or False"),
    ],
)
def test_wrong_word_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.BLEUScore(**options)


def test_signatures_name_the_unit_and_the_rule():
    assert "|unit:words|" in tg.BLEUScore().signature
    for metric, rule in [
        (tg.BLEUScore(), "13a|case:mixed"),
        (tg.ROUGEScore(), "rouge|case:lc"),
        (tg.CIDErScore(), "ptb|case:lc"),
    ]:
        assert f"|tok:{rule}|" in metric.signature
        metric.update([[1]], [[1]])
        assert "|unit:ids|" in metric.signature
        assert "tok:" not in metric.signature
    assert "|unit:ids|" in tg.BLEUScore(pad_id=0).signature


def test_a_metric_scores_by_its_tables_rule():
    refs = ["A-b c", "a d", "e"]
    table = tg.NgramTable.fit(refs, tokenize="none", lowercase=False)
    assert table.unit == "none/mixed"
    assert cider(["a-b c", "a", "E"], refs, table=table).equal(
        cider(["a-b c", "a", "E"], refs, tokenize="none", lowercase=False)
    )
    for conflict in ({"tokenize": "ptb"}, {"lowercase": True}):
        with pytest.raises(ValueError, match="fitted with tokenize='none' and lowercase=False"):
            tg.CIDErScore(table=table, **conflict)
    with pytest.raises(ValueError, match="A `table` of words needs text"):
        cider(IDS, IDS, pad_id=0, table=table)

    of_ids = tg.NgramTable.fit(IDS, pad_id=0)
    with pytest.raises(ValueError, match="`preds` holds strings, but `table` holds ids"):
        cider(PREDS, REFS, table=of_ids)
    with pytest.raises(ValueError, match="`table` holds ids, and `tokenize` needs words"):
        tg.CIDErScore(table=of_ids, tokenize="ptb")

    by_callable = tg.NgramTable.fit(refs, tokenize=str.split)
    assert cider(refs, refs, table=by_callable, tokenize=str.split).equal(cider(refs, refs, tokenize="none"))
    for other in (None, list):
        with pytest.raises(ValueError, match="`table` was fitted with"):
            tg.CIDErScore(table=by_callable, tokenize=other)


def test_a_collection_keeps_two_callables_apart_that_look_alike():
    rules = {"plain": lambda text: text.split(), "hashes": lambda text: text.replace("#", " ").split()}
    both = MetricCollection({name: tg.BLEUScore(n_gram=1, tokenize=rule) for name, rule in rules.items()})
    both.update(["a"], ["a"])
    both.update(["a#b"], ["a b"])
    assert both.compute()["plain"] < both.compute()["hashes"] == 1


def test_another_process_makes_the_same_table():
    program = "import tgmetrics_gpu as tg; print(tg.NgramTable.fit(['a caf\\xe9', 'b'], backend='torch').digest)"
    digest = succeeds(python("-c", program, env={"PYTHONHASHSEED": "7"})).strip()
    assert digest == tg.NgramTable.fit(["a caf\xe9", "b"]).digest
