"""The stemmer against nltk's."""

import random

from tests.helpers import need, need_wordnet
from tgmetrics_gpu.ops.cpu.words import porter
from tgmetrics_gpu.text.wordnet import find_wordnet


def assert_as_nltk(words):
    theirs = need("nltk.stem.porter").PorterStemmer()
    assert porter.stems_of(words) == [theirs.stem(word, to_lowercase=False) for word in words]


def test_english_words():
    need_wordnet()
    parts = find_wordnet(None)._parts
    assert_as_nltk(sorted({word for part in parts for word in (*part.index, *part.exceptions) if "_" not in word}))


def test_every_ending_after_odd_stems():
    tables = porter._DOUBLE_SUFFIXES, porter._SUFFIXES, porter._LAST_SUFFIXES
    endings = ["".join(map(chr, rule[2 : 2 + rule[0]]))[::-1] for table in tables for rule in table]
    endings += ["s", "ss", "sses", "ies", "ied", "eed", "ed", "ing", "at", "bl", "iz", "y", "ly", "ll", "e", "*d"]
    endings += ["logi", "logy", "ally", "ion", "sion", "tion"]
    rng, letters = random.Random(0), "aeiouyybtlszwxE\u00e9\ud800"
    words = [rng.choices(letters, k=rng.randrange(6)) + rng.choices(endings, k=rng.randrange(4)) for _ in range(60_000)]
    assert_as_nltk([*map("".join, words), "skies", "dying", "innings", "news", "exceed", "y" * 300 + "ing"])
