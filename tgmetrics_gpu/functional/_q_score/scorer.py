"""The Q-metrics (Nema and Khapra 2018): answerability, mixed with an overlap metric."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_args, overload

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, hides_options, lists_options
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, Result, Scorer, Scores, evaluate_function, make_scorer
from tgmetrics_gpu.core.formulas import Formula, mean_of
from tgmetrics_gpu.functional._bleu import BleuScorer, BleuSettings, bleu_of
from tgmetrics_gpu.functional._meteor import MeteorScorer
from tgmetrics_gpu.functional._q_score.answerability_script import coco_bleu, released_parts
from tgmetrics_gpu.functional._q_score.classes_name import custom_classes_name
from tgmetrics_gpu.functional._rouge import RougeScorer
from tgmetrics_gpu.inputs import WORDS, Batch, InputOptions, Reader, Texts, batch_cache
from tgmetrics_gpu.inputs.tensors import as_tensor, find_device
from tgmetrics_gpu.kernels.constants import UNLISTED
from tgmetrics_gpu.ops.rowwise.flags import Selection, TextFlags
from tgmetrics_gpu.ops.rowwise.rows import on_tensors, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Bool,
    Cube,
    Int,
    Matrix,
    Output,
    Real,
    Row,
    Step,
    f_score,
    maximum,
    minimum,
    ratio,
    read,
    read_fixed,
    real,
    to_fixed,
    where,
    write,
    write_fixed,
    zero,
)
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics, only_scored, store_or_add
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.text import lexicon, word_classes
from tgmetrics_gpu.text.answers import CLOSING_TAGS
from tgmetrics_gpu.text.tokenizers import listed_specials

_Base = Literal["bleu1", "bleu2", "bleu3", "bleu4", "rougeL", "meteor"]
# The weights and delta: for SQuAD, and from the README of the authors' script.
_DEFAULTS = {"paper": ((0.41, 0.36, 0.2), 0.66), "released": ((0.6, 0.1, 0.2), 0.7)}
_CPU = torch.device("cpu")


class QOptions(TypedDict, total=False):
    base: Annotated[_Base, Default("bleu4")]
    weights: Annotated[Sequence[float] | None, Default(None)]
    delta: Annotated[float | None, Default(None)]
    variant: Annotated[Literal["paper", "released"], Default("paper")]
    token_classes: Annotated[Any, Default(None)]


class _Arguments(QOptions, FunctionOptions): ...


def _check_weights(weights: Any) -> tuple[float, ...]:
    weights = weights.tolist() if hasattr(weights, "tolist") else weights
    if not (isinstance(weights, list | tuple) and len(weights) in (3, 4)):
        raise ValueError(
            f"`weights` must be for {word_classes.CLASSES}, or the first three, got {_checks.show(weights)}."
        )
    checked = [_checks.real("weights", weight, positive=False) for weight in weights]
    if sum(checked) > 1 + 1e-6 or (len(checked) == 4 and not any(checked)):
        raise ValueError(f"`weights` must sum to at most 1, and to more than 0, got {checked}.")
    return (*checked, max(round(1 - sum(checked), 12), 0.0))[:4]


def _marker_id(reader: Reader) -> int | None:
    """`answer_after` for a table of classes, which is applied to ids that are never decoded."""
    marker = reader.answer_after
    added: dict[str, int] = getattr(reader.tokenizer, "get_added_vocab", dict)()
    if marker is None and (tags := [tag for tag in CLOSING_TAGS if tag in added]):
        raise ValueError(
            "`token_classes` for ids cannot tell by itself where a thought ends. "
            f"Pass `answer_after={tags[0]!r}`, or `answer_after=False` if there are no thoughts."
        )
    if reader.normalizer is not None or (isinstance(marker, str) and marker not in added):
        raise ValueError(
            "`token_classes` for ids cannot follow `normalize`, or an `answer_after` that is not one added token. "
            "Leave the table out, or pass the classes by word."
        )
    return added[marker] if isinstance(marker, str) else marker


def _base_scorer(base: str, released: bool, options: InputOptions, on_text: bool) -> Scorer[Reader]:
    if (on_text or options.get("tokenizer") is not None) and options.get("lowercase") is None:
        options = {**options, "lowercase": True}
    if base == "meteor":
        return make_scorer(MeteorScorer, options)
    options = {**options, "tokenize": "ptb"} if released else options
    if base == "rougeL":
        as_in_coco = {"beta": 1.2, "accumulate": "coco"} if released else {}
        return make_scorer(RougeScorer, {**options, "rouge_keys": base, **as_in_coco})
    return make_scorer(BleuScorer, {**options, "n_gram": int(base[-1]), "effective_order": True})


def _options_for_ids(options: InputOptions) -> InputOptions:
    """Options that read bare ids. A table of classes is indexed by id, even if the base metric has a tokenizer."""
    given = Reader(options)
    ignored = {*given.ignore, *listed_specials(options.get("tokenizer"))}
    padding = InputOptions(pad_id=next(iter(given.pad), None)) if given.padding_stated else InputOptions()
    ids = InputOptions(eos_id=given.eos, ignore_ids=ignored, answer_after=_marker_id(given), backend=given.backend)
    return {**padding, **ids}


class QCounts(NamedTuple):
    classes: Cube
    """`[B, R, 3 * _COLUMNS]`: the matches in each class, then the prediction's words, then the reference's."""
    references: int
    base: Matrix
    """The base metric's statistics."""


