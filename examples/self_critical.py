"""Self-critical sequence training (Rennie et al. 2017) on CIDEr-D, with a frozen table.

Rewards are computed on the ids where they are, so nothing is decoded.

python examples/self_critical.py
"""

import torch
import toy
from torch.utils.data import DataLoader

import tgmetrics_gpu as tg

SAMPLES = 4
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Scoring the EOS keeps a model from gaining by sentences that break off.
ids = {"pad_id": toy.tokenizer.pad_token_id, "eos_id": toy.tokenizer.eos_token_id, "keep_eos": True}

rows = toy.dataset(640, seed=2)
table = tg.NgramTable.fit([row["labels"] for row in rows], **ids)
model = toy.pretrained(toy.encoder_decoder()).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)


def cider(generated: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """`[B, k]` rewards of k sequences a row. Their first column is the decoder's start token."""
    k = len(generated) // len(labels)
    options = {"prompt_length": 1, "num_return_sequences": k, **ids}
    return tg.functional.cider(generated, labels, table=table, reduction="none", **options).view(-1, k)


def validate() -> float:
    batch = toy.collate(toy.dataset(100, seed=1)).to(device)
    generated = model.generate(batch["input_ids"], attention_mask=batch["attention_mask"])
    return cider(generated, batch["labels"]).mean().item()


torch.manual_seed(0)
before = validate()
for batch in DataLoader(rows, batch_size=16, collate_fn=toy.collate):
    batch = batch.to(device)
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
    greedy = model.generate(**inputs)
    samples = model.generate(**inputs, do_sample=True, top_k=0, num_return_sequences=SAMPLES)
    advantages = (cider(samples, batch["labels"]) - cider(greedy, batch["labels"])).flatten()

    repeated = {name: tensor.repeat_interleave(SAMPLES, 0) for name, tensor in inputs.items()}
    logits, written = model(**repeated, decoder_input_ids=samples[:, :-1]).logits, samples[:, 1:]
    surprise = torch.nn.functional.cross_entropy(logits.mT, written, ignore_index=ids["pad_id"], reduction="none")
    (advantages * surprise.sum(1)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()

after = validate()
print(f"CIDEr-D went from {before:.3f} to {after:.3f}")
