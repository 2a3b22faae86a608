"""The smallest files that show each way of being misread. These need no hypothesis."""

import csv
import io
import zipfile

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.core.table_files import rewrite
from tests.fuzz.samples import IDS, SYNONYMS, id_bytes, look_up, read_ids, wordnet_files, zipped
from tests.helpers import need
from tests.sweep.samples import read_lines
from tgmetrics_gpu import sweep
from tgmetrics_gpu.analysis.rated import read_rated
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.functional._bert_score.baseline_files import find_baseline
from tgmetrics_gpu.inputs import Reader

TSV = "hypothesis\treference\trating\n"


@pytest.mark.filterwarnings("ignore:.*decoded on the host")
@pytest.mark.parametrize(("tokens", "text"), [(["<0x+A>", "<0xC3>"], "\ufffd\ufffd"), (["", "\u2581a"], "a")])
def test_tokens_that_change_how_the_next_one_is_decoded(tokens, text):
    library = need("tokenizers")
    steps, others = library.decoders, [f"w{number}" for number in range(2000)]
    tokenizer = library.Tokenizer(library.models.BPE({token: id for id, token in enumerate(tokens + others)}, []))
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("\u2581", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    batch = Reader({"tokenizer": tokenizer}).read([[0, 1]], ["a"], {}, torch.device("cpu"))
    assert batch.text("preds").strings() == [tokenizer.decode([0, 1])] == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_zero_byte_does_not_make_a_text_utf_16(tmp_path, encoding):
    (tmp_path / "file").write_bytes("a caf\u00e9 au lait\n".encode(encoding) * 4 + b"to be \x00\x9f or not\n")
    with pytest.raises(FileError, match="file, line [15]: the bytes (9F|E9) are not UTF-8"):
        list(read_lines(tmp_path / "file"))


def test_wide_text_that_is_too_short_to_tell_is_refused_with_the_cure(tmp_path):
    (tmp_path / "file").write_bytes("a b\n".encode("utf-16-be"))
    assert list(read_lines(tmp_path / "file")) == ["a b"], "its line end shows the byte order"
    (tmp_path / "file").write_bytes("a b".encode("utf-16-be"))
    with pytest.raises(FileError, match="line 1: a zero byte.*--encoding"):
        list(read_lines(tmp_path / "file"))
    assert list(read_lines(tmp_path / "file", "utf-16-be")) == ["a b"]


@pytest.mark.parametrize("text", ["one\u2000two\u2000three", "a \ufffd b"])
def test_wide_text_with_odd_characters_and_no_mark(tmp_path, text):
    (tmp_path / "file").write_bytes(f"{text}\n".encode("utf-16-be"))
    assert list(read_lines(tmp_path / "file")) == [text]


@pytest.fixture
def rated(tmp_path):
    def read(text):
        (tmp_path / "rated").write_bytes(text.encode())
        return read_rated(tmp_path / "rated", "rating", None, None, None)

    return read


def one_row(references="b", rating=1):
    text = io.StringIO()
    csv.writer(text).writerows([["hypothesis", "references", "rating"], ["a", references, rating]])
    return text.getvalue()


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ('"Go\tGo"\t5\na\tb\t1\n', [('"Go', ['Go"'], [5]), ("a", ["b"], [1])]),
        ('"Go\tx\t5\na\tb\nstay"\ty\t1\n', [('"Go', ["x"], [5]), ("a", ["b"], []), ('stay"', ["y"], [1])]),
        ('"Go"\tHe said "go"\t5\n', [('"Go"', ['He said "go"'], [5])]),
        ('"Go, now"\tx\t5\n', [("Go, now", ["x"], [5])]),
        ('"Go\tnow"\t"a\nb"\t5\n', [("Go\tnow", ["a\nb"], [5])]),
        ('"a\nb"\ta 5" nail\t5\n', [("a\nb", ['a 5" nail'], [5])]),
    ],
)
def test_quotation_marks_in_a_tsv(rated, body, wanted):
    assert rated(TSV + body) == wanted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TSV + '"a ""b"""\tc\t5\nd\t"e', "line 3: a quoted cell is not closed"),
        ('"hypothesis"\t"reference"\t"rating"\n"a \\"b\\" c"\t"d"\t5\n', "line 2: a quoted cell is not closed"),
        (TSV + 'a\tb\t1\n"Go\tGo"\n', "line 3: 1 of the header's 3 cells"),
        ("rating,hypothesis,reference,note\n1,a,b,\n5,Well, yes,Yes,\n", "line 3: 5 cells under a header of 4"),
        (one_row(rating="[1-2]"), "looks like a list"),
    ],
)
def test_tables_whose_cells_would_be_misread_are_refused(rated, text, message):
    with pytest.raises(FileError, match=f"rated.*{message}"):
        rated(text)


def test_separators_at_the_ends_of_rows_mean_nothing(rated):
    wanted = [("a", ["b"], [1]), ("c", ["d"], [])]
    assert rated("hypothesis,reference,rating\na,b,1,\nc,d,,\n") == wanted
    assert rated("hypothesis,reference,rating\na,b,1,,\nc,d\n") == wanted


@pytest.mark.parametrize("cell", ["['b', None]", '[null, "b"]', "['b' nan]", "[np.str_('b')]"])
def test_a_list_with_a_missing_or_wrapped_reference_is_not_one_text(rated, cell):
    assert rated(one_row(cell)) == [("a", ["b"], [1])]


def test_lists_of_ratings_and_texts_in_brackets(rated):
    assert rated(one_row("[laughs] No [sic]", "[.5 nan 2.e+00]")) == [("a", ["[laughs] No [sic]"], [0.5, 2])]


