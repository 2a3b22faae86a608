"""Each metric as a `torchmetrics.Metric`."""

from tgmetrics_gpu.metrics.bert import BERTScore
from tgmetrics_gpu.metrics.perplexity import Perplexity
from tgmetrics_gpu.metrics.text import BLEUScore, CIDErScore, ROUGEScore

__all__ = ["BERTScore", "BLEUScore", "CIDErScore", "Perplexity", "ROUGEScore"]
