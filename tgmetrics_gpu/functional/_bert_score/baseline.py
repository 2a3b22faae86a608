"""Making a BERTScore baseline for any encoder."""

import os
from collections.abc import Sequence

import numpy as np
from typing_extensions import Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import hides_options, lists_options
from tgmetrics_gpu.core.evaluate import evaluate
from tgmetrics_gpu.core.scorer import make_scorer
from tgmetrics_gpu.functional._bert_score.baseline_files import write_baseline
from tgmetrics_gpu.functional._bert_score.scorer import BertOptions, BertScorer
from tgmetrics_gpu.inputs import InputOptions


class _Arguments(BertOptions, InputOptions): ...


@outside_compile
@hides_options("tokenize", "keep_eos")
@lists_options
def bert_score_baseline(
    texts: Sequence[str],
    *,
    pairs: int = 10_000,
    seed: int = 0,
    path: str | os.PathLike[str] | None = None,
    **options: Unpack[_Arguments],
) -> tuple[float, ...]:
    """The mean precision, recall and F1 of random pairs of different texts, which rescaling maps to 0.

    Args:
        texts: Unrelated sentences of the language. bert_score's baselines come from a million pairs.
        pairs: How many pairs to draw.
        seed: Of the draw.
        path: Write the baseline to this file, for `baseline_path`.
        **options: Those of `bert_score` that choose the encoder. It runs on `torch.get_default_device()`, or
            where a loaded `model` is.
    """
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"`texts` must be a list of strings, got {_checks.show(texts)}.")
    distinct = [text for text in dict.fromkeys(text.strip() for text in texts) if text]
    if len(distinct) < 2:
        raise ValueError(f"`texts` must have at least two different texts, got {len(distinct)}.")
    for name in filter(options.get, ("rescale_with_baseline", "baseline_path")):
        raise TypeError(f"A baseline is made of raw scores. Leave out `{name}`.")
    rng = np.random.default_rng(_checks.integer("seed", seed, least=0))
    first = rng.integers(len(distinct), size=_checks.integer("pairs", pairs, least=1))
    second = (first + rng.integers(1, len(distinct), pairs)) % len(distinct)

    scorer = make_scorer(BertScorer, options, bert_score_baseline)
    scores = evaluate(scorer, [distinct[at] for at in first], [distinct[at] for at in second], {}, "corpus")
    baseline = tuple(score.item() for score in scores.values())
    if path is not None:
        write_baseline(path, scorer.encoder.layers, baseline)
    return baseline
