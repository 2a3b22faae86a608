"""Seeded comparisons of greedy cosine matching with float64, on any back end."""

import pytest
import torch

from tgmetrics_gpu import ScoreWarning
from tgmetrics_gpu.functional import bert_score_from_embeddings


def greedy_in_float64(pred, pred_weights, refs, ref_weights):
    triples = [[0.0] * 3] if not len(pred) else []
    for ref, weights in zip(refs, ref_weights, strict=True):
        if len(pred) and len(ref):
            cosines = torch.cosine_similarity(pred.double()[:, None], ref.double()[None], dim=2)
            p = (cosines.amax(1) * pred_weights).sum() / pred_weights.sum()
            r = (cosines.amax(0) * weights).sum() / weights.sum()
            triples.append([p, r, 2 * p * r / (p + r)])
    return torch.tensor(triples, dtype=torch.float64).amax(0)


def check_shared_references(engine, dtype, length):
    """Two predictions share each pair of references. Masks and weights are integers, and the tensors are slices."""
    generator, baseline = torch.Generator().manual_seed(length), torch.tensor([0.3, -0.1, 0.7], dtype=torch.float64)
    shapes = (6, length + 1), (3, 2, length + 2)
    preds, refs = (torch.randn(*shape, 8, generator=generator).to(dtype)[..., 1:, :] for shape in shapes)
    pred_weights, ref_weights = (torch.randint(4, shape, generator=generator)[..., 1:] for shape in shapes)
    pred_weights[1], ref_weights[1], ref_weights[2, 0], preds[4] = 0, 0, 0, torch.nan
    wanted = torch.zeros(6, 3, dtype=torch.float64)  # Rows 2 and 3 have no reference, and row 4 is left out.
    for row in (0, 1, 5):
        own, others = pred_weights[row] > 0, ref_weights[row // 2] > 0
        kept = [[part[row // 2, slot][others[slot]] for slot in range(2)] for part in (refs, ref_weights)]
        wanted[row] = greedy_in_float64(preds[row][own], pred_weights[row][own], *kept)

    sides = preds.to(engine.device), refs.to(engine.device)
    options = {"num_return_sequences": 2, "sample_mask": [1, 1, 1, 1, 0, 1], "backend": engine.backend}
    for side, weights in (("pred", pred_weights), ("target", ref_weights)):
        options[f"{side}_mask"] = options[f"{side}_weights"] = weights.to(engine.device)
    for given in (None, baseline.tolist()):
        if given:
            wanted[[0, 1, 5]] = (wanted[[0, 1, 5]] - baseline) / (1 - baseline)
        for reduction, values in (("none", wanted), ("corpus", wanted.sum(0) / 3)):
            with pytest.warns(ScoreWarning, match="2 rows"):
                ours = bert_score_from_embeddings(*sides, baseline=given, reduction=reduction, **options)
            torch.testing.assert_close(torch.stack(list(ours.values()), -1).cpu().double(), values, rtol=0, atol=1e-5)


def check_greedy(engine, dtype, length, ref_length, depth, batch=3):
    generator = torch.Generator().manual_seed(length + depth)
    shapes = (batch, length), (batch, 2, ref_length)
    # Opposite means make the best cosines negative, where padding that counted as 0 would win.
    preds, refs = (
        torch.randn(*shape, depth, generator=generator).add_(mean).to(dtype)
        for shape, mean in zip(shapes, (3, -3), strict=True)
    )
    refs[0] *= -1
    masks, weights = ([torch.rand(shape, generator=generator) + 0.1 for shape in shapes] for _ in range(2))
    pred_mask, ref_mask = (mask > 0.3 for mask in masks)
    pred_mask[:, -1], ref_mask[:, 0, -1], pred_mask[2:3], ref_mask[1:2, 1] = True, True, False, False
    preds[~pred_mask], refs[~ref_mask] = torch.nan, torch.inf

    given = {"pred_mask": pred_mask, "target_mask": ref_mask, "pred_weights": weights[0], "target_weights": weights[1]}
    ours = bert_score_from_embeddings(
        *(side.to(engine.device) for side in (preds, refs)),
        **{name: value.to(engine.device) for name, value in given.items()},
        reduction="none",
        backend=engine.backend,
    )
    for row, found in enumerate(torch.stack(list(ours.values()), 1).cpu()):
        kept = [[part[row, slot][ref_mask[row, slot]] for slot in range(2)] for part in (refs, weights[1])]
        wanted = greedy_in_float64(preds[row][pred_mask[row]], weights[0][row][pred_mask[row]], *kept)
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=1e-5)
