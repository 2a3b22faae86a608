"""The engine that all metrics share: the scorer, evaluation, deferred rows, row flags and tables."""

# ruff: noqa: F401
from tgmetrics_gpu.core.evaluate import FunctionOptions, Reduction, ReductionOption, evaluate_function
from tgmetrics_gpu.core.scorer import OptionTypes, Result, RowStatistics, Scorer, Scores, make_scorer
from tgmetrics_gpu.core.table import COCO_RULE, NgramTable
from tgmetrics_gpu.core.weighing import WeighingScorer