class QSettings(NamedTuple):
    weights: tuple[float, ...] = (0.41, 0.36, 0.2, 0.03)
    delta: float = 0.66
    base_values: int = 0
    """0 if the base is BLEU. Otherwise, the number of its fixed-point values, of which the last is its score."""
    bleu: BleuSettings = BleuSettings()


_COLUMNS = UNLISTED + 1


@Step
def _class_scores(row: Row, counts: QCounts, reference: int, nth: int) -> tuple[Real, Real]:
    """Precision and recall in one class of words. A class that is empty on both sides scores 1."""
    matches = read(counts.classes, row, reference, nth)
    in_pred = read(counts.classes, row, reference, _COLUMNS + nth)
    in_ref = read(counts.classes, row, reference, 2 * _COLUMNS + nth)
    is_empty = in_pred + in_ref == 0
    return where(is_empty, 1.0, ratio(matches, in_pred)), where(is_empty, 1.0, ratio(matches, in_ref))


@Step
def _both_have_words(row: Row, counts: QCounts, reference: int) -> Bool:
    in_pred, in_ref = zero(row), zero(row)
    for nth in range(UNLISTED):
        in_pred += read(counts.classes, row, reference, _COLUMNS + nth)
        in_ref += read(counts.classes, row, reference, 2 * _COLUMNS + nth)
    return (in_pred > 0) & (in_ref > 0)


@Step
def _base_score(row: Row, statistics: Matrix, settings: QSettings) -> Real:
    if settings.base_values == 0:
        score = bleu_of(statistics, row, settings.bleu)
    else:
        score = read_fixed(statistics, row, settings.base_values - 1, settings.base_values)
    return score


@Step
def _write_results(out: Output, answerable: Real, base: Real, unlisted: Int, delta: float) -> None:
    """The statistics: the three results in fixed point, and whether an id had no class."""
    write_fixed(out, 0, 3, to_fixed(answerable))
    write_fixed(out, 1, 3, to_fixed(base))
    write_fixed(out, 2, 3, to_fixed(answerable * delta + base * (1 - delta)))
    write(out, 6, minimum(unlisted, 1))


