"""Answer match: whether the final answer of a response is the right one, for maths and multiple choice."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, hides_options, lists_options
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, evaluate_function
from tgmetrics_gpu.core.counting import Counting, CountingScorer
from tgmetrics_gpu.core.signature import describe_option
from tgmetrics_gpu.files.gold import GOLD_KEYS, gold_texts
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.inputs.extraction import Extractor
from tgmetrics_gpu.inputs.layout import Strings
from tgmetrics_gpu.inputs.tensors import from_column
from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import Output, Row, Step, Vector, read, real, to_fixed, write_fixed
from tgmetrics_gpu.ops.runtime.rows import Pairs
from tgmetrics_gpu.ops.runtime.transfers import to_device
from tgmetrics_gpu.ops.words.search import NO_SEARCH


class AnswerOptions(TypedDict, total=False):
    extract: Annotated[str | re.Pattern[str] | Callable[[str], str | None] | None, Default(None)]
    equivalent: Annotated[Callable[[str, str], Any] | None, Default(None)]


class _Arguments(AnswerOptions, FunctionOptions): ...


# Finding the answer. Greedy `.*` makes each expression find the last occurrence.
_LAST_TAGGED = re.compile(r".*<answer>(.*)", re.IGNORECASE | re.DOTALL)
_UP_TO_LAST_CLOSING_TAG = re.compile(r"(.*)</answer>", re.IGNORECASE | re.DOTALL)
_LAST_MARKED = re.compile(r"(?s:.*)(?:####|answer\**[:\uff1a]|answer is\b)(?:[\s*:]|\\\[|\$\$)*(.*)", re.IGNORECASE)
_PLAIN_BOX = re.compile(r"\\boxed\{([^{}\\]*)\}")
_BRACES = re.compile(r"\\boxed\s*\{|\\[{}]|[{}]")


def _last_boxed(text: str) -> tuple[int, int] | None:
    r"""The span within the last `\boxed{...}` whose braces are balanced."""
    if (last := text.rfind("\\boxed")) < 0:
        return None
    if plain := _PLAIN_BOX.match(text, last):
        return plain.span(1)
    boxes = []
    opened: list[tuple[int, bool]] = []  # Where each open brace's content starts, and whether it is a box's.
    for brace in _BRACES.finditer(text, text.find("\\boxed")):
        if brace[0] == "}" and opened:
            start, is_box = opened.pop()
            if is_box:
                boxes.append((start, brace.start()))
        elif brace[0] not in ("}", "\\{", "\\}"):
            opened.append((brace.end(), brace[0] != "{"))
    return max(boxes, default=None)


def _last_tagged(text: str) -> tuple[int, int] | None:
    closed = _UP_TO_LAST_CLOSING_TAG.match(text)
    return tagged.span(1) if closed and (tagged := _LAST_TAGGED.match(closed[1])) else None


def final_answer(text: str) -> str:
    """What is boxed, tagged or marked last, or else the whole text."""
    boxed, tagged = _last_boxed(text), _last_tagged(text) if "</" in text else None
    start, end = max(boxed, tagged) if boxed and tagged else boxed or tagged or (0, len(text))
    rest = text[start:].casefold()
    if ("answer" in rest or "####" in rest) and (marked := _LAST_MARKED.match(text, start)):
        start, end = marked.span(1)
        # A marked line ends with a box or a tag that it stands in.
        end = min([end, *(stop for _, stop in filter(None, (boxed, tagged)) if stop >= start)])
    return text[start:end]


# LaTeX that changes only how an answer looks. A match is replaced by what its group captured, if anything.
_LAYOUT = re.compile(
    r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}|\{(,|\\circ)\}|\\([$%])|\\[][()!,;]|\\(?:left|right)\b|(\\)[dt](?=frac)"
)
_AROUND = " \t\r\n\u00a0\u3000*$`'\"\u2018\u2019\u201c\u201d\u00ab\u00bb"
_BRACKETS = "()[]{}\uff08\uff09\u3010\u3011"
_PERIODS = ".\u3002"
_CURRENCY = "$\u00a2\u00a3\u00a5\u20ac\u20b9\u20a9\u20bd"
_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_NUMBER = re.compile(
    rf"(?P<sign>^- |(?<![A-Za-z\d])[-+])?[{_CURRENCY}]?(?:"
    rf"\\frac\s*(?:\{{\s*(-?{_DECIMAL})\s*\}}|(\d))\s*(?:\{{\s*(-?{_DECIMAL})\s*\}}|(\d))"
    rf"|({_DECIMAL})(?: ?/ ?(-?{_DECIMAL}))?)"
)
# Most answers are whole numbers, which have no layout to lose and need no search.
_INTEGER = re.compile(r"-?[0-9]{1,3}(?:(?:,[0-9]{3}){1,5}|[0-9]{0,15})")
_ONLY_A_NUMBER = re.compile(rf"[{_CURRENCY}]? ?{_NUMBER.pattern} ?[%{_CURRENCY}]?")
_UNIT_WITH_POWER = re.compile(r"(?<![A-Za-z])(?:[ckm]?m|ft|in|units?)\^\{?[23]\}?")
# Signs that the number, which `#` stands for, is only part of the answer: as in `2x`, `e^2`, `\sqrt{2}` or `not 2`.
_IN_EXPRESSION = re.compile(
    r"\\(?:sqrt|pi|ln|log|sin|cos|tan|frac|pm|[lgn]eq?)(?![a-z])|[\u221a\u03c0\u00b1\u2264\u2265\u2260\u00bc-\u00be]"
    r"|(?:\^\{?|(?<![-=])[<>] ?|\b[a-z] ?[-+/] ?|(?:\bnot|n't) )#|#[abinxyz]\b"
)
# The most characters in a number, or in an answer that is put into NFC. Both conversions can take quadratic time.
_LONGEST = 4000
# Before a single letter or a symbol, `a` is an option or a variable.
_ARTICLE = re.compile(r"(?<!\S)(?:(?:the|an)\s+(?=\S)|a\s+(?=\w\w))")
_FINAL_PUNCTUATION = ".,;:!?\u3002\uff0c\uff01\uff1f"
# A word or a symbol. Punctuation after two letters ends a word, and is no symbol.
_WORD = re.compile(rf"(\w+|\S)(?:(?<=[^\W\d]{{2}})[{_FINAL_PUNCTUATION}])?")


def _without_layout(answer: str) -> str:
    text = unicodedata.normalize("NFC", answer) if len(answer) <= _LONGEST else answer
    text = text.replace("\u2212", "-").replace("\u2013", "-")
    return _LAYOUT.sub(lambda found: found[found.lastindex] if found.lastindex else "", text)


def _bare(answer: str) -> str:
    """Without the quotes, brackets and final period around it."""
    text = answer.lstrip(_AROUND).rstrip(_AROUND + _PERIODS)
    inner = text.lstrip(_AROUND + _BRACKETS).rstrip(_AROUND + _BRACKETS + _PERIODS)
    # Those of `f(x) + g(x)` or of an interval such as `[0, 1)` are part of the answer.
    return inner if {",", *_BRACKETS}.isdisjoint(inner) else text


def _only_number(answer: str) -> Fraction | None:
    """Its value, if the answer holds exactly one number."""
    answer = _UNIT_WITH_POWER.sub("", answer) if "^" in answer else answer
    if not (found := _NUMBER.search(answer)) or _NUMBER.search(answer, found.end()) or len(found[0]) > _LONGEST:
        return None
    if _IN_EXPRESSION.search(f"{answer[: found.start()]}#{answer[found.end() :]}"):
        return None
    value, *denominator = [Fraction(part.replace(",", "")) for part in found.groups()[1:] if part]
    if denominator == [0]:
        return None
    value = value / denominator[0] if denominator else value
    return -value if found["sign"] in ("-", "- ") else value


def _words(answer: str) -> list[str]:
    return _WORD.findall(_ARTICLE.sub("", answer.casefold().rstrip(_FINAL_PUNCTUATION) or answer))


@functools.lru_cache(1024)  # The completions of one prompt share their gold answer.
def _gold_value(gold: str) -> Fraction | None:
    return _only_number(gold) if _ONLY_A_NUMBER.fullmatch(gold) else None


def _are_equal(answer: str, gold: str) -> bool:
    value = _gold_value(gold)
    return _words(answer) == _words(gold) if value is None else _only_number(answer) == value


def _as_lists(values: Any) -> Any:
    """Without arrays and tuples. A float32 keeps its shortest spelling, so that 0.1 stays 0.1."""
    if isinstance(values, Tensor | np.ndarray | np.generic):
        array: Any = values.numpy(force=True) if isinstance(values, Tensor) else values
        return (array.astype(str).astype(float) if array.dtype.kind == "f" else array).tolist()
    return list(map(_as_lists, values)) if isinstance(values, list | tuple) else values


class _GoldReader(Reader):
    """References may be numbers, or a data set's dicts. With a tokenizer, a row of integers holds token ids."""

    takes_answers = True

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        rows = from_column(target)
        if isinstance(rows, Tensor | np.ndarray) and (rows.ndim == 1 or self.tokenizer is None):
            rows = _as_lists(rows)
        if isinstance(rows, list | tuple) and not isinstance(rows, Strings):
            target = [row if type(row) is str else self._golds(at, row) for at, row in enumerate(rows)]
        return super().read(preds, target, options, default_device)

    def _golds(self, at: int, row: Any) -> Any:
        plain = _as_lists(row)
        if self.tokenizer is not None and isinstance(plain, list) and plain and isinstance(plain[0], int | list):
            return row
        golds = gold_texts(plain)
        if not all(isinstance(gold, str) for gold in golds):
            raise TypeError(
                f"`target[{at}]` must be a string, a number, a dict with one of {GOLD_KEYS}, or a list of those, "
                f"got {_checks.show(row)}."
            )
        return golds


