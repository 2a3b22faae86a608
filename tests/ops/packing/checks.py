"""A seeded comparison of packing with its textbook version, for any back end and device."""

import random

import torch

from tests import textbook
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import BAD_PROMPT_LENGTH
from tgmetrics_gpu.ops.packing.pack import PackRule, RawRows


def check_pack(engine, width, seed, batch=8, merge_repeats=False):
    rng = random.Random(f"{width} {seed}")
    # Specials are dense in short rows and rare in long ones, so that an EOS can fall in any block.
    odds = [1, 2, 1, 1, 1, 1, width / 2 + 1, width / 2 + 1]
    rows = [rng.choices([-100, 0, 1, 2, 3, 66, 4, 5], odds, k=width) for _ in range(batch)]
    rows[0][:2] = [2, 0][:width]
    rule = PackRule(
        rng.choice([(), (2,), (2, 3)]),
        rng.choice([(), (0,), (0, 1, 2)]),
        rng.random() < 0.5,
        rng.random() < 0.5,
        late_flag=1,
        merge_repeats=merge_repeats,
    )
    ragged, masked, skipped = seed & 1, seed & 2, seed & 4
    if ragged:
        rows[1:] = [row[: rng.randint(0, width)] for row in rows[1:]]
    masks = [[rng.random() < 0.8 for _ in row] if masked else None for row in rows]
    if masked and merge_repeats:
        masks[0][width // 8 : -1] = [False] * len(masks[0][width // 8 : -1])  # Whole blocks between two neighbours.
    skips = [rng.randint(0, width // 2) * bool(skipped) for _ in rows]

    def tensor(parts, dtype):
        flat = torch.tensor([value for part in parts for value in part], dtype=dtype, device=engine.device)
        flat = flat.repeat_interleave(2)[::2]
        return flat if ragged else flat.view(batch // 2, 2, width).transpose(0, 2).contiguous().transpose(0, 2)

    raw = RawRows(
        tensor(rows, rng.choice([torch.int8, torch.int32, torch.int64])),
        (batch // 2, 2),
        width,
        tensor(masks, rng.choice([torch.bool, torch.int64])) if masked else None,
        torch.tensor(skips, device=engine.device) if skipped else None,
        torch.tensor([0, *map(len, rows)], device=engine.device).cumsum(0) if ragged else None,
        rule=rule,
    )
    packed, flags = ops.pack_rows(engine.backend, raw, 1)
    settings = rule.eos, rule.drop, rule.keep_eos, rule.leading_eos_ends, merge_repeats
    wanted = [textbook.pack(*row, *settings) for row in zip(rows, masks, skips, strict=True)]
    assert packed.lengths.flatten().tolist() == [len(tokens) for tokens, _ in wanted]
    assert packed.compact().tokens.tolist() == [token for tokens, _ in wanted for token in tokens]
    assert (flags & 1).flatten().tolist() == [late for _, late in wanted]
    past_the_end = [skip > len(row) for skip, row in zip(skips, rows, strict=True)]
    assert (flags >> BAD_PROMPT_LENGTH).flatten().tolist() == past_the_end
