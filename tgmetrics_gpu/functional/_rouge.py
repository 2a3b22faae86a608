"""ROUGE-N, ROUGE-L and ROUGE-Lsum (Lin 2004), as rouge_score computes them."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, overload

from numpy import ndarray
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, Result, Scores, evaluate_function
from tgmetrics_gpu.core.counting import Counting, CountingScorer
from tgmetrics_gpu.inputs import WORDS, Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.inputs.options import token_ids
from tgmetrics_gpu.kernels.constants import MAX_ORDER
from tgmetrics_gpu.ops.rowwise.pairs import PairMatches, read_pair
from tgmetrics_gpu.ops.rowwise.rows import scores_step, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Cube,
    Int,
    Matrix,
    Output,
    Row,
    Step,
    Vector,
    f_score,
    fixed_mean,
    from_fixed,
    maximum,
    minimum,
    ngrams_in,
    ratio,
    read,
    real,
    to_fixed,
    where,
    write,
    write_fixed,
    write_score,
    zero,
)
from tgmetrics_gpu.ops.runtime.backends import resolve
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.text import lexicon, sentences

# These stand in for the n-gram order of rougeL and of rougeLsum.
LCS, UNION = 0, -1
BEST, AVG, POOLED, COCO = range(4)
_ACCUMULATE = {"best": BEST, "avg": AVG, "pooled": POOLED, "coco": COCO}
_MANY_ROWS, _SHORTEST_STEMMED = 8, 4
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


class _Sentences(NamedTuple):
    """Each token's sentence number, and where each text's tokens begin among those."""

    pred_numbers: Vector
    pred_starts: Vector
    ref_numbers: Vector
    ref_starts: Matrix


class RougeCounts(NamedTuple):
    lengths: Vector
    ref_lengths: Matrix
    references: int
    matches: Cube
    lcs: Matrix
    union: Matrix
    sentences: _Sentences


class RougeSettings(NamedTuple):
    keys: int = 4
    orders: tuple[int, ...] = (3, LCS, 2, UNION)
    """Each key's n-gram order, or LCS or UNION."""
    first_order: int = 2
    """The n-gram order of the first column of `RougeCounts.matches`."""
    accumulate: int = BEST
    squared_beta: float = 1.44
    has_sentences: int = 1


@Step
def _count(backend: str, pairs: Pairs, options: tuple[int, int, bool, bool]) -> RougeCounts:
    """All but rougeLsum's. A count that no key needs is never read, so a tensor of lengths stands in for it."""
    (preds, refs), (first, last, has_lcs, in_one_pass) = pairs, options
    if last and has_lcs and in_one_pass:
        matches = ops.match_with_lcs(backend, pairs, first, last)
        lcs = matches[:, :, -1]
    else:
        matches = ops.match_ngrams(backend, pairs, first, last, True) if last else refs.lengths[:, :, None]
        lcs = ops.lcs_lengths(backend, pairs) if has_lcs else refs.lengths
    texts = _Sentences(preds.lengths, preds.starts, preds.lengths, refs.starts)
    return RougeCounts(preds.lengths, refs.lengths, refs.lengths.shape[1], matches, lcs, refs.lengths, texts)


@Step
def _count_with_sentences(backend: str, pairs: Pairs, options: tuple) -> RougeCounts:
    """The options end with each side's sentence numbers."""
    counts, (of_preds, of_refs) = _count(backend, pairs, options[:4]), options[4:]
    union = ops.union_hits(backend, pairs, of_preds, of_refs)
    texts = _Sentences(of_preds, pairs.preds.starts, of_refs, pairs.refs.starts)
    return RougeCounts(counts.lengths, counts.ref_lengths, counts.references, counts.matches, counts.lcs, union, texts)


@Step
def _overlap(row: Row, counts: RougeCounts, reference: int, order: int, first_order: int) -> tuple[Int, ...]:
    """What a prediction shares with a reference, and how much each of the two has."""
    if order == LCS:
        shared = read(counts.lcs, row, reference)
    elif order == UNION:
        shared = read(counts.union, row, reference)
    else:
        shared = read(counts.matches, row, reference, order - first_order)
    length, ref_length = read(counts.lengths, row), read(counts.ref_lengths, row, reference)
    return shared, ngrams_in(length, maximum(order, 1)), ngrams_in(ref_length, maximum(order, 1))


