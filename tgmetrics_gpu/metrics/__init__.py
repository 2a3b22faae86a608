"""Each metric as a `torchmetrics.Metric`."""

from tgmetrics_gpu.metrics.base import synced
from tgmetrics_gpu.metrics.classes import (
    AnswerMatch,
    BERTScore,
    BLEUScore,
    CharErrorRate,
    CHRFScore,
    CIDErScore,
    METEORScore,
    NISTScore,
    QScore,
    RepetitionRate,
    ROUGEScore,
    SQuADScore,
    TranslationEditRate,
    WordErrorRate,
)
from tgmetrics_gpu.metrics.collection import MetricCollection
from tgmetrics_gpu.metrics.comparison import compare
from tgmetrics_gpu.metrics.decorator import text_metric
from tgmetrics_gpu.metrics.perplexity import BitsPerByte, Perplexity
from tgmetrics_gpu.stored import old_names

__all__ = [
    "AnswerMatch",
    "BERTScore",
    "BLEUScore",
    "BitsPerByte",
    "CHRFScore",
    "CIDErScore",
    "CharErrorRate",
    "METEORScore",
    "MetricCollection",
    "NISTScore",
    "Perplexity",
    "QScore",
    "ROUGEScore",
    "RepetitionRate",
    "SQuADScore",
    "TranslationEditRate",
    "WordErrorRate",
    "compare",
    "synced",
    "text_metric",
]

for _name in __all__:
    globals()[_name].__module__ = "tgmetrics_gpu"  # Pickles name the classes there, so that they can move.
old_names.install()
