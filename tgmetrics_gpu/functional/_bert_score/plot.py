"""A picture of BERTScore's matching in one pair of texts."""

from typing import Any

import numpy as np
import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._plotting import literal, pyplot
from tgmetrics_gpu.functional._bert_score.scorer import BertScorer

_MOST_PLOTTED = 128


def plot_pair(scorer: BertScorer, prediction: str, reference: str, device: torch.device, ax: Any = None) -> Any:
    if not (isinstance(prediction, str) and isinstance(reference, str)):
        raise TypeError(f"`prediction` and `reference` must be strings, got {_checks.show((prediction, reference))}.")
    encoder = scorer.encoder
    rows = encoder.encode([prediction, reference], (2,), encoder.device_for(device))
    lengths, most = rows.lengths.tolist(), min(_MOST_PLOTTED, encoder.max_tokens)
    if not all(0 < length <= most for length in lengths):
        raise ValueError(
            f"Each text must have from 1 to {most} tokens to be plotted, got {lengths[0]} and {lengths[1]}."
        )
    vectors, ids, starts = encoder.embed(encoder.truncate(rows, "prediction` or `reference"), 2, lambda tokens: None)
    spans = [slice(start, start + length + encoder.num_specials) for start, length in zip(starts, lengths, strict=True)]
    down, across = (torch.nn.functional.normalize(vectors[span].float(), dim=1) for span in spans)
    cosines = (down @ across.T).cpu().numpy()
    labels = [[literal(encoder.tokenizer.decode([id]).strip()) for id in ids[span].tolist()] for span in spans]
    # Special tokens can be matched, but look for no match of their own.
    scored = [np.flatnonzero([id not in encoder.unweighted for id in ids[span].tolist()]) for span in spans]
    return _draw_cosines(cosines, labels, scored, ax)


def _draw_cosines(cosines: np.ndarray, labels: list[list[str]], scored: list[np.ndarray], ax: Any) -> Any:
    """`labels` and `scored` are the rows', then the columns'."""
    (height, width), (rows, columns) = cosines.shape, scored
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
