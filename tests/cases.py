"""One entry for each way to make a metric class. The contract, rank and kernel tests run over all of them."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

import tgmetrics_gpu as tg
from benchmarks.corpora import train_tokenizer
from tests.helpers import pad, pad_references, random_rows


def id_batch(rng, rows):
    preds, refs = random_rows(rng, rows)
    return pad([[*pred, 2] if pred else [] for pred in preds]), pad_references(refs, -100)


def text_batch(rng, rows):
    words = ["", "", "", "The", "cats", "cat", "ran,", "running", "(away)", "isn't", "Who", "home."]
    preds, refs = random_rows(rng, rows, vocabulary=9)
    return [" ".join(words[id] for id in pred) for pred in preds], [
        [" ".join(words[id] for id in ref) for ref in row] for row in refs
    ]


def subword_batch(rng, rows):
    preds, refs = text_batch(rng, rows)

    def encode(text):
        return [*_TOKENIZER.encode(text).ids, 2]

    return pad(list(map(encode, preds))), pad_references([list(map(encode, row)) for row in refs], -100)


def id_batch_options(preds, target):
    return {"pred_mask": preds != 4, "target_mask": target != 5, "prompt_length": (preds[:, 0] > 5).long()}


@dataclass
class Case:
    name: str
    metric: type
    function: Callable
    options: dict = field(default_factory=dict)
    other: dict = field(default_factory=dict)
    """Options that change the value."""
    batch: Callable = id_batch
    batch_options: Callable = id_batch_options
    empty: float = 0.0
    keeps_rows: bool = False
    read_backs: int | None = 0
    """In an update on the device. None where it works on the host by nature."""
    tolerance: float = 0.0
    """Between back ends. Metrics made of counts have none."""

    def __str__(self):
        return self.name

    def make(self, **options):
        return self.metric(**{**self.options, **options})

    def call(self, *batch, **options):
        return self.function(*batch, **{**self.options, **options})

    def close_to(self, result):
        return pytest.approx(result, rel=self.tolerance, abs=0)


_IDS = {"pad_id": 0, "eos_id": 2}
_TOKENIZER = train_tokenizer("byte-fallback", text_batch(random.Random(0), 50)[0], 290)
_WORDS = {**_IDS, "tokenizer": _TOKENIZER}
_TABLE = tg.NgramTable.fit(random_rows(random.Random(1), 50)[1], backend="torch")

CASES = [
    Case("bleu", tg.BLEUScore, tg.functional.bleu, _IDS, {"n_gram": 2}),
    Case("rouge", tg.ROUGEScore, tg.functional.rouge, _IDS, {"accumulate": "avg"}),
    Case("cider", tg.CIDErScore, tg.functional.cider, _IDS, {"sigma": 2.0}, keeps_rows=True),
    Case("cider-table", tg.CIDErScore, tg.functional.cider, {**_IDS, "table": _TABLE}, {"variant": "cider"}),
    Case("bleu-subwords", tg.BLEUScore, tg.functional.bleu, _WORDS, {"tokenize": "none"}, subword_batch, read_backs=1),
    Case(
        "cider-subwords",
        tg.CIDErScore,
        tg.functional.cider,
        {**_WORDS, "keep_eos": True},
        {"tokenize": "13a"},
        subword_batch,
        keeps_rows=True,
        read_backs=1,
    ),
    Case(
        "rouge-stems",
        tg.ROUGEScore,
        tg.functional.rouge,
        {"use_stemmer": True},
        {"use_stemmer": False},
        text_batch,
        read_backs=None,
    ),
]
