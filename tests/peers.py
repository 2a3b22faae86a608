"""The reference tools, given rows of ids."""

import functools

import numpy as np

from tests.helpers import need, need_wordnet
from tests.nltk_wordnet import nltk_wordnet

PARTS = ("precision", "recall", "fmeasure")


def spelled(rows):
    return [" ".join(map(str, row)) for row in rows]


def transposed(references):
    """sacrebleu's layout: one list for each slot, with None where a row has no such reference."""
    slots = max(map(len, references))
    return [[row[slot] if slot < len(row) else None for row in references] for slot in range(slots)]


def bleu(preds, refs, per_sample=False, n_gram=4, effective_order=None, **options):
    scorer = need("sacrebleu").BLEU(
        tokenize="none",
        force=True,
        max_ngram_order=n_gram,
        effective_order=per_sample if effective_order is None else effective_order,
        **options,
    )
    preds, refs = spelled(preds), [spelled(row) for row in refs]
    if not per_sample:
        return scorer.corpus_score(preds, transposed(refs)).score / 100
    return [scorer.corpus_score([pred], transposed([row])).score / 100 for pred, row in zip(preds, refs, strict=True)]


def rouge(preds, refs, keys=("rouge1", "rouge2", "rougeL")):
    return rouge_score(spelled(preds), list(map(spelled, refs)), keys)


def _coco(scorer, preds, refs):
    results = {index: [pred] for index, pred in enumerate(spelled(preds))}
    return np.asarray(scorer.compute_score(dict(enumerate(map(spelled, refs))), results)[1]).tolist()


def cider(preds, refs, sigma=6.0):
    return _coco(need("pycocoevalcap.cider.cider").Cider(sigma=sigma), preds, refs)


def coco_rouge(preds, refs):
    return _coco(need("pycocoevalcap.rouge.rouge").Rouge(), preds, refs)


def rouge_score(preds, refs, keys=("rouge1", "rouge2", "rougeL"), **options):
    """This one is given strings."""
    scorer = need("rouge_score.rouge_scorer").RougeScorer(list(keys), **options)
    scores = [scorer.score_multi(row, pred) for pred, row in zip(preds, refs, strict=True)]
    return {f"{key}_{part}": [getattr(score[key], part) for score in scores] for key in keys for part in PARTS}


def meteor(preds, refs, split=str.split, **options):
    """`split` gives the words of a text or of a row of ids."""
    need_wordnet()
    score = functools.partial(need("nltk.translate.meteor_score").meteor_score, wordnet=nltk_wordnet(), **options)
    return [score(list(map(split, row)), split(pred)) for pred, row in zip(preds, refs, strict=True)]
