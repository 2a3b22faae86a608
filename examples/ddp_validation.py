"""Validation over several ranks, in which each row counts once.

torchrun --standalone --nproc-per-node 2 examples/ddp_validation.py
"""

import os

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import tgmetrics_gpu as tg

PAD, EOS = 0, 1


def validation_set(rows: int = 101) -> TensorDataset:
    """Stands for a model's outputs and their labels: the same ids, but for one in five."""
    generator = torch.Generator().manual_seed(0)
    labels, noise = torch.randint(2, 50, (2, rows, 20), generator=generator)
    outputs = torch.where(torch.rand(labels.shape, generator=generator) < 0.2, noise, labels)
    for ids, filler in ((outputs, PAD), (labels, -100)):
        ids[::2, 14], ids[::2, 15:] = EOS, filler
    return TensorDataset(torch.arange(rows), outputs, labels)


def main() -> None:
    on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
    dist.init_process_group("nccl" if on_gpus else "gloo")

    ids = {"pad_id": PAD, "eos_id": EOS}
    metrics = tg.MetricCollection(
        {
            "bleu": tg.BLEUScore(**ids),
            "cider": tg.CIDErScore(**ids),
            "rougeL": tg.ROUGEScore(rouge_keys="rougeL", output="rougeL_fmeasure", **ids),
        }
    ).to(device)

    data = validation_set()
    for batch in DataLoader(data, batch_size=16, sampler=DistributedSampler(data, shuffle=False)):
        index, outputs, labels = (part.to(device) for part in batch)
        metrics.update(outputs, labels, sample_ids=index)  # The sampler repeats rows to even out the ranks.

    scores = metrics.compute()  # On every rank.
    if dist.get_rank() == 0:
        print({name: score.item() for name, score in scores.items()})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
