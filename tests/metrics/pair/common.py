"""This process's rank, the list of checks, and a small model that holds a metric."""

import functools
import os
from pathlib import Path

import torch
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

import tgmetrics_gpu as tg

RIGHT, WRONG, EMPTY = ([[1, 2]], [[1, 2]]), ([[3, 4]], [[1, 2]]), ([], [])
KINDS = "sums", "sample_ids", "cider"
RANK, FOLDER = int(os.environ.get("PAIR_RANK", 0)), Path(os.environ.get("PAIR_FOLDER", ""))
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def bleu(**options):
    return tg.BLEUScore(n_gram=1, pad_id=0, **options)


class Model(torch.nn.Linear):
    def __init__(self, kind="sums", rows=(), **options):
        super().__init__(2, 2)
        self.kind, self.metric = kind, (tg.CIDErScore if kind == "cider" else bleu)(**options)
        self.metric.persistent(True)
        self.feed(rows)

    def feed(self, rows):
        for row in rows:
            batch = [[1, 2 + row, 9][: 1 + row % 3]], [[1, 2 + row % 2, 20 + row]]
            self.metric.update(*batch, sample_ids=[row] if self.kind == "sample_ids" else None)
        return self

    def score(self):
        return self.metric.compute().item()


@functools.cache
def total(kind, rows=7):
    return Model(kind, range(rows), sync_on_compute=False).score()


def halfway(kind, **options):
    """Rows 0 to 4, in uneven shares."""
    return Model(kind, [[0, 1, 2], [3, 4]][RANK], **options)


def finishes_exactly(model):
    assert model.feed([5 + RANK]).score() == total(model.kind)


def sharded(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
