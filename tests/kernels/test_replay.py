"""A replayed call makes the launches of the usual one. `interpreted/test_replay.py` compares their values."""

import concurrent.futures
import copy
import gc
import pickle
import random
import weakref
from unittest import mock

import pytest
import torch

import tgmetrics_gpu as tg
from tests.changing_batches import CHANGING, changing_batch
from tests.helpers import need_wordnet
from tests.kernels.checks.compiler import META, launches
from tests.kernels.checks.events import empty
from tests.kernels.checks.replay import assert_same_launches, launches_by_address, replays, without_plans
from tests.routes import ROUTES
from tests.text.word_properties import small_tokenizer
from tgmetrics_gpu.ops.runtime import dispatch

pytestmark = pytest.mark.usefixtures("sizes_read")


@pytest.mark.parametrize("name", CHANGING)
def test_a_replay_passes_the_kernels_what_the_usual_path_does(name):
    need_wordnet()
    rng, metric, hits = random.Random(name), CHANGING[name]("triton"), 0
    for step in range(40):
        if step % 5 == 0:
            kind = rng.random()
        args, options, method = changing_batch(metric, random.Random(kind), rng, 70, 300)
        with launches_by_address() as (seen, memory), replays() as found:
            getattr(metric, method)(*args, **options)
            if found != [True]:
                continue
            seen.clear()  # Another plan may have been given up after its wait. Now the right one is tried first.
            getattr(metric, method)(*args, **options)
            replayed, hits = seen.copy(), hits + 1
            seen.clear()
            with without_plans():
                getattr(metric, method)(*args, **options)
            assert_same_launches(replayed, seen, memory.allocated)
    assert hits >= 10


@pytest.mark.parametrize("name", ROUTES)
def test_every_route_is_replayed_at_other_sizes(name):
    need_wordnet()
    route = ROUTES[name]
    metric, (rows, width) = route.metric(backend="triton", **route.options()), route.shape
    for call in (metric.update, metric, lambda *batch: metric(*batch, reduction="none")):
        with launches():
            call(*route.batch())
            with replays() as found:
                call(*route._replace(shape=(rows - 3, width - 5)).batch())
        assert found == [True]


def test_hidden_states_and_log_probs_are_replayed():
    metric, weight = tg.Perplexity(shift=True, backend="triton"), empty(50_257, 768, dtype=torch.bfloat16)
    with launches(), replays() as found:
        for rows, width in ((8, 300), (7, 290)):
            metric.update_from_hidden(empty(rows, width, 768, dtype=torch.bfloat16), weight, empty(rows, width))
            metric.update_from_log_probs(empty(rows, width, dtype=torch.float32), mask=empty(rows, width))
    assert found == [False, False, True, True]


def warmed_up(*args, **options):
    metric = tg.BLEUScore(pad_id=0, backend="triton")
    for _ in range(2):
        with replays() as found:
            metric.update(*args, **options)
    assert found == [True]
    return metric


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"preds": empty(6, 9), "pred_mask": empty(6, 9)}, "has 6 rows"),
        ({"preds": empty(4, 9, dtype=torch.float32)}, "must hold integers"),
        ({"preds": empty(4, 2**17 + 9), "pred_mask": empty(4, 2**17 + 9)}, "the limit is"),
        ({"target": torch.empty(2, 7, dtype=torch.int64)}, "Move them to one device"),
        ({"target": ["a", "b"]}, "holds bare ids"),
        ({"pred_mask": empty(4, 8)}, "must have the shape"),
        ({"sample_mask": empty(3)}, "one value for each row"),
        ({"prompt_length": 10}, "from 0 to 9"),
        ({"prompt_length": -1}, "from 0 to 9"),
        ({"prompt_length": True}, "must be an integer"),
        ({"num_return_sequences": 4}, "needs 8"),
    ],
)
def test_a_replay_skips_no_check(change, error):
    batch = {"preds": empty(4, 9), "target": empty(2, 7), "pred_mask": empty(4, 9), "sample_mask": empty(4)}
    batch |= {"prompt_length": 2, "num_return_sequences": 2}
    with launches() as seen:
        metric = warmed_up(**batch)
        seen.clear()
        with pytest.raises((TypeError, ValueError), match=error):
            metric.update(**batch | change)
    assert (seen, metric.update_count) == ([], 2)


def test_a_replay_sees_changes_around_it(monkeypatch):
    batch = empty(4, 9), empty(4, 9)
    with launches():
        metric = warmed_up(*batch)
        metric._is_synced = True
        with pytest.raises(Exception, match="is synced"):
            metric.update(*batch)
        metric._is_synced = False
        monkeypatch.setattr(dispatch, "_failed", {("match_ngrams", META)})
        with replays() as found:
            metric.update(*batch)
    assert found == [False]


