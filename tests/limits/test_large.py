"""The extreme inputs at full size, each in a process of its own so that its peak memory can be read."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need_wordnet
from tests.limits.cases import CASES, Setup, peak_memory
from tests.limits.subjects import Subject

pytestmark = pytest.mark.large
MOST_BYTES = 6 * 2**30
JOBS = [(name, subject) for name, case in CASES.items() for subject in case.subjects]


def _run(name, subject, setup):
    warnings.simplefilter("ignore", tg.ScoreWarning)
    warnings.simplefilter("error", tg.BackendWarning)
    CASES[name].run(subject, setup)
    return max(peak_memory(), torch.cuda.max_memory_allocated() if setup.device.type == "cuda" else 0)


def peak_bytes(name, subject, setup):
    """Jobs are forked from a process that has done the imports, and has not touched a GPU."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_run, name, subject, setup).result()


@pytest.mark.parametrize(("name", "subject"), JOBS, ids=str)
def test_the_value_is_right_and_memory_is_bounded(engine, name, subject):
    if subject.form == "synonyms":
        need_wordnet()
    assert peak_bytes(name, subject, Setup(torch.device(engine.device), engine.backend)) <= MOST_BYTES


def test_the_peak_is_that_of_the_job():
    setups = (Setup(torch.device("cpu"), "torch", rows=rows) for rows in (1_000_000, 8))
    many, few = (peak_bytes("rows", Subject("wer", "ids"), setup) for setup in setups)
    assert many - few > 1_000_000 * 8 * 8, "the predictions alone take this much"
