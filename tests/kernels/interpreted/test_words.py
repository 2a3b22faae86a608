import pytest

import tgmetrics_gpu as tg
from tests.helpers import pretrained_tokenizer
from tests.made_up import FAMILIES
from tests.ops.words.checks import check_separators
from tests.text import word_properties
from tests.text.default_words import check_default_words
from tests.text.word_properties import (
    RULES,
    check_rules_of_squad_and_cer,
    found_words,
    reference_words,
    small_tokenizer,
)


@pytest.mark.parametrize("rule", RULES)
def test_random_text(engine, rule):
    word_properties.check_rule(engine, rule, rule not in ("zh", "none"), 6, 60)


@pytest.mark.parametrize("piece", ["&amp;lt;", "1...2", "\u0391\u03a3.\u03a3 ", "\U0001f600\u0130", "-<skipped>\nb"])
def test_across_the_edge_of_a_block(engine, piece):
    texts = ["x" * before + piece * 2 for before in (251, 254, 255)]
    assert found_words(engine, texts, lowercase=True) == [reference_words("13a", text, True) for text in texts]


def test_ptb(engine):
    texts = ["x" * 250 + " cannot isn\u2019t 'soup' 1,5 scannot"]
    assert found_words(engine, texts, tokenize="ptb")[0][1:] == ["can", "not", "is", "n't", "soup", "1,5", "scannot"]


@pytest.mark.parametrize("family", FAMILIES)
def test_random_ids_equal_decode(engine, family):
    word_properties.check_decode(engine, small_tokenizer(family), 4, 12)


def test_whisper_drops_prompts_and_timestamps(engine):
    word_properties.check_whisper(engine, pretrained_tokenizer("openai/whisper-tiny"), 6)


@pytest.mark.parametrize("metric_type", [tg.BLEUScore, tg.SQuADScore], ids=["bleu", "squad"])
def test_the_default_rule_follows_the_references(engine, metric_type):
    check_default_words(engine, metric_type, 4, 9, ("strings", "ids without a wait"))


def test_the_rules_of_squad_and_cer(engine):
    check_rules_of_squad_and_cer(engine, 3, 30)


def test_separators(engine):
    check_separators(engine, 257, 2)
