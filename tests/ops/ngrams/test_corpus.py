"""Counting a corpus's n-grams, on every back end."""

from collections import Counter

import pytest
import torch

from tests.ops.ngrams import checks
from tests.ops.random_rows import VOCABULARIES, around
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import SEED
from tgmetrics_gpu.ops.ngrams.match import mix
from tgmetrics_gpu.ops.runtime import rows

every_vocabulary = pytest.mark.parametrize("vocabulary", VOCABULARIES)


@every_vocabulary
def test_count_repeats(engine, vocabulary):
    for width in (1, 2, 3, 5, 30, *around(128), 257, 513, 2305):
        checks.check_repeats(engine, width, vocabulary, *((6, 5) if width < 200 else (2, 3)))
    checks.check_repeats(engine, 12, vocabulary, orders=14)


def test_repeats_of_a_corpus_in_many_parts(engine):
    checks.check_repeats(engine, 100, "wide", batch=400)


@every_vocabulary
def test_count_ngrams(engine, vocabulary):
    for width in (1, 2, 9, 200):
        checks.check_count(engine, width, vocabulary)


@pytest.mark.parametrize(("vocabulary", "length"), [(1, 50), (7, 50), (10**6, 50), (7, 0)])
def test_count_ngrams_of_a_corpus_in_many_parts(engine, vocabulary, length):
    ids = torch.randint(vocabulary, (1000, 50), generator=torch.Generator().manual_seed(0))
    starts = torch.arange(0, 50_000, 50).unsqueeze(1)
    refs = rows.Rows(ids.flatten(), starts, torch.full_like(starts, length), 50).to(torch.device(engine.device))
    counts = ops.count_ngrams(engine.backend, refs, 1)
    keys = mix(ids + SEED)[:, :length].tolist()
    documents, occurrences = (Counter(key for row in keys for key in kind(row)) for kind in (set, list))
    wanted = [(key, documents[key], occurrences[key]) for key in sorted(documents)]
    assert list(zip(*(column.tolist() for column in counts), strict=True)) == wanted
