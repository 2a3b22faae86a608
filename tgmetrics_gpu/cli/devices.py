"""The device of a command, and under torchrun its process group."""

import contextlib
import datetime
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist

from tgmetrics_gpu._devices import working_device
from tgmetrics_gpu.cli.console import UsageError, print_message
from tgmetrics_gpu.ops.runtime.backends import backend_name, load_backend
from tgmetrics_gpu.sweep.ranks import if_slow

# How long a rank waits for the others. A long timeout is safe, because torchrun notices a dead rank at once.
_TIMEOUT = datetime.timedelta(hours=12)
# How long a rank waits for the others to start. It is short, because a launcher starts them together.
_START_TIMEOUT = datetime.timedelta(minutes=10)
_ALONE = "If only this rank runs the command, pass --no-distributed."


def open_device(name: str | None) -> torch.device:
    """Resolve the device, with its index. Raises UsageError unless it works with the chosen back end."""
    try:
        device = working_device(name, "--device {}")
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        if (backend := backend_name(None)) != "auto":
            load_backend(backend, device)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{error} The back end was chosen by TGMETRICS_BACKEND.") from None
    return device


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def rank_device(name: str | None, gpus: int) -> str:
    """The device of this rank, which sees this many GPUs. NCCL cannot put two ranks on one GPU."""
    name = name or ("cuda" if gpus else "cpu")
    # torchrun shows every rank all the GPUs. Slurm may show each task only its own.
    has_own_gpu = gpus == 1 and "TORCHELASTIC_RUN_ID" not in os.environ
    local_ranks = 1 if has_own_gpu else int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if name.startswith("cuda:") and local_ranks > 1:
        raise UsageError(f"--device {name} would put every rank on one GPU. Pass --device cuda.")
    if name != "cuda" or not gpus:
        return name
    if local_ranks > gpus:
        raise UsageError(f"This node has {local_ranks} ranks but {gpus} GPUs. Give torchrun --nproc-per-node {gpus}.")
    return f"cuda:{int(os.environ.get('LOCAL_RANK', os.environ.get('SLURM_LOCALID', 0))) % gpus}"


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """gloo and NCCL write to standard output, which must hold nothing but the results."""
    print(end="", flush=True)
    saved_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved_stdout, 1)
        os.close(saved_stdout)


def _meet() -> tuple[dist.Store, int, int]:
    """Wait until every rank has started this command. Returns a store for their group, the rank and their number."""
    variables = ", ".join(f"{name}={os.environ.get(name)}" for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))
    try:
        with if_slow(lambda: print_message("score", f"Waiting for the other ranks, since {variables}. {_ALONE}")):
            store, rank, world_size = next(dist.rendezvous("env://", timeout=_START_TIMEOUT))
            # The launcher's store may be in use by a training job, or have served an earlier run of this command.
            prefix = f"tgmetrics/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
            store = dist.PrefixStore(f"{prefix}/{store.add(f'{prefix}/runs/{rank}', 1)}", store)
            store.set(f"started/{rank}", "")
            store.wait([f"started/{other}" for other in range(world_size)], _START_TIMEOUT)
    except (RuntimeError, ValueError, TimeoutError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise UsageError(f"The other ranks of {variables} cannot be reached ({reason}). {_ALONE}") from None
    return store, rank, world_size


@contextlib.contextmanager
def process_group(device_name: str | None, distributed: bool) -> Iterator[torch.device]:
    """This process's device, with the process group set up if it is one of several."""
    under_torchrun = {"RANK", "MASTER_ADDR"} <= os.environ.keys() and os.environ.get("WORLD_SIZE", "1") != "1"
    if not (distributed and under_torchrun) or dist.is_initialized():
        yield open_device(device_name)
        return
    device = open_device(rank_device(device_name, torch.cuda.device_count()))
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device)
    with _output_to_stderr():
        store, rank, world_size = _meet()
        backend, device_id = ("nccl", device) if on_gpu else ("gloo", None)
        dist.init_process_group(
            backend, timeout=_TIMEOUT, world_size=world_size, rank=rank, store=store, device_id=device_id
        )
        dist.barrier()
    yield device
    # torchrun kills all ranks once one exits with a status other than 0, so they wait for rank 0 to print.
    dist.barrier()
    dist.destroy_process_group()
