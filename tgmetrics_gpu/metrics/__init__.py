"""Each metric as a `torchmetrics.Metric`."""

from tgmetrics_gpu.metrics.bert import BERTScore
from tgmetrics_gpu.metrics.perplexity import Perplexity
from tgmetrics_gpu.metrics.text import BLEUScore, CHRFScore, CIDErScore, METEORScore, NISTScore, QScore, ROUGEScore

__all__ = [
    "BERTScore",
    "BLEUScore",
    "CHRFScore",
    "CIDErScore",
    "METEORScore",
    "NISTScore",
    "Perplexity",
    "QScore",
    "ROUGEScore",
]
