"""Each metric's statistics and formula against a reference, on every back end and in Triton's interpreter.

A step's probe compares the back ends with each other, and so checks only their compilers. Rows are few and short,
since the interpreter is slow. Tests in each metric's own file that are marked `interpreted` do the rest.
"""

import itertools
import math
import random
from statistics import fmean

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers, textbook
from tests.cases import CASES
from tests.helpers import need, plain, random_rows
from tgmetrics_gpu import ops
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.functional import bleu, chrf, cider, meteor, nist, pairwise, rouge
from tgmetrics_gpu.ops.rowwise.rows import scores_of_one_row

pytestmark = pytest.mark.interpreted

# The rows have: orders without a match, too few tokens for some orders, references that are equally near in length,
# a best reference that is not the first, and no tokens.
PREDS = [[3, 4, 5, 6, 9, 3], [3, 4], [5, 3, 4, 4, 6], []]
REFS = [[[3, 4, 7, 5, 6, 3, 8]], [[3, 4, 5], [4]], [[6, 5], [5, 3, 4, 4, 7, 6], [3, 4, 6, 5]], [[7]]]


def close_to(values):
    return pytest.approx(values, abs=1e-6)


@pytest.fixture
def score(engine):
    """Calls a metric's function on the engine, and gives plain numbers."""

    def call(function, preds=PREDS, refs=REFS, **options):
        with torch.device(engine.device):
            return plain(function(preds, refs, backend=engine.backend, **options))

    return call


@pytest.mark.parametrize("effective_order", [False, True])
@pytest.mark.parametrize(("method", "value"), [("exp", None), ("none", None), ("floor", 0.01), ("add-k", 2.5)])
def test_bleu(score, method, value, effective_order):
    options = {"smooth_method": method, "smooth_value": value, "effective_order": effective_order}
    assert score(bleu, reduction="none", **options) == close_to(peers.bleu(PREDS, REFS, True, **options))


def test_bleu_of_a_corpus_and_with_weights(score):
    assert score(bleu) == close_to(peers.bleu(PREDS, REFS))
    assert score(bleu, [[1, 2, 3, 4, 9]], [[1, 2, 3, 4, 5]], weights=[1, 2, 0, 0]) == close_to(4 / 5 * (3 / 4) ** 2)


def _counts(pred, ref, key):
    """The hits, and what the prediction and the reference have."""
    if key == "rougeL":
        return textbook.lcs(pred, ref), len(pred), len(ref)
    return textbook.matches(pred, [ref], 2), max(len(pred) - 1, 0), max(len(ref) - 1, 0)


def _with_f(precision, recall):
    """With a beta of 2."""
    return precision, recall, precision and 5 * precision * recall / (4 * precision + recall)


def _triple(hits, in_pred, in_ref):
    return _with_f(hits / max(in_pred, 1), hits / max(in_ref, 1))


ACCUMULATED = {
    "best": lambda counts: max(itertools.starmap(_triple, counts), key=lambda triple: triple[2]),
    "avg": lambda counts: [fmean(_triple(*each)[part] for each in counts) for part in range(3)],
    "pooled": lambda counts: _triple(*map(sum, zip(*counts, strict=True))),
    "coco": lambda counts: _with_f(*(max(_triple(*each)[part] for each in counts) for part in range(2))),
}


@pytest.mark.parametrize("accumulate", ACCUMULATED)
def test_rouge(score, accumulate):
    found = score(rouge, rouge_keys=("rouge2", "rougeL"), accumulate=accumulate, beta=2, reduction="none")
    for key, (row, pred) in itertools.product(("rouge2", "rougeL"), enumerate(PREDS)):
        wanted = ACCUMULATED[accumulate]([_counts(pred, ref, key) for ref in REFS[row]])
        assert [found[f"{key}_{part}"][row] for part in peers.PARTS] == close_to(list(wanted)), (key, row)


def test_rouge_of_a_corpus_with_sentences(score):
    batch, keys = (["a b\nc d a", "b"], [["c a\nb d", "a b c"], ["a\nb b"]]), ("rouge1", "rougeLsum")
    wanted = {key: fmean(values) for key, values in peers.rouge_score(*batch, keys).items()}
    assert score(rouge, *batch, rouge_keys=keys) == close_to(wanted)


@pytest.mark.parametrize(("word_order", "beta"), [(0, 2), (2, 1)])
def test_chrf(score, word_order, beta):
    preds, refs = ["a cat sat.", "at", ""], [["the cats", "cat sat"], ["a t", "bat"], ["a"]]
    tool = need("sacrebleu").CHRF(3, word_order, beta)
    options = {"n_char_order": 3, "n_word_order": word_order, "beta": beta}
    wanted = [tool.sentence_score(pred, row).score / 100 for pred, row in zip(preds, refs, strict=True)]
    assert score(chrf, preds, refs, reduction="none", **options) == close_to(wanted)
    assert score(chrf, preds, refs, **options) == close_to(tool.corpus_score(preds, peers.transposed(refs)).score / 100)


def test_cider(score):
    wanted = peers.cider(PREDS, REFS, sigma=1.5)
    table = tg.NgramTable.fit(REFS, backend="torch")
    assert score(cider, table=table, sigma=1.5, reduction="none") == close_to(wanted)
    assert score(cider, sigma=1.5) == close_to(fmean(wanted))


