"""From rows of token ids to their UTF-8 bytes.

The rows are as `pack_rows` gives them: in order, sharing no tokens, and with ids that the table has.
These are the steps of `from_ids.py`, which Triton takes in one kernel.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import ERASED_BYTE, NO_ANSWER
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import primitive
from tgmetrics_gpu.ops.runtime.rows import Rows, last_where, locate, running_sums, zeros
from tgmetrics_gpu.ops.words.search import PROBE_SEARCHES, Search, search_texts
from tgmetrics_gpu.ops.words.split import PROBE_BYTES, read_utf8


class TokenBytes(NamedTuple):
    """The bytes of V ids. Entry `id` is a token within a row, and entry `V + id` the same token starting a row."""

    data: Tensor
    places: Tensor
    """Entry `e` is `data[places[e] : places[e + 1]]`. int32."""
    fallback_bytes: Tensor | None
    """In a vocabulary with byte fallback: each id's byte, or -1. int32."""
    replacement: int
    """The id of U+FFFD."""
    longest: int
    """The size of the longest entry."""
    most_characters: int
    """No entry adds more characters to a text, even in lower case."""
    erases_timestamps: bool = False
    """Whether text such as `<|1.50|>` is erased, as Whisper's is. Each of its bytes becomes ERASED_BYTE."""
    strips: bool = False
    """Whether white space at a text's ends does not count. It stays in the bytes, for their reader to skip."""

    @property
    def vocabulary(self) -> int:
        return self.places.shape[0] // 2


def probe_table(byte_fallback: bool) -> TokenBytes:
    """40 ids, of which 20 to 28 are single bytes, and 34 to 38 are timestamps or parts of one."""
    singles = b"a\xc3\xa9\xe4\xb8\xad\xf0\x9f\x80"
    later = [*PROBE_BYTES[:20], *(bytes([byte]) for byte in singles), b" ab", b"", b"abde." * 4, b" d", b"e "]
    later += [b"<|1.50|>", b"<|0.|><|.0|><|20", b"7", b".3|>", b"<|4.5|", "\ufffd".encode()]
    entries = later + [entry.lstrip(b" ") for entry in later]
    sizes, data = torch.tensor(list(map(len, entries))), torch.tensor(list(b"".join(entries)), dtype=torch.uint8)
    fallback = torch.tensor([*[-1] * 20, *singles, *[-1] * 11], dtype=torch.int32) if byte_fallback else None
    return TokenBytes(data, running_sums(sizes).int(), fallback, 39, 20, 20, True)


def _probe(_: None) -> probes.Cases:
    """Runs of byte tokens cross the edges of blocks: a valid one, and two with an invalid byte at one end."""
    rng, valid = np.random.default_rng(0), [23, 24, 25] * 100
    rows = probes.random_rows(rng, [[1100, 0], [1, 40]])
    tokens = np.r_[0, valid, 0, valid, 22, 0, 22, valid, [35, 36, 37] * 30, rng.integers(0, 39, 146)]
    return [(rows._replace(tokens=torch.from_numpy(tokens)), probe_table(True))]


@primitive(
    empty=lambda rows, table: rows if table.fallback_bytes is None or not len(rows.tokens) else None,
    probe=_probe,
)
def replace_invalid_bytes(rows: Rows, table: TokenBytes) -> Rows:
    """Where a run of byte tokens is not UTF-8 as a whole, each becomes U+FFFD, as in the tokenizer's `decode`."""
    assert table.fallback_bytes is not None
    _, column, live = locate(rows)
    byte = table.fallback_bytes[rows.tokens * live].masked_fill(~live, -1)
    run = ((byte < 0) | (byte.roll(1) < 0) | (column == 0)).cumsum(0)
    # On the CPU it costs nothing to look at the few byte tokens alone.
    at = (byte >= 0).nonzero()[:, 0] if byte.is_cpu else torch.arange(len(byte), device=byte.device)
    byte, run = (torch.nn.functional.pad(values[at], (0, 3)) for values in (byte.clamp(min=0), run))
    code, inside = read_utf8(lambda step: byte.roll(-step) * (run.roll(-step) == run), False)
    errors = run.new_zeros(len(rows.tokens) + 1).index_add_(0, run, ((code < 0) & ~inside).long())
    replaced = rows.tokens[at].masked_fill(errors[run[:-3]] > 0, table.replacement)
    return rows._replace(tokens=rows.tokens.index_copy(0, at, replaced))


def _entries(rows: Rows, table: TokenBytes) -> tuple[Tensor, Tensor, Tensor]:
    """For each position of `rows.tokens`: its row, its entry in the table, and whether it holds a token."""
    row, column, live = locate(rows)
    return row, (rows.tokens + (column == 0) * table.vocabulary) * live, live


@primitive(
    empty=lambda rows, _: None if len(rows.tokens) else zeros(rows.device, rows.lengths.numel()),
    probe=_probe,
)
def count_bytes(rows: Rows, table: TokenBytes) -> Tensor:
    """Each row's bytes."""
    row, entry, live = _entries(rows, table)
    return row.new_zeros(rows.lengths.numel()).index_add_(0, row, table.places.diff()[entry].long() * live)


def _erase_timestamps(data: Tensor) -> Tensor:
    position = torch.arange(len(data), device=data.device)
    last_non_digit = last_where((data < ord("0")) | (data > ord("9"))).roll(1)
    # Take each position for a timestamp's second bar, and look back over two runs of digits.
    point, bar = last_non_digit, last_non_digit[last_non_digit]
    found = (data == ord("|")) & (data.roll(-1) == ord(">")) & (data[point] == ord(".")) & (point < position - 1)
    found &= (data[bar] == ord("|")) & (data.roll(1)[bar] == ord("<")) & (bar < point - 1)
    begun = torch.zeros_like(position).index_add_(0, (bar - 1).clamp_(min=0), found.long())
    return data.masked_fill(begun.cumsum(0) > torch.nn.functional.pad(found, (2, 0))[:-2].cumsum(0), ERASED_BYTE)


def _decode_probe(key: None) -> probes.Cases:
    ((rows, table),) = _probe(key)
    offsets, flags = running_sums(count_bytes.twin(rows, table) + 1), torch.tensor([[1, 0], [4, 8]])
    return [(rows, table, offsets, int(offsets[-1]), search, flags) for search in PROBE_SEARCHES]


def _no_bytes(
    rows: Rows, table: TokenBytes, offsets: Tensor, total: int, search: Search, flags: Tensor
) -> tuple[Tensor, Tensor] | None:
    return None if len(rows.tokens) else (table.data.new_zeros(total), flags | search.needs_closing << NO_ANSWER)


@primitive(empty=_no_bytes, probe=_decode_probe)
def decode_ids(
    rows: Rows, table: TokenBytes, offsets: Tensor, total: int, search: Search, flags: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows' bytes end to end, each followed by a zero; and their `flags` together with those of the search.

    Row `i` starts at `offsets[i]`, and there are `total` bytes.
    """
    row, entry, live = _entries(rows, table)
    source = table.places[entry]
    sizes = (table.places[entry + 1] - source) * live
    ends = sizes.cumsum(0) + row
    position = torch.arange(total, device=row.device)
    token = torch.searchsorted(ends, position, right=True).clamp_(max=len(ends) - 1)
    within = position - (ends - sizes)[token]
    inside = (within >= 0) & (within < sizes[token])
    data = table.data[(source[token] + within) * inside] * inside
    data, found = search_texts(_erase_timestamps(data) if table.erases_timestamps else data, offsets, search)
    return data, flags | found.view(flags.shape)
