"""ROUGE-N, ROUGE-L and ROUGE-Lsum (Lin 2004), as rouge_score computes them."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, Literal, overload

from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import FunctionOptions, OverlapScorer, Result, Scores, evaluate_function, register
from tgmetrics_gpu.inputs import WORDS, Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.inputs.options import token_ids
from tgmetrics_gpu.kernels.constants import AVG, BEST, COCO, LCS, MAX_ORDER, POOLED, UNION
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.overlap import OverlapSpec
from tgmetrics_gpu.ops.rows import Pairs, Rows
from tgmetrics_gpu.ops.sums import RowsOrNothing
from tgmetrics_gpu.text import lexicon, sentences

_ACCUMULATE = {"best": BEST, "avg": AVG, "pooled": POOLED, "coco": COCO}
_MANY_ROWS = 8
_PARTS = ("precision", "recall", "fmeasure")


class RougeOptions(TypedDict, total=False):
    rouge_keys: Annotated[str | Sequence[str], Default(("rouge1", "rouge2", "rougeL"))]
    use_stemmer: Annotated[bool, Default(False)]
    beta: Annotated[float, Default(1.0)]
    accumulate: Annotated[Literal["best", "avg", "pooled", "coco"], Default("best")]
    sentence_split: Annotated[Literal["newline", "punctuation"], Default("newline")]
    sentence_sep_ids: Annotated[int | Sequence[int] | None, Default(None)]


class _Arguments(RougeOptions, FunctionOptions): ...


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


def _with_values(sides: list[Rows], found: Iterable[Any]) -> list[Rows]:
    """The same rows, over the `values` that were found for their tokens."""
    return [rows._replace(tokens=each.values) for rows, each in zip(sides, found, strict=True)]


@register("rouge")
class RougeScorer(OverlapScorer):
    """Statistics: each key's precision, recall and F in fixed point; for Lsum, whether each side has a break, and 1."""

    name, own_options = "rouge", RougeOptions
    partial_results: ClassVar = {"_precision": "_fmeasure", "_recall": "_fmeasure"}

    def __init__(self, inputs: InputOptions, own: RougeOptions) -> None:
        self.rouge_keys = _check_keys(own["rouge_keys"])
        self.use_stemmer = _checks.flag("use_stemmer", own["use_stemmer"])
        self.beta = _checks.real("beta", own["beta"], positive=True, most=1e6)
        self.accumulate = _checks.choice("accumulate", own["accumulate"], _ACCUMULATE)
        self.sentence_split = _checks.choice("sentence_split", own["sentence_split"], sentences.SPLITS)
        self.separators = token_ids("sentence_sep_ids", own["sentence_sep_ids"], least=0)
        self.summary = "rougeLsum" in self.rouge_keys

        needs_text = "`use_stemmer=True`" if self.use_stemmer else None
        if self.summary and (not self.separators or self.sentence_split != "newline"):
            needs_text = "`sentence_split='punctuation'`" if self.separators else "rougeLsum without `sentence_sep_ids`"
        with_chars = self.use_stemmer or self.summary
        super().__init__(
            Reader(
                inputs,
                WordRule("rouge", True, by_script=True),
                None,
                needs_text,
                with_chars,
                newline_ids=self.separators,
            )
        )
        if lost := {*self.separators} & {*self.reader.pad, *self.reader.eos, *self.reader.ignore}:
            raise ValueError(
                f"`sentence_sep_ids` has {sorted(lost)}, which `pad_id`, `eos_id` or `ignore_ids` would remove."
            )
        self.orders = {key: int(key[5:]) for key in self.rouge_keys if key[5:].isdigit()}
        self.keys = tuple(f"{key}_{part}" for key in self.rouge_keys for part in _PARTS)
        self.size = 2 * len(self.keys) + 3 * self.summary

    @classmethod
    def options_for(cls, short_name: str) -> dict[str, Any] | None:
        found = re.fullmatch(r"(?i)rouge([1-9]|L|Lsum)", short_name)
        return {"rouge_keys": f"rouge{found[1].capitalize()}"} if found else None

    def own_settings(self) -> dict[str, Any]:
        given = {"stem": self.use_stemmer, "split": self.summary and self.sentence_split, "sep": self.separators}
        optional = {name: value for name, value in given.items() if value}
        return {"keys": self.rouge_keys, "beta": self.beta, "accumulate": self.accumulate, **optional}

    def compared(self, batch: Batch) -> tuple[list[Rows], list[Rows] | None]:
        """Each side's tokens that are compared, and for rougeLsum their sentence numbers."""
        sides, repeats = [side.rows for side in batch.tokens()], (1, batch.selection.group)[: len(batch.sides)]
        splits = batch.splits() if self.reader.with_chars else []
        separators = () if batch.unit == WORDS else self.separators
        if self.summary and callable(self.reader.rule.tokenize):
            rule, separators = sentences.per_sentence(self.reader.rule, self.sentence_split)
            words = [rule.apply(batch.text(side), self.backend, keep_eos=self.reader.keep_eos) for side in batch.sides]
            sides = [side.rows.repeat(repeat) for side, repeat in zip(words, repeats, strict=True)]
            splits = [side.split for side in words]
        if self.use_stemmer:
            sides = _with_values(sides, lexicon.look_up(self.backend, [(lexicon.stems(4), split) for split in splits]))
        if separators:
            kept = [
                ops.drop_separators(self.backend, rows, separators, repeat)
                for rows, repeat in zip(sides, repeats, strict=True)
            ]
            return [rows for rows, _ in kept], [numbers for _, numbers in kept] if self.summary else None
        if not self.summary:
            return sides, None
        numbers = (ops.number_sentences(self.backend, split, self.sentence_split == "punctuation") for split in splits)
        return sides, _with_values(sides, numbers)

    def make_spec(self) -> OverlapSpec:
        orders = {"rougeL": LCS, "rougeLsum": UNION, **self.orders}
        return OverlapSpec.rouge([orders[key] for key in self.rouge_keys], _ACCUMULATE[self.accumulate], self.beta)

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        if not (self.use_stemmer or self.summary or self.separators):
            return super().score(batch, sums)
        batch = batch.without_waiting()
        tokens, numbers = (None if sides is None else Pairs(*sides) for sides in self.compared(batch))
        return ops.score_tokens(self.backend, batch.tokens(), batch.selection, self.spec, sums, tokens, numbers)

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

    def fused_formula(self, statistics: Tensor, count: Tensor | None) -> Tensor:
        return ops.mean_scores(self.backend, statistics, len(self.keys), count)

    def host_formula(self, sums: list[int], rows: int) -> list[float]:
        return [total / rows for total in fixed.join_on_host(sums[: 2 * len(self.keys)])]


@overload
def rouge(preds: Texts, target: Texts, *, output: None = None, **options: Unpack[_Arguments]) -> Scores: ...
@overload
def rouge(preds: Texts, target: Texts, *, output: str, **options: Unpack[_Arguments]) -> Tensor: ...
@lists_options
def rouge(preds: Texts, target: Texts, *, output: str | None = None, **options: Unpack[_Arguments]) -> Result:
    """ROUGE precision, recall and F, equal to the plain mean of rouge_score's.

    Args:
        preds, target: Token ids or strings, as in `bleu`. An empty prediction scores 0.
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
    return evaluate_function(rouge, RougeScorer, preds, target, options, output)