@statistics_step
def _statistics(out: Output, row: Row, counts: QCounts, settings: QSettings) -> None:
    """Answerability is the harmonic mean of the weighted precision and recall, with the best reference."""
    answerable, unlisted = real(zero(row)), zero(row)
    for reference in range(counts.references):
        precision, recall = real(zero(row)), real(zero(row))
        for nth in range(UNLISTED):
            own_precision, own_recall = _class_scores(row, counts, reference, nth)
            precision += own_precision * read(settings.weights, nth)
            recall += own_recall * read(settings.weights, nth)
        answerable = maximum(
            answerable, where(_both_have_words(row, counts, reference), f_score(precision, recall, 1.0), 0.0)
        )
        for side in range(2):
            unlisted += read(counts.classes, row, reference, (side + 1) * _COLUMNS + UNLISTED)
    _write_results(out, answerable, _base_score(row, counts.base, settings), unlisted, settings.delta)


def answerability(parts: Tensor, weights: Sequence[float]) -> Tensor:
    """`[B]`, from each class's precision and recall as `[B, R, 2, 4]`, for weights that are being fitted."""
    precision, recall = sum(part * weight for part, weight in zip(parts.unbind(3), weights, strict=True)).unbind(2)  # type: ignore[union-attr]
    return on_tensors(f_score)(precision, recall, 1.0).amax(1)


class _Batches(NamedTuple):
    """One batch, as the word classes and as the base metric read it."""

    for_classes: Batch
    for_base: Batch
    device: torch.device
    selection: Selection
    unit: str | None


class _QReader(Reader):
    """It reads a batch for the word classes, and has the base metric's reader read it too."""

    def __init__(self, options: InputOptions, base: Reader, needs_text: str | None = None) -> None:
        super().__init__(options, needs_text=needs_text, with_chars=needs_text is not None)
        self.base, self.likely_unit = base, base.likely_unit
        self.settings, self.first_release_settings = base.settings, dict(base.first_release_settings)

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Any:
        with batch_cache():
            own = super().read(preds, target, options, default_device)
            base = self.base.read(preds, target, options, default_device)
        return _Batches(own, base, base.device, base.selection, base.unit)

    def flagged_pairs(self, batch: Any) -> tuple[Tensor, Pairs]:
        return self.base.flagged_pairs(batch.for_base)

    def references(self, batch: _Batches) -> Rows | None:
        return batch.for_base.references()


class Parts(NamedTuple):
    """What a batch's scores are mixed from."""

    flags: Tensor
    base_scores: Tensor
    classes: Tensor
    """`[B, R, 2, 4]`: the precision and the recall in each class of words."""
    unlisted: Tensor
    """The rows that have an id past the end of `token_classes`."""