@Step
def _key_values(row: Row, counts: RougeCounts, order: int, settings: RougeSettings) -> tuple[Int, ...]:
    """One key's precision, recall and F over all the references, in fixed point."""
    precision, recall, best_f, present = real(zero(row)), real(zero(row)), real(zero(row)), zero(row)
    precision_sum, recall_sum, f_sum = zero(row), zero(row), zero(row)
    all_shared, all_in_pred, all_in_refs = zero(row), zero(row), zero(row)
    for reference in range(counts.references):
        shared, in_pred, in_ref = _overlap(row, counts, reference, order, settings.first_order)
        own_precision, own_recall = ratio(shared, in_pred), ratio(shared, in_ref)
        own_f = f_score(own_precision, own_recall, settings.squared_beta)
        if settings.accumulate == BEST:
            precision = where(own_f > best_f, own_precision, precision)
            recall = where(own_f > best_f, own_recall, recall)
            best_f = maximum(own_f, best_f)
        elif settings.accumulate == COCO:
            precision, recall = maximum(precision, own_precision), maximum(recall, own_recall)
        else:
            is_present = minimum(read(counts.ref_lengths, row, reference), 1)
            present += is_present
            precision_sum, recall_sum = precision_sum + to_fixed(own_precision), recall_sum + to_fixed(own_recall)
            f_sum += to_fixed(own_f)
            all_shared, all_in_refs = all_shared + shared, all_in_refs + in_ref
            all_in_pred += in_pred * is_present
    if settings.accumulate == POOLED:
        precision, recall = ratio(all_shared, all_in_pred), ratio(all_shared, all_in_refs)
    values = to_fixed(precision), to_fixed(recall), to_fixed(f_score(precision, recall, settings.squared_beta))
    if settings.accumulate == AVG:
        values = fixed_mean(precision_sum, present), fixed_mean(recall_sum, present), fixed_mean(f_sum, present)
    return values


@Step
def _has_several(numbers: Vector, start: Int, length: Int) -> Int:
    """1 if a text has more than one sentence."""
    first, last = where(length > 0, start, 0), where(length > 0, start + length - 1, 0)
    return where(read(numbers, first) != read(numbers, last), 1, zero(length))


@statistics_step
def _statistics(out: Output, row: Row, counts: RougeCounts, settings: RougeSettings) -> None:
    """Each key's precision, recall and F in fixed point.

    With rougeLsum, three more: whether the prediction has a sentence break, whether a reference has one, and 1 to count
    the row.
    """
    for key in range(settings.keys):
        precision, recall, f = _key_values(row, counts, read(settings.orders, key), settings)
        write_fixed(out, 3 * key, 3 * settings.keys, precision)
        write_fixed(out, 3 * key + 1, 3 * settings.keys, recall)
        write_fixed(out, 3 * key + 2, 3 * settings.keys, f)
    if settings.has_sentences != 0:
        texts, in_refs = counts.sentences, zero(row)
        for reference in range(counts.references):
            start, length = read(texts.ref_starts, row, reference), read(counts.ref_lengths, row, reference)
            in_refs = maximum(in_refs, _has_several(texts.ref_numbers, start, length))
        in_pred = _has_several(texts.pred_numbers, read(texts.pred_starts, row), read(counts.lengths, row))
        write(out, 6 * settings.keys, in_pred)
        write(out, 6 * settings.keys + 1, in_refs)
        write(out, 6 * settings.keys + 2, zero(row) + 1)


class RougePairSettings(NamedTuple):
    order: int = 2
    """1 for the LCS."""
    part: int = 2
    squared_beta: float = 1.44


@scores_step
def pair_score(out: Output, row: Row, counts: PairMatches, settings: RougePairSettings) -> None:
    """For `pairwise`: one pair's precision, recall or F, rounded to fixed point as a row's score is."""
    pair, length, ref_length = read_pair(counts, row)
    shared = read(counts.matches, 0, pair)
    precision = ratio(shared, ngrams_in(length, settings.order))
    recall = ratio(shared, ngrams_in(ref_length, settings.order))
    value = f_score(precision, recall, settings.squared_beta)
    if settings.part < 2:
        value = where(zero(row) + settings.part == 0, precision, recall)
    write_score(out, 0, from_fixed(to_fixed(value)))


