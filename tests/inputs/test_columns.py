"""Columns of data frames and data sets, and masks of floats."""

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need, plain
from tests.kernels.checks.transfers import operations_without_transfers

IDS = torch.tensor([[9, 5, 6], [5, 7, 8], [5, 7, 8], [4, 4, 4]])
ROWS = {"sample_ids": [3, 1, 1, 2], "sample_mask": [True, True, True, False], "prompt_length": [1, 0, 0, 0]}
TEXTS = ["a b", "c", "d e"], ["a b", "x", "d"]


def series(values):
    return need("pandas").Series(values, index=range(len(values), 0, -1))


def arrow_backed(values):
    column = need("pyarrow").array(values)
    return series(need("pandas").array(column, need("pandas").ArrowDtype(column.type)))


COLUMNS = {
    "series": series,
    "values": lambda values: series(values).values,
    "array": lambda values: series(values).array,
    "objects": lambda values: series(values).astype(object).values,
    "nullable": lambda values: series(values).convert_dtypes(),
    "nullable values": lambda values: series(values).convert_dtypes().values,
    "arrow-backed": arrow_backed,
    "arrow-backed values": lambda values: arrow_backed(values).values,
    "arrow": lambda values: need("pyarrow").table({"x": values})["x"],
    "datasets": lambda values: need("datasets").Dataset.from_dict({"x": values})["x"],
    "datasets as NumPy": lambda values: need("datasets").Dataset.from_dict({"x": values}).with_format("numpy")["x"],
    "datasets as tensors": lambda values: need("datasets").Dataset.from_dict({"x": values}).with_format("torch")["x"],
}


def recall(preds, target, **options):
    return tg.functional.rouge(preds, target, pad_id=0, output="rouge1_recall", **options).tolist()


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_column_is_read_like_its_list(column):
    target = [[9, 5], [7], [7], [1, 2, 3]]
    for mask in (ROWS["sample_mask"], [1, 1, 1, 0], [1.0, 1.0, 1.0, 0.0]):
        options = {name: column(values) for name, values in (ROWS | {"sample_mask": mask}).items()}
        assert recall(IDS, target, **options) == 0.75
    wanted = recall(IDS, target, pred_mask=IDS > 5, reduction="none")
    for preds in (IDS, column(IDS.tolist())):
        assert recall(preds, column(target), pred_mask=column((IDS > 5).tolist()), reduction="none") == wanted
    assert recall(*map(column, TEXTS), reduction="none") == [1, 0, 1]
    assert recall(TEXTS[0], column([["x", "a b"], ["x"], ["d"]]), reduction="none") == [1, 0, 1]


def test_an_index_and_categories_are_columns():
    pandas = need("pandas")
    options = {"sample_ids": pandas.RangeIndex(3), "sample_mask": pandas.Categorical([1, 1, 0])}
    assert recall(pandas.Index(TEXTS[0]), series(TEXTS[1]).astype("category"), **options) == 0.5


@pytest.mark.parametrize("kind", ["series", "values", "nullable", "arrow-backed values", "arrow", "datasets"])
@pytest.mark.parametrize(
    ("name", "values"),
    [("sample_ids", [0, None, 2]), ("sample_mask", [True, None, False]), ("target", ["a", None, "b"])],
)
def test_a_missing_value_in_a_column_is_refused(kind, name, values):
    with pytest.raises(TypeError, match=f"`{name}.* must .*got"):
        recall(**{"preds": TEXTS[0], "target": TEXTS[1], name: COLUMNS[kind](values)})


VECTORS = torch.arange(120.0).view(4, 3, 10).cos()
MASKED = {
    "pred_mask": lambda mask: tg.functional.bleu(IDS, IDS, n_gram=1, pad_id=0, pred_mask=mask),
    "target_mask": lambda mask: tg.BLEUScore(n_gram=1, pad_id=0)(IDS, IDS.tolist(), target_mask=mask),
    "sample_mask": lambda mask: tg.BLEUScore(n_gram=1, pad_id=0)(
        IDS, IDS.flip(0), sample_mask=[row[2] for row in mask]
    ),
    "attention_mask": lambda mask: tg.Perplexity(shift=False)(VECTORS, IDS, attention_mask=mask),
    "embeddings": lambda mask: tg.functional.bert_score_from_embeddings(VECTORS, VECTORS.flip(1), pred_mask=mask),
}
MASK = torch.tensor([[1.0, 1, 0], [1, 1, 1], [0, 1, 1], [1, 0, 0]])
ROUNDED = (MASK - 0.1).round()  # Its zeros are -0.0.
MISREAD = {
    "additive": MASK.log(),
    "additive, finite": (1 - MASK) * -1e9,
    "additive, nothing masked": torch.zeros_like(MASK) * -1e9,
    "weights": MASK / 2,
    "NaN": MASK / MASK,
}


@pytest.mark.parametrize("score", MASKED.values(), ids=MASKED)
def test_a_float_mask_must_hold_0_and_1(score):
    for mask in (MASK, MASK.half(), MASK.numpy(), MASK.numpy().astype(np.float16), MASK.tolist(), ROUNDED):
        assert plain(score(mask)) == plain(score(MASK.bool()))
    for mask in MISREAD.values():
        for form in (mask, mask.numpy(), mask.tolist()):
            with pytest.raises(tg.ScoreError, match=r"_mask` must hold booleans, or the numbers 0 and 1.*`mask == 0`"):
                score(form)


def test_an_additive_mask_that_masks_nothing_is_refused():
    with pytest.raises(tg.ScoreError, match="only 0.0.*pass booleans.*`mask == 0`"):
        MASKED["pred_mask"](torch.zeros_like(MASK))
    assert MASKED["pred_mask"](torch.zeros_like(MASK).bool()) == 0


def test_a_float_mask_on_a_device_is_not_read_back():
    ids, mask = IDS.to("meta"), MASK.to("meta")
    metric, perplexity = tg.BLEUScore(pad_id=0, backend="torch"), tg.Perplexity(shift=True, backend="torch")
    logits, options = VECTORS.to("meta"), {"pred_mask": mask, "target_mask": mask, "sample_mask": mask[:, 0]}
    for step in (lambda: metric(ids, ids, **options), lambda: perplexity.update(logits, ids, attention_mask=mask)):
        step()
        assert torch.ops.aten.signbit.default in operations_without_transfers(step)


@pytest.mark.parametrize("mask", MISREAD.values(), ids=MISREAD)
def test_a_bad_mask_on_a_device_is_reported_by_compute(monkeypatch, mask):
    monkeypatch.setattr("tgmetrics_gpu.inputs.masks._is_on_host", lambda mask: False)
    collection = tg.MetricCollection([tg.BLEUScore(n_gram=1, pad_id=0), tg.NISTScore(pad_id=0)])
    assert collection(IDS, IDS, pred_mask=MASK, target_mask=MASK)["BLEUScore"] == 1
    collection.update(list(IDS), IDS, pred_mask=list(mask))
    assert collection(IDS, IDS, pred_mask=mask)["BLEUScore"].isnan()
    perplexity = tg.Perplexity(shift=False)
    for _ in range(2):
        perplexity.update_from_hidden(VECTORS, VECTORS.flatten(0, 1), IDS, attention_mask=mask)
    for metric in (*collection.values(), perplexity):
        with pytest.raises(tg.ScoreError, match="`mask == 0`"):
            metric.compute()
