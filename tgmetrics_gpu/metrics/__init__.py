"""Each metric as a `torchmetrics.Metric`."""

from tgmetrics_gpu.metrics.classes import (
    BERTScore,
    BLEUScore,
    CHRFScore,
    CIDErScore,
    METEORScore,
    NISTScore,
    QScore,
    ROUGEScore,
)
from tgmetrics_gpu.metrics.collection import MetricCollection
from tgmetrics_gpu.metrics.perplexity import Perplexity

__all__ = [
    "BERTScore",
    "BLEUScore",
    "CHRFScore",
    "CIDErScore",
    "METEORScore",
    "MetricCollection",
    "NISTScore",
    "Perplexity",
    "QScore",
    "ROUGEScore",
]