class RougeScorer(CountingScorer):
    name, options = "rouge", OptionTypes(RougeOptions)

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
        rule, with_chars = WordRule("rouge", True, by_script=True), self.use_stemmer or self.summary
        super().__init__(Reader(inputs, rule, None, needs_text, with_chars, newline_ids=self.separators))
        if lost := {*self.separators} & {*self.reader.pad, *self.reader.eos, *self.reader.ignore}:
            raise ValueError(
                f"`sentence_sep_ids` has {sorted(lost)}, which `pad_id`, `eos_id` or `ignore_ids` would remove."
            )
        self.orders = {key: int(key[5:]) for key in self.rouge_keys if key[5:].isdigit()}
        self.keys = tuple(f"{key}_{part}" for key in self.rouge_keys for part in _PARTS)
        self.size = 2 * len(self.keys) + 3 * self.summary
        orders = tuple(({"rougeL": LCS, "rougeLsum": UNION} | self.orders)[key] for key in self.rouge_keys)
        first, accumulate = min(self.orders.values(), default=0), _ACCUMULATE[self.accumulate]
        settings = RougeSettings(len(orders), orders, first, accumulate, self.beta**2, int(self.summary))
        options = first, max(self.orders.values(), default=0), "rougeL" in self.rouge_keys, True
        self.counting = Counting(_count_with_sentences if self.summary else _count, options, _statistics, settings)
        self.only_counts = not (with_chars or self.separators)

    def settings(self, unit: str | None = None) -> dict[str, Any]:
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
            words = batch.words_by(rule, True)
            sides, splits = [side.rows for side in words], [side.split for side in words]
        if self.use_stemmer:
            sides = _with_values(sides, lexicon.with_stems(self.backend, splits, _SHORTEST_STEMMED))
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

    def counts(self, batch: Batch) -> RougeCounts:
        tokens, numbers = self.compared(batch)
        options = *self.counting.options[:3], resolve(self.backend, batch.device) == "numba"
        sentences = (side.tokens if side.tokens.numel() else tokens[0].lengths for side in numbers or ())
        return self.counting.count(self.backend, Pairs(*tokens), (*options, *sentences))

    def from_strings(self, cpu: Any, preds: list[str], refs: list[str], split: Any) -> tuple[ndarray, tuple]:
        words = cpu.stem_words(split, _SHORTEST_STEMMED).numpy() if self.use_stemmer else split.words
        if not self.summary:
            return words, self.counting.options
        numbers = cpu.number_sentences(split, self.sentence_split == "punctuation").values.numpy()
        return words, (*self.counting.options, numbers, numbers)

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> str | None:
        if not self.summary:
            return None
        in_preds, in_refs, rows = sums[-3:]
        # One side may have single sentences by chance, but hardly in many rows.
        if not in_preds and in_refs >= _MANY_ROWS:
            return (
                "rougeLsum saw sentence breaks in the references but none in the predictions, which lowers it. "
                "Some tokenizers drop newlines: pass `sentence_split='punctuation'` or `sentence_sep_ids`."
            )
        if rows and not (in_preds or in_refs):
            return (
                "rougeLsum never saw a sentence break, so it equals rougeL. Put a newline between sentences, "
                "or pass `sentence_split='punctuation'` or `sentence_sep_ids`."
            )
        return None


@overload
def rouge(preds: Texts, target: Texts, *, output: None = None, **options: Unpack[_Arguments]) -> Scores: ...
@overload
def rouge(preds: Texts, target: Texts, *, output: str, **options: Unpack[_Arguments]) -> Tensor: ...
@lists_options
def rouge(preds: Texts, target: Texts, *, output: str | None = None, **options: Unpack[_Arguments]) -> Result:
    """ROUGE precision, recall and F, equal to the plain mean of rouge_score's.

    For `rougeLsum`, a newline ends a sentence. With `sentence_split="punctuation"`, so does `.`, `!` or `?` before
    white space, even after an abbreviation or before a closing quote or bracket; their full-width forms do anywhere. No
    sentence ends inside a word, and a callable word rule gets one sentence at a time. `rougeLsum` warns if it saw no
    sentence break, or saw many in the references and none in the predictions.

    Args:
        preds, target: Token ids or strings, as in `bleu`. An empty prediction scores 0.
        rouge_keys: Any of `rouge1`, `rouge2`, ..., `rougeL` and `rougeLsum`.
        use_stemmer: Compare the Porter stems of words of more than three characters. Needs text.
        beta: How many times more recall weighs than precision in F.
        accumulate: With several references: `best` takes the first with the best F, for each key; `avg` the mean;
            `pooled` sums the counts first (Lin 2004); `coco` takes the best precision and the best recall, which
            with `beta=1.2` is COCO's ROUGE-L.
        sentence_split: What ends a sentence for rougeLsum: a `newline`, or `punctuation` too.
        sentence_sep_ids: Ids that stand for a newline, which `rougeLsum` needs on bare ids. No key counts them.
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
