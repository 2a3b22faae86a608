"""Tools to see an error rate's errors, and to judge a metric by damaged questions and by people's ratings."""

from tgmetrics_gpu.analysis.alignment import align, common_errors, format_alignment
from tgmetrics_gpu.analysis.correlation import Coefficient, Correlation, correlate, plot_correlations
from tgmetrics_gpu.analysis.fitting import QScoreFit, fit_q_score
from tgmetrics_gpu.analysis.perturbations import PERTURBATIONS, PerturbationReport, perturb, perturbation_report
from tgmetrics_gpu.analysis.scoring import sample_scores

__all__ = [
    "PERTURBATIONS",
    "Coefficient",
    "Correlation",
    "PerturbationReport",
    "QScoreFit",
    "align",
    "common_errors",
    "correlate",
    "fit_q_score",
    "format_alignment",
    "perturb",
    "perturbation_report",
    "plot_correlations",
    "sample_scores",
]
