"""What the engine knows of a metric's input, whatever its kind."""

from collections.abc import Mapping
from typing import Any

import torch

from tgmetrics_gpu.ops.runtime.backends import backend_name
from tgmetrics_gpu.ops.runtime.rows import Rows


class BaseReader:
    takes: str
    """The kind of input: `text`, `logits` or `embeddings`."""
    likely_unit: str
    """What the options suggest that the rows are made of, for the signature before there is data."""
    tokenizer: Any = None
    needs_references = True
    """False for a metric of the predictions alone. It is read with `target=None`, and ignores any other."""
    scores_empty_references = False
    """Whether a row whose references are all empty is scored, as a silent clip is. Otherwise it is left out."""
    runs_model = False
    """Whether scoring the input is so slow that even a few rows are worth sharing among the ranks."""
    rounding = 0.0
    """How far a model's rounding may move one row's value from batch to batch."""
    revision = 0
    """Like a scorer's, for how this kind of input is read."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend_name(backend)
        self.settings: dict[str, Any] = {}
        """The input options that change the value."""
        self.first_release_settings: dict[str, Any] = {}
        """Any of the metric's settings that the first release described otherwise. Stored keys hash those."""

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Any:
        """Check one batch. The result has a `device`, a `selection` and a `unit`."""
        raise NotImplementedError

    def references(self, batch: Any) -> Rows | None:
        """`[B, R]`: what rows with one sample id must have in common, if that can be told."""
        return None
