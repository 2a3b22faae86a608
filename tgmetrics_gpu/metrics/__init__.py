"""Each metric as a `torchmetrics.Metric`."""

from tgmetrics_gpu.metrics.classes import (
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
    WordErrorRate,
)
from tgmetrics_gpu.metrics.collection import MetricCollection
from tgmetrics_gpu.metrics.perplexity import BitsPerByte, Perplexity

__all__ = [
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
    "WordErrorRate",
]
