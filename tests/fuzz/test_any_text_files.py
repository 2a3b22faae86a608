"""Lines, JSON Lines, tables of ratings, and baselines."""

import csv
import gzip
import io
import json
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.fuzz.strategies import CODE_POINTS, ENCODABLE, damaged, joined, more, or_refused
from tests.helpers import need
from tests.sweep.samples import read_json_values, read_lines
from tgmetrics_gpu import sweep
from tgmetrics_gpu.analysis.rated import read_rated
from tgmetrics_gpu.functional._bert_score.baseline_files import find_baseline, write_baseline

pytestmark = pytest.mark.filterwarnings("ignore::tgmetrics_gpu.ScoreWarning")

# A carriage return stands inside, where it is text.
LINE = joined([*"a \t\x0b\x0c\x1a\x1c\x85\u2028\u0a0a\u0d0a\u2000\ufeff\ufffe", "a\rb"], ENCODABLE).filter(
    lambda line: "\n" not in line and not line.endswith("\r")
)
ENDS = st.sampled_from(["\n", "\r\n", "\r"])
WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def saved(path, contents):
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


@more(2)
@given(st.lists(LINE, max_size=5), ENDS, st.sampled_from(["utf-8", *WIDE]), st.booleans(), st.integers(1, 10))
def test_lines_come_back_from_any_form_in_chunks_of_any_size(scratch, texts, end, encoding, packed, chunk):
    texts = [text.replace("\r", "") for text in texts] if end == "\r" else texts
    data = ("\ufeff" + "".join(text + end for text in texts)).encode(encoding)
    with mock.patch("tgmetrics_gpu.files.text._CHUNK", 4 * chunk):
        assert list(read_lines(saved(scratch / "lines", gzip.compress(data) if packed else data))) == texts


@more(2)
@given(st.lists(LINE, min_size=1, max_size=5), st.sampled_from(WIDE))
def test_wide_text_without_a_mark_is_never_misread(scratch, texts, encoding):
    texts = [f"Go {text}" for text in texts]
    path = saved(scratch / "lines", "".join(f"{text}\n" for text in texts).encode(encoding))
    assert or_refused(lambda: list(read_lines(path)), path) in (texts, None)


@more(2)
@given(damaged("caf\u00e9 au lait\r\n\n\u4e2d\u6587 \U0001f600 x y z\nthe end\n".encode() * 3, [b"\r", b"\n", b"\xc3"]))
def test_damaged_text_is_refused_or_read_as_python_reads_it(scratch, data):
    assume(data.count(b"\n") > 3 and not data.endswith(b"\x1a"))
    path = saved(scratch / "lines", data)
    found = or_refused(lambda: list(read_lines(path)), path)
    if b"\0" in data or data.decode(errors="replace").encode() != data:
        assert found is None
    else:
        assert found == [line.rstrip("\r") for line in data.decode("utf-8-sig").removesuffix("\n").split("\n")]


NUMBERED = [f"line {number}" for number in range(40)]


@more(2)
@given(damaged(gzip.compress("\n".join(NUMBERED).encode(), mtime=0)).filter(lambda data: data[:2] == b"\x1f\x8b"))
def test_damaged_gzip_is_refused_or_whole(scratch, data):
    path = saved(scratch / "lines.gz", data)
    assert or_refused(lambda: list(read_lines(path)), path) in (NUMBERED, None)


@given(st.binary(max_size=12), st.sampled_from([None, "utf-16", "utf-32", "utf-7", "cp1252", "shift_jis", "gb18030"]))
def test_any_bytes_give_lines_or_an_error(scratch, data, encoding):
    path = saved(scratch / "lines", data)
    assert all("\n" not in line for line in or_refused(lambda: list(read_lines(path, encoding)), path) or [])


STRING = joined([*'a[]{}"\\\n\r\u2028\x85', "[" * 101, '\\"'], CODE_POINTS, 4)
VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | STRING,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(STRING, inner, max_size=2),
    max_leaves=5,
)


@given(st.lists(VALUE, max_size=3), st.booleans(), ENDS)
def test_records_come_back(scratch, values, escaped, end):
    spelled = [json.dumps([value], ensure_ascii=escaped) for value in values]
    data = "".join(line + end * 2 for line in spelled).encode(errors="backslashreplace")
    wanted = [(2 * at + 1, json.loads(line)) for at, line in enumerate(data.decode().split(end * 2)[:-1])]
    assert read_json_values(saved(scratch / "records", data)) == wanted


SYSTEM = ["the cat sat on it", "a dog ran off home", "it is sunny today too"]
REFERENCES = ["the cat sat on the mat", "the dog ran off home", "it is sunny today"]


@given(
    damaged("".join(json.dumps({"hypothesis": text}) + "\n" for text in SYSTEM).encode(), [b'"', b"\\", b"\n", b"}"])
)
def test_a_sweep_refuses_damaged_records_or_scores_what_they_say(scratch, data):
    path, references = saved(scratch / "system.jsonl", data), saved(scratch / "ref.txt", "\n".join(REFERENCES))
    (entry,) = sweep.score(path, references, device="cpu")
    if entry.error:
        assert str(path) in entry.error
    else:
        records = [json.loads(line, strict=False) for line in data.decode().rstrip("\x1a").split("\n") if line.strip()]
        texts = [text for record in records for text in record.values()]
        wanted = need("sacrebleu").corpus_bleu(texts, [REFERENCES]).score / 100
        assert entry.scores["bleu"] == pytest.approx(wanted, abs=1e-6)


FIELD = VALUE | st.lists(st.integers(-(2**70), 2**70) | st.integers(0, 9), max_size=3) | st.lists(STRING, max_size=2)