def test_nist(score):
    preds, refs = random_rows(random.Random(3), 4, vocabulary=3, slots=1)
    assert sum(map(len, preds)) < sum(len(row[0]) for row in refs), "so the brevity penalty applies"
    wanted = need("nltk.translate.nist_score").corpus_nist(refs, preds, 3)
    assert score(nist, preds, refs, n_gram=3) == close_to(wanted)


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.5, "beta": 1.5, "gamma": 1}])
def test_meteor(score, settings):
    wanted = peers.meteor(PREDS, REFS, lambda row: [f"x{id}" for id in row], **settings)
    assert score(meteor, pad_id=0, reduction="none", **settings) == close_to(wanted)


def test_edit_rates_squad_and_repetition(score):
    firsts = [row[:1] for row in REFS]
    edits = [textbook.edits(pred, ref) for pred, (ref,) in zip(PREDS, firsts, strict=True)]
    lengths = [len(ref) for (ref,) in firsts]
    assert score(tg.functional.wer, refs=firsts) == close_to(sum(edits) / sum(lengths))
    wanted = [count / length for count, length in zip(edits, lengths, strict=True)]
    assert score(tg.functional.wer, refs=firsts, reduction="none") == close_to(wanted)
    preds = [*PREDS[:3], REFS[3][0]]
    found = score(tg.functional.squad, preds, reduction="none")
    for row, pair in enumerate(zip(preds, REFS, strict=True)):
        assert [values[row] for values in found.values()] == close_to(list(textbook.squad(*pair)))
    found = score(lambda preds, _, **options: tg.functional.repetition(preds, n_gram=1, **options), reduction="none")
    assert found == close_to([textbook.repetition(pred, 1) for pred in PREDS])


@pytest.mark.parametrize("base", ["bleu2", "rougeL", "meteor"])
def test_the_bases_of_q_score(score, base):
    wanted = {
        "bleu2": lambda: peers.bleu(PREDS, REFS, True, n_gram=2),
        "rougeL": lambda: peers.rouge(PREDS, REFS)["rougeL_fmeasure"],
        "meteor": lambda: peers.meteor(PREDS, REFS, lambda row: [f"x{id}" for id in row]),
    }[base]()
    options = {"pad_id": 0, "token_classes": [1] * 10, "base": base, "reduction": "none"}
    assert score(tg.functional.q_score, **options)["q_base"] == close_to(wanted)


def test_perplexity(score, engine):
    logits = torch.randn(2, 3, 5, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([[1, 4, 0], [2, 2, -100]])
    losses = torch.nn.functional.cross_entropy(logits.double().mT, labels, reduction="none").sum(1).tolist()
    batch = tg.functional.perplexity, logits.to(engine.device), labels.to(engine.device)
    wanted = [math.exp(losses[0] / 3), math.exp(losses[1] / 2)]
    assert score(*batch, shift=False, reduction="none") == pytest.approx(wanted, rel=1e-6)
    assert score(*batch, shift=False) == pytest.approx(math.exp(sum(losses) / 5), rel=1e-6)


def test_bert_score_with_a_baseline(score, engine):
    """Tokens are unit vectors, so the precision is 1 of 2 and the recall is 1 of 4."""
    batch = (torch.eye(8, device=engine.device)[torch.tensor([row])] for row in ([0, 1], [1, 2, 3, 4]))
    found = score(tg.functional.bert_score_from_embeddings, *batch, baseline=(0.1, 0.2, 0.3))
    assert list(found.values()) == close_to([(1 / 2 - 0.1) / 0.9, (1 / 4 - 0.2) / 0.8, (1 / 3 - 0.3) / 0.7])


@pytest.mark.parametrize("key", ["rouge2", "rougeL"])
@pytest.mark.parametrize("part", range(3), ids=peers.PARTS)
def test_pairs_of_rouge(engine, key, part):
    candidates, references = [PREDS[:2], PREDS[2:]], [REFS[2], [*REFS[0], *REFS[1]]]
    metric = tg.ROUGEScore(output=f"{key}_{peers.PARTS[part]}", beta=2, backend=engine.backend).to(engine.device)
    pairs = (pair for pool in zip(candidates, references, strict=True) for pair in itertools.product(*pool))
    wanted = [_triple(*_counts(*pair, key))[part] for pair in pairs]
    assert pairwise(metric, candidates, references).flatten().tolist() == close_to(wanted)


@pytest.mark.parametrize("case", [case for case in CASES if case.name in ("bleu", "rouge", "perplexity")], ids=str)
def test_the_formula_in_plain_python_is_the_formula(engine, case):
    """`compute` runs a formula in plain Python, and a call for each row runs it on the back end."""
    for seed, options in enumerate([{}, case.other] * 3):
        metric = case.make(backend="torch", **options)
        metric.update(*case.batch(random.Random(seed), 100))
        sums, (step, settings) = next(iter(metric.metric_state.values())), metric.scorer.formula(per_sample=False)
        wanted = scores_of_one_row(Totals.of_sums(sums), settings, step, len(metric.scorer.keys) or 1, None)
        totals = Totals.of_sums(sums.to(engine.device))
        found = ops.row_scores(engine.backend, totals, settings, step, tuple(wanted.shape), None)
        assert found.tolist() == wanted.tolist()
