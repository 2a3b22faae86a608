"""Seeded comparisons of the search for an answer, and of `drop_separators`, with their definitions."""

import itertools
import random
import string

import torch

from tests.ops.random_rows import make_rows, rows_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops.packing.pack import PackRule, RawRows
from tgmetrics_gpu.ops.runtime.rows import running_sums
from tgmetrics_gpu.ops.words.decode import TokenBytes
from tgmetrics_gpu.ops.words.from_ids import decode_in_steps
from tgmetrics_gpu.ops.words.search import Mark, search_of

# Few, so that marks repeat, nest and overlap. Among them are the neighbours of letters, and what is special in `re`.
_MARK_BYTES = b"ab<[\xe2"
_OTHER_BYTES = b"Z@`{.\0\n" + bytes([c.ANY_LETTER, c.ERASED_BYTE])


def _places(text, mark):
    def fits(byte, wanted):
        return chr(byte) in string.ascii_letters if wanted == c.ANY_LETTER else byte == wanted

    starts = range(len(text) - len(mark.text) + 1) if text.startswith(mark.prefix) else ()
    return [at for at in starts if not (mark.at_start and at) and all(map(fits, text[at:], mark.text))]


def textbook_search(text, search):
    """The text with ERASED_BYTE for what is cut, and its flags."""
    out, ends = bytearray(text), [0] * 4
    for mark in search.marks:
        for at in _places(text, mark):
            ends[mark.role] = max(ends[mark.role], at + len(mark.text))
            if mark.role == c.ERASES:
                out[at : at + len(mark.text)] = [c.ERASED_BYTE] * len(mark.text)
    no_answer = ends[c.OPENS] > ends[c.CLOSES] or (search.needs_closing and not ends[c.CLOSES])
    cut = len(text) if no_answer else ends[c.CLOSES]
    out[:cut] = [c.ERASED_BYTE] * cut
    return bytes(out), no_answer << c.NO_ANSWER | (ends[c.BEGINS_PROMPT] > 0) << c.PROMPT_IN_TEXT


def _compare(engine, texts, search):
    """The search runs where ids are decoded, so each id here stands for its own byte."""

    def tensor(values, dtype=torch.int64):
        return torch.tensor(values, dtype=dtype, device=engine.device)

    entries = tensor([*range(256)] * 2, torch.uint8), tensor(range(513), torch.int32)
    table, status = TokenBytes(*entries, None, 0, 1, 1), tensor([c.ORDINARY] * 256, torch.uint8)
    lengths = tensor(list(map(len, texts)))
    raw = RawRows(tensor(list(b"".join(texts))), (len(texts),), max(map(len, texts)), offsets=running_sums(lengths))
    sides = (raw.with_rule(PackRule(search=search), status),)
    if engine.backend == "triton":
        ((text, _, flags, *_),) = ops.decode_sides("triton", sides, table, False)
    else:
        ((text, _, flags, *_),) = decode_in_steps(engine.backend, sides, table)
    found = [bytes(part.tolist()) for part in text.data.split((lengths + 1).tolist())]
    for text, own, own_flags in zip(texts, found, flags.tolist(), strict=True):
        wanted, wanted_flags = textbook_search(text, search)
        assert (own, own_flags) == (wanted + b"\0", wanted_flags), (text, search.marks)


def check_search(engine, seed, count):
    rng = random.Random(seed)

    def word(least, most):
        return bytes(rng.choices(_MARK_BYTES, k=rng.randint(least, most)))

    marks = [Mark(rng.choice([c.OPENS, c.CLOSES, c.CLOSES]), word(1, 5)) for _ in range(rng.randint(0, 3))]
    marks += [Mark(c.CLOSES, word(1, 3), prefix=word(1, 2)), Mark(c.BEGINS_PROMPT, word(1, 3), at_start=True)]
    marks += [Mark(c.OPENS, word(1, 2) + bytes([c.ANY_LETTER]), at_start=True)]
    # These cannot overlap each other, but they can overlap any other mark.
    marks += [Mark(c.ERASES, b"<ab"), Mark(c.ERASES, rng.choice([b"[", b"[\xe2a", b"\xe2bb"]))]
    marks = rng.sample(marks, rng.randint(2, len(marks)))
    pieces = [part for mark in marks for part in (mark.text, mark.text[:-1], mark.text[1:], mark.prefix)]
    pieces += [bytes([byte]) for byte in _MARK_BYTES + _OTHER_BYTES]
    texts = [b"".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in range(count)]
    _compare(engine, texts, search_of(tuple(marks), rng.random() < 0.2))


def check_search_across_blocks(engine):
    """A mark that erases must not spoil a later one that overlaps it, nor the prefix that a later one needs."""
    search = search_of((Mark(c.ERASES, b"<ab"), Mark(c.OPENS, b"bb"), Mark(c.CLOSES, b"[", prefix=b"<a")), False)
    texts = [b"." * before + b"<abb." for before in (253, 254, 255, 1021, 1022, 1023)]
    _compare(engine, [*texts, b"<ab" + b"." * 260 + b"[a<ab"], search)
    # The blocks inside a thought are skipped, but not a mark that begins in one and ends after the thought.
    marks = Mark(c.CLOSES, b"[b"), Mark(c.OPENS, b"aaa[bb"), Mark(c.ERASES, b"<<[ba"), Mark(c.BEGINS_PROMPT, b"b", True)
    ends = b"aaa[bb.", b"<<[ba.", b"...[b."
    _compare(
        engine, [b"b" + b"." * (3071 - before) + end for end in ends for before in (0, 2)], search_of(marks, False)
    )


def check_separators(engine, width, repeat):
    _, refs = make_rows(width, "huge", 3)
    flat, separators = [ref for row in refs for _ in range(repeat) for ref in row], (0, 2**32)
    rows = rows_of([ref for row in refs for ref in row], [3, 2], engine.device).repeat(repeat)
    kept, numbers = ops.drop_separators(engine.backend, rows, separators, repeat)
    counted = [zip(row, itertools.accumulate(int(id in separators) for id in row), strict=True) for row in flat]
    wanted = [[each for each in row if each[0] not in separators] for row in counted]
    assert kept.lengths.flatten().tolist() == list(map(len, wanted))
    found = torch.stack([kept.compact().tokens, numbers.compact().tokens], 1).tolist()
    assert found == [list(each) for row in wanted for each in row]
