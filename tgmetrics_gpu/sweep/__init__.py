"""Scoring many systems against shared references: the Python side of `tgmetrics score`."""

from tgmetrics_gpu._warnings import SweepWarning
from tgmetrics_gpu.sweep.entries import Entry
from tgmetrics_gpu.sweep.plotting import plot
from tgmetrics_gpu.sweep.reporting import report
from tgmetrics_gpu.sweep.run import score

__all__ = ["Entry", "SweepWarning", "plot", "report", "score"]
