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
    """The unit, such as `ids` or `words`, that the options suggest. The signature shows it until there is data."""
    tokenizer: Any = None
    needs_references = True
    """False for a metric of the predictions alone. It is read with `target=None`, and ignores any other."""
    scores_empty_references = False
    """Whether a row whose references are all empty is scored, as error rates score silence, or is left out."""
    runs_model = False
    """Whether scoring runs a model. That is slow, so a sweep spreads even a few rows over the ranks."""
    rounding = 0.0
    """How far a model's rounding may move one row's value from batch to batch."""
    revision = 0
    """It rises when a release corrects how this kind of input is read. See `Scorer.revision`."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend_name(backend)
        self.settings: dict[str, Any] = {}
        """The input options that change the value."""
        self.first_release_settings: dict[str, Any] = {}
        """The metric's settings as the first release described them, where that differs. Stored keys hash these."""

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Any:
        """Check one batch. The result has a `device`, a `selection` and a `unit`."""
        raise NotImplementedError

    def references(self, batch: Any) -> Rows | None:
        """The `[B, R]` references, to check that rows with one sample id share them. None if there is no such check."""
        return None
