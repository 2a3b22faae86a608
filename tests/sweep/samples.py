"""Small sweeps, and sacrebleu's scores for them."""

import csv
import json
import random
from pathlib import Path

import pytest

from tests.helpers import need
from tgmetrics_gpu.files import File
from tgmetrics_gpu.files.json_records import read_json_lines
from tgmetrics_gpu.files.records import VALUE

_WORDS = "the a cat dog sat ran on under mat bed , . café Über 3.5 it's quickly home".split()  # noqa: SIM905


def sentences(rows, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(_WORDS, k=rng.randint(4, 14))) for _ in range(rows)]


def spoiled(lines, share, seed):
    rng = random.Random(seed)
    return [" ".join(rng.choice(_WORDS) if rng.random() < share else word for word in line.split()) for line in lines]


REF = sentences(30)
REFERENCES = {"ref.txt": REF, "ref2.txt": spoiled(REF, 0.2, 9)}
SYSTEMS = {"a.txt": spoiled(REF, 0.3, 1), "b.txt": spoiled(REF, 0.1, 2), "c.txt": spoiled(REF, 0.7, 3)}
A = SYSTEMS["a.txt"]
FORMATS = ("jsonl", "json", "csv", "tsv", "parquet")


def write(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return str(path)


def write_records(path, records):
    return write(path, (json.dumps(record, ensure_ascii=False) for record in records))


def sacre_bleu(hypotheses, *references, **options):
    score = need("sacrebleu").corpus_bleu(hypotheses, references or [REF], force=True, **options).score
    return pytest.approx(score / 100, abs=1e-6)


def write_table(path, rows, **dialect):
    """Lists stand in their cells as Python prints them, which is what pandas writes."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader(), writer.writerows(rows)
    return str(path)


def save(path, rows):
    """Write records in the format that the file's name says."""
    kind, rows = path.rpartition(".")[2], list(rows)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if kind == "jsonl":
        write_records(path, rows)
    elif kind == "json":
        write(path, [json.dumps(rows, indent=1)])
    elif kind == "parquet":
        need("pyarrow.parquet").write_table(need("pyarrow").Table.from_pylist(rows), path)
    else:
        write_table(path, rows, delimiter={"csv": ",", "tsv": "\t"}[kind])
    return path


def rows_of(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def shuffled(rows, seed=0):
    return random.Random(seed).sample(rows, len(rows))


def read_lines(path, encoding=None):
    return [line for block in File(path, encoding).lines() for line in block]


def read_json_values(path):
    """Each value of a file of JSON Lines, with its line. None of them may be an object."""
    blocks = read_json_lines(str(path), File(path).lines())
    return [pair for block in blocks for pair in zip(block.numbers, block.column(VALUE), strict=True)]
