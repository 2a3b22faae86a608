"""Tools to judge a metric: how it reacts to damaged questions, and how well it agrees with people."""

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
    "correlate",
    "fit_q_score",
    "perturb",
    "perturbation_report",
    "plot_correlations",
    "sample_scores",
]
