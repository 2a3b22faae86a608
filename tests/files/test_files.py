"""Text files as people save them."""

import gzip

import pytest

from tests.sweep.samples import REF, A, read_json_values, read_lines, sacre_bleu, write, write_records
from tgmetrics_gpu import ScoreWarning, sweep
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.text import MAX_LINE

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16-le, no bom": lambda text: text.encode("utf-16-le"),
    "utf-16-be, no bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text[:-1].encode(),
    "trailing blank lines": lambda text: (text + "\n \n\t\n").encode(),
    "ctrl-z": lambda text: (text + "\x1a").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "all at once": lambda text: gzip.compress((text + "\n\n").replace("\n", "\r\n").encode("utf-16")),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_give_the_clean_result(form, folder):
    write_records("a.jsonl", ({"hypothesis": text} for text in A))
    for name in ("a.txt", "a.jsonl", "ref.txt"):
        (folder / f"saved-{name}").write_bytes(SAVED_AS[form]((folder / name).read_bytes().decode()))
    for references in ("ref.txt", "saved-ref.txt"):
        entries = sweep.score(["a.txt", "saved-a.txt", "saved-a.jsonl"], references)
        assert [entry.scores for entry in entries] == [{"bleu": sacre_bleu(A)}] * 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("chunk", [4, 12])
def test_characters_and_line_ends_may_straddle_chunks(encoding, end, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr("tgmetrics_gpu.files.text._CHUNK", chunk)
    texts = ["", "caf\u00e9 \U0001f600", "", "\u4e0a\u4e0a", "x" * 23, "\ufeffy", ""]
    (tmp_path / "file").write_bytes("".join(text + end for text in texts).encode(encoding))
    assert list(read_lines(tmp_path / "file")) == texts


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
# One byte of U+4E00 is zero, which suggests the other byte order.
@pytest.mark.parametrize("text", ["\u4e0a\u6d77", "\u4e00\u4e2a", "\u043c\u0438\u0440 \u0434\u0430"])
def test_wide_encodings_of_other_scripts_without_a_mark_must_be_named(encoding, text, tmp_path):
    (tmp_path / "file").write_bytes(f"{text}\n{text}\n".encode(encoding))
    with pytest.raises(FileError, match="file, line .*--encoding"):
        list(read_lines(tmp_path / "file"))
    assert list(read_lines(tmp_path / "file", encoding)) == [text, text]


def test_an_empty_line_inside_is_an_empty_prediction(folder):
    holed = ["", *A[1:10], "", *A[11:]]
    assert sweep.score(write("holed.txt", holed), "ref.txt")[0].scores["bleu"] == sacre_bleu(holed)


def test_the_references_settle_whether_a_blank_last_line_is_a_prediction(folder):
    ending = [*A[:-1], ""]
    names = write("one.txt", ending), write("more.txt", [*ending, "", ""]), write("none.txt", A[:-1])
    with pytest.warns(ScoreWarning, match="one.txt and 1 more: 1 blank last line counts as an empty prediction"):
        one, more, none = sweep.score(names, "ref.txt")
    assert one.scores == more.scores == {"bleu": sacre_bleu(ending)}
    assert none.error == "none.txt has 29 rows, but the references have 30."


def test_a_blank_line_is_an_absent_reference_if_another_file_has_that_row(folder):
    (entry,) = sweep.score("a.txt", [write("short.txt", [*A[:-1], ""]), "ref.txt"])
    assert entry.scores["bleu"] == sacre_bleu(A, [*A[:-1], None], REF)


def test_blank_lines_after_the_references_do_not_hide_a_header(folder):
    (entry,) = sweep.score(write("headed.txt", ["output", *A]), write("ref.txt", [*REF, ""]))
    assert "has 31 rows, but the references have 30" in entry.error


@pytest.mark.parametrize("character", "\u2028\u2029\x0c\x0b\x1c\x85\r")
def test_other_breaks_do_not_end_a_line(character, folder):
    texts = [text.replace(" ", character, 1) for text in A]
    assert list(read_lines(write("odd.txt", texts))) == texts
    entries = sweep.score(["odd.txt", write_records("odd.jsonl", texts)], "ref.txt")
    assert [entry.scores["bleu"] for entry in entries] == [sacre_bleu(texts)] * 2


def test_an_encoding_that_cannot_be_told_is_named_with_its_line(command, folder):
    (folder / "old.txt").write_bytes("".join(f"{text}\n" for text in A).encode("cp1252"))
    line = 1 + next(at for at, text in enumerate(A) if not text.isascii())
    finished = command("old.txt", "--ref=ref.txt")
    assert finished.status == 1
    assert f"old.txt, line {line}: the bytes" in finished.err
    named = command("old.txt", "--ref=old.txt", "--encoding=cp1252", "--format=json")
    assert named.entries["old.txt"]["scores"] == {"bleu": 1}


@pytest.mark.parametrize("encoding", ["cp1252", "iso8859-2", "gb18030", "utf-16-le"])
def test_a_named_encoding_leaves_utf_8_references_alone(encoding, folder):
    (folder / "old.txt").write_bytes("".join(f"{text}\n" for text in A).encode(encoding))
    entries = sweep.score(["old.txt", "a.txt"], "ref.txt", encoding=encoding)
    assert [entry.error or entry.scores["bleu"] for entry in entries] == [sacre_bleu(A)] * 2
    (folder / "late.txt").write_bytes(("a" * 100_000 + "\ncaf\u00e9").encode(encoding))
    assert read_lines("late.txt", encoding)[1] == "caf\u00e9"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"fine\n" * 50_000 + b"caf\xe9\n", "line 50001: the bytes E9 are not UTF-8"),
        (b"a\nb\ncaf\xc3", "line 3: the bytes C3 are not UTF-8"),
        ("a\nb\nc".encode("utf-16")[:-1], "line 3: the bytes 63 are not UTF-16"),
        (b"one two\nthree four\n\0\0\0\0\0\0", "line 3: a zero byte"),
        (gzip.compress(b"a b c\n" * 1000)[:-9], "truncated or damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_refused(contents, message, tmp_path):
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(FileError, match=f"file.*{message}"):
        list(read_lines(tmp_path / "file"))


@pytest.mark.parametrize("before", [b"", b"short\n"])
def test_a_line_past_the_limit_is_refused_before_its_end_is_read(before, tmp_path):
    # Reading on would meet bytes that are not UTF-8.
    (tmp_path / "long").write_bytes(before + b"x" * (MAX_LINE + 2**20) + b"\xff")
    with pytest.raises(FileError, match=f"long, line {1 + bool(before)}: .* limit of 16,777,216 characters"):
        list(read_lines(tmp_path / "long"))


def test_a_line_at_the_limit_is_read(tmp_path):
    assert list(map(len, read_lines(write(tmp_path / "long", ["x" * MAX_LINE, "y"])))) == [MAX_LINE, 1]


@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_nesting_that_python_cannot_parse_is_refused(opening, tmp_path):
    with pytest.raises(FileError, match="deep.jsonl, line 2: .* nested too deeply"):
        read_json_values(write(tmp_path / "deep.jsonl", ["1", opening * 1_000_000]))
