"""State dicts under the tools that save them, in one process. `pair/checkpoints.py` has what needs ranks."""

import copy
import io

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import tgmetrics_gpu as tg
from tests.helpers import need, plain
from tests.stored.first_release import SAMPLES, STORED, TEXTS, fed
from tgmetrics_gpu.metrics import distributed_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def holding(metric):
    metric.persistent(True)
    return torch.nn.ModuleDict({"layer": torch.nn.Linear(2, 2), "metric": metric})


@pytest.mark.parametrize("name", STORED)
def test_a_distributed_checkpoint_of_the_release_loads(name, tmp_path):
    with np.load(SAMPLES / "state-v1.npz") as archive:
        keys = [key for key in archive if key.startswith(f"{name}.")]
        state = {f"metric.{key.partition('.')[2]}": torch.from_numpy(archive[key]) for key in keys}
    model = holding(STORED[name][0]())
    dcp.save({"model": model.state_dict() | state}, checkpoint_id=tmp_path)
    dcp.load({"model": model}, checkpoint_id=tmp_path)
    assert plain(model.metric.compute()) == pytest.approx(plain(fed(name).compute()))


@pytest.mark.parametrize("save", [dcp.save, lambda *args, **options: dcp.async_save(*args, **options).result()])
@pytest.mark.parametrize(("saved_rows", "rows_before"), [(3, 0), (3, 5), (0, 2)])
def test_kept_rows_of_any_length_load_in_place(save, saved_rows, rows_before, tmp_path):
    def model_with(rows):
        model = holding(tg.BLEUScore(n_gram=1))
        model.metric.update([[1]], [[1]])
        model.metric.update([[2]] * rows, [[1]] * rows, sample_ids=range(rows))
        return model

    saved, model, converted = model_with(saved_rows), model_with(rows_before), model_with(rows_before)
    save({"model": saved}, checkpoint_id=tmp_path / "folder")
    dcp.load({"model": (state := copy.deepcopy(model.state_dict()))}, checkpoint_id=tmp_path / "folder")
    model.load_state_dict(state)
    dcp_to_torch_save(tmp_path / "folder", tmp_path / "file")
    converted.load_state_dict(torch.load(tmp_path / "file", weights_only=True)["model"])
    for each in (model, converted):
        assert each.layer.weight.equal(saved.layer.weight)
        assert each.metric.compute().item() == 1 / (1 + saved_rows)


def test_a_state_dict_is_saved_as_plain_tensors():
    model, safetensors = holding(fed("cider")), need("safetensors.torch")
    torch.save(state := model.state_dict(), file := io.BytesIO())
    assert b"tgmetrics" not in file.getvalue()
    file.seek(0)
    for saved in (torch.load(file, weights_only=True), safetensors.load(safetensors.save(state))):
        resumed = holding(tg.CIDErScore())
        resumed.load_state_dict(saved)
        assert resumed.metric.compute().equal(model.metric.compute())
        assert all(value.equal(state[key]) for key, value in resumed.state_dict().items())
    assert not [*model.named_buffers(), *model.metric.named_buffers(recurse=False)]


def test_a_setting_that_the_keys_lack_is_checked_by_the_label(tmp_path):
    saved, same, other = (holding(tg.QScore(token_classes={"sunny": kind})) for kind in (0, 0, 3))
    saved.metric.update(*TEXTS)
    assert "metric.sums_v1_da6862339831" in saved.state_dict()  # As in `pickles-v1/results.json`.
    dcp.save({"model": saved}, checkpoint_id=tmp_path)
    dcp.load({"model": same}, checkpoint_id=tmp_path)
    assert plain(same.metric.compute()) == plain(saved.metric.compute())
    with pytest.warns(tg.ScoreWarning, match="other settings"), pytest.raises(RuntimeError, match="Unexpected key"):
        other.load_state_dict(saved.state_dict())
    with pytest.raises(ValueError, match="other settings"):
        other.metric.merge_state(saved.metric.state_dict())
    assert not other.metric.update_count


def test_a_pytorch_whose_internals_have_changed_is_refused_by_name(tmp_path, monkeypatch):
    assert distributed_checkpoint._has_known_internals()
    monkeypatch.setattr(distributed_checkpoint, "_has_known_internals", lambda: False)
    model = holding(tg.BLEUScore())
    assert len(model.state_dict()) == 4
    with pytest.raises(RuntimeError, match="cannot load a metric's state"):
        dcp.save({"model": model}, checkpoint_id=tmp_path)
