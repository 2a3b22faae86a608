"""One entry for each way to make a metric class. The contract, rank and kernel tests run over all of them."""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import bert_tokenizer, need, need_wordnet, pad, pad_references, random_rows
from tests.made_up import train_tokenizer
from tgmetrics_gpu.core import evaluate_function


def id_batch(rng, rows):
    preds, refs = random_rows(rng, rows)
    return pad([[*pred, 2] if pred else [] for pred in preds]), pad_references(refs, -100)


def sentence_batch(rng, rows):
    preds, refs = random_rows(rng, rows)
    return pad(preds), pad_references([[[4, 3, 5, *ref] for ref in row] for row in refs])


def with_wordnet():
    need_wordnet()
    return {}


def text_batch(rng, rows):
    words = ["", "", "", "The", "cats", "cat", "ran,", "running", "(away)", "isn't", "Who", "home."]
    preds, refs = random_rows(rng, rows, vocabulary=9)
    return [" ".join(words[id] for id in pred) for pred in preds], [
        [" ".join(words[id] for id in ref) for ref in row] for row in refs
    ]


def answer_batch(rng, rows):
    answers = ["5", "$5.00", "-5", "(b)", "B", "5, or 6"]
    preds = [rng.choice(["", "So the answer is ", "#### "]) + rng.choice(answers) for _ in range(rows)]
    return preds, [rng.sample(answers, rng.randint(1, 2)) for _ in range(rows)]


def subword_batch(rng, rows):
    preds, refs = text_batch(rng, rows)

    def encode(text):
        return [*_TOKENIZER.encode(text).ids, 2]

    return pad(list(map(encode, preds))), pad_references([list(map(encode, row)) for row in refs], -100)


def with_one_reference(batch):
    def make(rng, rows):
        preds, target = batch(rng, rows)
        return preds, target[:, 0] if isinstance(target, torch.Tensor) else [row[0] for row in target]

    return make


def logit_batch(rng, rows):
    generator = torch.Generator().manual_seed(rng.randrange(2**32))
    labels = torch.randint(-2, 11, (rows, 6), generator=generator)
    labels[:, -1] = 3
    return 3 * torch.randn(rows, 6, 11, generator=generator), labels.masked_fill(labels < 0, -100)


def subword_logit_batch(rng, rows):
    labels = pad([[1, *_TOKENIZER.encode(f"The {text}").ids, 2] for text in text_batch(rng, rows)[0]], -100)
    generator = torch.Generator().manual_seed(rng.randrange(2**32))
    return 3 * torch.randn(*labels.shape, _TOKENIZER.get_vocab_size(), generator=generator), labels


@functools.cache
def tiny_encoder():
    """A BERT of random weights, with its tokenizer."""
    transformers = need("transformers")
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "the",
        "cat",
        "##s",
        "ran",
        ",",
        "running",
        "(",
        ")",
        "away",
        "isn",
        "'",
        "t",
        "who",
        "home",
        ".",
    ]
    tokenizer = bert_tokenizer(words)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), initializer_range=0.5, **sizes))
    return {"model": model, "model_tokenizer": tokenizer, "num_layers": 2}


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
    """Between back ends and batches. Metrics made of counts have none."""
    slow_options: Callable = dict
    """Makes more options, when they are first needed."""

    def __str__(self):
        return self.name

    def make(self, **options):
        return self.metric(**{**self.slow_options(), **self.options, **options})

    def call(self, *batch, **options):
        batch = batch if self.metric is not tg.RepetitionRate else batch[:1]
        return self.function(*batch, **{**self.slow_options(), **self.options, **options})

    def close_to(self, result):
        return pytest.approx(result, rel=self.tolerance, abs=0)


@tg.text_metric
class NgramOverlap:
    """A user's own metric, with a count, a real value and every primitive."""

    n: int = 2
    sums = ("matches", "total", "closeness")

    def statistics(self, pairs):
        total = (pairs.target_lengths - self.n + 1).clamp(min=0).sum(1)
        closeness = pairs.lcs().amax(1).double() / (1 + pairs.pred_lengths + pairs.edits().sum(1))
        return {"matches": pairs.ngram_matches(self.n).sum(1), "total": total, "closeness": closeness}

    def score(self, matches, total, closeness):
        return (matches + closeness) / (total + 1)


def ngram_overlap(preds, target, **options):
    return evaluate_function(ngram_overlap, NgramOverlap.scorer_type, preds, target, options)


_IDS = {"pad_id": 0, "eos_id": 2}
_TOKENIZER = train_tokenizer("byte-fallback", text_batch(random.Random(0), 50)[0], 290)
SUBWORDS = {**_IDS, "tokenizer": _TOKENIZER}
_TABLE = tg.NgramTable.fit(random_rows(random.Random(1), 50)[1], n_gram=5, backend="torch")

