"""ROUGE-N and ROUGE-L (Lin 2004), as rouge_score computes them."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.functional import fixed
from tgmetrics_gpu.functional.evaluate import evaluate_text
from tgmetrics_gpu.functional.scorer import TextScorer
from tgmetrics_gpu.inputs import Batch, InputOptions, Options, Reader, WordRule, lexicon
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.rows import Pairs

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_KEYS = ("rouge1", "rouge2", "rougeL")
_PARTS = ("precision", "recall", "fmeasure")


def _check_keys(rouge_keys: Any) -> tuple[str, ...]:
    keys = (rouge_keys,) if isinstance(rouge_keys, str) else rouge_keys
    wanted = f"one or more of 'rouge1', 'rouge2', ... 'rouge{MAX_ORDER}' and 'rougeL'"
    if not isinstance(keys, list | tuple) or not keys:
        raise ValueError(f"`rouge_keys` must be {wanted}, got {_checks.show(rouge_keys)}.")
    for key in keys:
        found = isinstance(key, str) and re.fullmatch(r"rouge(?:L|([1-9][0-9]{0,8}))", key)
        if not found or int(found[1] or 1) > MAX_ORDER:
            raise ValueError(f"`rouge_keys` must be {wanted}, got {_checks.show(key)}.")
    return tuple(dict.fromkeys(keys))


class RougeScorer(TextScorer):
    """Statistics: each key's precision, recall and F, in fixed point."""

    name = "rouge"

    def __init__(
        self,
        options: InputOptions,
        rouge_keys: str | Sequence[str],
        use_stemmer: bool,
        beta: float,
        accumulate: str,
    ) -> None:
        self.use_stemmer = _checks.flag("use_stemmer", use_stemmer)
        needs_text = "`use_stemmer=True`" if use_stemmer else None
        super().__init__(Reader(options, WordRule("rouge", True), needs_text=needs_text, spelled=self.use_stemmer))
        if use_stemmer:
            lexicon.porter_stemmer()
        self.rouge_keys = _check_keys(rouge_keys)
        self.beta = _checks.real("beta", beta, positive=True, most=1e6)
        self.accumulate = _checks.choice("accumulate", accumulate, ("best", "avg", "pooled", "coco"))
        self.orders = {key: int(key[5:]) for key in self.rouge_keys if key != "rougeL"}
        self.keys = tuple(f"{key}_{part}" for key in self.rouge_keys for part in _PARTS)
        self.size = 2 * len(self.keys)

    def own_settings(self) -> dict[str, Any]:
        stem = {"stem": True} if self.use_stemmer else {}
        return {"keys": self.rouge_keys, "beta": self.beta, "accumulate": self.accumulate, **stem}

    def statistics(self, batch: Batch) -> Tensor:
        pairs = batch.pairs
        if self.use_stemmer:
            pairs = pairs.with_tokens(*(lexicon.stems(4).translate(side.split) for side in batch.words))
        hits, in_pred, in_ref = self._counts(pairs)
        present = pairs.refs.lengths > 0
        if self.accumulate == "pooled":
            in_pred = in_pred * present.sum(1, keepdim=True)
            hits, in_ref = hits.sum(2, keepdim=True), in_ref.sum(2, keepdim=True)
        hits = fixed.real(hits)
        precision, recall = hits / in_pred.clamp(min=1), hits / in_ref.clamp(min=1)
        if self.accumulate == "coco":
            precision, recall = precision.amax(2, keepdim=True), recall.amax(2, keepdim=True)

        # In rouge_score's order of operations, so that the same reference wins where F is all but tied.
        squared = self.beta**2
        f = fixed.ratio((1 + squared) * precision * recall, recall + squared * precision)
        triples = torch.stack([precision, recall, f], 1)
        if self.accumulate == "best" and pairs.shape[1] > 1:
            # An absent reference has F of 0, and then so have precision and recall.
            triples = triples.gather(3, f.argmax(2)[:, None, :, None].expand(-1, 3, -1, 1))
        values = fixed.quantize(triples).sum(3)
        if self.accumulate == "avg":
            values = fixed.mean_of(values, present.sum(1))
        return fixed.split(values.flatten(0, 1).T)

    def _counts(self, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """By key, row and reference: the matches, and what the prediction and the reference have to match."""
        if self.orders:
            first = min(self.orders.values())
            matches = ops.match_ngrams(pairs, first, max(self.orders.values()), True, self.backend)
        hits, in_pred, in_ref = [], [], []
        for key in self.rouge_keys:
            order = self.orders.get(key, 1)
            hits.append(matches[..., order - first] if key in self.orders else ops.lcs_lengths(pairs, self.backend))
            in_pred.append(pairs.preds.lengths - (order - 1))
            in_ref.append(pairs.refs.lengths - (order - 1))
        return (
            torch.stack(hits),
            torch.stack(in_pred).clamp_(min=0).unsqueeze(2),
            torch.stack(in_ref).clamp_(min=0),
        )

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        return fixed.join(sums) / rows.clamp(min=1)


def rouge(
    preds: Any,
    target: Any,
    *,
    rouge_keys: str | Sequence[str] = DEFAULT_KEYS,
    use_stemmer: bool = False,
    beta: float = 1.0,
    accumulate: str = "best",
    output: str | None = None,
    reduction: str = "corpus",
    **options: "Unpack[Options]",
) -> Any:
    """ROUGE precision, recall and F, equal to the plain mean of rouge_score's.

    Args:
        preds: `[B, L]` token ids, or a list of rows or strings. An empty one scores 0.
        target: `[B, L']` or `[B, R, L']` token ids, or a list with each row's reference or references.
        rouge_keys: Any of `rouge1`, `rouge2`, ... and `rougeL`.
        use_stemmer: Compare the Porter stems of words of more than three characters. Needs text, and nltk.
        beta: How many times more recall weighs than precision in F.
        accumulate: With several references: `best` takes the one with the best F; `avg` the mean; `pooled`
            sums the counts first (Lin 2004); `coco` takes the best precision and the best recall.
        output: Return only this entry of the result.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Returns:
        A dict with `{key}_precision`, `{key}_recall` and `{key}_fmeasure`, or the one tensor named by `output`.

    Example:
        >>> rouge([[1, 1, 1, 1, 2]], [[1, 2]])["rouge1_fmeasure"]
        tensor(0.5714)
    """
    settings = (rouge_keys, use_stemmer, beta, accumulate)
    return evaluate_text(rouge, RougeScorer, settings, preds, target, options, reduction, output)
