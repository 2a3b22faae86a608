"""Real system outputs, as word ids, against published figures and the reference tools."""

from statistics import fmean

import pytest

import tgmetrics_gpu as tg
from tests import peers
from tests.functional.corpora import WMT, word_ids
from tests.helpers import corpus, numbered, pad, pad_references

FILES = [f"mt/wmt22.{name}.jsonl" for name in WMT] + ["summarization/squality.bart.jsonl"]


def in_batches(metric, preds, refs, device="cpu", size=128):
    for at in range(0, len(preds), size):
        metric.update(pad(preds[at : at + size], 0, device), pad_references(refs[at : at + size], -100, device))
    return metric.compute()


def test_published_coco_figures(engine):
    rows = numbered(*corpus("captions/coco-val2014.fakecap.jsonl"))
    options = {"pad_id": 0, "backend": engine.backend}
    table = tg.NgramTable.fit(rows[1], **options)
    for metric, published in [
        (tg.BLEUScore(n_gram=1, **options), 0.5793995754573356),
        (tg.BLEUScore(**options), 0.1908290437674253),
        (
            tg.ROUGEScore(accumulate="coco", beta=1.2, output="rougeL_fmeasure", **options),
            0.39625269357570847,
        ),
        (tg.CIDErScore(**options), 0.5997905185184199),
        (tg.CIDErScore(table=table, **options), 0.5997905185184199),
    ]:
        assert in_batches(metric, *rows, engine.device).item() == pytest.approx(published, abs=1e-7)


@pytest.mark.parametrize("name", FILES)
def test_bleu_equals_sacrebleu(name):
    preds, refs = word_ids(name)
    assert in_batches(tg.BLEUScore(pad_id=0), preds, refs).item() == pytest.approx(peers.bleu(preds, refs), abs=1e-6)
    per_sample = tg.functional.bleu(preds, refs, reduction="none").tolist()
    assert per_sample == pytest.approx(peers.bleu(preds, refs, per_sample=True), abs=1e-6)


@pytest.mark.parametrize("name", FILES)
def test_rouge_equals_rouge_score(name):
    preds, refs = word_ids(name)
    mean = in_batches(tg.ROUGEScore(pad_id=0), preds, refs)
    per_sample = tg.functional.rouge(preds, refs, reduction="none")
    for key, wanted in peers.rouge(preds, refs).items():
        assert per_sample[key].tolist() == pytest.approx(wanted, abs=1e-6)
        assert mean[key].item() == pytest.approx(fmean(wanted), abs=1e-6)


@pytest.mark.parametrize("name", FILES)
def test_cider_equals_pycocoevalcap(name):
    preds, refs = word_ids(name)
    wanted = peers.cider(preds, refs)
    assert in_batches(tg.CIDErScore(pad_id=0), preds, refs).item() == pytest.approx(fmean(wanted), abs=1e-5)
    per_sample = tg.functional.cider(preds, refs, table=tg.NgramTable.fit(refs), reduction="none")
    assert per_sample.tolist() == pytest.approx(wanted, abs=1e-5)
