"""Systems and references that are passed from Python."""

import numpy as np
import pytest
import torch

from tests.helpers import need, numbered, pad, pad_references
from tests.sweep.samples import REF, REFERENCES, SYSTEMS, A, rows_of, sacre_bleu, shuffled
from tgmetrics_gpu import sweep

REF2 = REFERENCES["ref2.txt"]
PAIRS = list(zip(REF, REF2, strict=True))
COLUMNS = {
    "list": list,
    "array": lambda rows: np.array(rows),
    "pandas": lambda rows: need("pandas").Series(rows, index=range(len(rows))[::-1]),
    "pandas values": lambda rows: need("pandas").Series(rows).values,
    "arrow": lambda rows: need("pyarrow").chunked_array([rows]),
    "generator": iter,
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_of_text(kind, folder):
    column = COLUMNS[kind]
    entries = sweep.score({"mine": column(A), "file": "a.txt"}, reference_rows=column(PAIRS), baseline="file")
    assert [(entry.system, entry.scores) for entry in entries] == [
        (name, {"bleu": sacre_bleu(A, REF, REF2)}) for name in ("mine", "file")
    ]
    assert entries[0].p_values == {"bleu": 1}


def test_ids(folder):
    predictions, references = numbered(A, PAIRS)
    padded = pad(predictions)
    systems = {"tensor": padded, "array": padded.int().numpy(), "lists": predictions}
    systems["tensors"] = list(map(torch.tensor, predictions))
    for target in (references, pad_references(references)):
        entries = sweep.score(systems, reference_rows=target, pad_id=0, batch_size=7)
        assert [entry.scores["bleu"] for entry in entries] == [sacre_bleu(A, REF, REF2, tokenize="none")] * 4
    assert "padding is not stated" in sweep.score(systems, reference_rows=references)[0].error


def test_data_frames_are_records(folder):
    frame = need("pandas").DataFrame
    system = frame(shuffled(rows_of(idx=range(30), prediction=A)))
    references = frame({"idx": range(30), "reference": REF, "long": [len(text) > 30 for text in REF]})
    assert "in another order" in sweep.score({"x": system}, reference_rows=references)[0].error
    (entry,) = sweep.score({"x": system}, reference_rows=references, id_field="idx", group_by="long")
    assert (entry.scores, list(entry.groups)) == ({"bleu": sacre_bleu(A)}, ["False", "True"])


def test_test_sets(folder):
    systems = {"x/dev": A[:9], "x/test": A[9:]}
    dev, test = sweep.score(systems, reference_rows={"dev": REF[:9], "test": REF[9:]})
    assert (dev.checkpoint, dev.scores["bleu"]) == ("x", sacre_bleu(A[:9], REF[:9]))
    assert (test.test_set, test.scores["bleu"]) == ("test", sacre_bleu(A[9:], REF[9:]))


def test_results_are_saved_by_the_rows_contents(folder):
    for texts, reused in ((A, False), (np.array(A), True), (SYSTEMS["b.txt"], False)):
        (entry,) = sweep.score({"x": texts}, reference_rows=REF, out="saved")
        assert (entry.scores["bleu"], entry.reused) == (sacre_bleu(list(texts)), reused)


def test_bad_rows_fail_alone_and_wrong_arguments_are_explained(folder):
    short, holed, good = sweep.score({"short": A[1:], "holed": [None, *A[1:]], "good": A}, "ref.txt")
    assert short.error == "short has 29 rows, but the references have 30."
    assert holed.error.startswith("holed, row 0: the prediction must be a string")
    assert good.scores["bleu"] == sacre_bleu(A)
    with pytest.raises(TypeError, match="Pass rows in memory as `{name: rows}`"):
        sweep.score([A], "ref.txt")
    with pytest.raises(TypeError, match="Pass rows in memory as `reference_rows`"):
        sweep.score({"x": A}, PAIRS)
    with pytest.raises(TypeError, match=r"`systems\['x'\]` must be a list"):
        sweep.score({"x": {*A}}, "ref.txt")