class QScorer(Scorer[_QReader]):
    name, options, size = "q_score", OptionTypes(QOptions), 7
    keys = ("answerability", "q_base", "q_score")

    def __init__(self, options: InputOptions, own: QOptions) -> None:
        self.base_name = base = _checks.choice("base", own["base"], get_args(_Base))
        self.variant = variant = _checks.choice("variant", own["variant"], _DEFAULTS)
        weights, delta, token_classes = own["weights"], own["delta"], own["token_classes"]
        self.weights = _check_weights(_DEFAULTS[variant][0] if weights is None else weights)
        self.delta = _checks.real("delta", _DEFAULTS[variant][1] if delta is None else delta, positive=False, most=1)
        self.released = variant == "released"
        refused: dict[str, Any] = {"keep_eos": options.get("keep_eos") or None}
        if self.released:
            refused["token_classes"] = token_classes
            refused |= {name: options.get(name) for name in ("tokenize", "lowercase")}
        for name, value in refused.items():
            if value is not None:
                raise ValueError(f"The {variant} variant of the Q-score takes no `{name}`. Leave it out.")

        self._tables: dict[torch.device, Tensor] = {}
        self._tagger = None
        # Capital letters mark entities, so words are lowercased only once they have their classes.
        self._lowercase = options.get("lowercase") is None or bool(options["lowercase"])
        rule = "none" if self.released else options.get("tokenize") or "unicode"
        cased: InputOptions = {**options, "lowercase": False, "tokenize": rule}
        on_text = token_classes is None or isinstance(token_classes, Mapping) or callable(token_classes)
        self.base = _base_scorer(base, self.released, options, on_text)
        if on_text:
            super().__init__(_QReader(cased, self.base.reader, "The Q-score without `token_classes` for ids"))
        else:
            self._set_table(token_classes)
            super().__init__(_QReader(_options_for_ids(options), self.base.reader))
        if on_text and token_classes is not None:
            self._tagger, self._custom_classes = word_classes.custom_classes(token_classes), token_classes
            self.reader.first_release_settings["classes"] = "custom"

    def _set_table(self, token_classes: Any) -> None:
        table = as_tensor("token_classes", token_classes, find_device(token_classes) or _CPU).long().to(_CPU, copy=True)
        in_range = (table >= word_classes.DROPPED) & (table <= word_classes.FUNCTION)
        if table.ndim != 1 or not len(table) or not in_range.all():
            raise ValueError(
                f"`token_classes` must be `[V]`, with each id's place in {word_classes.CLASSES} or -1 to drop it, "
                f"got {_checks.show(token_classes)}."
            )
        self._tables[_CPU], self._classes_name = table, hashlib.sha256(table.numpy().tobytes()).hexdigest()[:8]

    @functools.cached_property
    def _classes_name(self) -> str:
        """The classes' name in signatures. It is lazy, since `q_score()` needs none. `_set_table` overwrites it."""
        return "english" if self._tagger is None else custom_classes_name(self._custom_classes)

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        own = {"variant": self.variant, "base": self.base_name, "weights": self.weights, "delta": self.delta}
        return {**own, "classes": self._classes_name, "words": self.reader.rule._replace(by_script=False).name}

    def _tagged_ids(self, batch: Batch) -> list[Tensor]:
        if batch.unit == WORDS:
            raise ValueError(
                "`token_classes` is a table of ids, but the texts are strings. Pass ids, or a dict of words."
            )
        if batch.device not in self._tables:
            self._tables[batch.device] = self._tables[_CPU].to(batch.device)
        return [ops.tag_ids(self.backend, rows.tokens, self._tables[batch.device]) for rows in batch.pairs]

    def _tagged_words(self, batch: Batch) -> list[Tensor]:
        splits, lexicons = batch.splits(), (word_classes.ENGLISH_RULE, self._tagger)
        requests = [(each, split) for each in lexicons if each is not None for split in splits]
        found = [side.values for side in lexicon.look_up(self.backend, requests)]
        words = [Rows(split.words, split.starts, split.lengths, 0) for split in splits]
        sides = zip(words, found[:2], found[2:] or (None, None), strict=True)
        return [ops.tag_words(self.backend, *side, self._lowercase).tokens for side in sides]

    def _counts(self, batch: Batch, base_statistics: Tensor) -> QCounts:
        batch = batch.with_loose_widths()
        tagged = self._tagged_ids(batch) if self._tables else self._tagged_words(batch)
        classes = ops.match_classes(self.backend, batch.pairs.with_tokens(*tagged))
        return QCounts(classes.flatten(2), classes.shape[1], base_statistics)

    def _step_settings(self) -> QSettings:
        if isinstance(self.base, BleuScorer):
            return QSettings(self.weights, self.delta, 0, self.base.formula(per_sample=True).settings)
        return QSettings(self.weights, self.delta, self.base.size // 2)

    def parts(self, batches: _Batches) -> Parts:
        flags, statistics = self.base.statistics(batches.for_base, None)
        batch, row = batches.for_classes, torch.arange(len(flags), device=batches.device)
        base_scores = on_tensors(_base_score)(row, statistics, self._step_settings())
        if self.released and len(row):
            if isinstance(self.base, BleuScorer):
                length, nearest, matches, ngrams = statistics.split([1, 1, self.base.n_gram, self.base.n_gram], 1)
                base_scores = coco_bleu(matches, ngrams, length, nearest)[:, 0]
            classes = released_parts(*batch.words_by(batch.rule, True), self.backend)  # type: ignore[call-arg,arg-type]
            return Parts(flags, base_scores, classes, torch.zeros_like(row))
        counts = self._counts(batch, statistics)
        pair = row[:, None], counts, torch.arange(counts.references, device=row.device)
        classes = torch.stack([torch.stack(on_tensors(_class_scores)(*pair, nth), 2) for nth in range(UNLISTED)], 3)
        classes *= on_tensors(_both_have_words)(row[:, None].expand(-1, counts.references), *pair[1:])[..., None, None]
        return Parts(flags, base_scores, classes, counts.classes[..., UNLISTED::_COLUMNS].flatten(1).any(1))

    def statistics(self, batch: _Batches, sums: Tensor | None) -> FlagsAndStatistics:
        if self.released:
            flags, base_scores, classes, unlisted = self.parts(batch)
            columns, answerable = flags.new_empty(self.size, len(flags)), answerability(classes, self.weights)
            on_tensors(_write_results)(columns, answerable, base_scores, unlisted.long(), self.delta)
            return store_or_add(flags, only_scored(columns.T, flags).contiguous(), sums, self.backend)
        flags, statistics = self.base.statistics(batch.for_base, None)
        counts, merged = self._counts(batch.for_classes, statistics), TextFlags.merged(flags)
        return ops.row_statistics(self.backend, counts, self._step_settings(), _statistics, merged, self.size, sums)

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> None:
        word_classes.check_all_listed(sums[-1])

    def formula(self, per_sample: bool) -> Formula:
        return mean_of(len(self.keys), has_faults=True)


@overload
def q_score(preds: Texts, target: Texts, *, output: None = None, **options: Unpack[_Arguments]) -> Scores: ...
@overload
def q_score(preds: Texts, target: Texts, *, output: str, **options: Unpack[_Arguments]) -> Tensor: ...
@hides_options("keep_eos")
@lists_options
def q_score(preds: Texts, target: Texts, *, output: str | None = None, **options: Unpack[_Arguments]) -> Result:
    """How well generated questions keep what is needed to answer them: `delta * answerability + (1 - delta) * base`.

    Answerability weighs how well four classes of words are kept. A class that is empty on both sides scores 1, so even
    `dogs` against `cats` has an answerability of 0.64. Four weights that sum to less than 1 lower the best score.

    The variant `paper` drops punctuation, and gives a word the first class that fits: question word, entity
    (capitalised and not first), function word (by a stop list), or content. Words are then matched in lower case,
    unless `lowercase=False`. An uncased model's output has no entities by these rules, so give it `token_classes`.

    The variant `released` averages the BLEU-1 scores of classes that overlap, and takes no `token_classes`, `tokenize`
    or `lowercase`. It uses the `ptb` rule in place of the script's Java tokenizer, and lacks the script's list of
    content words for WikiMovies.

    Args:
        preds: Strings; ids with `tokenizer`; or bare ids with `token_classes`. An empty one scores 0.
        target: The same, with one or several references for each prediction. The best one counts.
        base: `bleu1` to `bleu4`, `rougeL` or `meteor`, for each sample.
        weights: Of named entities, content words, question words and function words. Given three, function
            words take the rest. By default 0.41, 0.36 and 0.2; for `released`, 0.6, 0.1 and 0.2.
        delta: The weight of answerability. By default 0.66; for `released`, 0.7.
        variant: `paper`, or `released` for the authors' script, which published figures come from.
        token_classes: For ids, `[V]`: 0 entity, 1 content, 2 question, 3 function, -1 dropped. For text, a
            dict or a function from a word to such a number or name; where it gives None, the English rule decides.
            For ids whose tokenizer has thought tags, pass `answer_after` too.
        output: Return only this entry of the result.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options but `keep_eos`, and those of `update`.

    Returns:
        A dict with `answerability`, `q_base` and `q_score`, or the one tensor named by `output`.

    Example:
        >>> pair = ["Who directed Titanic?"], ["Who was the director of Titanic?"]
        >>> q_score(*pair, base="bleu1", variant="released")["q_score"]
        tensor(0.6336)
    """
    return evaluate_function(q_score, QScorer, preds, target, options, output)
