"""The perplexity of a text that is longer than the model's context, one window's logits at a time.

python examples/perplexity_sliding_window.py FILE [MODEL]
"""

import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tgmetrics_gpu as tg


@torch.no_grad()
def sliding_perplexity(model: Any, ids: torch.Tensor, window: int, stride: int) -> float:
    """Every token but the first is scored once. With `stride` below `window`, each has context."""
    metric = tg.Perplexity(shift=True)
    done = 0
    for start in range(0, len(ids), stride):
        inputs = ids[None, start : start + window]
        labels = inputs.clone()
        labels[:, : done - start] = -100  # Context, which an earlier window has scored.
        metric.update(model(inputs).logits, labels)
        done = start + window
        if done >= len(ids):
            break
    return metric.compute().item()


if __name__ == "__main__":
    name = sys.argv[2] if len(sys.argv) > 2 else "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(name).to("cuda" if torch.cuda.is_available() else "cpu")
    text = Path(sys.argv[1]).read_text(encoding="utf-8")
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids[0]
    print(sliding_perplexity(model, ids.to(model.device), window=1024, stride=512))
