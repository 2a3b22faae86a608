"""Perplexity from each label's log-probability."""

import math
from collections import UserList
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need


def from_log_probs(*batch, backend=None, ignore_index=-100, **options):
    metric = tg.Perplexity(shift=True, backend=backend, ignore_index=ignore_index)
    metric.update_from_log_probs(*batch, **options)
    return metric.compute().item()


@pytest.fixture
def batch(engine):
    """Logits and labels of a causal model, and the log-probabilities of all labels but the first."""
    generator = torch.Generator().manual_seed(0)
    logits, labels = torch.randn(5, 9, 30, generator=generator), torch.randint(-8, 30, (5, 9), generator=generator)
    labels = labels.masked_fill(labels < 0, -100)
    log_probs = logits[:, :-1].log_softmax(2).gather(2, labels[:, 1:, None].clamp(min=0))[..., 0]
    return [part.to(engine.device) for part in (logits, labels, log_probs)]


@pytest.mark.interpreted
def test_it_equals_perplexity_from_logits(batch, engine):
    logits, labels, log_probs = batch
    wanted = tg.functional.perplexity(logits, labels, shift=True, backend=engine.backend).item()
    target, counts = labels[:, 1:], labels[:, 1:] != -100
    losses = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), target.flatten(), reduction="none")
    ways = [
        ((log_probs, target), {}),
        ((log_probs,), {"mask": counts}),
        ((log_probs.masked_fill(~counts, torch.nan), target), {}),
        ((log_probs.masked_fill(~counts, 7),), {"mask": counts.float()}),
        ((log_probs.double().mT.contiguous().mT.requires_grad_(), target.int()), {}),
        ((-losses, target.flatten()), {}),
        ((log_probs[counts],), {}),
        ((log_probs[counts].tolist(),), {}),
        (([row[keep] for row, keep in zip(log_probs, counts, strict=True)],), {}),
        ((log_probs.tolist(), target.tolist()), {}),
        ((log_probs.tolist(),), {"mask": counts}),
        ((log_probs.cpu().numpy(), target.cpu().numpy()), {}),
    ]
    for arguments, options in ways:
        with torch.device(engine.device):
            assert from_log_probs(*arguments, backend=engine.backend, **options) == pytest.approx(wanted, rel=1e-6)


def test_rows_are_selected_and_mix_with_logits(batch, engine):
    logits, labels, log_probs = batch
    metric = tg.Perplexity(shift=True, backend=engine.backend)
    metric.update(logits[:2], labels[:2], sample_ids=[0, 1])
    metric.update_from_log_probs(log_probs[1:], labels[1:, 1:], sample_ids=[1, 2, 3, 4], sample_mask=[1, 1, 1, 0])
    wanted = tg.functional.perplexity(logits[:4], labels[:4], shift=True)
    assert metric.compute().item() == pytest.approx(wanted.item(), rel=1e-6)


def test_half_precision_is_summed_exactly():
    assert from_log_probs(torch.full((300, 400), -1.5, dtype=torch.bfloat16)) == pytest.approx(math.exp(1.5))


def test_an_ignore_index_of_0_needs_a_target():
    assert from_log_probs([[-1.0, -3.0]], ignore_index=0) == pytest.approx(math.exp(2))
    assert from_log_probs([[-1.0, -3.0]], [[5, 0]], ignore_index=0) == pytest.approx(math.exp(1))


def test_lists_as_inference_engines_give_them():
    half, quarter = math.log(0.5), math.log(0.25)
    entry = SimpleNamespace
    rows = [
        ([[None, {7: entry(logprob=half)}], [None, {8: entry(logprob=quarter)}], []],),
        ([[None, {3: entry(logprob=-0.1), 7: entry(logprob=half)}, {8: entry(logprob=quarter)}]], [[1, 7, 8]]),
        ([[{"7": {"logprob": half, "rank": 2}, "3": {"logprob": -0.1}}], [{"8": quarter}]], [[7], [8]]),
        ([[{"token": "a", "logprob": half}, {"token": "b", "logprob": quarter}]],),
        ([None, {7: entry(logprob=half)}, quarter],),
        ([[{"token": "a", "logprob": None}, entry(logprob=half), quarter]],),
        # vLLM's FlatLogprobs is a sequence that is no list, and has an empty dict for a prompt's first token.
        ([UserList([{}, {7: entry(logprob=half)}]), UserList([{}, {8: entry(logprob=quarter)}])],),
        (UserList([{}, {3: entry(logprob=-0.1), 7: entry(logprob=half)}, {8: entry(logprob=quarter)}]), [1, 7, 8]),
        ([np.array([half]), (quarter,)],),
        (need("pandas").Series([[half], [None, quarter]]),),
    ]
    for arguments in rows:
        assert from_log_probs(*arguments) == pytest.approx(math.sqrt(8))


