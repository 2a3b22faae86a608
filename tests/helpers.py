"""Inputs for tests: the shared corpora, and rows of ids."""

import functools
import importlib
import json
import os
import re
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from tgmetrics_gpu.text.wordnet import find_wordnet
from tgmetrics_gpu.text.words import word_ids

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("TGMETRICS_TEST_DATA", ROOT.parent / "shared" / "data"))


def absent(reason):
    """Skip for want of something that CI must have."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        absent(f"{module} is not installed")


def bert_tokenizer(tokens, **options):
    """By way of a file, since transformers 4 takes a vocabulary in no other form."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocab.txt")
        path.write_text("\n".join(tokens) + "\n")
        return need("transformers").BertTokenizerFast(str(path), **options)


def ids_of(words):
    return set(word_ids(list(words)).tolist())


def synonym_ids(wordnet, words):
    rows = wordnet.synonym_ids(list(words))
    parts = rows.compact().tokens.split(rows.lengths.tolist())
    return {word: set(ids.tolist()) for word, ids in zip(words, parts, strict=True)}


def need_wordnet():
    need("nltk")
    try:
        return find_wordnet(None)
    except FileNotFoundError:
        absent("WordNet is not installed: run `python tests/get_wordnet.py`")


def data_file(name):
    if not (DATA / name).exists():
        absent(f"{name} is not in {DATA} (TGMETRICS_TEST_DATA names another folder)")
    return DATA / name


def records(name):
    with data_file(name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def corpus(name):
    """The hypotheses, and each one's references."""
    items = records(name)
    return [item["hypothesis"] for item in items], [item["references"] for item in items]


def numbered(hypotheses, references, split=str.split):
    """The texts as lists of ids, one for each distinct word, from 1."""
    vocabulary = {}

    def ids(text):
        return [vocabulary.setdefault(word, len(vocabulary) + 1) for word in split(text)]

    return [ids(text) for text in hypotheses], [[ids(text) for text in texts] for texts in references]


def letters(text):
    """`"a b c"` as ids from 10."""
    return [ord(letter) - ord("a") + 10 for letter in text.split()]


def pad(rows, value=0, device="cpu"):
    width = max(map(len, rows), default=0)
    padded = [[*row, *[value] * (width - len(row))] for row in rows]
    return torch.tensor(padded, dtype=torch.int64, device=device).view(len(rows), width)


def pad_references(rows, value=0, device="cpu"):
    slots = max(map(len, rows), default=1)
    flat = pad([ref for row in rows for ref in [*row, *[[]] * (slots - len(row))]], value, device)
    return flat.view(len(rows), slots, flat.shape[1])


def random_rows(rng, count, longest=12, vocabulary=6, slots=3):
    """Predictions, some empty, each with from one to `slots` references. Ids start at 3."""

    def row(shortest):
        return [rng.randrange(3, 3 + vocabulary) for _ in range(rng.randint(shortest, longest))]

    return [row(0) for _ in range(count)], [[row(1) for _ in range(rng.randint(1, slots))] for _ in range(count)]


@functools.cache
def pretrained_tokenizer(name):
    try:
        return need("transformers").AutoTokenizer.from_pretrained(name)
    except OSError as error:
        absent(f"{name} cannot be downloaded: {error}")


def pretrained_model(kind, name):
    try:
        return getattr(need("transformers"), kind).from_pretrained(name)
    except OSError as error:
        absent(f"{name} cannot be downloaded: {error}")


def plain(result):
    """A result as Python floats, which compare bit for bit."""
    return {key: value.tolist() for key, value in result.items()} if isinstance(result, dict) else result.tolist()


def python(*arguments, env=None, cwd=ROOT, timeout=900):
    """Run Python in a new process."""
    paths = str(ROOT), str(ROOT / "tests" / "startup"), os.environ.get("PYTHONPATH", "")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**environment, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def succeeds(finished):
    assert finished.returncode == 0, finished.stdout[-6000:] + finished.stderr[-6000:]
    return finished.stdout


def python_without(packages, folder, *arguments, env=None):
    """Run Python as if these packages were not installed. `folder` gets links to all the others."""
    for site_folder in site.getsitepackages():
        for entry in Path(site_folder).glob("*"):
            if re.split(r"[-.]", entry.name)[0] not in packages and not (folder / entry.name).exists():
                (folder / entry.name).symlink_to(entry)
    return python("-S", *arguments, env={"PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)]), **(env or {})})