def test_long_cells_do_not_make_a_pattern_backtrack_for_hours(rated):
    spaces = "[" + " " * 100_000 + "x]"
    assert rated(one_row(spaces)) == [("a", [spaces], [1])]
    with pytest.raises(FileError, match="looks like a list"):
        rated(f"{TSV}a\t['" + "\\'" * 500_000 + "]\t1\n")
    with pytest.raises(FileError, match="is not a number"):
        rated(f"{TSV}a\tb\t" + "1" * 1_000_000 + "x\n")


def test_a_baseline_with_a_column_twice(tmp_path):
    (tmp_path / "baseline").write_text("LAYER,P,R,F,F\n1,0.1,0.2,0.3,0.4\n")
    with pytest.raises(ValueError, match="baseline has more than one column F"):
        find_baseline(tmp_path / "baseline", "en", "any", 1)


def pt_bytes(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.npy", lambda: id_bytes("npy").replace(b"(5, 8)", b"(5, 4)"), r"160 bytes follow its array of shape \[5, 4"),
        ("a.npy", lambda: id_bytes("npy") * 2, "as if it held several"),
        ("a.pt", lambda: id_bytes("pt").replace(IDS.tobytes(), bytes(IDS.nbytes)), "damaged.*CRC"),
        ("a.pt", lambda: pt_bytes([torch.tensor([True, False])]), "a list of rows of ids"),
        ("a.pt", lambda: pt_bytes([torch.tensor([1j])]), "a list of rows of ids"),
        ("a.pt", lambda: pt_bytes(torch.tensor([[1]]).expand(1, 2**50)), "fewer ids than its shape"),
    ],
)
def test_id_files_that_would_give_other_ids_are_refused(tmp_path, name, make, message):
    (tmp_path / name).write_bytes(make())
    (tmp_path / "ref.npy").write_bytes(id_bytes("npy"))
    (entry,) = sweep.score(tmp_path / name, tmp_path / "ref.npy", pad_id=0, device="cpu")
    with pytest.raises(FileError, match=f"{name}.*{message}") as raised:
        read_ids(tmp_path / name)
    assert entry.error == str(raised.value)


def test_a_pt_file_that_is_compressed_expanded_or_without_checksums(tmp_path):
    with zipfile.ZipFile(io.BytesIO(id_bytes("pt"))) as archive:
        compressed = zipped({name: archive.read(name) for name in archive.namelist()})
    torch.serialization.set_crc32_options(False)
    try:
        unchecked = id_bytes("pt")
    finally:
        torch.serialization.set_crc32_options(True)
    expanded = pt_bytes(torch.tensor([[7]]).expand(2, 3))
    for data, wanted in [(compressed, IDS.tolist()), (unchecked, IDS.tolist()), (expanded, [[7] * 3] * 2)]:
        (tmp_path / "a.pt").write_bytes(data)
        assert read_ids(tmp_path / "a.pt") == wanted


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("index.noun", lambda data: data[: data.index(b"zany")], "index.noun is not whole"),
        ("index.noun", lambda data: data.replace(b"car n 2", b"car n 1"), "broken entry for 'car'"),
        ("verb.exc", lambda data: b"", "verb.exc is not whole"),
        ("noun.exc", lambda data: data[:-2], "noun.exc is not whole"),
        ("data.noun", lambda data: data.replace(b" n 03 ", b" n zz "), "do not fit together"),
    ],
)
def test_a_damaged_wordnet_is_named_and_never_finds_fewer_synonyms(tmp_path, name, change, message):
    for each, data in wordnet_files().items():
        (tmp_path / each).write_bytes(data)
    assert look_up(tmp_path) == SYNONYMS
    (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=f"{tmp_path} is damaged.*{message}"):
        look_up(tmp_path)


@pytest.mark.parametrize(("marker", "offset"), [(b"data.noun", 9), (b"PK\x01\x02", 0), (b"PK\x01\x02", 10)])
def test_a_damaged_wordnet_archive_is_named(tmp_path, marker, offset):
    data = bytearray(zipped({f"wordnet/{name}": data for name, data in wordnet_files().items()}))
    data[data.index(marker) + offset] = 0xFF
    (tmp_path / "wordnet.zip").write_bytes(data)
    with pytest.raises(ValueError, match=f"{tmp_path} is damaged"):
        look_up(tmp_path)


@pytest.mark.parametrize("header", [{"n_gram": 4}, {"n_gram": 2**40}, {"rows": 3}, {"tokens": 3}, {"tokens": 90}])
def test_a_table_whose_header_does_not_fit_its_counts(tmp_path, header):
    tg.NgramTable.fit(np.arange(20).reshape(2, 10), n_gram=2, pad_id=None).save(tmp_path / "table")
    rewrite(tmp_path / "table", header)
    with pytest.raises(ValueError, match="table is truncated, damaged"):
        tg.NgramTable.load(tmp_path / "table")


@pytest.mark.parametrize(
    "change",
    [
        lambda kept: torch.cat([kept, torch.tensor([0, 3, 2**50, 0, 0])]),
        lambda kept: kept.index_fill(0, torch.tensor(7), -1),
    ],
    ids=["slots without rows", "flags"],
)
def test_impossible_kept_rows_are_refused_and_nothing_is_lost(change):
    metric = tg.NISTScore(n_gram=1)
    metric.persistent(True)
    metric.update([[1, 2]], [[1, 2]])
    (sums_key, sums), (kept_key, kept) = metric.state_dict().items()
    with pytest.raises(RuntimeError, match="kept rows are damaged"):
        metric.load_state_dict({sums_key: sums, kept_key: change(kept)})
    assert metric.compute().item() == 1