class AnswerCounts(NamedTuple):
    is_right: Vector


@Step
def _count(backend: str, pairs: Pairs, options: tuple) -> AnswerCounts:
    return AnswerCounts(options[0])


@statistics_step
def _statistics(out: Output, row: Row, counts: AnswerCounts, settings: NoSettings) -> None:
    write_fixed(out, 0, 1, to_fixed(real(read(counts.is_right, row))))


class AnswerScorer(CountingScorer):
    name, options, size = "answer_match", OptionTypes(AnswerOptions), 2
    counting = Counting(_count, (), _statistics, NoSettings())
    only_counts, calls_user_code = False, True

    def __init__(self, inputs: InputOptions, own: AnswerOptions) -> None:
        for name in filter(inputs.get, ("tokenize", "lowercase", "keep_eos")):
            raise ValueError(f"Answer match compares whole answers in any case, and takes no `{name}`. Leave it out.")
        self.equivalent = own["equivalent"]
        if not (self.equivalent is None or callable(self.equivalent)):
            raise TypeError(f"`equivalent` must be a function of two answers, got {_checks.show(self.equivalent)}.")
        self.extractor = None if own["extract"] is None else Extractor(own["extract"], None)
        if self.extractor and self.extractor.looks_at_thoughts and inputs.get("answer_after") is None:
            inputs = {**inputs, "answer_after": False}
        super().__init__(_GoldReader(inputs, WordRule("none", False), needs_text="Answer match"))
        del self.reader.settings["tok"], self.reader.settings["case"]

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        given = {"extract": self.extractor and self.extractor.extract, "equivalent": self.equivalent}
        return {name: describe_option(value) for name, value in given.items() if value is not None}

    def _compared(self, answer: str) -> str:
        """A function of the user's gets the LaTeX as it was written."""
        return _bare(answer if self.equivalent else _without_layout(answer))

    def _gold(self, reference: str) -> str:
        found = self.extractor.in_reference("target", reference, NO_SEARCH) if self.extractor else reference
        return self._compared(final_answer(reference) if found == reference else found)

    def _is_right(self, prediction: str, references: Iterable[str]) -> bool:
        answer = (self.extractor or final_answer)(prediction)
        is_integer = not self.equivalent and _INTEGER.fullmatch(answer)
        answer = answer if is_integer else self._compared(answer)
        for reference in filter(None, references) if answer else ():
            if is_integer and _INTEGER.fullmatch(reference):
                if int(answer.replace(",", "")) == int(reference.replace(",", "")):
                    return True
            elif (gold := self._gold(reference)) and (self.equivalent or _are_equal)(answer, gold):
                return True
        return False

    def counts(self, batch: Batch) -> AnswerCounts:
        flags = ops.merge_flags(self.backend, batch.flags())
        rows = zip(flags.tolist(), *batch.strings(), strict=True)
        right = [flag >> SCORED & 1 and self._is_right(pred, refs) for flag, pred, refs in rows]
        return AnswerCounts(to_device(np.array(right, np.int64), flags.device))

    def from_strings(self, cpu: Any, preds: list[str], refs: list[str], split: Any) -> tuple[np.ndarray, tuple]:
        each_row = zip(*[map(str.strip, refs)] * (len(refs) // len(preds)), strict=True)
        rows = zip(map(str.strip, preds), each_row, strict=True)
        return split.words, (np.array([any(golds) and self._is_right(pred, golds) for pred, golds in rows], np.int64),)


@hides_options("tokenize", "lowercase", "keep_eos")
@lists_options
def answer_match(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    r"""The share of responses whose final answer is right. Numbers are compared by value. It works on the host.

    White space, `*`, `$`, quotes and brackets around an answer are dropped, and so is a final period. Then:

    - If the reference is a number, the answer must hold exactly one number, of equal value. `$5,600.00` matches `5600`,
      and `\frac{1}{2}` matches `0.5`. A part of an expression, as in `2x` or `\sqrt{2}`, does not count.
    - Otherwise the words must be equal, apart from case, articles and final punctuation. Symbols count. So an option's
      letter must stand alone: for `B. Paris`, use `extract`.
    - An empty answer never matches.

    Args:
        preds: Strings, or ids with `tokenizer`. After any thought, the answer is the last of `\boxed{...}`,
            `<answer>...</answer>`, and the rest of a line after `####`, `Answer:` or `answer is`; or else all the text.
        target: One or several references for each prediction: texts, whose answer is found in the same way; numbers;
            or dicts with `target`, `text` or `answer`. With `tokenizer`, a row of integers holds ids.
        extract: A regular expression or a function that finds the answer instead, as in `reward_function`.
        equivalent: `equivalent(answer, gold)` says whether two strings are the same answer, in place of the
            comparison of numbers and words.
        reduction: `corpus` for the mean, or `none` for `[B]` scores of 0 or 1.
        **options: The input options but `tokenize`, `lowercase` and `keep_eos`, and those of `update`.

    Example:
        >>> answer_match(["So the answer is $5,600.00.", r"\boxed{-18}"], [5600, "#### 18"], reduction="none")
        tensor([1., 0.])
    """
    return evaluate_function(answer_match, AnswerScorer, preds, target, options)
