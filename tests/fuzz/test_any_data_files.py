"""Files of token ids, and WordNet's database."""

import functools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.fuzz.samples import IDS, SYNONYMS, id_bytes, look_up, read_ids, wordnet_files, zipped
from tests.fuzz.strategies import damaged, more, or_refused, places
from tests.helpers import need

ARCHIVES = ["pt", "rows.pt", "lists.pt", "dict.pt"]
DIGITS = [str(digit).encode() for digit in (0, 1, 2, 4, 9, -1, 10**12)]
valid = functools.cache(id_bytes)


@given(
    st.sampled_from(["npy", "safetensors", "legacy.pt", *ARCHIVES]),
    st.sampled_from(["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]),
    st.sampled_from("CF"),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.data(),
)
def test_ids_come_back(scratch, form, dtype, order, shape, data):
    need("safetensors")
    assume(form != "legacy.pt" or dtype not in ("uint16", "uint32"))  # PyTorch cannot load these.
    row = st.lists(st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max), min_size=shape[1], max_size=shape[1])
    rows = [data.draw(row) for _ in range(shape[0])]
    (scratch / f"ids.{form}").write_bytes(id_bytes(form, np.array(rows, dtype, order=order)))
    assert read_ids(scratch / f"ids.{form}") == rows


@more(3)
@given(st.sampled_from(ARCHIVES), st.data())
def test_a_damaged_pt_archive_is_refused_or_whole(scratch, form, data):
    path = scratch / f"ids.{form}"
    path.write_bytes(data.draw(damaged(valid(form))))
    assert or_refused(lambda: read_ids(path), path) in (IDS.tolist(), None)


@more(2)
@pytest.mark.parametrize("form", ["npy", "safetensors"])
@given(st.data())
def test_damage_never_moves_an_id_to_another_row(scratch, form, data):
    """These have no checksum, so a changed id or byte order cannot be seen. A changed size can."""
    need("safetensors")
    path, size = scratch / f"ids.{form}", len(valid(form)) - IDS.nbytes
    head, body = valid(form)[:size], valid(form)[size:]
    head = data.draw(damaged(head, DIGITS) | st.sampled_from(DIGITS).map(lambda digit: head.replace(b"8", digit, 1)))
    path.write_bytes(head + body + data.draw(st.sampled_from([b"", b"", valid(form)])))
    found = or_refused(lambda: read_ids(path), path)
    assert found is None or (found in (IDS.tolist(), IDS.byteswap().tolist()) and path.read_bytes().endswith(body))
    assert found is None or path.stat().st_size < 2 * len(body)


@more(2)
@given(st.data())
def test_a_damaged_pt_of_the_old_format_gives_rows_or_an_error(scratch, data):
    path = scratch / "ids.pt"
    path.write_bytes(data.draw(damaged(valid("legacy.pt"))))
    assert np.ndim(or_refused(lambda: read_ids(path), path) or [[]]) == 2


FILES = wordnet_files()


def with_one_changed(folder, name, contents):
    for each, data in (FILES | {name: contents}).items():
        (folder / each).write_bytes(data)
    return or_refused(lambda: look_up(folder), folder, ValueError)


@more(2)
@given(st.sampled_from(list(FILES)), st.data())
def test_a_cut_wordnet_file_is_refused(scratch, name, data):
    assert with_one_changed(scratch, name, FILES[name][: data.draw(places(FILES[name]))]) is None


@more(2)
@given(st.sampled_from(list(FILES)), st.data())
def test_a_damaged_wordnet_file_gives_synonyms_or_an_error(scratch, name, data):
    found = with_one_changed(scratch, name, data.draw(damaged(FILES[name], [*DIGITS, b" ", b"\n", b"|"])))
    assert found is None or all(word in names for word, names in found.items())


@more(2)
@given(damaged(zipped({f"wordnet/{name}": data for name, data in FILES.items()})))
def test_a_damaged_wordnet_archive_is_refused_or_whole(scratch, data):
    path = scratch / "wordnet.zip"
    path.write_bytes(data)
    assert or_refused(lambda: look_up(path), path, (ValueError, FileNotFoundError)) in (SYNONYMS, None)