CASES = [
    Case("bleu", tg.BLEUScore, tg.functional.bleu, _IDS, {"n_gram": 2}),
    Case("rouge", tg.ROUGEScore, tg.functional.rouge, _IDS, {"accumulate": "avg"}),
    Case("cider", tg.CIDErScore, tg.functional.cider, _IDS, {"sigma": 2.0}, keeps_rows=True),
    Case("cider-table", tg.CIDErScore, tg.functional.cider, {**_IDS, "table": _TABLE}, {"variant": "cider"}),
    Case(
        "bleu-subwords", tg.BLEUScore, tg.functional.bleu, SUBWORDS, {"tokenize": "none"}, subword_batch, read_backs=1
    ),
    Case(
        "cider-subwords",
        tg.CIDErScore,
        tg.functional.cider,
        {**SUBWORDS, "keep_eos": True},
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
    Case(
        "perplexity",
        tg.Perplexity,
        tg.functional.perplexity,
        {"shift": True},
        {"shift": False},
        logit_batch,
        lambda logits, labels: {"attention_mask": labels != 4},
        empty=math.nan,
        tolerance=1e-6,
    ),
    Case(
        "bits-per-byte",
        tg.BitsPerByte,
        tg.functional.bits_per_byte,
        {"shift": True, "tokenizer": _TOKENIZER},
        {"shift": False},
        subword_logit_batch,
        lambda logits, labels: {"attention_mask": labels != 4},
        empty=math.nan,
        tolerance=1e-6,
    ),
    Case(
        "bertscore",
        tg.BERTScore,
        tg.functional.bert_score,
        {},
        {"num_layers": 1},
        text_batch,
        read_backs=None,
        tolerance=1e-5,
        slow_options=tiny_encoder,
    ),
    Case(
        "bertscore-idf",
        tg.BERTScore,
        tg.functional.bert_score,
        {"idf": True},
        {"num_layers": 1},
        text_batch,
        keeps_rows=True,
        read_backs=None,
        tolerance=1e-5,
        slow_options=tiny_encoder,
    ),
    Case(
        "lsum",
        tg.ROUGEScore,
        tg.functional.rouge,
        {**_IDS, "rouge_keys": "rougeLsum", "sentence_sep_ids": 3},
        {"beta": 2},
        sentence_batch,
    ),
    Case("nist", tg.NISTScore, tg.functional.nist, _IDS, {"n_gram": 2}, keeps_rows=True),
    Case("nist-table", tg.NISTScore, tg.functional.nist, {**_IDS, "table": _TABLE}, {"n_gram": 2}),
    Case("meteor", tg.METEORScore, tg.functional.meteor, _IDS, {"gamma": 0.1}),
    Case(
        "meteor-words",
        tg.METEORScore,
        tg.functional.meteor,
        {},
        {"stages": "exact"},
        text_batch,
        read_backs=None,
        slow_options=with_wordnet,
    ),
    Case(
        "chrf++",
        tg.CHRFScore,
        tg.functional.chrf,
        {**SUBWORDS, "n_word_order": 2},
        {"beta": 1},
        subword_batch,
        read_backs=1,
    ),
    Case(
        "q-ids",
        tg.QScore,
        tg.functional.q_score,
        {**_IDS, "token_classes": [-1, -1, -1, 0, 1, 1, 2, 3, 3]},
        {"delta": 0.1},
    ),
    Case("q-paper", tg.QScore, tg.functional.q_score, {}, {"base": "rougeL"}, text_batch, read_backs=None),
    Case(
        "q-released",
        tg.QScore,
        tg.functional.q_score,
        {"variant": "released"},
        {"base": "bleu1"},
        text_batch,
        read_backs=None,
    ),
    Case("wer", tg.WordErrorRate, tg.functional.wer, _IDS, {"ignore_ids": 4}, with_one_reference(id_batch)),
    Case(
        "wer-breakdown",
        tg.WordErrorRate,
        tg.functional.wer,
        {**_IDS, "breakdown": True},
        {"ignore_ids": 4},
        with_one_reference(id_batch),
        read_backs=None,
    ),
    Case(
        "cer",
        tg.CharErrorRate,
        tg.functional.cer,
        {},
        {"tokenize": "char"},
        with_one_reference(text_batch),
        read_backs=None,
    ),
    Case("ter", tg.TranslationEditRate, tg.functional.ter, _IDS, {"ignore_ids": 4}, read_backs=None),
    Case("squad", tg.SQuADScore, tg.functional.squad, _IDS, {"ignore_ids": 4}),
    Case(
        "answer-match",
        tg.AnswerMatch,
        tg.functional.answer_match,
        {},
        {"extract": "(.*),"},
        answer_batch,
        read_backs=None,
    ),
    Case("own", NgramOverlap, ngram_overlap, _IDS, {"n": 1}),
    Case("repetition", tg.RepetitionRate, tg.functional.repetition, {**_IDS, "n_gram": 2}, {"n_gram": 1}),
]
