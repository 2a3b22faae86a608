"""Around BERTScore: making a baseline for any encoder, and a picture of one pair."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._plotting import literal, pyplot
from tgmetrics_gpu.functional._bert_score import BertScorer
from tgmetrics_gpu.functional.baselines import write_baseline
from tgmetrics_gpu.functional.evaluate import evaluate
from tgmetrics_gpu.functional.registry import make_scorer

_MOST_PLOTTED = 128


def bert_score_baseline(
    texts: Sequence[str],
    *,
    pairs: int = 10_000,
    seed: int = 0,
    path: str | os.PathLike[str] | None = None,
    **options: Any,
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
    for name in {"rescale_with_baseline", "baseline_path"} & options.keys():
        raise TypeError(f"A baseline is made of raw scores. Leave out `{name}`.")
    rng = np.random.default_rng(_checks.integer("seed", seed, least=0))
    first = rng.integers(len(distinct), size=_checks.integer("pairs", pairs, least=1))
    second = (first + rng.integers(1, len(distinct), pairs)) % len(distinct)

    scorer = make_scorer("bert_score", **options)
    assert isinstance(scorer, BertScorer)
    scores = evaluate(scorer, [distinct[at] for at in first], [distinct[at] for at in second], {}, "corpus")
    baseline = tuple(score.item() for score in scores.values())
    if path is not None:
        write_baseline(path, scorer.encoder.layers, baseline)
    return baseline


def plot_pair(scorer: BertScorer, prediction: str, reference: str, device: torch.device, ax: Any = None) -> Any:
    if not (isinstance(prediction, str) and isinstance(reference, str)):
        raise TypeError(f"`prediction` and `reference` must be strings, got {_checks.show((prediction, reference))}.")
    encoder = scorer.encoder
    rows = encoder.encode([prediction, reference], (2,), encoder.device_for(device))
    lengths, most = rows.lengths.tolist(), min(_MOST_PLOTTED, encoder.room)
    if not all(0 < length <= most for length in lengths):
        raise ValueError(
            f"Each text must have from 1 to {most} tokens to be plotted, got {lengths[0]} and {lengths[1]}."
        )
    vectors, ids, starts = encoder.embed(rows, 2, lambda tokens: None)
    spans = [slice(start, start + length + encoder.specials) for start, length in zip(starts, lengths, strict=True)]
    down, across = (torch.nn.functional.normalize(vectors[span].float(), dim=1) for span in spans)
    cosines = (down @ across.T).cpu().numpy()
    labels = [[literal(encoder.tokenizer.decode([id]).strip()) for id in ids[span].tolist()] for span in spans]
    # Special tokens can be matched, but look for no match of their own.
    seeking = [np.flatnonzero([id not in encoder.unweighted for id in ids[span].tolist()]) for span in spans]
    return _draw_cosines(cosines, labels, seeking, ax)


def _draw_cosines(cosines: np.ndarray, labels: list[list[str]], seeking: list[np.ndarray], ax: Any) -> Any:
    """`labels` and `seeking` are the rows', then the columns'."""
    (height, width), (rows, columns) = cosines.shape, seeking
    if ax is None:
        ax = pyplot().subplots(figsize=(3.2 + 0.36 * width, 2.4 + 0.36 * height), layout="constrained")[1]
    ax.figure.colorbar(ax.imshow(cosines, cmap="Blues"), ax=ax, label="cosine similarity", shrink=0.8)
    frame = {"marker": "s", "facecolors": "none", "edgecolors": "#e66100", "linewidths": 1.6}
    dot = {"c": "#ffd92f", "edgecolors": "black"}
    ax.scatter(cosines.argmax(1)[rows], rows, 260, label="best in its row (precision)", **frame)
    ax.scatter(columns, cosines.argmax(0)[columns], 40, label="best in its column (recall)", **dot)
    ax.set_xticks(range(width), labels[1], rotation=60, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(height), labels[0])
    ax.set(xlabel="reference", ylabel="prediction")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, markerscale=0.7)
    return ax.figure, ax
