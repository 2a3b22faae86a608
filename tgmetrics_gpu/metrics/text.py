"""The classes that compare predictions with references, token by token."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu.functional._bleu import BleuScorer
from tgmetrics_gpu.functional._chrf import ChrfScorer
from tgmetrics_gpu.functional._cider import CiderScorer
from tgmetrics_gpu.functional._meteor import MeteorScorer
from tgmetrics_gpu.functional._nist import NistScorer
from tgmetrics_gpu.functional._q_score import QScorer
from tgmetrics_gpu.functional._rouge import DEFAULT_KEYS, RougeScorer
from tgmetrics_gpu.functional.scorer import Scorer
from tgmetrics_gpu.functional.table import NgramTable
from tgmetrics_gpu.inputs import InputOptions, SampleOptions
from tgmetrics_gpu.inputs.sharing import sharing
from tgmetrics_gpu.metrics.base import METRIC_OPTIONS, ScoreMetric
from tgmetrics_gpu.metrics.collection import memo_of


class TextMetric(ScoreMetric):
    def __init__(
        self,
        scorer: Callable[..., Scorer],
        settings: tuple,
        options: dict[str, Any],
        output: str | None = None,
    ) -> None:
        for name in options.keys() & SampleOptions.__annotations__:
            raise TypeError(f"`{name}` comes with each batch: pass it to `update`, not to the constructor.")
        _checks.known_options(options, [*InputOptions.__annotations__, *METRIC_OPTIONS], type(self))
        inputs = {name: value for name, value in options.items() if name not in METRIC_OPTIONS}
        own = {name: value for name, value in options.items() if name in METRIC_OPTIONS}
        super().__init__(scorer(inputs, *settings), output, own)

    @outside_compile
    def update(
        self,
        preds: Any,
        target: Any,
        *,
        pred_mask: Any = None,
        target_mask: Any = None,
        prompt_length: Any = None,
        num_return_sequences: int = 1,
        sample_mask: Any = None,
        sample_ids: Any = None,
        _memo: dict | None = None,
    ) -> None:
        """Add a batch. If it raises, the state is as it was.

        Args:
            preds: `[B, L]` token ids, or a list of rows or strings.
            target: `[B, L']` or `[B, R, L']` token ids, or a list with each row's reference or references.
            pred_mask: Shaped like `preds`; true where a position counts.
            target_mask: The same for `target`.
            prompt_length: Leading columns of `preds` to leave out: one number, or `[B]`.
            num_return_sequences: How many consecutive rows of `preds` belong to each row of `target`.
            sample_mask: `[B]`; false rows are left out.
            sample_ids: `[B]`; rows with the same id count once, over all batches and ranks.
        """
        options = SampleOptions(
            pred_mask=pred_mask,
            target_mask=target_mask,
            prompt_length=prompt_length,
            num_return_sequences=num_return_sequences,
            sample_mask=sample_mask,
            sample_ids=sample_ids,
        )
        if _memo is None:
            self._update(preds, target, options)
        else:
            with sharing(_memo):
                self._update(preds, target, options)

    @outside_compile
    def forward(self, preds: Any, target: Any, *, _memo: dict | None = None, **options: Any) -> Any:
        """`update`, and return this rank's score for this batch."""
        for name in options.keys() & InputOptions.__annotations__:
            raise TypeError(f"`{name}` is a setting of the metric: pass it to the constructor.")
        _checks.known_options(options, SampleOptions.__annotations__)
        with sharing(_memo):
            return self._forward(self._measure(preds, target, options))

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """Also hands the members of a collection one `_memo`, so that they read the batch once."""
        kwargs = super()._filter_kwargs(**kwargs)
        memo = None if torch.compiler.is_dynamo_compiling() else memo_of(sys._getframe(1), _is_plain)
        return kwargs if memo is None else {**kwargs, "_memo": memo}


def _is_plain(metric: Any) -> bool:
    """Whether it is known to take a memo, and to leave the batch as it is."""
    methods = getattr(metric.update, "__func__", None), getattr(metric.forward, "__func__", None)
    return methods == (TextMetric.update, TextMetric.forward)


