"""Perplexity under tensor parallelism, from a loss that never gathers the logits. Each row counts once.

torchrun --standalone --nproc-per-node 4 examples/tensor_parallel.py
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, loss_parallel, parallelize_module
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import tgmetrics_gpu as tg


def head_and_rows() -> tuple[torch.nn.Linear, TensorDataset]:
    """Stands for a model's output layer, and each row's index, last hidden states and shifted labels."""
    torch.manual_seed(0)
    labels = torch.randint(50, (21, 12))
    labels[::2, 8:] = -100
    return torch.nn.Linear(16, 50), TensorDataset(torch.arange(21), torch.randn(21, 12, 16), labels)


@torch.no_grad()
def validate(mesh: DeviceMesh) -> tg.Perplexity:
    head, rows = head_and_rows()
    head = parallelize_module(head.to(mesh.device_type), mesh["tp"], ColwiseParallel(use_local_output=False))
    sampler = DistributedSampler(rows, mesh["dp"].size(), mesh["dp"].get_local_rank(), shuffle=False)
    batches = ([part.to(mesh.device_type) for part in batch] for batch in DataLoader(rows, 4, sampler=sampler))

    # The ranks of a tensor-parallel group hold the same rows, so sync over the data-parallel group alone.
    metric = tg.Perplexity(shift=False, process_group=mesh["dp"].get_group())
    for index, hidden, labels in batches:
        with loss_parallel():  # Each rank has the logits of a slice of the vocabulary.
            losses = cross_entropy(head(hidden.flatten(0, 1)), labels.flatten(), reduction="none")
        metric.update_from_log_probs(-losses.full_tensor().view_as(labels), labels, sample_ids=index)
    return metric


if __name__ == "__main__":
    device = "cuda" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu"
    mesh = init_device_mesh(device, (int(os.environ["WORLD_SIZE"]) // 2, 2), mesh_dim_names=("dp", "tp"))
    perplexity = validate(mesh).compute()  # On every rank.
    if dist.get_rank() == 0:
        print(perplexity.item())
    dist.destroy_process_group()
