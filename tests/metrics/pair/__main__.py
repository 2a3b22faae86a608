"""Run every check as the rank in `PAIR_RANK`, with files in `PAIR_FOLDER`."""

import contextlib
import datetime
import warnings

import pytest
import torch
import torch.distributed as dist

import tgmetrics_gpu as tg
from tests.metrics.pair import checkpoints, collectives, dtensors  # noqa: F401  Importing them lists their checks.
from tests.metrics.pair.common import CHECKS, FOLDER, RANK

if __name__ == "__main__":
    torch.set_num_threads(1)
    for category in (tg.ScoreWarning, tg.BackendWarning):
        warnings.simplefilter("error", category)
    limit = datetime.timedelta(seconds=240)
    dist.init_process_group("gloo", init_method=f"file://{FOLDER}/store", rank=RANK, world_size=2, timeout=limit)
    for each in CHECKS:
        with contextlib.suppress(pytest.skip.Exception):
            each()
    dist.barrier()
    dist.destroy_process_group()
