"""The BERTScore class."""

import os
from typing import Any

import torch

from tgmetrics_gpu.functional._bert_score import BertScorer
from tgmetrics_gpu.functional.bert_plot import plot_pair
from tgmetrics_gpu.metrics.text import TextMetric


class BERTScore(TextMetric):
    """Mean BERTScore precision, recall and F1, equal to bert_score's published values.

    Takes the options of `functional.bert_score` but `reduction`, the input options, and those of
    `torchmetrics.Metric`. It keeps sums; with `idf=True` it keeps ids, and embeds them at `compute`.
    """

    plot_lower_bound = None
    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        model_name_or_path: str | os.PathLike[str] | None = None,
        model: Any = None,
        model_tokenizer: Any = None,
        lang: str = "en",
        num_layers: int | None = None,
        idf: Any = False,
        rescale_with_baseline: bool = False,
        baseline_path: str | os.PathLike[str] | None = None,
        batch_size: int = 64,
        max_length: int | None = None,
        model_dtype: torch.dtype | str | None = None,
        verbose: bool = False,
        output: str | None = None,
        **options: Any,
    ) -> None:
        encoder = (model_name_or_path, model, model_tokenizer, lang, num_layers)
        rest = (idf, rescale_with_baseline, baseline_path, batch_size, max_length, model_dtype, verbose)
        super().__init__(BertScorer, encoder + rest, options, output)

    def plot_pair(self, prediction: str, reference: str, ax: Any = None) -> Any:
        """Draw the cosines between two texts' tokens, with the greedy matches marked. Returns the figure and axes."""
        assert isinstance(self.scorer, BertScorer)
        return plot_pair(self.scorer, prediction, reference, self.device, ax)
