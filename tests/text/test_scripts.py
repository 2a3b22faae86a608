"""A word rule that takes whole clauses for words gets a warning, and its advice works."""

import contextlib

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need, need_wordnet, pad
from tests.text.scripts import SEGMENTED, SPACED
from tests.text.word_properties import check_unspaced, small_tokenizer
from tgmetrics_gpu.functional import bleu, chrf, rouge

WARNING = "1 row had a reference in a script without spaces.*tokenize='char'"
TEXTS = {script: words.replace(" ", "") for script, words in SEGMENTED.items()}


@pytest.mark.parametrize("script", TEXTS)
def test_every_script(script, engine):
    text, options = TEXTS[script], {"backend": engine.backend}
    with torch.device(engine.device):
        for rule in ("13a", "none", str.split):
            with pytest.warns(tg.ScoreWarning, match=WARNING):
                bleu([text[1:], "a cat"], [text, "a cat"], tokenize=rule, **options)
        wanted = need("sacrebleu").corpus_bleu([text[1:]], [[text]], tokenize="char").score / 100
        assert bleu([text[1:]], [text], tokenize="char", **options).item() == pytest.approx(wanted)
        assert bleu([text[1:]], [text], tokenize=list, **options).item() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("rule", "warned"), [("intl", "Chinese Thai"), ("ptb", "Chinese Thai"), ("zh", "Thai"), ("unicode", "Thai")]
)
def test_the_warning_follows_the_rule(rule, warned):
    for script in ("Chinese", "Thai"):
        with pytest.warns(tg.ScoreWarning, match=WARNING) if script in warned else contextlib.nullcontext():
            assert bleu([TEXTS[script]], [TEXTS[script]], tokenize=rule, n_gram=1).item() == 1


def test_rouges_advice_for_thai_leads_to_a_rule_that_works():
    text = TEXTS["Thai"]
    with pytest.warns(tg.ScoreWarning, match="`tokenize='char'` for a script without spaces"):
        rouge([text, "a"], [text + " a", "a"])
    assert rouge([text[:20]], [text], tokenize="char")["rouge1_recall"].item() == pytest.approx(20 / len(text))


@pytest.mark.parametrize("name", ["BLEUScore", "ROUGEScore", "CIDErScore", "NISTScore", "METEORScore", "QScore"])
def test_classes_warn_from_compute_alone(name):
    need_wordnet()
    metric = getattr(tg, name)(tokenize="13a")
    metric.update(["a b c d e", "a b c d e"], [TEXTS["Chinese"], "a b c d e"])
    metric(["a b c d e", "a"], [TEXTS["Thai"][:5], "a"])
    with pytest.warns(tg.ScoreWarning, match=WARNING):
        metric.compute()


def test_references_as_ids(engine):
    tokenizer = small_tokenizer("byte-level")
    ids = pad(tokenizer([TEXTS["Khmer"], "a cat"]).input_ids, -100, engine.device)
    with pytest.warns(tg.ScoreWarning, match=WARNING):
        bleu(ids, ids, tokenizer=tokenizer, backend=engine.backend)


@pytest.mark.parametrize("rule", ["13a", "intl", "ptb", "unicode", "none", str.split])
def test_ordinary_text_gets_no_warning(rule, engine):
    texts = [*SEGMENTED.values(), *SPACED]
    with torch.device(engine.device):
        assert bleu(texts, texts, tokenize=rule, backend=engine.backend, n_gram=1).item() == 1


def test_predictions_in_another_script_and_chrf_get_no_warning():
    assert bleu([TEXTS["Chinese"]], ["a cat"]).item() == 0
    for n_word_order in (0, 2):
        assert chrf([TEXTS["Thai"]], [TEXTS["Thai"]], n_word_order=n_word_order).item() == 1


def test_the_flag_is_the_same_on_every_back_end(engine):
    check_unspaced(engine, 400)
