"""Seeded comparisons of the loss primitives with float64, on any back end."""

import re

import pytest
import torch

from tgmetrics_gpu import Perplexity, ScoreError, ops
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
