"""The text metrics by name, for sweeps and commands. Import it from `functional`, whose metrics fill it."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from tgmetrics_gpu import _checks
from tgmetrics_gpu.core.scorer import Scorer

_ScorerType = TypeVar("_ScorerType", bound=type[Scorer])

SCORERS: dict[str, type[Scorer]] = {}


def register(name: str) -> Callable[[_ScorerType], _ScorerType]:
    """Make a scorer known by the name of its function."""

    def add(scorer_type: _ScorerType) -> _ScorerType:
        SCORERS[name] = scorer_type
        return scorer_type

    return add


def make_scorer(name: str, **options: Any) -> Scorer:
    """`options` are the metric's own and the input options."""
    return SCORERS[_checks.choice("metric", name, SCORERS)].create(options)


def main_results(keys: Collection[str]) -> list[str]:
    """The keys, without those that only make up another one among them."""
    endings = [pair for scorer in SCORERS.values() for pair in scorer.partial_results.items()]
    partial = {key for key in keys for part, main in endings if key.endswith(part) and key[: -len(part)] + main in keys}
    return [key for key in keys if key not in partial]


def is_compared(key: str) -> bool:
    """Whether a result takes part in comparisons of metrics."""
    return not any(key.endswith((*each.partial_results, *each.other_metrics_results)) for each in SCORERS.values())


def higher_is_better(key: str) -> bool:
    """Of a result by its key, or by its metric's name if that has one result."""
    return all(scorer.higher_is_better for name, scorer in SCORERS.items() if key == name or key in scorer.keys)
