"""BERT with relative positions (Huang et al. 2020), which transformers 5 would load as a plain BERT.

This module needs transformers 5, so it is imported only for such a model.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import BertModel


class _RelativeAttention(nn.Module):
    """Adds to each attention score the product of the query, and perhaps the key, with a vector for their distance."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        size, self.heads = config.hidden_size, config.num_attention_heads
        self.farthest = config.max_position_embeddings - 1
        self.with_keys = config.position_embedding_type == "relative_key_query"
        self.query, self.key, self.value = (nn.Linear(size, size) for _ in range(3))
        self.distance_embedding = nn.Embedding(2 * self.farthest + 1, size // self.heads)

    def forward(self, hidden: Tensor, attention_mask: Tensor | None = None, **_: Any) -> tuple[Tensor, None]:
        """`hidden` is `[B, L, D]`. The mask is added to the scores."""
        query, key, value = (
            part(hidden).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (self.query, self.key, self.value)
        )
        position = torch.arange(hidden.shape[1], device=hidden.device)
        distances = self.distance_embedding(position[:, None] - position + self.farthest)
        scores = query @ key.mT + torch.einsum("bhqd,qkd->bhqk", query, distances)
        if self.with_keys:
            scores = scores + torch.einsum("bhkd,qkd->bhqk", key, distances)
        scores = scores * query.shape[3] ** -0.5 + (0 if attention_mask is None else attention_mask)
        return (scores.softmax(3) @ value).transpose(1, 2).flatten(2), None


class _NoPositions(nn.Module):
    def forward(self, positions: Tensor) -> int:
        return 0


class RelativeBert(BertModel):
    _supports_sdpa = False  # So the mask comes as numbers to add.

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.embeddings.position_embeddings = _NoPositions()
        for layer in self.encoder.layer:
            layer.attention.self = _RelativeAttention(config)