def test_a_changed_tokenizer_is_not_replayed():
    tokenizer, batch = copy.deepcopy(small_tokenizer("byte-level")), (empty(4, 9), empty(4, 9))
    metric = tg.BLEUScore(tokenizer=tokenizer, backend="triton")
    with launches(), replays() as found:
        for step in range(4):
            if step == 2:
                tokenizer.add_tokens(["a new token"])
            metric.update(*batch)
    assert found == [False, True, False, True]


def test_a_replay_gives_the_usual_warning():
    metric, target = tg.BLEUScore(backend="triton").to(META), [["a", "b", "c"]]
    with launches(), torch.device("meta"):
        metric.update(["a b c"], [["a b", "b", "c"]])
        with mock.patch.object(metric, "_score", None), pytest.warns(tg.ScoreWarning, match="single word") as given:
            metric.update(["a b c"], target)
    assert [each.filename for each in given] == [__file__]


@pytest.mark.parametrize("rows", [4, 0], ids=["recorded", "not-recordable"])
def test_a_recording_holds_on_to_no_batch(rows):
    metric, logits = tg.Perplexity(shift=True, backend="triton"), empty(rows, 9, 50, dtype=torch.float32)
    storage = weakref.ref(logits.untyped_storage())
    gc.disable()
    try:
        with launches():
            metric(logits, empty(rows, 9), reduction="none")
        del logits
        assert storage() is None
    finally:
        gc.enable()


def test_a_function_is_replayed_until_its_tokenizer_changes():
    tokenizer = copy.deepcopy(small_tokenizer("byte-level"))
    with launches(), replays() as found:
        for rows in range(4, 8):
            if rows == 6:
                tokenizer.eos_token_id = tokenizer.pad_token_id
            tg.functional.bleu(empty(rows, 9), empty(rows, 9), tokenizer=tokenizer, backend="triton")
    assert found == [False, True, False, True]


def test_answers_as_lists_are_replayed():
    metric = tg.SQuADScore(tokenizer=small_tokenizer("byte-level"), backend="triton")
    with launches(), replays() as found:
        metric.update(empty(2, 9), [["a", "b c"], {"text": ["d"]}])
        metric.update(empty(3, 8), [["e f"], ["g", "h"], "i"])
    assert found == [False, True]


def test_an_empty_batch_does_not_stop_later_recordings():
    metric = tg.BLEUScore(pad_id=0, backend="triton")
    with launches(), replays() as found:
        for rows in (0, 4, 4, 4):
            metric.update(empty(rows, 9), empty(rows, 9))
    assert found == [False, False, False, True]


def test_copies_and_pickles_have_no_plans_and_their_own_state():
    batch = torch.ones(4, 9, dtype=torch.int64), torch.ones(4, 9, dtype=torch.int64)
    with launches_by_address() as (seen, _):
        metric = warmed_up(*batch)
        collection = tg.MetricCollection([metric])
        collection.update(*batch)
        for original in (metric, collection):
            for copied in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
                with replays() as found:
                    copied.update(*batch)
                assert not any(found)
                addresses = [each.data_ptr() if isinstance(each, torch.Tensor) else each for each in seen[-1][2]]
                assert metric._state.sums.data_ptr() not in addresses


def test_a_collection_follows_its_members():
    collection, batch = tg.MetricCollection([tg.BLEUScore(pad_id=0, backend="triton")]), (empty(4, 9), empty(4, 9))
    outputs = []
    with launches() as seen:
        collection(*batch)
        collection.prefix = "val_"
        assert list(collection(*batch)) == ["val_BLEUScore"]
        collection.prefix = None
        with collection["BLEUScore"].register_forward_hook(lambda metric, args, value: outputs.append(value)):
            assert collection(*batch)["BLEUScore"] is outputs[0]
        with torch.nn.modules.module.register_module_forward_hook(lambda metric, *_: outputs.append(type(metric))):
            collection(*batch)
        assert outputs[1:] == [tg.BLEUScore, tg.MetricCollection]
        collection.add_metrics({"wer": tg.WordErrorRate(pad_id=0, backend="triton")})
        for _ in range(2):
            assert list(collection(*batch)) == ["BLEUScore", "wer"]
        collection["wer"].register_forward_pre_hook(lambda metric, args: (empty(7, 9), empty(7, 9)))
        assert collection(*batch, reduction="none")["wer"].shape == (7,)
        assert collection(*batch, reduction="none")["wer"].shape == (7,)
    assert [metric.update_count for metric in collection.values()] == [8, 4]
    assert sum(launch.name == "_batch_kernel" for launch in seen) == 12


def test_threads_share_plans_and_no_memory():
    metric = tg.BLEUScore(pad_id=0, backend="triton")

    def score(rows):
        return [len(metric(empty(rows, 9 + step), empty(rows, 9), reduction="none")) for step in range(40)]

    with launches() as seen, concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(score, range(1, 9))) == [[rows] * 40 for rows in range(1, 9)]
    assert len(seen) == 8 * 40 * 3