def test_rounding_above_0_counts_as_0_and_an_impossible_label_is_infinite(engine):
    with torch.device(engine.device):
        assert from_log_probs(torch.tensor([[1e-6, -2.0]]), backend=engine.backend) == pytest.approx(math.e)
        assert from_log_probs(torch.tensor([[-math.inf, -2.0]]), backend=engine.backend) == math.inf


@pytest.mark.parametrize("stand_in", [-9999.0, -1e4, -65504.0, -99999.0, -1e30])
def test_a_stand_in_for_minus_infinity_is_infinite(engine, stand_in):
    row = [-1.0] * 4999 + [stand_in]
    with torch.device(engine.device):
        for log_probs in ([row], torch.tensor([row], dtype=torch.bfloat16)):
            assert from_log_probs(log_probs, backend=engine.backend) == math.inf
        assert from_log_probs([[*row[:-1], -5001.0]], backend=engine.backend) == pytest.approx(math.exp(2))


@pytest.mark.parametrize("ids", [None, [0, 1]])
@pytest.mark.parametrize(
    ("value", "label", "message"),
    [
        (0.7, 1, "1 row had a log-probability above 0. If those are losses, negate them"),
        (math.inf, 1, "above 0"),
        (math.nan, 1, "log-probabilities were NaN"),
        (-1.0, -1, "not `ignore_index`"),
    ],
)
@pytest.mark.interpreted
def test_bad_values_raise_from_compute(engine, value, label, message, ids):
    metric = tg.Perplexity(shift=False, backend=engine.backend)
    with torch.device(engine.device):
        metric.update_from_log_probs(torch.tensor([[-1.0], [value]]), [[1], [label]], sample_ids=ids)
    with pytest.raises(tg.ScoreError, match=message):
        metric.compute()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((torch.zeros(2, 3), torch.zeros(2, 4).long()), {}, r"pass `target\[..., 1:\]`"),
        ((torch.zeros(2, 3),), {"mask": torch.ones(2, 4).bool()}, r"pass `mask\[..., 1:\]`"),
        ((torch.zeros(2, 3), torch.ones(2, 3).bool()), {}, "Pass a mask as `mask=`"),
        ((torch.zeros(2, 3, 9),), {}, "pass them to `update`"),
        ((torch.zeros(3, 9), torch.zeros(3).long()), {}, "pass them to `update`"),
        ((torch.tensor(-2.0),), {}, "one for each token"),
        ((torch.zeros(2, 3).long(),), {}, "floats"),
        ((torch.zeros(2, 3),), {"attention_mask": None}, "Unknown option `attention_mask`"),
        (([[-1.0], [-1.0, -2.0]], [[1], [2]]), {}, "Row 1 of `target` must have 2 tokens"),
        (([[-1.0], [-1.0]], [[1]]), {}, "the 2 rows"),
        (([[-1.0], None],), {}, "Row 1 of `log_probs`"),
        (([["-1.0"]],), {}, "a number for each token"),
        (([[[-1.0, -2.0]]],), {}, "a number for each token"),
        (([[{1: -1.0, 2: -2.0}]],), {}, "Pass the token ids as `target`"),
        (([[{1: -1.0}]], [[2]]), {}, "lacks its label, 2"),
    ],
)
def test_a_bad_batch_is_refused_and_loses_nothing(arguments, options, message):
    metric = tg.Perplexity(shift=False)
    metric.update_from_log_probs([[-1.0]])
    with pytest.raises((TypeError, ValueError), match=message):
        metric.update_from_log_probs(*arguments, **options)
    metric.update_from_log_probs([])
    assert metric.compute().item() == pytest.approx(math.e)


@pytest.mark.interpreted
def test_a_mask_in_the_place_of_the_target_is_refused(engine):
    log_probs, ids = -torch.ones(3, 4, device=engine.device), [[1, 1, 0, 0], [1, 2, 0, 0], [1, 0, -100, -100]]
    assert from_log_probs(log_probs, ids, backend=engine.backend) == pytest.approx(math.e)
    with pytest.raises(tg.ScoreError, match="^3 rows of `target` held only 0 and 1"):
        from_log_probs(log_probs, [[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]], backend=engine.backend)


def test_log_probs_passed_as_logits_are_pointed_to_the_right_call():
    with pytest.raises(ValueError, match="update_from_log_probs"):
        tg.Perplexity(shift=True).update(torch.zeros(2, 3), torch.zeros(2, 3).long())
