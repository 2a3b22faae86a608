"""Every form of input gives the rows that it stands for, or a clear error."""

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import pad, pad_references
from tgmetrics_gpu.inputs import BatchOptions, Reader

PREDS = [[5, 6, 7], [], [8]]
REFS = [[[5, 6], [7]], [[9]], [[8, 8, 8, 8], [3]]]
DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def unpacked(rows):
    starts, lengths = rows.starts.flatten().tolist(), rows.lengths.flatten().tolist()
    return [rows.tokens[start : start + length].tolist() for start, length in zip(starts, lengths, strict=True)]


def read(preds, target, **options):
    """The predictions' tokens, and those of each row's references."""
    samples = {name: options.pop(name) for name in BatchOptions.__annotations__ if name in options}
    pairs = Reader(options).read(preds, target, samples, torch.device("cpu")).pairs
    refs, slots = unpacked(pairs.refs), pairs.shape[1]
    return unpacked(pairs.preds), [list(filter(None, refs[at : at + slots])) for at in range(0, len(refs), slots)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_integer_dtype(engine, dtype):
    preds, refs = pad(PREDS).numpy().astype(dtype), pad_references(REFS).numpy().astype(dtype)
    options = {"pad_id": 0, "backend": engine.backend}
    assert read(torch.from_numpy(preds).to(engine.device), refs, **options) == (PREDS, REFS)


def test_an_id_outside_the_dtype_matches_nothing(engine):
    ids = torch.tensor([[0, 156, 255, 1]], dtype=torch.uint8, device=engine.device)
    assert read(ids, [[1]], pad_id=256, ignore_ids=[-100, -1], backend=engine.backend)[0] == [[0, 156, 255, 1]]


def test_unsigned_ids_past_int64_are_not_negative(engine):
    ids = torch.from_numpy(np.array([[2**64 - 1, 2**63, 4]], np.uint64)).to(engine.device)
    assert read(ids, [[1]], pad_id=2**63, backend=engine.backend)[0] == [[-1, 4]]


def test_strides(engine):
    preds, refs = pad(PREDS, 0, engine.device), pad_references(REFS, 0, engine.device)
    options = {"pad_id": 0, "backend": engine.backend}
    spaced = preds.repeat_interleave(2, 0).repeat_interleave(3, 1)[1::2, 1::3]
    assert read(spaced, refs.permute(2, 0, 1).contiguous().permute(1, 2, 0), **options) == (PREDS, REFS)
    assert read(preds.T.contiguous().T, refs[:1].expand(3, -1, -1), **options) == (PREDS, REFS[:1] * 3)


def test_awkward_numpy_arrays():
    preds = pad(PREDS).numpy()
    frozen = preds.copy()
    frozen.flags.writeable = False
    for array in (preds[::-1].copy()[::-1], preds.astype(">i4"), frozen, preds.astype(np.longlong)):
        assert read(array, REFS, pad_id=0)[0] == PREDS


@pytest.mark.parametrize("row", [list, tuple, np.array, torch.tensor, lambda ids: [np.int32(id) for id in ids]])
def test_ragged_rows(engine, row):
    preds, refs = [row(ids) for ids in PREDS], [[row(ids) for ids in texts] for texts in REFS]
    with torch.device(engine.device):
        assert read(preds, refs, backend="auto") == (PREDS, REFS)


def test_other_containers():
    objects = np.empty(3, object)
    objects[:] = PREDS
    nested = torch.nested.nested_tensor([torch.tensor(ids, dtype=torch.int64) for ids in PREDS], layout=torch.jagged)
    stacks = [pad(texts) for texts in REFS]
    assert read(objects, stacks, pad_id=0) == read(nested, REFS) == (PREDS, REFS)
    assert read(PREDS, [[5], [[6], [7]], []])[1] == [[[5]], [[6], [7]], []]


@pytest.mark.parametrize(
    ("row", "options", "wanted"),
    [
        ([0, 5, 0, 6, -100, 7, 1], {"ignore_ids": [1, 7]}, [5, 6]),
        ([5, 0, 6], {"pad_id": None}, [5, 0, 6]),
        ([5, 2, 6, 2], {"eos_id": 2}, [5]),
        ([5, 6, 3, 2], {"eos_id": [2, 3]}, [5, 6]),
        ([5, 2, 2], {"eos_id": 2, "keep_eos": True}, [5, 2]),
        ([5, 6], {"eos_id": 2, "keep_eos": True}, [5, 6]),
        ([2, 1, 5, 2, 0], {"eos_id": 2, "ignore_ids": 1}, [5]),  # BART
        ([2, 2, 5, 2, 2], {"eos_id": 2, "pad_id": 2}, [5]),  # Padded on the left with EOS
        ([2, 2, 5, 2, 2], {"eos_id": 2, "pad_id": 2, "keep_eos": True}, [5, 2]),
        ([9, 2, 9, 5, 2], {"eos_id": 2, "prompt_length": 3}, [5]),
        ([9, 2, 5], {"eos_id": 2, "prompt_length": 1}, []),
        ([9, 2, 5], {"eos_id": 2, "prompt_length": [1], "keep_eos": True}, [2]),
        ([9, 5], {"prompt_length": 2}, []),
        ([9, 9, 5], {"prompt_length": np.int64(2)}, [5]),
        ([9, 2, 5], {"eos_id": 2, "pred_mask": [[0, 1, 1]]}, []),
        ([5, 2, 6], {"eos_id": 2, "pred_mask": [[True, False, True]]}, [5, 6]),
        ([9, 5, 6], {"prompt_length": 1, "pred_mask": [[1, 0, 1]]}, [6]),
    ],
)
@pytest.mark.parametrize("dense", [True, False])
def test_what_is_kept(engine, dense, row, options, wanted):
    ids = torch.tensor([row], device=engine.device)
    assert read(ids if dense else list(ids), [[1]], **{"pad_id": 0, "backend": engine.backend, **options})[0] == [
        wanted
    ]


def test_options_by_row_or_by_group():
    preds, refs = torch.tensor([[9, 5], [9, 6], [7, 8], [8, 7]]), [[5], [7, 8]]
    options = {"pad_id": 0, "num_return_sequences": 2}
    wanted = [[5], [6], [7, 8], [8, 7]], [[[5]], [[5]], [[7, 8]], [[7, 8]]]
    for lengths in ([1, 1, 0, 0], torch.tensor([1, 0], dtype=torch.int32), np.array([1, 0])):
        assert read(preds, refs, prompt_length=lengths, **options) == wanted
    for mask in ([0, 1], torch.tensor([False, False, True, True])):
        scores = tg.functional.rouge(preds, refs, sample_mask=mask, reduction="none", **options)
        assert scores["rougeL_recall"].tolist() == [0, 0, 1, 0.5]


def test_a_mask_states_the_padding_of_its_own_side_only():
    ids = torch.tensor([[5, 0]])
    assert read(ids, ids, pred_mask=ids > 0, target_mask=ids > 0) == ([[5]], [[[5]]])
    with pytest.raises(ValueError, match="`target` holds ids whose padding is not stated.*`target_mask`"):
        read(ids, ids, pred_mask=ids > 0, eos_id=2)
    for target in ([ids, ids], [ids[0], ids[0]]):
        with pytest.raises(ValueError, match="`target` holds ids whose padding"):
            read([[5], [5]], target)


def test_inputs_are_not_changed_or_held(engine):
    preds, ids = (
        torch.tensor([[0, 5, 6], [7, 0, 8]], device=engine.device),
        torch.arange(2, device=engine.device),
    )
    metric = tg.CIDErScore(pad_id=0, backend=engine.backend)
    metric.update(preds, preds, sample_ids=ids)
    assert preds.tolist() == [[0, 5, 6], [7, 0, 8]]
    preds.zero_(), ids.zero_()
    assert metric.compute().item() == pytest.approx(5)


IDS = torch.tensor([[5, 6], [7, 8]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"preds": IDS.float()},
            TypeError,
            r"`preds` must hold integers, got a Tensor of shape \[2, 2\].*float32",
        ),
        ({"preds": torch.zeros(2, 2, 9)}, TypeError, r"logits.argmax\(-1\)"),
        ({"preds": IDS > 5}, TypeError, "`preds` must hold integers"),
        ({"preds": IDS.numpy() / 1}, TypeError, "`preds` must hold integers"),
        ({"preds": [[5, 6.5], [7]]}, TypeError, "`preds` must hold integers, got 6.5"),
        ({"preds": [[True], [False]]}, TypeError, "`preds` must hold integers"),
        ({"preds": [[5, None], [7]]}, TypeError, "got None"),
        ({"preds": [[2**70], [7]]}, ValueError, "fit in int64"),
        ({"preds": [[5, [6]], [7]]}, ValueError, "`preds` must hold numbers"),
        ({"preds": [[5], None]}, TypeError, r"`preds\[1\]` must be .*got None"),
        ({"preds": [5, 6]}, TypeError, r"pass `\[preds\]`"),
        ({"preds": [[[5]], [[6]]]}, TypeError, r"`preds\[0\]` must be"),
        ({"preds": None}, TypeError, "`preds` must be .*got None"),
        ({"preds": IDS[0]}, ValueError, r"pass `preds\[None\]`"),
        ({"preds": IDS[:, None]}, ValueError, "num_return_sequences=k"),
        ({"preds": IDS.to_sparse()}, TypeError, "dense tensor"),
        (
            {"preds": torch.zeros(2, 2**17 + 1, dtype=torch.int8)},
            ValueError,
            "131,073 tokens, and the limit is 131,072",
        ),
        ({"preds": IDS.repeat(2, 1)}, ValueError, "4 rows, but `target` has 2.*`num_return_sequences=2`"),
        ({"target": IDS[None, None]}, ValueError, r"`target` must be .*\[1, 1, 2, 2\]"),
        ({"target": IDS.to("meta")}, ValueError, "`target` is on meta, but other inputs are on cpu"),
        ({"target": [IDS[0], IDS[1].to("meta")]}, ValueError, "`target` is on meta"),
        (
            {"pred_mask": IDS[:, :1]},
            ValueError,
            r"`pred_mask` must have the shape of `preds`, \[2, 2\], got \[2, 1\]",
        ),
        ({"target_mask": IDS.float()}, ValueError, "`target_mask` must hold booleans"),
        (
            {"preds": [[5], [6, 7]], "pred_mask": [[1, 1], [1]]},
            ValueError,
            r"row lengths of `preds`, \[1, 2\]",
        ),
        ({"prompt_length": 3}, ValueError, "`prompt_length` must be an integer from 0 to 2, got 3"),
        ({"prompt_length": 1.0}, TypeError, "`prompt_length`"),
        ({"prompt_length": [0, -1]}, ValueError, "got -1 for row 1"),
        ({"preds": [[5], [6, 7]], "prompt_length": 2}, ValueError, "got 2 for row 0, which has 1"),
        ({"prompt_length": IDS}, ValueError, r"one value for each row of `preds`, \[2\], got \[2, 2\]"),
        ({"num_return_sequences": 0}, ValueError, "`num_return_sequences`"),
        ({"num_return_sequences": 2}, ValueError, "`preds` needs 4"),
        ({"sample_mask": [True]}, ValueError, "`sample_mask` must have one value for each row"),
        ({"sample_ids": ["a", "b"]}, TypeError, "`sample_ids` must hold integers, got 'a'"),
        ({"sample_ids": torch.zeros(2)}, TypeError, "`sample_ids` must hold integers"),
        ({"sample_ids": IDS[0].to("meta")}, ValueError, "`sample_ids` is on meta"),
    ],
)
def test_wrong_inputs_raise_at_once_and_lose_nothing(arguments, error, message):
    metric = tg.BLEUScore(pad_id=0, n_gram=1)
    metric.update([[1, 2]], [[1, 3]])
    for call in (metric.update, metric):
        with pytest.raises(error, match=message):
            call(**{"preds": IDS, "target": IDS, **arguments})
    assert (metric.compute().item(), metric.update_count) == (0.5, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad_id": "<pad>"}, "`pad_id` must be an integer, got '<pad>'"),
        ({"pad_id": [0, 1]}, "`pad_id` must be an integer"),
        ({"pad_id": 2**64}, "fit in 64 bits"),
        ({"eos_id": -1}, "`eos_id` must be an integer of at least 0"),
        ({"ignore_ids": [1.0]}, "`ignore_ids` must be a token id or a list"),
        ({"keep_eos": True}, "needs `eos_id`"),
        ({"backend": "cuda"}, "'torch', got 'cuda'"),
        ({"pad_token_id": 0}, "Did you mean `pad_id`"),
        ({"sample_ids": [1]}, "pass it to `update`"),
    ],
)
def test_wrong_input_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.BLEUScore(**options)


@pytest.mark.parametrize(
    ("preds", "target", "options", "message"),
    [
        ([[9, 2, 5], [5, 2, 0]], [[5], [5]], {}, "1 row of `preds` had real tokens after the EOS"),
        ([[5], [5]], [[5, 2, 5], [5, 2, 6]], {}, "2 rows of `target` had real tokens after the EOS"),
        ([[5], [5]], [[5], [0, -100]], {}, "1 row had no reference"),
        ([[5], [6]], [[5], [5]], {"sample_ids": [7, 7]}, "1 row had the `sample_ids` of another row"),
    ],
)
def test_what_only_values_show_is_reported_with_the_score(preds, target, options, message):
    metric = tg.BLEUScore(pad_id=0, eos_id=2)
    metric.update(preds, target, **options)
    with pytest.warns(tg.ScoreWarning, match=message) as caught:
        metric.compute()
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(tg.ScoreWarning, match=message):
        tg.functional.bleu(preds, target, pad_id=0, eos_id=2, reduction="none", **options)


def test_masked_rows_raise_no_warning():
    score = tg.functional.bleu([[5, 2, 6], [5], [5]], [[5], [], [5]], eos_id=2, n_gram=1, sample_mask=[0, 0, 1])
    assert score.item() == 1
