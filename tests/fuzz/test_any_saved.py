"""What the library itself stores: n-gram tables, sweep results and metric states."""

import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tgmetrics_gpu as tg
from tests import peers
from tests.fuzz.strategies import damaged, more, or_refused, places
from tests.helpers import ROOT, plain
from tests.stored.first_release import fed
from tgmetrics_gpu.kernels.constants import COUNTERS
from tgmetrics_gpu.sweep.store import read_result, write_result

TABLE = ROOT / "tests" / "samples" / "table-v1.npz"
ROW = st.lists(st.integers(1, 5), min_size=1, max_size=6)


@given(st.lists(st.tuples(ROW, st.lists(ROW, min_size=1, max_size=3)), min_size=2, max_size=4), st.integers(4, 6))
def test_a_table_comes_back_and_scores_as_pycocoevalcap(scratch, rows, n_gram):
    preds, refs = map(list, zip(*rows, strict=True))
    table = tg.NgramTable.fit(refs, n_gram=n_gram)
    table.save(scratch / "table")
    loaded = tg.NgramTable.load(scratch / "table")
    assert loaded.digest == table.digest
    found = tg.functional.cider(preds, refs, table=loaded, reduction="none")
    assert found.tolist() == pytest.approx(peers.cider(preds, refs), abs=1e-5)


@more(3)
@given(damaged(TABLE.read_bytes()))
def test_a_damaged_table_is_refused_or_whole(scratch, data):
    path = scratch / "table"
    path.write_bytes(data)
    assert or_refused(lambda: tg.NgramTable.load(path).digest, path, ValueError) in (
        tg.NgramTable.load(TABLE).digest,
        None,
    )


@more(3)
@given(st.data())
def test_a_damaged_result_is_refused_or_whole_and_is_replaced(scratch, data):
    path, wanted = scratch / "key.npz", ["signature", [0, 1, 2, 3, 4], [[0, 1, 2], [3, 4, 5]]]

    def load():
        signature, *arrays = read_result(path, (5,), (2, 3))
        return [signature, *(array.tolist() for array in arrays)]

    write_result(path, "system", *wanted)
    path.write_bytes(data.draw(damaged(path.read_bytes())))
    assert or_refused(load, path) in (wanted, None)
    write_result(path, "system", *wanted)
    assert load() == wanted


@functools.cache
def checkpoint(name):
    metric = fed(name)
    metric.persistent(True)
    return metric, metric.state_dict(), plain(metric.compute())


def load_changed(name, change):
    """The metric after its kept rows were changed and loaded, or None if it refused them and lost nothing."""
    metric, state, _ = checkpoint(name)
    metric.load_state_dict(state)
    (sums_key, sums), (kept_key, kept) = state.items()
    try:
        metric.load_state_dict({sums_key: sums, kept_key: change(kept.clone())})
    except RuntimeError as error:
        message = str(error)
    else:
        return metric
    assert f"{sums_key}: The metric's kept rows are damaged" in message
    assert plain(metric.compute()) == checkpoint(name)[2]
    return None


METRICS = st.sampled_from(["bleu", "cider", "cider-table", "nist"])


@more(2)
@given(METRICS, st.data())
def test_kept_rows_that_were_cut_are_refused_and_nothing_is_lost(name, data):
    assert load_changed(name, lambda kept: kept[: 1 + data.draw(places(kept[1:]))]) is None


@more(2)
@given(METRICS, st.integers(0, 2), st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 40))
def test_kept_rows_with_another_size_are_refused_and_nothing_is_lost(name, at, size):
    metric = load_changed(name, lambda kept: kept.index_fill_(0, torch.tensor(at), size))
    assert metric is None or plain(metric.compute()) == checkpoint(name)[2]


@more(2)
@pytest.mark.filterwarnings("ignore::tgmetrics_gpu.ScoreWarning")
@given(METRICS, st.integers(COUNTERS + 2, 63), st.data())
def test_a_changed_value_in_kept_rows_is_refused_or_can_be_scored(name, bit, data):
    """A state has no checksum, so a changed token or statistic cannot be seen."""

    def flip(kept):
        kept[data.draw(places(kept))] ^= -(2**63) if bit == 63 else 1 << bit
        return kept

    metric = load_changed(name, flip)
    assert metric is None or metric.compute().shape == ()