@given(st.lists(st.fixed_dictionaries({"hypothesis": FIELD, "references": FIELD}), min_size=1, max_size=2))
def test_a_sweep_scores_any_values_or_names_the_file(scratch, records):
    path = saved(scratch / "system.jsonl", "\n".join(map(json.dumps, records)))
    (entry,) = sweep.score(path, device="cpu", pad_id=None)
    assert str(path) in entry.error if entry.error else 0 <= entry.scores["bleu"] <= 1


COLUMNS = st.permutations(["hypothesis", "reference", "rating", "note"])
PLAIN = [*'a""",;|\' \\', '""']


def rated_rows(pieces):
    text = joined(pieces, longest=4).map(str.strip)
    row = {"hypothesis": text, "reference": text.filter(bool), "rating": st.integers(1, 5), "note": st.just("") | text}
    return st.lists(st.fixed_dictionaries(row), min_size=1, max_size=4)


def as_rated(rows):
    return [(row["hypothesis"], [row["reference"]], [row["rating"]]) for row in rows]


def rated(path):
    return read_rated(path, "rating", None, None, None)


def as_table(rows, columns, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([columns, *([row[name] for name in columns] for row in rows)])
    return text.getvalue()


@more(3)
@given(
    rated_rows([*PLAIN, "\n", "\t"]),
    COLUMNS,
    st.sampled_from("\t,;|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_quoted_tables_come_back(scratch, rows, columns, separator, quoting):
    path = saved(scratch / "rated", as_table(rows, columns, delimiter=separator, quoting=quoting))
    assert rated(path) == as_rated(rows)


@more(5)
@given(rated_rows(PLAIN), COLUMNS)
def test_a_tsv_without_quoting_comes_back(scratch, rows, columns):
    cells = [[str(row[name]) for name in columns] for row in rows]
    with_marks = [cell for row in cells for cell in row if '"' in cell]
    like_quoted = [cell for cell in with_marks if re.fullmatch(r'"([^"]|"")*"', cell)]
    # These are the signs of a quoted table: no other quotation mark, or a doubled one inside.
    assume(not like_quoted or (like_quoted != with_marks and not any('""' in cell[1:-1] for cell in like_quoted)))
    assert rated(saved(scratch / "rated", "\n".join(map("\t".join, [columns, *cells])))) == as_rated(rows)


@more(2)
@given(rated_rows([*"ab "]), COLUMNS, st.sampled_from(["hypothesis", "reference"]), st.sampled_from("\t,;"), st.data())
def test_an_unquoted_separator_in_one_row_is_refused(scratch, rows, columns, field, separator, data):
    spoilt = data.draw(st.sampled_from(rows))
    rows = [*rows, spoilt | {field: f"a{separator}b"}]
    cells = [[str(row[name]) for name in columns] for row in rows]
    path = saved(scratch / "rated", "\n".join(map(separator.join, [columns, *cells])))
    assert or_refused(lambda: rated(path), path) is None


@more(2)
@given(
    st.lists(st.none() | joined([*"a'\"\\,[] \n"], ENCODABLE, 4), min_size=1, max_size=3),
    st.lists(st.none() | st.integers(-5, 100) | st.floats(-100, 100), max_size=3),
    st.sampled_from([str, json.dumps, lambda values: str(np.array(values))]),
)
def test_lists_in_cells_come_back(scratch, references, ratings, spell):
    references, ratings = [*references, "b"], [*ratings, 1]
    row = {"hypothesis": "a", "references": spell(references), "rating": spell(ratings)}
    ((_, texts, numbers),) = rated(saved(scratch / "rated", as_table([row], list(row))))
    assert texts == [text for text in references if text is not None]
    assert numbers == pytest.approx([value for value in ratings if value is not None], abs=1e-6)  # NumPy rounds.


ROWS = [
    {"hypothesis": 'a "b", c', "references": ["d\ne", "it's"], "rating": [1, 2.5]},
    {"hypothesis": "f", "references": "g", "rating": "3,5"},
]
RATED_FILES = [
    as_table(ROWS, list(ROWS[0])),
    as_table(ROWS, list(ROWS[0]), delimiter="\t"),
    "\n".join(map(json.dumps, ROWS)),
]
MARKS = [
    b'"',
    b"'",
    b",",
    b"\t",
    b"\n",
    b"\r",
    b"[",
    b"]",
    b"\\",
    b"\\u",
    b"\\N",
    b"1e999",
    b"null",
    b"{}",
    b"9" * 5000,
]


@more(3)
@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
@given(st.one_of(damaged(text.encode(), MARKS) for text in RATED_FILES))
def test_damaged_ratings_give_texts_and_numbers_or_an_error(scratch, data):
    path = saved(scratch / "rated", data)
    for prediction, references, ratings in or_refused(lambda: rated(path), path) or []:
        assert {type(prediction), *map(type, references)} == {str}
        assert references
        assert np.isfinite(ratings).all()


@given(st.tuples(*[st.floats(-1, 1, exclude_max=True)] * 3), st.integers(0, 48))
def test_a_baseline_comes_back(scratch, baseline, layer):
    write_baseline(scratch / "baseline", layer, baseline)
    assert find_baseline(scratch / "baseline", "en", "any", layer) == baseline


@more(2)
@given(damaged(b"LAYER,P,R,F\n0,0.25,0.5,0.75\n1,0.125,-0.375,0.625\n2,0.1,0.2,0.3\n", MARKS))
def test_a_damaged_baseline_gives_three_numbers_in_range_or_an_error(scratch, data):
    path = saved(scratch / "baseline", data)
    found = or_refused(lambda: find_baseline(path, "en", "any", 1), path, ValueError)
    assert found is None or [-1 <= value < 1 for value in found] == [True] * 3
