"""ROUGE-N, ROUGE-L and ROUGE-Lsum (Lin 2004), as rouge_score computes them."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.functional.evaluate import evaluate_text
from tgmetrics_gpu.functional.overlap import OverlapScorer
from tgmetrics_gpu.inputs import Batch, InputOptions, Options, Reader, WordRule, lexicon, sentences
from tgmetrics_gpu.inputs.options import token_ids
from tgmetrics_gpu.kernels.constants import AVG, BEST, COCO, LCS, MAX_ORDER, POOLED, UNION
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.overlap import Recipe
from tgmetrics_gpu.ops.rows import Pairs

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_KEYS = ("rouge1", "rouge2", "rougeL")
_ACCUMULATE = {"best": BEST, "avg": AVG, "pooled": POOLED, "coco": COCO}
_MANY_ROWS = 8
_PARTS = ("precision", "recall", "fmeasure")


def _check_keys(rouge_keys: Any) -> tuple[str, ...]:
    keys = (rouge_keys,) if isinstance(rouge_keys, str) else rouge_keys
    wanted = f"one or more of 'rouge1', 'rouge2', ... 'rouge{MAX_ORDER}', 'rougeL' and 'rougeLsum'"
    if not isinstance(keys, list | tuple) or not keys:
        raise ValueError(f"`rouge_keys` must be {wanted}, got {_checks.show(rouge_keys)}.")
    for key in keys:
        found = isinstance(key, str) and re.fullmatch(r"rouge(?:L|Lsum|([1-9][0-9]{0,8}))", key)
        if not found or int(found[1] or 1) > MAX_ORDER:
            raise ValueError(f"`rouge_keys` must be {wanted}, got {_checks.show(key)}.")
    return tuple(dict.fromkeys(keys))


class RougeScorer(OverlapScorer):
    """Statistics: each key's precision, recall and F in fixed point; for Lsum, whether each side has a break, and 1."""

    name = "rouge"

    def __init__(
        self,
        options: InputOptions,
        rouge_keys: str | Sequence[str],
        use_stemmer: bool,
        beta: float,
        accumulate: str,
        sentence_split: str,
        sentence_sep_ids: Any,
    ) -> None:
        self.rouge_keys = _check_keys(rouge_keys)
        self.use_stemmer = _checks.flag("use_stemmer", use_stemmer)
        self.beta = _checks.real("beta", beta, positive=True, most=1e6)
        self.accumulate = _checks.choice("accumulate", accumulate, _ACCUMULATE)
        self.sentence_split = _checks.choice("sentence_split", sentence_split, sentences.SPLITS)
        self.separators = token_ids("sentence_sep_ids", sentence_sep_ids, least=0)
        self.summary = "rougeLsum" in self.rouge_keys

        needs_text = "`use_stemmer=True`" if use_stemmer else None
        if self.summary and (not self.separators or sentence_split != "newline"):
            needs_text = "`sentence_split='punctuation'`" if self.separators else "rougeLsum without `sentence_sep_ids`"
        spelled = self.use_stemmer or self.summary
        super().__init__(
            Reader(options, WordRule("rouge", True), None, needs_text, spelled, newline_ids=self.separators)
        )
        if lost := {*self.separators} & {*self.reader.pad, *self.reader.eos, *self.reader.ignore}:
            raise ValueError(
                f"`sentence_sep_ids` has {sorted(lost)}, which `pad_id`, `eos_id` or `ignore_ids` would remove."
            )
        self.orders = {key: int(key[5:]) for key in self.rouge_keys if key[5:].isdigit()}
        self.keys = tuple(f"{key}_{part}" for key in self.rouge_keys for part in _PARTS)
        self.size = 2 * len(self.keys) + 3 * self.summary

    def own_settings(self) -> dict[str, Any]:
        given = {"stem": self.use_stemmer, "split": self.summary and self.sentence_split, "sep": self.separators}
        optional = {name: value for name, value in given.items() if value}
        return {"keys": self.rouge_keys, "beta": self.beta, "accumulate": self.accumulate, **optional}

    def _tokens(self, batch: Batch) -> tuple[Pairs, list[Tensor]]:
        """What is compared, and for rougeLsum each side's sentences."""
        pairs, words = batch.pairs, batch.words
        separators = () if words else self.separators
        if self.summary and callable(self.reader.rule.tokenize):
            rule, separators = sentences.per_sentence(self.reader.rule, self.sentence_split)
            words = tuple(rule.apply(side, self.backend) for side in batch.passages)
            pairs = Pairs(words[0].rows, words[1].rows.repeat(batch.selection.group))
        if self.use_stemmer:
            pairs = pairs.with_tokens(*(lexicon.stems(4).translate(side.split) for side in words))
        if separators:
            sides = [sentences.without_separators(rows, separators) for rows in pairs]
            return Pairs(sides[0][0], sides[1][0]), [side[1] for side in sides]
        punctuation = self.sentence_split == "punctuation"
        return pairs, [ops.number_sentences(side.split, punctuation, self.backend) for side in words if self.summary]

    def make_recipe(self) -> Recipe:
        orders = {"rougeL": LCS, "rougeLsum": UNION, **self.orders}
        return Recipe.of(_ACCUMULATE[self.accumulate], [orders[key] for key in self.rouge_keys], self.beta)

    def compares_ids_as_they_are(self) -> bool:
        return not self.separators

    def statistics(self, batch: Batch) -> Tensor:
        pairs, numbers = self._tokens(batch)
        statistics = ops.overlap_statistics(pairs, numbers, self.recipe, self.backend)
        if not self.summary:
            return statistics
        in_pred, in_refs = map(sentences.has_several, pairs, numbers)
        breaks = torch.stack([in_pred, in_refs.any(1), torch.ones_like(in_pred)], 1)
        return torch.cat([statistics, breaks & batch.pairs.refs.lengths.any(1, keepdim=True)], 1)

    def check(self, sums: Sequence[int]) -> None:
        if not self.summary:
            return
        in_preds, in_refs, rows = sums[-3:]
        # One side may have single sentences by chance, but hardly in many rows.
        if not in_preds and in_refs >= _MANY_ROWS:
            warn(
                "rougeLsum saw sentence breaks in the references but none in the predictions, which lowers it. "
                "Some tokenizers drop newlines: pass `sentence_split='punctuation'` or `sentence_sep_ids`."
            )
        if rows and not (in_preds or in_refs):
            warn(
                "rougeLsum never saw a sentence break, so it equals rougeL. Put a newline between sentences, "
                "or pass `sentence_split='punctuation'` or `sentence_sep_ids`."
            )

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        return super().formula(sums[..., : 2 * len(self.keys)], rows, per_sample)

    def host_formula(self, sums: list[int], rows: int) -> list[float]:
        return [total / rows for total in fixed.join_on_host(sums[: 2 * len(self.keys)])]


