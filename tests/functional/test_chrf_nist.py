import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tests.functional.corpora import PREDS, REFS, WMT, encoded, published_cases, word_ids
from tests.helpers import corpus, need, numbered, pretrained_tokenizer, random_rows
from tests.text.word_properties import random_text
from tgmetrics_gpu.functional import chrf, nist


@pytest.mark.parametrize("system", WMT)
def test_published_chrf_from_strings_and_gpt2_ids(system):
    gpt2 = pretrained_tokenizer("openai-community/gpt2")
    for preds, refs, published in published_cases(system, "chrf"):
        assert chrf(preds, refs).item() == pytest.approx(published, abs=1e-6)
        assert chrf(*encoded(gpt2, preds, refs), tokenizer=gpt2).item() == pytest.approx(published, abs=1e-6)


def check_chrf(preds, refs, char_order, word_order, beta, lowercase, **options):
    tool = need("sacrebleu").CHRF(char_order, word_order, beta, lowercase)
    options |= {"n_char_order": char_order, "n_word_order": word_order, "beta": beta, "lowercase": lowercase}
    wanted = [tool.sentence_score(pred, row).score / 100 for pred, row in zip(preds, refs, strict=True)]
    assert chrf(preds, refs, reduction="none", **options).tolist() == pytest.approx(wanted, abs=1e-6)
    wanted = tool.corpus_score(preds, peers.transposed(refs)).score / 100
    assert chrf(preds, refs, **options).item() == pytest.approx(wanted, abs=1e-6)


def test_chrf_plus_plus_on_real_text():
    check_chrf(*(side[:500] for side in corpus("mt/wmt22.de-en.LT22.jsonl")), 6, 2, 2, False)


@pytest.mark.parametrize("settings", [(6, 0, 2, False), (6, 2, 2, True), (1, 3, 1, False)])
def test_chrf_on_random_text(engine, settings):
    rng = random.Random(0)
    preds = [random_text(rng, 14) for _ in range(400)]
    refs = [[pred[rng.randint(0, 4) :] + random_text(rng, 3) + "a" for _ in range(rng.randint(1, 3))] for pred in preds]
    with torch.device(engine.device):
        check_chrf(preds, refs, *settings, backend=engine.backend)


def test_worked_examples():
    for options, each, whole in [
        ({}, [0.64577942, 0.85548831, 0.80059256], 0.79845968),
        ({"n_word_order": 2}, [0.66360671, 0.87020495, 0.81777548], 0.81116533),
    ]:
        assert chrf(PREDS, REFS, reduction="none", **options).tolist() == pytest.approx(each)
        assert chrf(PREDS, REFS, **options).item() == pytest.approx(whole)
    table = tg.NgramTable.fit(REFS, n_gram=5, tokenize="13a", lowercase=False)
    assert nist(PREDS, REFS, table=table, reduction="none").tolist() == pytest.approx([3.482860, 4.268779, 3.974751])
    assert nist(PREDS, REFS).item() == nist(PREDS, REFS, table=table).item() == pytest.approx(4.037581)


def test_chrf_needs_text():
    with pytest.raises(ValueError, match="chrF needs text, but `preds` holds bare ids"):
        chrf([[1]], [[1]])
    with pytest.raises(ValueError, match="takes neither `tokenize`"):
        tg.CHRFScore(tokenize="13a")


def test_published_nist():
    assert nist(*corpus("data2text/e2e.tgen.jsonl"), lowercase=True).item() == pytest.approx(8.6094, abs=5e-5)


def test_nist_with_one_reference_equals_nltk_on_real_text():
    preds, refs = word_ids("mt/wmt22.de-en.LT22.jsonl")
    refs = [row[:1] for row in refs]
    assert nist(preds, refs).item() == pytest.approx(need("nltk.translate.nist_score").corpus_nist(refs, preds))


@pytest.mark.parametrize("n_gram", [1, 5])
def test_nist_with_one_reference_equals_nltk(engine, n_gram):
    for seed in range(5):
        preds, refs = random_rows(random.Random(seed), 30, vocabulary=3, slots=1)
        with torch.device(engine.device):
            ours = nist(preds, refs, n_gram=n_gram, backend=engine.backend).item()
        assert ours == pytest.approx(need("nltk.translate.nist_score").corpus_nist(refs, preds, n_gram))


def test_nist_takes_an_ngram_that_its_table_lacks_as_seen_once():
    preds, refs = numbered(["a x"], [["a x"], ["a a b c"]])
    # a: log2(4 / 2); x: log2(4 / 1); a x: log2(2 / 1).
    assert nist(preds, refs[:1], table=tg.NgramTable.fit(refs[1:]), n_gram=2).item() == (1 + 2) / 2 + 1
