"""`--out`: reruns, kills, full disks and damage."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.cases import tiny_encoder
from tests.helpers import bert_tokenizer, plain, python
from tests.sweep.samples import REF, SYSTEMS, A, sacre_bleu, write
from tgmetrics_gpu import sweep
from tgmetrics_gpu.files import File, FileError
from tgmetrics_gpu.functional import bert_score
from tgmetrics_gpu.sweep import store

SWEEP = (*SYSTEMS, "--ref=ref.txt", "--baseline=a.txt", "--format=json")
# The third result has been written, but has not yet been given its name.
KILLED_WHILE_SAVING = """
import os, signal, sys
from tgmetrics_gpu.cli import main
saves, replace = [], os.replace
def dying(source, target):
    saves.extend([target] * str(target).endswith(".npz"))
    os.kill(os.getpid(), signal.SIGKILL) if len(saves) == 3 else replace(source, target)
os.replace = dying
main(sys.argv[1:])
"""


def test_a_killed_sweep_goes_on_where_it_stopped(command, folder, scored):
    killed = python("-c", KILLED_WHILE_SAVING, "score", *SWEEP, "--out=saved", "--device=cpu", cwd=folder)
    assert killed.returncode == -signal.SIGKILL
    rerun = command(*SWEEP, "--out=saved")
    assert scored == [("c.txt", "bleu")]
    assert "2 of 3 systems had saved results" in rerun.err
    assert (rerun.status, rerun.out) == (0, command(*SWEEP).out)


def test_a_rerun_scores_only_what_is_new_or_changed(command, scored):
    def rerun(*arguments):
        scored.clear()
        return command(*arguments, "--out=saved", "--format=json")

    rerun("a.txt", "b.txt", "--ref=ref.txt")
    assert rerun(*SWEEP).out == command(*SWEEP).out
    assert scored[0] == ("c.txt", "bleu")

    os.rename("c.txt", "moved.txt")
    rerun("moved.txt", "a.txt", "--ref=ref.txt", "--baseline=moved.txt", "--batch-size=3")
    assert scored == []

    # The size and the time stay the same.
    before, changed = os.stat("a.txt"), [A[1], A[0], *A[2:]]
    os.utime(write("a.txt", changed), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rerun("a.txt", "b.txt", "--ref=ref.txt").entries["a.txt"]["scores"]["bleu"] == sacre_bleu(changed)
    assert scored == [("a.txt", "bleu")]

    rerun("b.txt", "--ref=ref.txt", "--metrics=cider,bleu")
    assert scored == [("b.txt", "cider")]
    for other in (
        "--ref=ref2.txt",
        "--lowercase",
        "--tokenize=none",
        "--set=bleu.n_gram=2",
        "--seed=1",
        "--normalize=basic",
        "--extract=cat (.*)",
        "--resamples=9",
    ):
        rerun("b.txt", "--ref=ref.txt", other)
        assert scored == [("b.txt", "bleu")], other
    write("ref.txt", REF[::-1])
    rerun("b.txt", "--ref=ref.txt")
    assert scored == [("b.txt", "bleu")]


def test_another_field_of_the_same_file_is_another_system(folder):
    write("two.jsonl", (json.dumps({"x": text, "y": ref}) for text, ref in zip(A, REF, strict=True)))
    with pytest.warns(UserWarning, match="the field 'y' equals a reference"):
        scores = [sweep.score("two.jsonl", "ref.txt", field=field, out="saved")[0].scores["bleu"] for field in "xy"]
    assert scores == [sacre_bleu(A), 1]


def test_a_metric_with_a_function_among_its_options_is_not_saved(folder):
    with pytest.warns(sweep.SweepWarning, match="bleu is not saved"):
        (entry,) = sweep.score("a.txt", "ref.txt", out="saved", tokenize=str.split)
    assert entry.scores["bleu"] == sacre_bleu(A, tokenize="none")
    assert os.listdir("saved") == []


@pytest.mark.parametrize("name", ["b.txt", "ref.txt"])
def test_a_file_that_changes_while_it_is_read_is_neither_scored_nor_saved(name, folder, monkeypatch):
    original = File.lines

    def changing(file, pieces):
        yield from original(file, pieces)
        file.name == name and write(name, A[:3])

    monkeypatch.setattr(File, "lines", changing)
    (entry,) = sweep.score("b.txt", "ref.txt", out="saved")
    assert entry.error.startswith(f"{name} changed during the sweep")
    assert os.listdir("saved") == []


def test_a_folder_that_cannot_be_made_is_an_os_error(folder):
    with pytest.raises(OSError, match="cannot be saved in the folder ref.txt"):
        sweep.score("a.txt", "ref.txt", out="ref.txt")


def test_a_full_disk_loses_no_score_and_no_saved_result(command, scored, monkeypatch):
    expected = command(*SWEEP).out
    command("a.txt", "--ref=ref.txt", "--out=saved")
    before = {path: path.read_bytes() for path in Path("saved").iterdir()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        finished = command(*SWEEP, "--out=saved")
    assert (finished.status, finished.out) == (1, expected)
    assert "b.txt was scored, but cannot be saved: [Errno 28] No space left" in finished.err
    assert {path: path.read_bytes() for path in Path("saved").iterdir()} == before
    scored.clear()
    assert command(*SWEEP, "--out=saved")[:2] == (0, expected)
    assert scored == [("b.txt", "bleu"), ("c.txt", "bleu")]


@pytest.mark.parametrize("damage", ["empty", "truncated", "one bit", "another result"])
def test_a_damaged_result_is_reported_and_scored_again(damage, command, scored):
    command("b.txt", "--ref=ref.txt", "--out=saved")
    (path,) = Path("saved").iterdir()
    expected, data = command(*SWEEP, "--out=saved").out, path.read_bytes()
    damaged = {
        "empty": b"",
        "truncated": data[:-30],
        "one bit": data[:9000] + bytes([data[9000] ^ 1]) + data[9001:],
        "another result": next(other for other in Path("saved").iterdir() if other != path).read_bytes(),
    }
    path.write_bytes(damaged[damage])
    scored.clear()
    finished = command(*SWEEP, "--out=saved")
    assert (finished.status, finished.out) == (0, expected)
    assert f"{path} is damaged" in finished.err
    assert "damaged" not in command(*SWEEP, "--out=saved").err
    assert scored == [("b.txt", "bleu")]


def test_no_damaged_byte_gives_a_wrong_result(tmp_path):
    path, result = tmp_path / "key.npz", ("signature", np.arange(3), np.arange(4).reshape(2, 2))
    store.write_result(path, "a.txt", *result)
    data, refused = path.read_bytes(), 0
    for at in range(len(data)):
        with path.open("r+b") as file:
            file.write(data[:at] + bytes([data[at] ^ 0x11]) + data[at + 1 :])
        try:
            np.testing.assert_equal(store.read_result(path, (3,), (2, 2)), result)
        except FileError:
            refused += 1
    assert refused > len(data) / 2


def test_a_newer_release_s_result_is_left_alone(command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "VERSION", store.VERSION + 1)
        expected = command("a.txt", "--ref=ref.txt", "--out=saved").out
    (path,) = Path("saved").iterdir()
    before, finished = path.read_bytes(), command("a.txt", "--ref=ref.txt", "--out=saved")
    assert "from a newer release" in finished.err
    assert (finished.out, path.read_bytes()) == (expected, before)


def test_a_result_of_format_version_1_is_still_found_and_read(folder):
    shutil.copytree(Path(__file__).with_name("saved_v1"), "saved")
    names = write("a.txt", ["the cat sat on the mat"]), write("ref.txt", ["the cat is on the mat"])
    (entry,) = sweep.score(*names, out="saved", resamples=5, intervals=True)
    assert entry.reused
    # sacrebleu's value. Every resample of one row is that row.
    assert (entry.scores["bleu"], *entry.intervals["bleu"]) == pytest.approx([0.37991784] * 3)


@pytest.mark.parametrize("idf", [False, True])
def test_bert_score_from_a_folder_is_saved_until_the_model_changes(idf, command, scored):
    model, tokenizer, layers = tiny_encoder().values()
    words = sorted({word for line in REF for word in line.split() if word.isascii() and word.isalpha()})
    tokenizer = bert_tokenizer([*tokenizer.convert_ids_to_tokens(range(5)), *words])
    model.save_pretrained("model"), tokenizer.save_pretrained("model")
    options = {"model_name_or_path": "model", "num_layers": layers, "idf": idf}
    arguments = "a.txt", "--ref=ref.txt", "--metrics=bert_score", "--batch-size=7", "--out=saved"
    arguments += "--format=json", *(f"--set=bert_score.{name}={value}" for name, value in options.items())
    expected = plain(bert_score(A, REF, **options))
    for _ in range(2):
        assert command(*arguments).entries["a.txt"]["scores"] == pytest.approx(expected, abs=1e-6)
    assert scored == [("a.txt", "bert_score")]
    type(model)(model.config).save_pretrained("model")
    assert command(*arguments).entries["a.txt"]["scores"] != pytest.approx(expected, abs=1e-6)