def rouge(
    preds: Any,
    target: Any,
    *,
    rouge_keys: str | Sequence[str] = DEFAULT_KEYS,
    use_stemmer: bool = False,
    beta: float = 1.0,
    accumulate: str = "best",
    sentence_split: str = "newline",
    sentence_sep_ids: int | Sequence[int] | None = None,
    output: str | None = None,
    reduction: str = "corpus",
    **options: "Unpack[Options]",
) -> Any:
    """ROUGE precision, recall and F, equal to the plain mean of rouge_score's.

    Args:
        preds: `[B, L]` token ids, or a list of rows or strings. An empty one scores 0.
        target: `[B, L']` or `[B, R, L']` token ids, or a list with each row's reference or references.
        rouge_keys: Any of `rouge1`, `rouge2`, ..., `rougeL` and `rougeLsum`.
        use_stemmer: Compare the Porter stems of words of more than three characters. Needs text.
        beta: How many times more recall weighs than precision in F.
        accumulate: With several references: `best` takes the one with the best F; `avg` the mean; `pooled`
            sums the counts first (Lin 2004); `coco` takes the best precision and the best recall.
        sentence_split: What ends a sentence for rougeLsum: a `newline`, or `punctuation` too.
        sentence_sep_ids: Ids that stand for a newline. No key counts them.
        output: Return only this entry of the result.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Returns:
        A dict with `{key}_precision`, `{key}_recall` and `{key}_fmeasure`, or the one tensor named by `output`.

    Example:
        >>> rouge([[1, 1, 1, 1, 2]], [[1, 2]])["rouge1_fmeasure"]
        tensor(0.5714)
    """
    settings = (rouge_keys, use_stemmer, beta, accumulate, sentence_split, sentence_sep_ids)
    return evaluate_text(rouge, RougeScorer, settings, preds, target, options, reduction, output)
