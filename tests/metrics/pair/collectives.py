"""Two ranks share the work of a sync, and both raise if their collectives do not belong together."""

import copy
import functools

import pytest

import tgmetrics_gpu as tg
from tests.metrics.pair.common import EMPTY, RANK, RIGHT, WRONG, bleu, check, finishes_exactly, halfway


def refused(metric):
    with pytest.raises(ValueError, match="rows"):
        metric([[1], [2]], [[1]])


class OwnUpdate(tg.BLEUScore):
    def update(self, preds, target):
        super().update(preds, target)


@check
def collectives_that_do_not_belong_together_raise():
    for make in (bleu, functools.partial(OwnUpdate, n_gram=1)):
        metric = make(dist_sync_on_step=True)
        assert metric(*[RIGHT, WRONG][RANK]).item() == 0.5
        refused(metric) if RANK else None
        with pytest.raises(ValueError, match=r"is in .*(step.*compute|compute.*step).*an empty one"):
            metric.compute() if RANK else metric(*RIGHT)
        refused(metric) if RANK else None
        with pytest.raises(ValueError, match="different steps.*rank 1 went on after a refused batch"):
            metric(*RIGHT)
        with pytest.raises(ValueError, match=r"`sync\(\)`"):
            metric.sync() if RANK else metric.compute()
        assert metric.compute().item() == 0.5


@check
def ranks_that_rightly_differ_raise_nothing():
    metric = bleu(dist_sync_on_step=True)
    refused(metric)
    assert metric(*[RIGHT, EMPTY][RANK]).item() == 1
    refused(metric) if RANK else None
    assert metric(*[WRONG, EMPTY][RANK]).item() == 0
    if RANK:
        metric.update(*RIGHT), metric(*RIGHT, reduction="none")
    assert (metric(*WRONG).item(), metric.compute().item()) == (0, 0.5)

    for first in (0, 1):  # Each rank makes its metric by other code, and then they change places.
        metric = bleu() if first == RANK else copy.deepcopy(bleu())
        metric.update(*[RIGHT, WRONG][RANK])
        assert metric.compute().item() == 0.5
    by_name = {name: bleu() for name in ["ab", "ba"][RANK]}
    by_name["a"].update(*RIGHT), by_name["b"].update(*WRONG)
    assert [by_name[name].compute().item() for name in "ab"] == [1, 0]


@check
def a_rank_that_fails_in_its_share_stops_all():
    model = halfway("cider")
    with pytest.MonkeyPatch.context() as patch:
        if RANK:
            patch.setattr(model.metric.scorer, "count_pairs", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError) if RANK else pytest.raises(RuntimeError, match="Rank 1 could not score"):
            model.score()
    finishes_exactly(model)


@check
def each_rank_scores_its_share_of_kept_rows():
    preds = [[row % 5, row % 3, 7, row] for row in range(11)]
    target = [[[row % 5, row % 2, 7, other] for other in range(9 if row == 4 else 1)] for row in range(11)]
    own = [slice(0, 9), slice(8, None)][RANK]  # Row 8 is on both.
    for make in (tg.CIDErScore, tg.NISTScore):
        alone, metric, scored = make(sync_on_compute=False), make(), []
        alone.update(preds, target)
        metric.update(preds[own], target[own], sample_ids=list(range(11))[own])

        def counted(pairs, *rest, score=metric.scorer.count_pairs, scored=scored):
            scored.append(pairs.shape[0])
            return score(pairs, *rest)

        metric.scorer.count_pairs = counted
        assert metric.compute().item() == alone.compute().item() > 0
        assert sum(scored) == [6, 5][RANK]


@check
def a_rank_without_data_gets_the_signature():
    metric = bleu()
    metric.update(*[(["a"], ["a"]), EMPTY][RANK])
    with metric.sync_context():
        assert "unit:words" in metric.signature
    metric.compute()
    assert "unit:words" in metric.signature


@check
def the_signature_names_the_word_rules_of_all_ranks():
    metric, text = tg.BLEUScore(), ["It is sunny today.", "今天天气很好"][RANK]
    metric.update([text], [text])
    metric.compute()
    assert "|tok:13a,zh|" in metric.signature
    metric.reset()
    assert "|tok:13a|" in metric.signature
