"""The engine that all metrics share: the scorer, evaluation, deferred rows, row flags, tables and the registry."""

# ruff: noqa: F401
from tgmetrics_gpu.core.evaluate import FunctionOptions, Reduction, ReductionOption, evaluate_function
from tgmetrics_gpu.core.registry import register
from tgmetrics_gpu.core.scorer import Result, RowStatistics, Scorer, Scores, TextScorer
from tgmetrics_gpu.core.table import COCO_RULE, NgramTable, TableScorer
from tgmetrics_gpu.core.weighing import WeighingScorer
