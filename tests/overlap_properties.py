"""Seeded comparisons of BLEU's and ROUGE's kernels with the PyTorch path, which other tests hold to the references."""

import random

import torch

import tgmetrics_gpu as tg
from tgmetrics_gpu.functional.evaluate import total

HOME = torch.device("cpu")


def _metric(rng, seed, backend):
    inputs = {
        "pad_id": rng.choice([0, 2, None]),
        "eos_id": rng.choice([None, 2, (2, 3)]),
        "ignore_ids": rng.choice([None, 4]),
        "backend": backend,
    }
    inputs["keep_eos"] = inputs["eos_id"] is not None and rng.random() < 0.5
    if seed % 5 == 0:
        return tg.BLEUScore(n_gram=rng.choice([1, 4, 6]), **inputs)
    keys = rng.sample(["rouge1", "rouge2", "rouge5"], rng.randint(0, 2))
    keys.insert(rng.randint(0, len(keys)), "rougeL")
    accumulate = ["best", "avg", "pooled", "coco"][seed % 5 - 1]
    return tg.ROUGEScore(rouge_keys=keys, accumulate=accumulate, beta=rng.choice([1.0, 1.2]), **inputs)


def _batch(rng, width, rows, slots, masked):
    generator = torch.Generator().manual_seed(rng.randrange(2**32))
    words = torch.tensor([-100, 0, 2, 3, 4, 5, 6, 2**32 + 5])
    odds = torch.tensor([1, 1, 0.5, 0.5, 1, *[width / 2] * 3])
    group, prompt = rng.choice([1, 2]), rng.choice([None, 0, 3])
    shapes = (rows * group, width + (prompt or 0)), (rows, slots, width)
    preds, target = (
        words[torch.multinomial(odds, torch.Size(shape).numel(), True, generator=generator)].view(shape)
        for shape in shapes
    )
    preds[0], target[0, 0] = preds[0].clamp(min=5), target[0, 0].clamp(min=5)  # Both of full length.
    preds[1:2, prompt or 0], target[1:2, -1, 0], target[2:3], preds[3:4] = 2, 2, -100, -100
    batch = {"preds": preds.T.contiguous().T, "target": target[:, 0] if slots == 1 else target}
    if masked:
        shapes = {"pred_mask": preds.shape, "target_mask": batch["target"].shape, "sample_mask": preds.shape[:1]}
        batch |= {name: torch.rand(shape, generator=generator) < 0.9 for name, shape in shapes.items()}
    return batch, {"num_return_sequences": group, "prompt_length": prompt}


def check_overlap(engine, width, seed, rows=6, slots=3, masked=False):
    """Each row's flags and statistics, and the sums that `update` leaves, are the same integers."""
    ours, twin = (_metric(random.Random(seed), seed, backend) for backend in (engine.backend, "torch"))
    batch, options = _batch(random.Random(f"{width} {seed}"), width, rows, slots, masked)
    there = {name: value.to(engine.device) for name, value in batch.items()}
    ours.to(engine.device).update(**there, **options)
    found, wanted = (
        metric.scorer.measure(given.pop("preds"), given.pop("target"), {**given, **options}, HOME)
        for metric, given in ((ours, there), (twin, batch))
    )
    assert found.flags.tolist() == wanted.flags.tolist()
    assert found.statistics.tolist() == wanted.statistics.tolist()
    assert next(iter(ours.metric_state.values())).tolist() == total(wanted.flags, wanted.statistics).tolist()
