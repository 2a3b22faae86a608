"""The recorder, on made-up calls whose kernel only notes its arguments."""

import pytest
import torch

from tgmetrics_gpu._recording import active_recorder, every_call, greater, must_stay_equal, written_in_place
from tgmetrics_gpu.ops.runtime import plans

CPU = torch.device("cpu")


class Kernel:
    def __init__(self):
        self.launches = []

    def launch(self, *args):
        active_recorder.get().launch(lambda *given: self.launches.append(given), args, False)


def plan_of(function, *arguments):
    return plans.plan_of(function, arguments, CPU)


def test_arithmetic_on_sizes_is_repeated_for_other_sizes():
    def sizes(ids, skip):
        rows, width = ids.shape
        return -(-rows // 4), 100 - width % 7, 1 << rows.bit_length(), greater(rows, width) * skip, ids.stride(0) >> 1

    plan = plan_of(sizes, torch.empty(3, 9), 2)
    for shape, skip in (((3, 9), 2), ((40, 5), 0), ((1, 1), 7)):
        assert plan(torch.empty(shape), skip) == sizes(torch.empty(shape), skip)


@pytest.mark.parametrize(
    ("decide", "same", "other"),
    [
        (lambda ids: ids.shape[1] > 8, torch.empty(5, 20), torch.empty(3, 8)),
        (lambda ids: ids.shape[0] == ids.shape[1] // 3, torch.empty(4, 12), torch.empty(4, 9)),
        (lambda ids: bool(ids.numel()), torch.empty(1, 1), torch.empty(3, 0)),
        (lambda ids: len(ids), torch.empty(3, 1), torch.empty(4, 9)),
        (lambda ids: len(range(ids.shape[1])), torch.empty(1, 9), torch.empty(3, 10)),
        (lambda ids: {9: "nine"}.get(ids.shape[1]), torch.empty(1, 9), torch.empty(3, 10)),
        (lambda ids: f"{ids.shape[1]}", torch.empty(1, 9), torch.empty(3, 10)),
        (lambda ids: len(ids.shape), torch.empty(1, 1), torch.empty(3, 9, 1)),
        (lambda ids: ids.dtype.is_signed, torch.empty(1), torch.empty(3, 9, dtype=torch.uint8)),
        (lambda ids: ids.device.type, torch.empty(1), torch.empty(3, 9, device="meta")),
        (lambda ids: ids.is_contiguous(), torch.empty(1), torch.empty(9, 3).T),
        (lambda ids: ids[:, 2:].shape[1] > 3, torch.empty(1, 6), torch.empty(3, 5)),
        (lambda ids: ids is None, torch.empty(1), None),
    ],
)
def test_whatever_decided_something_is_a_condition(decide, same, other):
    plan = plan_of(lambda ids: (decide(ids),), torch.empty(3, 9))
    assert plan(same) == (decide(same),)
    assert plan(other) is None


def test_a_flag_is_not_taken_for_the_number_that_equals_it():
    assert plan_of(lambda value: (value,), 1)(True) is None
    assert plan_of(lambda value: (value,), True)(1) is None
    assert plan_of(lambda value: (value,), 1.0)(1) is None


@pytest.mark.parametrize(
    "use",
    [
        lambda ids, texts: ids + 1,
        lambda ids, texts: ids.tolist(),
        lambda ids, texts: ids[ids],
        lambda ids, texts: torch.zeros(3),
        lambda ids, texts: len(texts),
        lambda ids, texts: isinstance(texts, list),
        lambda ids, texts: texts == ["a"],
        lambda ids, texts: [*texts],
    ],
)
def test_a_call_that_looks_at_values_gets_no_plan(use):
    def catches(ids, texts):
        try:
            return (use(ids, texts),)
        except Exception:
            return ("another path",)

    assert plan_of(catches, torch.tensor([0, 1]), ["a"]) is None


def test_marked_functions_run_in_each_replay():
    settings, longest = {"unit": "ids"}, every_call(lambda texts: max(map(len, texts)))
    unit = must_stay_equal(lambda: settings["unit"])
    plan = plan_of(lambda texts: (2 * longest(texts), longest(texts) < 5, unit()), ["abc"])
    assert plan(["a", "abcd"]) == (8, True, "ids")
    assert plan(["abcdef"]) is None
    settings["unit"] = "words"
    assert plan(["abc"]) is None


def test_one_tensor_for_two_arguments_may_become_two():
    ids, kernel = torch.empty(2), Kernel()
    plan = plan_of(lambda preds, target: (kernel.launch(preds, target),), ids, ids)
    plan(preds := torch.empty(3), target := torch.empty(4))
    assert list(map(id, kernel.launches[0])) == [id(preds), id(target)]


def test_a_replay_that_gives_up_after_a_wait_has_not_touched_the_state():
    counting, adding, sizes = Kernel(), Kernel(), [3]
    wait = every_call(lambda buffer: sizes[0])

    def call(ids, sums):
        written_in_place(sums)
        adding.launch(ids, sums)
        counting.launch(ids, buffer := active_recorder.get().new_buffer(ids, ids.shape, torch.int64))
        return (wait(buffer) < 10,)

    plan = plan_of(call, ids := torch.empty(2), sums := torch.zeros(1))
    sizes[0] = 10
    assert plan(ids, sums) is None
    assert (len(counting.launches), len(adding.launches)) == (2, 0)
    sizes[0] = 9
    assert plan(ids, sums) == (True,)
    assert len(adding.launches) == 1


def test_plans_are_few_and_further_recordings_rare():
    store, recordings = plans.Plans(), []

    def pinned(size):
        recordings.append(len(range(size)))
        return (size,)

    for size in range(2000):
        assert store.replay("key", (size,)) is None
        store.record("key", pinned, (size,), "triton", CPU)
    assert len(recordings) < 16 + 7 + 2000 / 64
    assert sum(store.replay("key", (size,)) is not None for size in range(2000)) == 16
