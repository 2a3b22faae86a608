"""Extreme inputs. Each case raises unless the result is right."""

import copy
import functools
import random
import resource
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from tests.limits.expected import BREAK, VOCABULARY, Row, Sample, Samples
from tests.limits.subjects import SUBJECTS, Subject, Trial, has_class

LONGEST_ROW, LONGEST_TEXT, HIGHEST_ORDER, LSUM_SIDE = 2**17, 2**26, 1024, 2**15


class Setup(NamedTuple):
    device: torch.device
    backend: str = "auto"
    updates: int = 100_000
    length: int = 65_536
    rows: int = 1_000_000
    references: int = 100

    def length_for(self, subject: Subject) -> int:
        return min(self.length, LSUM_SIDE) if subject.metric == "lsum" else self.length


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _peak_with_device(device: torch.device) -> int:
    return peak_memory() + (torch.cuda.max_memory_allocated(device) if device.type == "cuda" else 0)


def _tokens(rng: random.Random, count: int) -> list[int]:
    return rng.choices(range(BREAK + 1, VOCABULARY), k=count)


def _noisy(rng: random.Random, row: Row) -> list[int]:
    return [token if token == BREAK or rng.random() < 0.7 else _tokens(rng, 1)[0] for token in row]


def short_samples(copies: int, references: int = 1) -> list[Sample]:
    """Eight samples of two sentences, with up to nine tokens."""
    rng = random.Random(0)
    rows = [[*_tokens(rng, 4), BREAK, *_tokens(rng, 1 + at % 4)] for at in range(8)]
    return [Sample(_noisy(rng, row)[:8], [_noisy(rng, row) for _ in range(references)], copies) for row in rows]


