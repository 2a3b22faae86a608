"""A plain DDP loop that logs perplexity at every step, and validates by BLEU after each epoch.

torchrun --standalone --nproc-per-node 2 examples/ddp_training.py
"""

import os

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import tgmetrics_gpu as tg

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
if on_gpus:
    torch.cuda.set_device(device)
if not dist.is_initialized():
    dist.init_process_group("nccl" if on_gpus else "gloo")


def loader(rows: list[dict], shuffle: bool) -> DataLoader:
    return DataLoader(rows, batch_size=8, sampler=DistributedSampler(rows, shuffle=shuffle), collate_fn=toy.collate)


def log(**values: float) -> None:
    if dist.get_rank() == 0:
        print(values)


training, validation = loader(toy.dataset(320), shuffle=True), loader(toy.dataset(21, seed=1), shuffle=False)
model = toy.encoder_decoder().to(device)
parallel = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
perplexity, bleu = tg.Perplexity(shift=False), tg.BLEUScore(tokenizer=toy.tokenizer)

for epoch in range(3):
    training.sampler.set_epoch(epoch)
    model.train()
    for step, batch in enumerate(training):
        batch = batch.to(device)
        output = parallel(batch["input_ids"], batch["attention_mask"], labels=batch["labels"])
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        # This rank's value for this batch. No rank waits for another.
        log(step=step, loss=output.loss.item(), perplexity=perplexity(output.logits, batch["labels"]).item())

    model.eval()
    for batch in validation:
        batch = batch.to(device)
        generated = model.generate(batch["input_ids"], attention_mask=batch["attention_mask"])
        bleu.update(generated, batch["labels"], sample_ids=batch["index"])  # The sampler repeats rows.

    # Over all batches and ranks, so every rank calls these.
    scores = {"perplexity": perplexity.compute().item(), "bleu": bleu.compute().item()}
    log(epoch=epoch, **scores)
    perplexity.reset()
    bleu.reset()

dist.destroy_process_group()
