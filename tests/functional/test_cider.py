import math
import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tests.helpers import letters, pad, pad_references, random_rows
from tgmetrics_gpu.functional import cider


@pytest.mark.parametrize(("sigma", "vocabulary"), [(6.0, 4), (1.5, 12), (6.0, 60)])
def test_equals_pycocoevalcap(engine, sigma, vocabulary):
    preds, refs = random_rows(random.Random(0), 80, vocabulary=vocabulary, slots=4)
    with torch.device(engine.device), pytest.warns(tg.ScoreWarning, match="depends on the other rows"):
        ours = cider(preds, refs, sigma=sigma, reduction="none", backend=engine.backend)
    assert ours.tolist() == pytest.approx(peers.cider(preds, refs, sigma), abs=1e-5)


def test_both_variants_by_hand():
    # Every word has the same idf. The counts of a and b are (3, 1) against (1, 1).
    table = tg.NgramTable.fit([letters("a b"), letters("c")])
    options = {"table": table, "n_gram": 1}
    batch = [letters("a a a b")], [letters("a b")]
    assert cider(*batch, variant="cider", **options).item() == pytest.approx(10 * 4 / math.sqrt(10 * 2))
    assert cider(*batch, **options).item() == pytest.approx(10 * 2 / math.sqrt(10 * 2) * math.exp(-4 / 72))


def test_a_word_in_every_row_weighs_nothing():
    assert cider([[1], [1]], [[1, 2], [1, 3]]).item() == 0


def test_rewards_from_a_table_ignore_the_batch(engine):
    preds, refs = random_rows(random.Random(1), 30)
    options = {"table": tg.NgramTable.fit(refs), "reduction": "none", "pad_id": 0, "backend": engine.backend}

    def rewards(rows):
        return cider(pad(preds[rows], 0, engine.device), pad_references(refs[rows], 0, engine.device), **options)

    assert torch.cat([rewards(slice(at, at + 1)) for at in range(30)]).equal(rewards(slice(None)))
    assert rewards(slice(None)).tolist() == pytest.approx(peers.cider(preds, refs), abs=1e-5)


def test_rows_that_do_not_count_stay_out_of_the_frequencies():
    preds, refs = random_rows(random.Random(2), 20)
    metric = tg.CIDErScore()
    metric.update([*preds, [3], [4]], [*refs, [[3, 4, 5]], []], sample_mask=[True] * 20 + [False, True])
    with pytest.warns(tg.ScoreWarning, match="1 row had no reference"):
        assert metric.compute().equal(cider(preds, refs))


@pytest.mark.parametrize("ids", [None, "rows", "groups"])
def test_a_group_enters_the_frequencies_once_whichever_rows_are_masked(ids):
    rng = random.Random(3)
    preds, refs = random_rows(rng, 24)[0], random_rows(rng, 8)[1]
    mask = [at % 3 != 0 and at >= 3 for at in range(24)]  # Every first row, and the whole first group.
    options = {"num_return_sequences": 3, "sample_mask": mask}
    metric = tg.CIDErScore()
    for _ in range(2 if ids else 1):
        metric.update(preds, refs, sample_ids={None: None, "rows": range(24), "groups": range(8)}[ids], **options)
    assert metric.compute().equal(cider(preds, refs, table=tg.NgramTable.fit(refs[1:]), **options))


def test_keep_eos_is_refused_if_the_table_has_none():
    refs = [[5, 6, 2], [7, 2]]
    with pytest.raises(ValueError, match="has no EOS"):
        tg.CIDErScore(table=tg.NgramTable.fit(refs, eos_id=2), eos_id=2, keep_eos=True)
    table = tg.NgramTable.fit(refs, eos_id=2, keep_eos=True)
    assert cider(refs, refs, table=table, eos_id=2, keep_eos=True).equal(cider(refs, refs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "cider-r"}, "'cider', got 'cider-r'"),
        ({"sigma": 0}, "`sigma` must be a finite number above 0"),
        ({"table": "table.npz"}, "`NgramTable.load`, got 'table.npz'"),
        ({"table": tg.NgramTable.fit([[1], [2]], n_gram=2, backend="torch")}, "Fit it with `n_gram=4`"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.CIDErScore(**options)