def _long(length: int, seed: int = 0) -> Sample:
    """Sentences from a small stock, so that ROUGE-Lsum can be worked out. The prediction garbles and moves some."""
    rng = random.Random(seed)
    stock = [[*_tokens(rng, rng.randint(3, 90)), BREAK] for _ in range(8)]
    garbled = [_noisy(rng, sentence) for sentence in stock]
    order = rng.choices(range(8), k=length // 4)
    pred = [token for at in order for token in garbled[at if rng.random() < 0.9 else -at]]
    return Sample(pred[:length], [[token for at in order for token in stock[at]][:length]])


def _once(subject: Subject, setup: Setup, samples: Samples, disjoint: bool = False) -> None:
    trial = Trial(subject, samples, setup.device, setup.backend, disjoint)
    trial.check(trial.call())


def long(subject: Subject, setup: Setup) -> None:
    """Two rows of 65,536 tokens on each side. For ROUGE-Lsum, half that, which is its limit."""
    _once(subject, setup, [_long(setup.length_for(subject), seed) for seed in (0, 1)])


def repeated(subject: Subject, setup: Setup) -> None:
    """As long, but one token throughout. A short row beside it keeps CIDEr's weights above 0."""
    length = setup.length_for(subject)
    _once(subject, setup, [Sample([4] * length, [[4] * (length - 3)]), Sample([5, 6], [[5, 7]])])


def sentences(subject: Subject, setup: Setup) -> None:
    """As long, but each token is a sentence."""
    rng, count = random.Random(0), setup.length_for(subject) // 2
    pred, ref = ([each for token in _tokens(rng, count) for each in (token, BREAK)] for _ in range(2))
    _once(subject, setup, [Sample(pred, [ref])])


def rows(subject: Subject, setup: Setup) -> None:
    """A million short rows in one batch. For CIDEr and NIST on ids, most of their n-grams are distinct."""
    disjoint = subject.form == "ids" and subject.metric.startswith(("cider", "nist"))
    _once(subject, setup, short_samples(setup.rows // 8), disjoint)


def references(subject: Subject, setup: Setup) -> None:
    """100 references for each of 10,000 rows."""
    _once(subject, setup, short_samples(max(setup.rows // 800, 1), setup.references))


def uneven(subject: Subject, setup: Setup) -> None:
    """One long row among 100,000 short ones, or among 64 where all are padded."""
    short = short_samples(8 if subject.padded else max(setup.rows // 80, 1))
    _once(subject, setup, [*short[:3], _long(setup.length_for(subject)), *short[3:]])


def lopsided(subject: Subject, setup: Setup) -> None:
    """32 predictions that ran on for 16,384 tokens, each with 100 short references."""
    pred = _long(setup.length // 4).pred
    _once(subject, setup, [Sample(pred, sample.refs, 16) for sample in short_samples(1, setup.references)[:2]])


def _sums(metric: Any) -> list[int]:
    return next(value for name, value in metric.metric_state.items() if name.startswith("sums")).tolist()


def _check_sums(metric: Any, once: list[int], times: int) -> None:
    if _sums(metric) != [times * value for value in once]:
        raise AssertionError(f"the sums are not {times:,} times those of one update")


def updates(subject: Subject, setup: Setup) -> None:
    """100,000 updates of two rows: exact sums, and flat memory unless rows are kept."""
    trial = Trial(subject, short_samples(1)[2:4], setup.device, setup.backend)
    metric = trial.make()
    metric.update(*trial.batch)
    once, settled = _sums(metric), 0
    for done in range(1, setup.updates):
        settled = _peak_with_device(setup.device) if done == max(setup.updates // 10, 1) else settled
        metric.update(*trial.batch)
    growth = _peak_with_device(setup.device) - settled
    result = metric.compute()
    if growth > 2**22 + subject.keeps_rows * setup.updates * 2048:
        raise AssertionError(f"memory grew by {growth:,} bytes after the first tenth of the updates")
    _check_sums(metric, once, setup.updates)
    trial.check(result, setup.updates)


def counts(subject: Subject, setup: Setup) -> None:
    """The state of 2^33 updates, made by merging it with itself, and then one more update."""
    trial = Trial(subject, short_samples(1), setup.device, setup.backend)
    metric = trial.make()
    metric.update(*trial.batch)
    once = _sums(metric)
    for _ in range(33):
        metric.merge_state(copy.deepcopy(metric))
    metric.update(*trial.batch)
    result = metric.compute()
    _check_sums(metric, once, 2**33 + 1)
    trial.check(result, 2**33 + 1)


def _past_limits(subject: Subject, setup: Setup) -> Iterator[tuple[int, Callable[[], Any]]]:
    """Each limit that applies, with a call that is just past it."""

    def trial(pred: int, ref: int) -> Trial:
        return Trial(subject, [Sample([4] * pred, [[4] * ref]), *short_samples(1)[:1]], setup.device, setup.backend)

    most = LONGEST_ROW // len("q4") if subject.metric == "chrf" else LONGEST_ROW
    yield LONGEST_ROW, trial(most + 1, 1).call
    if not subject.metric.endswith(("-table", "repetition")):
        yield LONGEST_ROW, trial(1, most + 1).call
    if subject.metric == "lsum":
        yield LSUM_SIDE**2, trial(LSUM_SIDE + 1, LSUM_SIDE).call
    if subject.metric in ("bleu", "cider", "nist", "repetition", "chrf"):
        order = "n_char_order" if subject.metric == "chrf" else "n_gram"
        yield HIGHEST_ORDER, functools.partial(trial(1, 1).call, **{order: HIGHEST_ORDER + 1})
    if subject.metric == "rouge":
        yield HIGHEST_ORDER, functools.partial(trial(1, 1).call, rouge_keys=f"rouge{HIGHEST_ORDER + 1}")
    if subject.form == "strings":
        huge = trial(1, 1)
        huge.batch[0][0] = "q" * (LONGEST_TEXT + 1)
        yield LONGEST_TEXT, huge.call


def refusals(subject: Subject, setup: Setup) -> None:
    """Input just past each limit gets a ValueError that gives the limit."""
    for limit, call in _past_limits(subject, setup):
        try:
            call()
        except ValueError as error:
            if str(limit) not in str(error).replace(",", ""):
                raise AssertionError(f"the refusal does not give the limit, {limit:,}: {error}") from error
        else:
            raise AssertionError(f"input past the limit of {limit:,} was scored")


class Case(NamedTuple):
    run: Callable[[Subject, Setup], None]
    subjects: list[Subject]


_ALL = [subject for subject in SUBJECTS if subject.form != "lists"]
_WITH_REFERENCES = [subject for subject in _ALL if subject.metric not in ("wer", "repetition", "perplexity")]
_WITH_STATE = [
    subject for subject in _ALL if has_class(subject) and (subject.padded or subject.metric in ("bleu", "chrf"))
]

CASES = {
    "refusals": Case(refusals, [subject for subject in SUBJECTS if subject.form not in ("embeddings", "logits")]),
    "counts": Case(counts, [subject for subject in _WITH_STATE if not subject.keeps_rows]),
    "long": Case(long, _ALL),
    "repeated": Case(repeated, _ALL),
    "sentences": Case(sentences, [subject for subject in _ALL if subject.metric == "lsum"]),
    "rows": Case(rows, _ALL),
    "references": Case(references, _WITH_REFERENCES),
    "uneven": Case(uneven, SUBJECTS),
    "lopsided": Case(lopsided, _WITH_REFERENCES),
    "updates": Case(updates, _WITH_STATE),
}
