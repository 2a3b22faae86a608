"""Bits per byte: a language model's loss over the size of the text, which compares across tokenizers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Required, Unpack

from tgmetrics_gpu import ops
from tgmetrics_gpu._options import lists_only_options
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import ReductionOption, evaluate_function
from tgmetrics_gpu.core.formulas import Formula, Totals
from tgmetrics_gpu.functional._perplexity import (
    TOKENS,
    LogitsReader,
    PerplexityOptions,
    PerplexityScorer,
    loss_per_unit,
)
from tgmetrics_gpu.inputs import Array, BackendOptions, Floats
from tgmetrics_gpu.inputs.log_probs import read_log_probs
from tgmetrics_gpu.inputs.logits import LogitsBatch, LogitsOptions
from tgmetrics_gpu.inputs.parts import Parts
from tgmetrics_gpu.ops.loss.label_bytes import TokenSizes
from tgmetrics_gpu.ops.rowwise.rows import scores_step
from tgmetrics_gpu.ops.rowwise.steps import Output, Row, nan_where, read, real, write_score
from tgmetrics_gpu.text.vocabulary import vocabulary_of

# With a larger share of unknown tokens, the text that is left is no longer the one that was to be measured.
_MOST_UNKNOWN = 1 / 20


class BitsPerByteOptions(PerplexityOptions, total=False):
    tokenizer: Required[Any]


class _Arguments(BitsPerByteOptions, LogitsOptions, BackendOptions, ReductionOption): ...


# Two statistics follow those of perplexity: the labels' bytes, and the labels that are the unknown token.
BYTES, UNKNOWN = 6, 7


class BitsSettings(NamedTuple):
    nats_in_a_bit: float = math.log(2)
    most_unknown: float = _MOST_UNKNOWN


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: BitsSettings) -> None:
    bits = loss_per_unit(counts.statistics, row, read(counts.statistics, row, BYTES)) / settings.nats_in_a_bit
    unknown, known = real(read(counts.statistics, row, UNKNOWN)), real(read(counts.statistics, row, TOKENS))
    write_score(out, 0, nan_where(unknown > (unknown + known) * settings.most_unknown, bits))


class _BytesReader(LogitsReader):
    """A `LogitsReader` that also counts each label's bytes."""

    def __init__(self, inputs: BackendOptions, own: BitsPerByteOptions) -> None:
        super().__init__(inputs, own)
        self.tokenizer = own["tokenizer"]
        self.settings["tokenizer"] = vocabulary_of(self.tokenizer).digest
        self._token_sizes(torch.device("cpu"))

    def _token_sizes(self, device: torch.device) -> TokenSizes:
        if (sizes := vocabulary_of(self.tokenizer).token_sizes(device)) is None:
            raise ValueError(
                f"Bits per byte needs each token's own bytes, and this {type(self.tokenizer).__name__} only decodes "
                "whole rows. Load the model's fast tokenizer, or divide the summed loss from `Perplexity.details()` "
                "by the bytes of your text."
            )
        return sizes

    def read_log_probs(
        self, log_probs: Any, target: Any, options: Mapping[str, Any], default_device: torch.device
    ) -> LogitsBatch | Parts:
        if target is None:
            raise TypeError("Bits per byte needs `target`, the token id of each log-probability, to count its bytes.")
        if getattr(log_probs, "ndim", 2) == 1:  # These are one text, and each part would begin another.
            return read_log_probs(log_probs, target, options, default_device)
        return super().read_log_probs(log_probs, target, options, default_device)

    def select(self, batch: LogitsBatch, shift: bool) -> tuple[Tensor, Tensor]:
        selected, _ = super().select(batch, shift)
        # The mask of log-probabilities may hide a prompt, after which no new text starts.
        padding = None if batch.are_log_probs else batch.attention_mask
        return ops.measure_labels(self.backend, selected, batch.labels, padding, shift, self._token_sizes(batch.device))


class BitsPerByteScorer(PerplexityScorer):
    name, size, reader_type = "bits_per_byte", 8, _BytesReader
    options = PerplexityScorer.options._replace(own=BitsPerByteOptions)
    vocabularies = "logits or of `tokenizer`"

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> str | None:
        super().check(sums, counters)
        unknown, labels = sums[UNKNOWN], sums[TOKENS] + sums[UNKNOWN]
        lost = f"{unknown:,} of the {labels:,} labels were the tokenizer's unknown token, whose bytes are lost."
        if unknown > _MOST_UNKNOWN * labels:
            raise ScoreError(
                f"{lost} Pass the model's own `tokenizer` and text that it can spell, and call `reset()`. To measure "
                "the model on its own tokens, use `Perplexity`."
            )
        return f"{lost} The score is that of the rest of the text." if unknown else None

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        return {**super().details(sums), "bytes": sums[BYTES]}

    def formula(self, per_sample: bool) -> Formula:
        # The limit on unknown labels applies to the whole corpus, and not to a single row.
        return Formula(_formula, BitsSettings(most_unknown=1.0) if per_sample else BitsSettings())


@lists_only_options
def bits_per_byte(preds: Floats, target: Array, **options: Unpack[_Arguments]) -> Tensor:
    """The summed loss in bits, over the UTF-8 bytes of the tokens that count. NaN if there are none.

    Special tokens are left out of both sums, and so is the space that SentencePiece puts before a text. A text starts a
    row, or follows a special token or padding. A token that holds part of a character has just those bytes. The unknown
    token is left out with a warning, and refused if it is over 1/20 of the labels.

    With `shift=True` the first position is never predicted, so put a BOS before the text for all its bytes to count. A
    tokenizer that changes text, as by lowercasing, is measured on the changed text. One whose ids must be decoded on
    the host is refused.

    Args:
        preds: Logits, `[B, T, V]` or `[N, V]`.
        target: Labels, `[B, T]` or `[N]`.
        tokenizer: The model's Hugging Face tokenizer.

    The other options are those of `perplexity`.
    """
    return evaluate_function(bits_per_byte, BitsPerByteScorer, preds, target, options)
