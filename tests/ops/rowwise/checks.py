"""Seeded checks of the way from padded ids to statistics, against the textbook or the PyTorch back end."""

import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests import textbook
from tests.helpers import pad, pad_references, plain
from tests.ops.random_rows import make_rows
from tgmetrics_gpu._options import declared
from tgmetrics_gpu.core.evaluate import total
from tgmetrics_gpu.core.scorer import score_rows
from tgmetrics_gpu.inputs import BatchOptions, Options

CPU = torch.device("cpu")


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
        score_rows(
            metric.scorer, metric.scorer.reader.read(given.pop("preds"), given.pop("target"), {**given, **options}, CPU)
        )
        for metric, given in ((ours, there), (twin, batch))
    )
    assert found.flags.tolist() == wanted.flags.tolist()
    assert found.statistics.tolist() == wanted.statistics.tolist()
    assert next(iter(ours.metric_state.values())).tolist() == total(wanted.flags, wanted.statistics).tolist()


IDS = torch.ones(2, 4, dtype=torch.int64)
ODD_BATCHES = [
    {"preds": IDS.float()},
    {"preds": IDS[:1]},
    {"preds": IDS[0]},
    {"preds": IDS[:, :0]},
    {"preds": IDS.repeat(1, 2**15 + 1)},
    {"preds": IDS.to_sparse()},
    {"preds": IDS.tolist()},
    {"target": IDS.to("meta")},
    {"target": IDS[:, None][:, :0]},
    {"target": IDS.repeat(1, 2**15 + 1)},
    {"pred_mask": IDS[:, :3]},
    {"target_mask": IDS.float()},
    {"sample_mask": IDS},
    {"sample_ids": IDS[:, 0]},
    {"prompt_length": -1},
    {"prompt_length": 4},
    {"prompt_length": True},
    {"prompt_length": IDS[:, 0]},
    {"num_return_sequences": 2},
    {"num_return_sequences": True},
    {"options": {}},
    {"options": {"pad_id": 0, "lowercase": True}},
]


def check_odd_batch(engine, change):
    """There is one gate, so every back end gives a batch the same error, or the same sums."""

    def outcome(backend, device, options, **batch):
        metric = tg.BLEUScore(backend=backend, **options).to(device)
        batch = {name: value.to(device) if getattr(value, "is_cpu", False) else value for name, value in batch.items()}
        try:
            metric.update(**batch)
        except (TypeError, ValueError) as error:
            return type(error), str(error).replace("cuda:0", "cpu")
        return metric._state.all_sums(CPU).tolist()

    given = {"options": {"pad_id": 0}, "preds": IDS, "target": IDS} | change
    assert outcome(*engine, **given) == outcome("torch", "cpu", **given)


# For each option of the gate, a value that changes what is counted. A new option must be added here.
OPTION_VALUES = {
    "pad_id": 5,
    "eos_id": 6,
    "keep_eos": True,
    "ignore_ids": 7,
    "ctc_blank_id": 8,
    "tokenize": "char",
    "lowercase": True,
    "normalize": str.upper,
    "answer_after": 6,
    "pred_mask": lambda preds, target: preds != 5,
    "target_mask": lambda preds, target: (target != 7).int(),
    "prompt_length": lambda preds, target: torch.tensor([1, 99], device=preds.device),
    "num_return_sequences": 2,
    "sample_mask": [0, 1],
    "sample_ids": [3, 3],
}


def check_every_option(engine, width, tokenizer=None):
    """No route passes over an option: each one changes the sums, to those of PyTorch on the CPU."""
    assert {*OPTION_VALUES, "tokenizer", "backend"} == declared(Options).keys()
    lower, upper = (tokenizer.encode(word, add_special_tokens=False) if tokenizer else [] for word in (" ab", " AB"))
    rows = [[5, 8, 6, 7, *upper, 2], [7, 5, *lower, 6, 8, 2]], [[5, 7, 6, *lower, 2], [8, 7, 5, *lower, 2]]
    batch = [torch.tensor([row + [0] * (width - len(row)) for row in side]) for side in rows]

    def sums(backend, device, name):
        preds, target = (side.to(device) for side in batch)
        value, is_for_batch = OPTION_VALUES.get(name), name in declared(BatchOptions)
        if name == "answer_after" and tokenizer:
            value = "A"
        given = {name: value(preds, target) if is_for_batch and callable(value) else value} if name else {}
        with_batch = given if is_for_batch else {}
        options = {"pad_id": 0, "eos_id": 2, "tokenizer": tokenizer} | ({} if with_batch else given)
        metric = tg.BLEUScore(n_gram=2, backend=backend, **options).to(device)
        metric.update(preds, target[:1] if name == "num_return_sequences" else target, **with_batch)
        return metric._state.all_sums(CPU).tolist()

    usual = sums("torch", "cpu", None)
    for name in OPTION_VALUES.keys() - (() if tokenizer else ("tokenize", "lowercase", "normalize")):
        assert sums(*engine, name) == sums("torch", "cpu", name) != usual, name


def check_ctc(engine, width, batch):
    """Frames score as their merged ids do. The references keep their repeats, and ids that equal the blank."""
    rng = random.Random(width)
    frames, refs = ([rng.choices([3, 4, 5], k=size) for _ in range(batch)] for size in (width, 12))
    masks = [[rng.random() < 0.7 for _ in row] for row in frames]
    merged = [
        textbook.pack(row, mask, 1, (), (3,), False, False, True)[0] for row, mask in zip(frames, masks, strict=True)
    ]
    preds, target, mask = (torch.tensor(rows, device=engine.device) for rows in (frames, refs, masks))
    options = {"pad_id": None, "backend": engine.backend, "pred_mask": mask, "prompt_length": 1}
    for function in (tg.functional.bleu, tg.functional.rouge):
        found = function(preds, target, ctc_blank_id=3, reduction="none", **options)
        assert plain(found) == plain(function(merged, refs, reduction="none", backend="torch"))


def _with_junk(rows, width, rng):
    """Each row with padding before or inside it, and an EOS after it, as far as `width` has room."""
    for row in rows:
        row = [*row, 2][:width]
        at = rng.choice([0, len(row) // 2])
        yield [*row[:at], *[rng.choice([0, -100])] * min(width - len(row), 2), *row[at:]]


def check_against_textbook(engine, width, vocabulary, rows=6):
    """WER, SQuAD and repetition of padded ids, with two predictions for each row of references and one masked out."""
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
