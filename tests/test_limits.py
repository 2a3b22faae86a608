"""The cases of `python -m benchmarks.limits` at small sizes, and the places where large inputs are cut up."""

import random

import pytest
import torch

import tgmetrics_gpu as tg
from benchmarks import limits, limits_cases, limits_subjects
from benchmarks.limits_cases import CASES, Setup
from benchmarks.limits_subjects import Subject
from tests.functional import test_lsum
from tests.helpers import need_wordnet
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
    limits_cases.refusals(Subject(*subject.split("/")), SMALL)


@pytest.mark.parametrize("metric", ["bleu", "cider", "meteor"])
def test_one_token_throughout_the_longest_row(metric):
    limits_cases.repeated(Subject(metric, "ids"), SMALL._replace(length=limits_cases.LONGEST_ROW))


def test_meteor_counts_each_copy_of_a_prediction_in_a_piece(monkeypatch):
    sizes, align = [], alignment._align

    def watched(pairs, *others):
        sizes.append(pairs.shape.numel() * (pairs.preds.width + pairs.refs.width))
        return align(pairs, *others)

    monkeypatch.setattr(rows, "CHUNK_POSITIONS", 2048)
    monkeypatch.setattr(alignment, "_align", watched)
    limits_cases.lopsided(Subject("meteor", "ids"), SMALL._replace(backend="torch", length=800, references=20))
    assert 0 < max(sizes) <= 2048


def test_lsum_with_sentences_around_a_machine_word(engine):
    rng = random.Random(0)

    def text(*sizes):
        return "\n".join(" ".join(rng.choices("abcdefghijklmnopqrst", k=size)) for size in sizes)

    preds, refs = [text(70, 1, 9), text(130), text(3)], [[text(63, 64), text(65)], [text(129, 2, 128)], [text(200)]]
    with torch.device(engine.device):
        test_lsum.check(preds, refs, backend=engine.backend)


def test_a_wrong_value_fails_its_case(monkeypatch):
    sound = tg.functional.bleu
    wrong = limits_subjects.METRICS["bleu"]._replace(function=lambda *batch, **more: sound(*batch, **more) * 1.00001)
    monkeypatch.setitem(limits_subjects.METRICS, "bleu", wrong)
    with pytest.raises(AssertionError, match="should get"):
        limits_cases.long(Subject("bleu", "ids"), SMALL)


def test_the_command_reports_and_enforces_its_caps(capsys):
    small = ["long/bleu/ids", "--backend=torch", "--length=50"]
    assert limits.main(small) == 0
    assert limits.main([*small, "--memory=0.01"]) == 1
    assert limits.main(["updates/perplexity", "--backend=torch", "--seconds=0"]) == 1
    lines = [line.split(None, 4) for line in capsys.readouterr().out.splitlines()[1::3]]
    assert [(line[0], line[4]) for line in lines] == [
        ("long/bleu/ids", "ok"),
        ("long/bleu/ids", "FAILED: out of memory"),
        ("updates/perplexity/logits", "FAILED: out of time"),
    ]
