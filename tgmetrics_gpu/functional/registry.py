"""The text metrics by name, for callers that get names from a user."""

import inspect
from collections.abc import Callable
from typing import Any

from tgmetrics_gpu import _checks
from tgmetrics_gpu.functional._bert_score import BertScorer, bert_score
from tgmetrics_gpu.functional._bleu import BleuScorer, bleu
from tgmetrics_gpu.functional._chrf import ChrfScorer, chrf
from tgmetrics_gpu.functional._cider import CiderScorer, cider
from tgmetrics_gpu.functional._meteor import MeteorScorer, meteor
from tgmetrics_gpu.functional._nist import NistScorer, nist
from tgmetrics_gpu.functional._q_score import QScorer, q_score
from tgmetrics_gpu.functional._rouge import RougeScorer, rouge
from tgmetrics_gpu.functional.scorer import Scorer
from tgmetrics_gpu.inputs import InputOptions

_METRICS: dict[str, tuple[Callable, Callable[..., Scorer]]] = {
    "bleu": (bleu, BleuScorer),
    "rouge": (rouge, RougeScorer),
    "cider": (cider, CiderScorer),
    "chrf": (chrf, ChrfScorer),
    "meteor": (meteor, MeteorScorer),
    "nist": (nist, NistScorer),
    "q_score": (q_score, QScorer),
    "bert_score": (bert_score, BertScorer),
}
TEXT_METRICS = tuple(_METRICS)


def own_options(name: str) -> dict[str, Any]:
    """A metric's own options, with the defaults that its function gives them."""
    function, scorer = _METRICS[_checks.choice("metric", name, TEXT_METRICS)]
    defaults = inspect.signature(function).parameters
    return {option: defaults[option].default for option in list(inspect.signature(scorer).parameters)[1:]}


def make_scorer(name: str, **options: Any) -> Scorer:
    """`options` are the metric's own and the input options."""
    own = own_options(name)
    _checks.known_options(options, [*own, *InputOptions.__annotations__])
    inputs = {option: value for option, value in options.items() if option not in own}
    return _METRICS[name][1](inputs, **{option: options.get(option, default) for option, default in own.items()})
