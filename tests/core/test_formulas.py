"""A scorer has one formula, which every result goes through."""

import pytest

import tgmetrics_gpu as tg
from tests.made_up import made_up_text
from tgmetrics_gpu.core.formulas import Formula
from tgmetrics_gpu.functional._bleu import BleuScorer, bleu_of
from tgmetrics_gpu.ops.rowwise.steps import Step, write_score


@Step
def _percent(out, row, counts, settings):
    write_score(out, 0, 100 * bleu_of(counts.statistics, row, settings))


class PercentScorer(BleuScorer):
    def formula(self, per_sample):
        return Formula(_percent, super().formula(per_sample).settings)


class Percent(tg.BLEUScore):
    scorer_type = PercentScorer


def results(metric):
    rows = made_up_text(12)
    found = [metric(*rows, sample_ids=range(12)), *metric.clone()(*rows, reduction="none"), metric.compute()]
    found += [*metric.interval(resamples=20), *metric.per_sample()[1], *metric.by_group([0, 1] * 6).values()]
    return [value.item() for value in found]


def test_a_formula_of_100_times_its_bases_scales_every_result():
    wanted = [100 * value for value in results(tg.BLEUScore(backend="torch"))]
    assert results(Percent(backend="torch")) == pytest.approx(wanted)
    assert min(wanted) > 1
