import io
import os
import pickle
import random

import numpy as np
import pytest

import tgmetrics_gpu as tg
from tests.core.table_files import rewrite
from tests.helpers import pad_references, random_rows
from tgmetrics_gpu.core import table_file
from tgmetrics_gpu.functional import cider

PREDS, REFS = random_rows(random.Random(0), 12, longest=5)


@pytest.fixture
def saved(tmp_path):
    tg.NgramTable.fit(REFS).save(tmp_path / "table")
    return tmp_path / "table"


def test_round_trip(saved):
    table = tg.NgramTable.load(saved)
    assert os.listdir(saved.parent) == ["table"]
    assert (table.rows, table.references) == (12, sum(map(len, REFS)))
    assert table.tokens == sum(len(ref) for row in REFS for ref in row)
    assert cider(PREDS, REFS, table=table).equal(cider(PREDS, REFS))
    assert table.digest == tg.NgramTable.fit(REFS).digest == pickle.loads(pickle.dumps(table)).digest


def test_the_same_table_from_every_back_end_layout_and_order(engine):
    padded = pad_references(REFS[::-1], 0, engine.device)
    table = tg.NgramTable.fit(padded, target_mask=padded != 0, backend=engine.backend)
    assert table.digest == tg.NgramTable.fit(REFS).digest != tg.NgramTable.fit(REFS[1:]).digest


def test_every_truncation_is_reported(saved):
    data = saved.read_bytes()
    for size in [*range(0, len(data), 53), len(data) - 1]:
        saved.write_bytes(data[:size])
        with pytest.raises(ValueError, match="table is truncated, damaged or not an n-gram table"):
            tg.NgramTable.load(saved)


def test_no_changed_byte_gives_another_table(saved):
    data, digest, refused = saved.read_bytes(), tg.NgramTable.load(saved).digest, 0
    for at in range(0, len(data), 5):
        saved.write_bytes(data[:at] + bytes([data[at] ^ 0x11]) + data[at + 1 :])
        try:
            assert tg.NgramTable.load(saved).digest == digest
        except ValueError:
            refused += 1
    assert refused > len(data) / 6


def test_a_newer_version_is_reported(saved):
    rewrite(saved, {"version": table_file.VERSION + 1, "rows": "now something else"})
    with pytest.raises(ValueError, match="from a newer release.*Upgrade"):
        tg.NgramTable.load(saved)


@pytest.mark.parametrize("header", [{"rows": 1}, {"rows": "12"}, {"n_gram": 0}, {"format": "other"}, {"version": 0}])
def test_an_impossible_header_is_refused(saved, header):
    rewrite(saved, header)
    with pytest.raises(ValueError, match="damaged"):
        tg.NgramTable.load(saved)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


def test_pickles_are_not_run(saved):
    rewrite(saved, keys=np.array([Trap()]))
    with pytest.raises(ValueError, match="wrong type"):
        tg.NgramTable.load(saved)
    saved.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="not an n-gram table"):
        tg.NgramTable.load(saved)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def full_disk(file: io.RawIOBase, **arrays):
        file.write(b"PK half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space left on device.*table"):
        tg.NgramTable.fit([[1], [2]]).save(saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == ["table"]


def test_missing_paths_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        tg.NgramTable.load(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match="nowhere.table"):
        tg.NgramTable.fit(REFS).save(tmp_path / "nowhere" / "table")


def test_ids_that_the_table_left_out_are_refused(tmp_path):
    tg.NgramTable.fit(REFS, eos_id=2, ignore_ids=1).save(tmp_path / "table")
    table = tg.NgramTable.load(tmp_path / "table")
    tg.CIDErScore(table=table, pad_id=0, eos_id=2, ignore_ids=[1, 9])
    with pytest.raises(ValueError, match=r"fitted without the ids \[1\]"):
        tg.CIDErScore(table=table, pad_id=0, eos_id=2)


def test_fitting_needs_references_and_stated_padding():
    with pytest.raises(ValueError, match="must have a reference"):
        tg.NgramTable.fit([[], []])
    with pytest.raises(ValueError, match="`pad_id`"):
        tg.NgramTable.fit(pad_references(REFS))
