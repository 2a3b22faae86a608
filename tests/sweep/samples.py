"""Small sweeps, and sacrebleu's scores for them."""

import json
import random
from pathlib import Path

import pytest

from tests.helpers import need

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


def write(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return str(path)


def write_records(path, records):
    return write(path, (json.dumps(record, ensure_ascii=False) for record in records))


def sacre_bleu(hypotheses, *references, **options):
    score = need("sacrebleu").corpus_bleu(hypotheses, references or [REF], force=True, **options).score
    return pytest.approx(score / 100, abs=1e-6)
