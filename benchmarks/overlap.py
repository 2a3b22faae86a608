"""chrF, METEOR, NIST, ROUGE-Lsum and the Q-score on strings. Peers that need words get them ready.

Stems, synonyms and word classes are forgotten before each of our calls. Both we and nltk have WordNet loaded. The
Q-BLEU script is not on PyPI, so its row times only the script's ten passes of COCO's BLEU, and compares no values.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean
from typing import Any

import torch

import tgmetrics_gpu as tg
from benchmarks import corpora
from benchmarks.contest import OURS, Contest
from benchmarks.ids import Call, ours
from tests.nltk_wordnet import nltk_wordnet
from tgmetrics_gpu.text import lexicon, word_classes

Texts = tuple[list[str], list[list[str]]]


def _ours(make: Callable[..., Any], device: torch.device, texts: Texts, **options: Any) -> Call:
    """Stems, synonyms and word classes are forgotten before each call."""
    try:
        call = ours(make(**options).to(device), *texts)
    except FileNotFoundError:
        raise ImportError(name="WordNet") from None

    def afresh() -> float:
        lexicon.stems.cache_clear()
        lexicon.synonyms.cache_clear()
        word_classes.TRAITS.clear()
        word_classes.ENGLISH_RULE.clear()
        return call()

    return afresh


def _words(texts: Texts) -> tuple[list[list[str]], list[list[list[str]]]]:
    from sacrebleu import BLEU

    split = BLEU().tokenizer
    return [split(text).split() for text in texts[0]], [[split(text).split() for text in row] for row in texts[1]]


def sacrebleu_chrf(texts: Texts, word_order: int) -> Call:
    from sacrebleu import CHRF

    streams = list(zip(*texts[1], strict=True))
    return lambda: CHRF(word_order=word_order).corpus_score(texts[0], streams).score / 100


def nltk_meteor(texts: Texts) -> Call:
    from nltk.translate.meteor_score import meteor_score

    (preds, refs), score = _words(texts), partial(meteor_score, wordnet=nltk_wordnet())
    return lambda: fmean(map(score, refs, preds))


def nltk_nist(texts: Texts) -> Call:
    from nltk.translate.nist_score import corpus_nist

    preds, refs = _words(texts)
    return lambda: corpus_nist(refs, preds)


def _rouge_lsum(module: str, texts: Texts) -> Call:
    scorer = __import__(module, fromlist=["RougeScorer"]).RougeScorer(["rougeLsum"])
    refs = [row[0] for row in texts[1]]
    batch = getattr(scorer, "score_batch", partial(map, scorer.score))
    return lambda: fmean(score["rougeLsum"].fmeasure for score in batch(refs, texts[0]))


def _coco_bleu_passes(texts: Texts) -> Call:
    """The ten passes of COCO's BLEU that the authors' Q-BLEU script makes, without its Java tokenizer or its ROUGE.

    That script is not on PyPI. A pass over one class of words is stood in for by every fourth word.
    """
    from pycocoevalcap.bleu.bleu import Bleu

    sides = [[re.findall(r"\w+", text.lower()) for text in side] for side in (texts[0], [row[0] for row in texts[1]])]
    parts = [slice(None), *(slice(start, None, 4) for start in range(4))]
    passes = [[{at: [" ".join(words[part])] for at, words in enumerate(side)} for side in sides] for part in parts]
    return lambda: fmean(Bleu(4).compute_score(*pair[::way], verbose=0)[0][3] for pair in passes for way in (1, -1))


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    name, preds, refs = corpora.translations(quick)
    both, single = (preds, refs), (preds, [row[:1] for row in refs])
    for work, order in (("chrF", 0), ("chrF++", 2)):
        entries = {
            OURS: partial(_ours, tg.CHRFScore, device, both, n_word_order=order),
            "sacrebleu": partial(sacrebleu_chrf, both, order),
        }
        yield Contest(work, name, dict(entries))
    yield Contest(
        "METEOR", name, {OURS: partial(_ours, tg.METEORScore, device, both), "nltk": partial(nltk_meteor, both)}
    )
    one = f"{name}, one reference"
    yield Contest("NIST", one, {OURS: partial(_ours, tg.NISTScore, device, single), "nltk": partial(nltk_nist, single)})
    entries = {
        OURS: partial(_ours, tg.QScore, device, single, variant="released", output="q_score"),
        "pycocoevalcap, its BLEU passes": partial(_coco_bleu_passes, single),
    }
    yield Contest("Q-BLEU4", one, dict(entries), other_values=("pycocoevalcap, its BLEU passes",))

    # Only ASCII, of which the `rouge` rule has nothing to warn.
    lines = [[text.encode("ascii", "ignore").decode() for text in side] for side in (preds, [row[0] for row in refs])]
    for sentences, rows in ((4, 400), (256, 2)):
        joined = [
            ["\n".join(side[at : at + sentences]) for at in range(0, len(side), sentences)][:rows] for side in lines
        ]
        texts = joined[0], [[text] for text in joined[1]]
        entries = {
            OURS: partial(_ours, tg.ROUGEScore, device, texts, rouge_keys="rougeLsum"),
            "rouge-score-rs": partial(_rouge_lsum, "rouge_score_rs", texts),
            "rouge_score": partial(_rouge_lsum, "rouge_score.rouge_scorer", texts),
        }
        yield Contest("ROUGE-Lsum", f"{len(texts[0])} texts of {sentences} sentences", dict(entries))
