"""The calls that users make most, each with the most launches and PyTorch operations that it may take on a GPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tgmetrics_gpu as tg
from benchmarks import corpora

META = torch.device("meta")


class Route(NamedTuple):
    metric: type
    function: Callable
    options: Callable[[], dict[str, Any]]
    shape: tuple[int, int]
    budget: tuple[int, int]
    """For an `update`, and for a call of the metric or of its function."""

    def batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.empty(self.shape, dtype=torch.int64, device=META)
        return (torch.empty(*self.shape, 50_257, device=META) if self.metric is tg.Perplexity else ids), ids


@functools.cache
def _with_tokenizer(family: str) -> dict[str, Any]:
    """Its longest token has 128 bytes, as GPT-2's does."""
    tokenizer = corpora.train_tokenizer(family, corpora.made_up_text(50)[0], 400)
    tokenizer.add_tokens(["=" * (128 - (family == "wordpiece"))])  # WordPiece puts a space before it.
    return {"tokenizer": tokenizer, "pad_id": 0, "eos_id": 2}


def _bare() -> dict[str, Any]:
    return {"pad_id": 0, "eos_id": 2}


def _ctc() -> dict[str, Any]:
    return {"pad_id": 0, "ctc_blank_id": 0}


ROUTES = {}
for name, *calls in (("BLEU", tg.BLEUScore, tg.functional.bleu), ("ROUGE", tg.ROUGEScore, tg.functional.rouge)):
    ROUTES[f"{name} on ids, 32x128"] = Route(*calls, _bare, (32, 128), (1, 3))
    ROUTES[f"{name} on ids, 256x1024"] = Route(*calls, _bare, (256, 1024), (5, 7))
    ROUTES[f"{name} on CTC frames, 32x128"] = Route(*calls, _ctc, (32, 128), (1, 3))
    for family in corpora.FAMILIES:
        options = functools.partial(_with_tokenizer, family)
        ROUTES[f"{name} with a {family} tokenizer, 32x128"] = Route(*calls, options, (32, 128), (6, 7))
ROUTES["Perplexity, 32x128"] = Route(
    tg.Perplexity, tg.functional.perplexity, lambda: {"shift": True}, (32, 128), (4, 6)
)
