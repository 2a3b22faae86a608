import itertools
import random
from typing import get_args

import pytest
import torch

import tgmetrics_gpu as tg
from tests.text import word_properties
from tests.text.word_properties import RULES, found_words, reference_words
from tgmetrics_gpu.ops.words.from_ids import Side
from tgmetrics_gpu.ops.words.sides import SplitOptions
from tgmetrics_gpu.ops.words.split import Text
from tgmetrics_gpu.text import lexicon, rules, texts
from tgmetrics_gpu.text.words import WordRule, word_ids

WITH_CHARS = SplitOptions(with_chars=True)


@pytest.mark.parametrize(
    ("rule", "lowercase"), [pair for pair in itertools.product(RULES, [False, True]) if pair != ("rouge", False)]
)
def test_random_text(engine, rule, lowercase):
    word_properties.check_rule(engine, rule, lowercase, 1500, 14)
    word_properties.check_rule(engine, rule, lowercase, 20, 700)


def test_the_rules_of_squad_and_cer(engine):
    word_properties.check_rules_of_squad_and_cer(engine, 1000, 6)
    word_properties.check_rules_of_squad_and_cer(engine, 5, 400)


@pytest.mark.parametrize("rule", ["13a", "intl", "zh"])
def test_every_short_run_of_points_and_digits(engine, rule):
    strings = ["".join(chars) for size in range(7) for chars in itertools.product("1.a- ", repeat=size)]
    assert found_words(engine, strings, tokenize=rule) == [reference_words(rule, text, False) for text in strings]


@pytest.mark.parametrize("rule", ["13a", "intl", "zh", "rouge"])
def test_every_code_point_that_is_in_use(engine, rule):
    points = [*range(0x3500), *range(0x4D00, 0x4E10), *range(0x9F00, 0xAC10), *range(0xF800, 0x20010, 3), 0xE0041]
    strings = ["".join(f"a{chr(point)}\u03a3" for point in points[at : at + 50]) for at in range(0, len(points), 50)]
    wanted = [reference_words(rule, text, True) for text in strings]
    assert found_words(engine, strings, tokenize=rule, lowercase=True) == wanted


def test_ill_formed_bytes_decode_as_in_python(engine):
    rng = random.Random(0)
    pool = b"a\x7f\x80\x8f\x90\x9f\xa0\xb0\xbf\xc0\xc2\xc4\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xfe"
    parts = [bytes(rng.choices(pool, k=rng.randint(0, 8))) for _ in range(4000)]
    data = torch.frombuffer(bytearray(b"\0".join([*parts, b""])), dtype=torch.uint8)
    text = Text(
        data.to(engine.device),
        torch.tensor([0, *(len(part) + 1 for part in parts)], device=engine.device).cumsum(0),
        False,
    )
    side = Side(text.with_extents(len(data)), (len(parts),))
    split = WordRule("none", True).apply([texts.TextBatch("", side, {})], engine.backend, WITH_CHARS)[0].split
    wanted = [word for part in parts for word in part.decode(errors="replace").lower().split()]
    assert split.decode(split.rows().slots()) == wanted


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("I can't; it's John's, isn't it?", "i ca n't it 's john 's is n't it"),
        ('They\u2019ve said: "We cannot, we\'re gonna go..."', "they 've said we can not we 're gon na go"),
        ("A well-known pub (\u00a320-25) -- 5/5, 3.5 of 1,000.", "a well-known pub ( # 20-25 ) 5/5 3.5 of 1,000"),
        ("'Soup' at 5 o'clock, 10:30; scannot wannabe", "soup at 5 o'clock 10:30 scannot wannabe"),
        ("the dogs' bowl is n't -5 or .5 %", "the dogs bowl is n't -5 or .5 %"),
    ],
)
def test_ptb_by_hand(engine, text, wanted):
    assert found_words(engine, [text], tokenize="ptb") == [wanted.split()]


def test_ptb_is_the_same_on_every_back_end(engine):
    rng = random.Random(2)
    pieces = ["can", "not", "n't", "'s", "\u2019", "'", "gon", "na", "ll", *"a1 .,-/(", "&amp;"]
    strings = ["".join(rng.choices(pieces, k=rng.choice([4, 9, 300]))) for _ in range(400)]
    twin = engine._replace(backend="torch", device="cpu")
    assert found_words(engine, strings, tokenize="ptb") == found_words(twin, strings, tokenize="ptb")


def test_rules_that_lowercase_can_be_told_not_to(engine):
    assert found_words(engine, ["Ab-c"], tokenize="rouge") == [["ab", "c"]]
    assert found_words(engine, ["Ab-c"], tokenize="rouge", lowercase=False) == [["Ab", "c"]]


def test_a_callable(engine):
    strings = ["New York|is||big", "", "\ud800"]
    wanted = [["new york", "is", "big"], [], ["\ud800"]]
    assert found_words(engine, strings, tokenize=lambda text: text.split("|"), lowercase=True) == wanted
    assert found_words(engine, ["a|b"], tokenize=lambda text: text.replace("|", " ")) == [["a", "b"]]


@pytest.mark.parametrize("rule", get_args(rules.RuleName))
def test_a_megabyte_word_nul_and_surrogates(engine, rule):
    word = "y" * (2**20 if rule not in rules.CHARACTER_RULES else 2**10)
    with torch.device(engine.device):
        options = {"tokenize": rule, "backend": engine.backend, "use_stemmer": True, "rouge_keys": "rouge1"}
        scores = tg.functional.rouge(
            [f"{word} \0 \ud800", word + "s"], [f"{word} \0 \ud800", "x"], reduction="none", **options
        )
    assert scores["rouge1_fmeasure"].tolist() == [1, 0]


def test_too_many_words_are_refused(engine):
    with torch.device(engine.device), pytest.raises(ValueError, match="`preds` has a row of 131,073 words"):
        tg.functional.bleu(["a " * (2**17 + 1)], ["a"], backend=engine.backend)


def test_a_lexicon_describes_each_new_word_once_and_is_bounded(engine):
    asked = []
    upper = lexicon.Lexicon(lambda words: asked.append(sorted(words)) or word_ids([word.upper() for word in words]), 5)
    for text in ["a b a", "b c a", "c a", "d e f a", "a f", "b", "a b c d e f", "f a"]:
        passage = texts.from_strings("preds", [text], (1,), torch.device(engine.device))
        ((rows, _, split),) = tg.BLEUScore().scorer.reader.rule.apply([passage], engine.backend, WITH_CHARS)
        (found,) = lexicon.look_up(engine.backend, [(upper, split)])
        assert found.values[rows.slots()].tolist() == word_ids(text.upper().split()).tolist()
        assert len(upper) <= 5
    assert asked == [["a", "b"], ["c"], ["a", "d", "e", "f"], ["b"], list("abcdef")]
