"""Seeded comparisons of edit distance, SQuAD's values and repetition with their textbook versions, on any back end."""

import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests import textbook
from tests.helpers import pad, pad_references
from tests.ops.properties import make_rows


def _with_junk(rows, width, rng):
    """Each row with padding before or inside it, and an EOS after it, as far as `width` has room."""
    for row in rows:
        row = [*row, 2][:width]
        at = rng.choice([0, len(row) // 2])
        yield [*row[:at], *[rng.choice([0, -100])] * min(width - len(row), 2), *row[at:]]


def check_metrics(engine, width, vocabulary, rows=6):
    """From padded ids, with two predictions for each row of references and one masked out."""
    rng, (preds, refs) = random.Random(width), make_rows(width, vocabulary, rows)
    preds, refs = [[id + 3 for id in row] for row in preds], [[[id + 3 for id in ref] for ref in row] for row in refs]
    refs[-1] = [[], []]
    # Beside each prediction: a reference itself, one in another order, or nothing.
    others = [[row[1], row[1][::-1], []][at % 3] if any(row) else [] for at, row in enumerate(refs)]
    preds = [text for pair in zip(others, preds, strict=True) for text in pair]
    ids = pad(list(_with_junk(preds, width, rng)), 0, engine.device)
    target = pad_references([list(_with_junk(row, width, rng)) for row in refs], -100, engine.device)
    mask = torch.arange(2 * rows, device=engine.device) != 2
    options = {"pad_id": 0, "eos_id": 2, "backend": engine.backend}
    batch = {"num_return_sequences": 2, "sample_mask": mask}
    counted = [(pred, refs[at // 2]) for at, pred in enumerate(preds) if at != 2]

    def check(metric, target, wanted):
        found = metric.to(engine.device)(ids, target, reduction="none", **batch)
        found = torch.stack(list(found.values()), 1) if isinstance(found, dict) else found
        assert not found[2].any()
        assert found[mask].flatten().tolist() == pytest.approx(wanted, rel=2e-7, abs=1e-9)

    wer = tg.WordErrorRate(**options)
    edits, lengths = [textbook.edits(pred, row[0]) for pred, row in counted], [len(row[0]) for _, row in counted]
    check(wer, target[:, 0], [count / max(length, 1) for count, length in zip(edits, lengths, strict=True)])
    assert wer.compute().item() == pytest.approx(sum(edits) / sum(lengths))
    squad = [textbook.squad(*pair) for pair in counted]
    check(tg.SQuADScore(**options), target, [value for both in squad for value in both])
    metric = tg.SQuADScore(output="f1", **options).to(engine.device)
    metric.update(ids, target, **batch)
    assert metric.compute().item() == pytest.approx(sum(f1 for _, f1 in squad) / len(squad))
    for order in (1, 4):
        check(
            tg.RepetitionRate(n_gram=order, **options), None, [textbook.repetition(pred, order) for pred, _ in counted]
        )
