"""Minimum Bayes risk decoding: of many samples, keep the one most like the others.

The samples are scored where they are, as the ids that `generate` returns.

python examples/mbr.py
"""

import torch
import toy

import tgmetrics_gpu as tg

SAMPLES = 32
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
model = toy.pretrained(toy.encoder_decoder()).to(device)
batch = toy.collate(toy.dataset(20, seed=1)).to(device)
inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
torch.manual_seed(0)

chrf = tg.CHRFScore(tokenizer=toy.tokenizer)
samples = model.generate(**inputs, do_sample=True, num_return_sequences=SAMPLES).unflatten(0, (-1, SAMPLES))
scores = tg.functional.pairwise(chrf, samples, prompt_length=1)  # The first column is the decoder's start token.
best = scores.mean(-1).argmax(-1)
chosen = samples[torch.arange(len(samples)), best]

sampled, reranked = (chrf(ids, batch["labels"], prompt_length=1).item() for ids in (samples[:, 0], chosen))
self_bleu = tg.functional.self_bleu(samples, tokenizer=toy.tokenizer, prompt_length=1).mean()
print(f"chrF is {sampled:.3f} for one sample, and {reranked:.3f} for the best of {SAMPLES}")
print(f"The samples' self-BLEU is {self_bleu:.3f}")
