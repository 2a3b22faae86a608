"""`@text_metric`: a metric class from a user's short definition."""

import inspect
import re
from typing import Annotated, Any

from typing_extensions import Required, TypedDict

from tgmetrics_gpu import _checks
from tgmetrics_gpu._options import Default, declared
from tgmetrics_gpu.core import FunctionOptions, OptionTypes
from tgmetrics_gpu.core.user_scorer import UserScorer
from tgmetrics_gpu.metrics.base import MetricOptions
from tgmetrics_gpu.metrics.text_base import TextMetric, TextMetricOptions

_NO_OPTIONS = ("sums", "higher_is_better")
_TAKEN = {*declared(FunctionOptions), *declared(MetricOptions), "output"}


class _UserMetric(TextMetric):
    scorer_type: type[UserScorer]  # type: ignore[misc]
    plot_lower_bound = None

    def __init__(self, *positional: Any, output: str | None = None, **options: Any) -> None:
        definition = self.scorer_type.definition
        if positional:
            raise TypeError(f"{definition.__name__} takes options by keyword. Pass texts to the object that it makes.")
        for name in options.keys() - declared(self.scorer_type.options.own).keys() - _TAKEN:
            if hasattr(definition, name) and name not in _NO_OPTIONS:
                raise TypeError(f"To make `{name}` an option of {definition.__name__}, annotate it: `{name}: int = 2`.")
        super().__init__(options, output)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & {"sums", "statistics", "score"}:
            raise TypeError(
                f"{cls.__name__} derives from a finished metric, which would not use its `{name}`. Put what both "
                "share in a class without `@text_metric`, derive both from that, and decorate each."
            )


def text_metric(definition: type) -> type[Any]:
    """Make a metric like the library's own from a class that says what to count, and how to score the counts.

    The class has:

    - `sums`, the names of what adds up over rows.
    - `statistics(self, pairs)`, which returns a dict with a `[B]` tensor or list for each of those. `pairs` has
      `pred_lengths` `[B]`; `target_lengths`, `ngram_matches(n)`, `lcs()` and `edits()`, each `[B, R]` and 0 for an
      absent reference; and `strings()`, the predictions and each row's references.
    - `score(self, **sums)`, which works elementwise on float64 tensors, and returns one tensor or a dict of them.
    - Any options, as annotated attributes; and `higher_is_better = False`, if lower is better.

    `pairs` counts words by BLEU's rule, or else bare ids. The statistics of a masked row, or of one without a
    reference, are discarded. A row's value must be finite and below 2³². It is rounded to 2⁻³², so that sums are exact
    in any order.

    Example:
        >>> @text_metric
        ... class NgramRecall:
        ...     n: int = 2
        ...     sums = ("matches", "total")
        ...
        ...     def statistics(self, pairs):
        ...         total = (pairs.target_lengths - self.n + 1).clamp(min=0)
        ...         return {"matches": pairs.ngram_matches(self.n).sum(1), "total": total.sum(1)}
        ...
        ...     def score(self, matches, total):
        ...         return matches / total.clamp(min=1)
        >>> NgramRecall(n=1)(["the cat sat"], ["the cat sat down"])
        tensor(0.7500)
    """
    _check_definition(definition)
    options = _options_of(definition)
    scorer = {
        "definition": definition,
        "name": re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", definition.__name__).lower(),
        "options": OptionTypes(options),
        "higher_is_better": _checks.flag("higher_is_better", getattr(definition, "higher_is_better", True)),
    }
    # It takes the definition's place in the user's module, which is where a pickle looks for it.
    place = {name: getattr(definition, name) for name in ("__module__", "__qualname__", "__doc__")}
    scorer_type = type(f"{definition.__name__}Scorer", (UserScorer,), scorer)
    own = declared(options)
    shown = {
        name: _option(name) for name in own if not hasattr(_UserMetric, name) and name not in ("scorer", "training")
    }
    shown["__signature__"] = inspect.Signature([*own.values(), *declared(TextMetricOptions).values()])
    return type(definition.__name__, (_UserMetric,), {**place, **shown, "scorer_type": scorer_type})


def _option(name: str) -> Any:
    """An attribute that can be read but not set, since the state depends on it."""
    return property(lambda metric: metric.scorer.own[name])


def _options_of(definition: type) -> type:
    hints = {name: hint for base in definition.__mro__[::-1] for name, hint in inspect.get_annotations(base).items()}
    options: dict[str, Any] = {}
    for name, hint in hints.items():
        if name in _TAKEN:
            raise TypeError(f"Every text metric has the option `{name}`. Give {definition.__name__}'s another name.")
        if name not in _NO_OPTIONS and not name.startswith("_") and "ClassVar" not in str(hint):
            has_default = hasattr(definition, name)
            options[name] = Annotated[Any, Default(getattr(definition, name))] if has_default else Required[Any]
    return TypedDict(f"{definition.__name__}Options", options, total=False)  # type: ignore[operator]


def _check_definition(definition: Any) -> None:
    if not isinstance(definition, type):
        raise TypeError(f"`@text_metric` decorates a class, got {_checks.show(definition)}.")
    name, sums = definition.__name__, getattr(definition, "sums", None)
    if definition.__init__ is not object.__init__:  # type: ignore[misc]
        raise TypeError(
            f"{name} must be a plain class, with no `__init__` of its own or of a base. Declare each option as an "
            "annotated attribute, such as `n: int = 2`."
        )
    if hasattr(definition, "lower_is_better"):
        raise TypeError(f"In {name}, write `higher_is_better = False` in place of `lower_is_better`.")
    are_names = isinstance(sums, tuple | list) and all(isinstance(each, str) and each.isidentifier() for each in sums)
    if not (are_names and sums and len(set(sums)) == len(sums)):
        raise TypeError(
            f"`{name}.sums` must be a tuple of different names, such as ('matches', 'total') or ('matches',), "
            f"got {_checks.show(sums)}."
        )
    for method, positional, named in (("statistics", ["pairs"], []), ("score", [], sums)):
        try:
            inspect.signature(getattr(definition(), method)).bind(*positional, **dict.fromkeys(named))
        except (AttributeError, TypeError):
            raise TypeError(f"{name} needs the method `{method}(self, {', '.join([*positional, *named])})`.") from None
