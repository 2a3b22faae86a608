"""BERTScore with real encoders, against published values and bert_score."""

import csv

import pytest
import torch

from tests.functional.corpora import PREDS, REFS
from tests.helpers import corpus, data_file, need, pretrained_tokenizer, records
from tgmetrics_gpu.functional import bert_score
from tgmetrics_gpu.functional._bert_score.encoders import defaults

pytestmark = pytest.mark.filterwarnings("ignore:Per-sample bertscore:tgmetrics_gpu.ScoreWarning")


def triples(name, *batch, **options):
    pretrained_tokenizer(name)  # Skips if there is no way to the model.
    return torch.stack(list(bert_score(*batch, model_name_or_path=name, reduction="none", **options).values()), 1)


@pytest.mark.parametrize(
    ("name", "idf", "wanted"),
    [
        ("distilbert-base-uncased", False, [0.937316, 0.956779, 0.941260]),
        ("distilbert-base-uncased", True, [0.925545, 0.954544, 0.923182]),
        ("FacebookAI/roberta-base", False, [0.964205, 0.968356, 0.970703]),
    ],
)
def test_worked_examples(name, idf, wanted):
    assert triples(name, PREDS, REFS, idf=idf)[:, 2].tolist() == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("distilbert-base-uncased", 24, {"rescale_with_baseline": True}),
        ("distilbert-base-uncased", 24, {"idf": True}),
        ("t5-small", 6, {}),
    ],
)
def test_equals_bert_score_at_any_batch_size_and_order(name, rows, options):
    preds, refs = (side[:rows] for side in corpus("mt/wmt22.de-en.LT22.jsonl"))
    ours = triples(name, preds, refs, **options)
    wanted = need("bert_score").score(preds, refs, model_type=name, lang="en", nthreads=0, **options)
    torch.testing.assert_close(ours, torch.stack(wanted, 1), rtol=0, atol=1e-4)
    again = triples(name, preds[::-1], refs[::-1], batch_size=5, **options)
    torch.testing.assert_close(again.flip(0), ours, rtol=0, atol=1e-5)


def test_built_in_figures_are_bert_scores():
    for (lang, model, layer), baseline in defaults.BASELINES.items():
        with data_file(f"bertscore/rescale_baseline/{lang}/{model}.tsv").open() as lines:
            assert tuple(map(float, list(csv.reader(lines))[layer + 1][1:])) == baseline
    assert need("bert_score.utils").model2layers == defaults.LAYERS


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "options", "wanted"),
    [
        ("answerdotai/ModernBERT-base", {"num_layers": 22}, [0.802939, 0.770694]),
        ("facebook/bart-large-cnn", {}, [0.747525, 0.476061]),
        ("albert/albert-base-v2", {}, [0.787375, 0.551013]),
    ],
)
def test_real_models_equal_bert_score_under_transformers_4_57(name, options, wanted):
    found = triples(name, ["Rain is coming.", "In 1919, it was 2,5 ``km''"], ["Expect rain.", "It was far."], **options)
    assert found[:, 2].tolist() == pytest.approx(wanted, abs=1e-5)


@pytest.mark.large
def test_published_roberta_large_figures():
    preds, refs = corpus("bertscore/example.jsonl")
    for rescale, wanted in ((False, [0.957378, 0.961325, 0.959333]), (True, [0.747044, 0.770484, 0.759045])):
        ours = bert_score(preds, [row[0] for row in refs], rescale_with_baseline=rescale)
        assert [value.item() for value in ours.values()] == pytest.approx(wanted, abs=1e-5)

    items = records("bertscore/test-cases.jsonl")
    for setting in ("no-idf", "idf", "no-idf_rescaled", "idf_rescaled"):
        options = {"idf": setting.startswith("idf"), "rescale_with_baseline": setting.endswith("rescaled")}
        ours = triples("FacebookAI/roberta-large", *corpus("bertscore/test-cases.jsonl"), **options)
        wanted = [list(item["published"][f"roberta-large_L17_{setting}"].values()) for item in items]
        torch.testing.assert_close(ours, torch.tensor(wanted), rtol=0, atol=1e-5)
