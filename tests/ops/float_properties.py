"""Seeded comparisons of the floating-point primitives with float64, on any back end."""

import re

import pytest
import torch

from tgmetrics_gpu import Perplexity, ScoreError, ScoreWarning, ops
from tgmetrics_gpu.functional import bert_score_from_embeddings
from tgmetrics_gpu.ops.loss.hidden import OutputLayer
from tgmetrics_gpu.ops.runtime.probes import copy_to


def check_losses(engine, dtype, vocabulary, layout="plain", length=4):
    generator = torch.Generator().manual_seed(vocabulary)
    logits = (8 * torch.randn(2, length, vocabulary, generator=generator) - 60).to(dtype)
    target = torch.randint(vocabulary, (2, length), generator=generator)
    target[0, :2] = torch.tensor([0, vocabulary - 1])
    logits[0, 1, : vocabulary - 1 : 2] = logits[0, 0, vocabulary // 2 + 1 :] = -torch.inf
    wanted = -logits.double().log_softmax(2).gather(2, target.unsqueeze(2)).squeeze(2)
    target[1, :3], logits[1, :3], wanted[1, :3] = torch.tensor([-100, vocabulary, 2**40]), torch.nan, 0

    logits = logits.to(engine.device)
    if layout == "sliced":
        logits = torch.nn.functional.pad(logits, (1, 2, 1, 0), value=torch.nan)[:, 1:, 1:-2]
    elif layout == "transposed":
        logits = logits.permute(2, 1, 0).contiguous().permute(2, 1, 0)
    before = logits.clone()
    losses = ops.token_losses(engine.backend, logits, target.to(engine.device))
    torch.testing.assert_close(losses.cpu().double(), wanted, rtol=0, atol=1e-4)
    torch.testing.assert_close(logits, before, rtol=0, atol=0, equal_nan=True)


def check_odd_logits(engine, dtype):
    inf, nan, lowest = torch.inf, torch.nan, torch.finfo(dtype).min
    rows = [[0, -inf, 0], [-inf, 0, 0], [0, nan, 0], [0, 0, inf], [-inf] * 3, [lowest] * 3, [1, lowest, 1]]
    logits = torch.tensor([rows], dtype=dtype, device=engine.device)
    losses = ops.token_losses(engine.backend, logits, torch.zeros(1, 7, dtype=torch.int64, device=engine.device))
    wanted = torch.tensor([[2, inf, nan, nan, nan, 3, 2]]).log()
    torch.testing.assert_close(losses.cpu(), wanted, equal_nan=True)


def hidden_batch(dtypes, tokens, vocabulary, size):
    """As in GPT-2, a few dimensions are far larger than the rest, and so are the logits that they make."""
    generator = torch.Generator().manual_seed(size)
    hidden, weight = (torch.randn(shape, generator=generator) for shape in [(2, tokens // 2, size), (vocabulary, size)])
    weight *= 3 / size**0.5
    hidden[..., 1::256], weight[:, 1::256] = (
        hidden[..., 1::256] + 150 * min(256 / size, 1),
        weight[:, 1::256] / 30 - 0.5,
    )
    bias = torch.randn(vocabulary, generator=generator)
    target = torch.randint(vocabulary, (2, tokens // 2), generator=generator)
    target[0, :2] = torch.tensor([0, vocabulary - 1])
    return hidden.to(dtypes[0]), target, weight.to(dtypes[1]), bias.to(dtypes[1])


def check_hidden_losses(engine, dtypes, tokens, vocabulary, size, softcaps=(None, 30.0)):
    """Without a softcap there is no bias or scale either. The hidden states are a slice of a larger tensor."""
    hidden, target, weight, bias = hidden_batch(dtypes, tokens, vocabulary, size)
    for softcap in softcaps:
        logits, layer = hidden.double() @ weight.double().T, OutputLayer(weight, None, None, None)
        if softcap:
            logits = softcap * ((logits + bias.double()) * 0.25 / softcap).tanh()
            layer = OutputLayer(weight, bias, 0.25, softcap)
        wanted = -logits.log_softmax(2).gather(2, target.unsqueeze(2)).squeeze(2)
        states, labels = hidden.clone(), target.clone()
        labels[1, :3], states[1, :3], wanted[1, :3] = torch.tensor([-1, vocabulary, 2**40]), torch.nan, 0
        states = torch.nn.functional.pad(states.to(engine.device), (0, 0, 8, 1), value=torch.nan)[:, 8:-1]
        losses = ops.hidden_losses(engine.backend, states, *copy_to(engine.device, (labels, layer)))
        torch.testing.assert_close(losses.cpu().double(), wanted, rtol=0, atol=1e-4)


def check_odd_hidden_states(engine, dtype, vocabulary):
    """The bias bans all but the last two entries, so whole slices of the vocabulary have no finite logit."""
    inf, nan = torch.inf, torch.nan
    hidden = torch.tensor([[0, 0, 1, nan, inf, -inf]], dtype=dtype).unsqueeze(2).expand(-1, -1, 8)
    weight, bias = torch.ones(vocabulary, 8, dtype=dtype), torch.full((vocabulary,), -inf)
    bias[-2:] = torch.tensor([3.0, 1.0]).log()
    target = torch.tensor([[vocabulary - 1, 0, vocabulary - 2, *[vocabulary - 1] * 3]])
    batch = copy_to(engine.device, (hidden, target, OutputLayer(weight, bias, None, None)))
    wanted = torch.tensor([[4, inf, 4 / 3, nan, nan, nan]]).log()
    torch.testing.assert_close(ops.hidden_losses(engine.backend, *batch).cpu(), wanted, equal_nan=True)
    assert ops.hidden_losses(engine.backend, *batch[:2], batch[2]._replace(softcap=5.0))[0, 3].isnan()


def rows_of_probabilities(engine, preds, labels, **options):
    """How many rows `compute` refuses. An update, a call and kept rows must agree, and with none give the value."""
    wanted = torch.nn.functional.cross_entropy(preds.double().flatten(0, -2), labels.flatten()).exp().item()
    batch, counts = (preds.to(engine.device), labels.to(engine.device)), set()
    for step, ids in ((Perplexity.update, None), (Perplexity.forward, None), (Perplexity.update, range(len(labels)))):
        metric = Perplexity(shift=False, backend=engine.backend)
        step(metric, *batch, sample_ids=ids and list(ids), **options)
        try:
            assert metric.compute().item() == pytest.approx(wanted, rel=1e-5)
            counts.add(0)
        except ScoreError as error:
            counts.add(int(re.match(r"(\d+) rows? had logits that are probabilities", str(error))[1]))
    (count,) = counts
    return count


def check_probabilities(engine, dtype, vocabulary):
    generator = torch.Generator().manual_seed(vocabulary)
    logits = torch.randn(2, 3, vocabulary, generator=generator)
    labels = torch.randint(vocabulary, (2, 3), generator=generator)
    labels[0, 0] = -100
    for preds in (logits.to(dtype).softmax(2), (9 * logits).softmax(2).to(dtype).mT.contiguous().mT):
        preds[0, 0] = -1  # It does not count.
        assert rows_of_probabilities(engine, preds, labels) == 2
    assert rows_of_probabilities(engine, preds.float().flatten(0, 1), labels.flatten()) == 5


def check_ordinary_logits(engine, dtype, vocabulary):
    generator = torch.Generator().manual_seed(vocabulary)
    logits = torch.randn(2, vocabulary, generator=generator)
    one_hot = torch.eye(2, vocabulary)
    rows = [
        *(logits, 0 * logits, logits.log_softmax(1), one_hot.log().flip(0).clamp(min=-50), 10 * one_hot),
        0.02 * logits,  # An untrained model
        torch.rand(2, vocabulary, generator=generator) + 0.1,
        one_hot.flip(0) * -0.25 + one_hot * 0.75 + torch.eye(vocabulary)[-1] * 0.5,  # The sum is 1.
        torch.zeros(vocabulary).index_fill(0, torch.tensor(2), -torch.inf) + one_hot,
    ]
    labels = torch.tensor([0, 1]).expand(len(rows), 2)
    assert rows_of_probabilities(engine, torch.stack(rows).to(dtype), labels) == 0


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
