"""Each metric as a `torchmetrics.Metric`."""

from tgmetrics_gpu.metrics.text import BLEUScore, CIDErScore, ROUGEScore

__all__ = ["BLEUScore", "CIDErScore", "ROUGEScore"]
