"""The engine that all metrics share: the scorer, evaluation, kept rows, row flags and n-gram tables."""

# ruff: noqa: F401
from tgmetrics_gpu.core.evaluate import FunctionOptions, Reduction, ReductionOption, evaluate_function
from tgmetrics_gpu.core.ngram_weights import NgramWeightScorer
from tgmetrics_gpu.core.scorer import OptionTypes, Result, RowStatistics, Scorer, Scores, make_scorer
from tgmetrics_gpu.core.table import COCO_RULE, NgramTable