class BLEUScore(TextMetric):
    """Corpus BLEU from 0 to 1, equal to sacrebleu's divided by 100.

    Takes the options of `functional.bleu` but `reduction`, the input options, and those of `torchmetrics.Metric`.

    Example:
        >>> import torch
        >>> bleu = BLEUScore(pad_id=0, eos_id=2)
        >>> bleu.update(torch.tensor([[5, 6, 7, 8, 3, 2, 0]]), torch.tensor([[5, 6, 7, 8, 9, 2, -100]]))
        >>> bleu.compute()
        tensor(0.6687)
    """

    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        n_gram: int = 4,
        weights: Sequence[float] | None = None,
        smooth_method: str = "exp",
        smooth_value: float | None = None,
        effective_order: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(BleuScorer, (n_gram, weights, smooth_method, smooth_value, effective_order), options)


class ROUGEScore(TextMetric):
    """Mean ROUGE precision, recall and F, equal to rouge_score's.

    Takes the options of `functional.rouge` but `reduction`, the input options, and those of `torchmetrics.Metric`.

    Example:
        >>> rouge = ROUGEScore(output="rougeL_fmeasure")
        >>> rouge([[1, 2, 3, 4]], [[[3, 4, 1, 2], [1, 2, 4]]])
        tensor(0.8571)
    """

    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        rouge_keys: str | Sequence[str] = DEFAULT_KEYS,
        use_stemmer: bool = False,
        beta: float = 1.0,
        accumulate: str = "best",
        sentence_split: str = "newline",
        sentence_sep_ids: int | Sequence[int] | None = None,
        output: str | None = None,
        **options: Any,
    ) -> None:
        settings = (rouge_keys, use_stemmer, beta, accumulate, sentence_split, sentence_sep_ids)
        super().__init__(RougeScorer, settings, options, output)


class CIDErScore(TextMetric):
    """Mean CIDEr from 0 to 10. The default, CIDEr-D, equals pycocoevalcap's `Cider`.

    Takes the options of `functional.cider` but `reduction`, the input options, and those of `torchmetrics.Metric`.
    Without `table`, rows are kept, and `compute` takes document frequencies from all batches and ranks.

    Example:
        >>> cider = CIDErScore()
        >>> cider.update([[1, 2, 3, 4]], [[1, 2, 3, 4]])
        >>> cider.update([[9]], [[5, 6, 7, 8]])
        >>> cider.compute()
        tensor(5.)
    """

    plot_upper_bound = 10.0

    def __init__(
        self,
        *,
        variant: str = "cider-d",
        n_gram: int = 4,
        sigma: float = 6.0,
        table: NgramTable | None = None,
        **options: Any,
    ) -> None:
        super().__init__(CiderScorer, (variant, n_gram, sigma, table), options)


class NISTScore(TextMetric):
    """Corpus NIST, equal to mteval-v13a's.

    Takes the options of `functional.nist` but `reduction`, the input options, and those of `torchmetrics.Metric`.
    Without `table`, rows are kept, and `compute` takes information weights from all batches and ranks.
    """

    def __init__(self, *, n_gram: int = 5, table: NgramTable | None = None, **options: Any) -> None:
        super().__init__(NistScorer, (n_gram, table), options)


class METEORScore(TextMetric):
    """Mean METEOR from 0 to 1, equal to nltk's.

    Takes the options of `functional.meteor` but `reduction`, the input options, and those of `torchmetrics.Metric`.
    """

    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        alpha: float = 0.9,
        beta: float = 3.0,
        gamma: float = 0.5,
        stages: Sequence[str] | None = None,
        wordnet: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(MeteorScorer, (alpha, beta, gamma, stages, wordnet), options)


class CHRFScore(TextMetric):
    """Corpus chrF from 0 to 1, equal to sacrebleu's divided by 100.

    Takes the options of `functional.chrf` but `reduction`, the input options, and those of `torchmetrics.Metric`.
    """

    plot_upper_bound = 1.0

    def __init__(self, *, n_char_order: int = 6, n_word_order: int = 0, beta: float = 2.0, **options: Any) -> None:
        super().__init__(ChrfScorer, (n_char_order, n_word_order, beta), options)


class QScore(TextMetric):
    """Mean answerability of generated questions, an overlap metric, and their mix (Nema and Khapra 2018).

    Takes the options of `functional.q_score` but `reduction`, the input options, and those of `torchmetrics.Metric`.
    """

    plot_upper_bound = 1.0

    def __init__(
        self,
        *,
        base: str = "bleu4",
        weights: Sequence[float] | None = None,
        delta: float | None = None,
        variant: str = "paper",
        token_classes: Any = None,
        output: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(QScorer, (base, weights, delta, variant, token_classes), options, output)
