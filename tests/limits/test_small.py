"""The extreme inputs at small sizes, and the places where large inputs are cut up."""

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need_wordnet
from tests.limits import cases, subjects
from tests.limits.cases import CASES, Setup
from tests.limits.subjects import Subject
from tgmetrics_gpu.ops.alignment import stages as alignment
from tgmetrics_gpu.ops.runtime import rows

pytestmark = pytest.mark.filterwarnings("ignore:rougeLsum (never )?saw")

SMALL = Setup(torch.device("cpu"), updates=5, length=200, rows=80)


@pytest.mark.parametrize("name", [name for name in CASES if name != "refusals"])
def test_values(name, engine):
    setup = SMALL._replace(device=torch.device(engine.device), backend=engine.backend, references=5)
    for subject in CASES[name].subjects:
        if subject.form != "synonyms":
            CASES[name].run(subject, setup)


@pytest.mark.parametrize("name", ["long", "repeated", "references", "uneven"])
def test_synonyms_a_few_at_a_time(name, monkeypatch):
    need_wordnet()
    monkeypatch.setattr(alignment, "_SYNONYMS_AT_ONCE", 50)
    CASES[name].run(Subject("meteor", "synonyms"), SMALL._replace(backend="torch"))


@pytest.mark.parametrize("subject", ["bleu/strings", "chrf/strings", "lsum/ids", "nist/lists", "rouge/ids"])
def test_refusals(subject):
    cases.refusals(Subject(*subject.split("/")), SMALL)


@pytest.mark.parametrize("metric", ["bleu", "cider", "meteor"])
def test_one_token_throughout_the_longest_row(metric):
    cases.repeated(Subject(metric, "ids"), SMALL._replace(length=cases.LONGEST_ROW))


def test_meteor_counts_each_copy_of_a_prediction_in_a_piece(monkeypatch):
    sizes, align = [], alignment._align

    def watched(pairs, *others):
        sizes.append(pairs.shape.numel() * (pairs.preds.width + pairs.refs.width))
        return align(pairs, *others)

    monkeypatch.setattr(rows, "CHUNK_POSITIONS", 2048)
    monkeypatch.setattr(alignment, "_align", watched)
    cases.lopsided(Subject("meteor", "ids"), SMALL._replace(backend="torch", length=800, references=20))
    assert 0 < max(sizes) <= 2048


def test_a_wrong_value_fails_its_case(monkeypatch):
    sound = tg.functional.bleu
    wrong = subjects.METRICS["bleu"]._replace(function=lambda *batch, **more: sound(*batch, **more) * 1.00001)
    monkeypatch.setitem(subjects.METRICS, "bleu", wrong)
    with pytest.raises(AssertionError, match="should get"):
        cases.long(Subject("bleu", "ids"), SMALL)
