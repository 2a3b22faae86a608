"""Setting up the process group under torchrun."""

import contextlib
import datetime
import os
import sys
from collections.abc import Iterator

import torch
import torch.distributed as dist

from tgmetrics_gpu.cli.console import UsageError
from tgmetrics_gpu.cli.devices import open_device

# How long a rank waits for the others. A long timeout is safe, because torchrun notices a dead rank at once.
_TIMEOUT = datetime.timedelta(hours=12)


def _under_torchrun() -> bool:
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and os.environ.get("WORLD_SIZE", "1") != "1"


def rank_device(name: str | None, gpus: int) -> str:
    """The device of this rank, on a node with this many GPUs. NCCL cannot put two ranks on one GPU."""
    name = name or ("cuda" if gpus else "cpu")
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if name.startswith("cuda:") and local_ranks > 1:
        raise UsageError(f"--device {name} would put every rank on one GPU. Pass --device cuda.")
    if name != "cuda" or not gpus:
        return name
    if local_ranks > gpus:
        raise UsageError(
            f"This node has {local_ranks} ranks but {gpus} GPUs. Pass --nproc-per-node {gpus} to torchrun."
        )
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}"


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """gloo and NCCL write to standard output, which must hold nothing but the results."""
    sys.stdout.flush()
    saved_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved_stdout, 1)
        os.close(saved_stdout)


@contextlib.contextmanager
def process_group(device_name: str | None) -> Iterator[torch.device]:
    """This process's device, with the process group set up if it is one of several."""
    if not _under_torchrun() or dist.is_initialized():
        yield open_device(device_name)
        return
    device = open_device(rank_device(device_name, torch.cuda.device_count()))
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    with _output_to_stderr():
        dist.init_process_group("nccl" if on_gpu else "gloo", timeout=_TIMEOUT, device_id=device if on_gpu else None)
        dist.barrier()
    yield device
    # torchrun kills all ranks once one exits with a status other than 0, so they wait for rank 0 to print.
    dist.barrier()
    dist.destroy_process_group()
