"""`NgramTable`: the n-gram counts of a fixed corpus, for CIDEr and NIST."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from typing_extensions import Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import lists_options
from tgmetrics_gpu.core import table_file
from tgmetrics_gpu.core.flags import refuse, report
from tgmetrics_gpu.inputs import Array, InputOptions, Reader, Texts, WordRule, units
from tgmetrics_gpu.kernels.constants import COUNTERS, EOS_WORD, MAX_ORDER, SCORED, SEED
from tgmetrics_gpu.ops.ngrams.corpus import NgramCounts
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.match import mix
from tgmetrics_gpu.ops.runtime.rows import Rows
from tgmetrics_gpu.text.words import rows_by_rule

_CPU = torch.device("cpu")
COCO_RULE = WordRule("ptb", True, by_script=True)


class NgramTable:
    """How often each n-gram occurs in a corpus of references. Make one with `fit` or `load`.

    With a table, a row's CIDEr no longer depends on the other rows, so it can serve as a reward.

    A table of ids serves only the vocabulary that made them, and is refused if it lacks an EOS or an ignored id that
    the metric scores. A table of words serves strings and any tokenizer. It records its word rule; a metric scores by
    that rule and refuses another. If it was fitted without any script that lacks spaces, references mostly in such a
    script are refused unless you name the rule. A table takes 24 bytes for each distinct n-gram.

    Attributes:
        n_gram: The highest order counted.
        rows: The rows that had a reference.
        references: Their references.
        tokens: The tokens in those.
        unit: `ids`, or the word rule and its case, such as `ptb/lc`. It is `auto-ptb/lc` if some rows took another
            rule by their script.
        dropped: The EOS and ignored ids that were left out of a table of ids.

    Example:
        >>> import torch
        >>> NgramTable.fit(torch.tensor([[5, 6, 7], [5, 8, 0]]), n_gram=2, pad_id=0)
        NgramTable(unit='ids', n_gram=2, rows=2, ngrams=7)
    """

    __module__ = "tgmetrics_gpu"  # Pickles name it there, so that it can move.

    def __init__(
        self,
        counts: NgramCounts,
        *,
        n_gram: int,
        rows: int,
        references: int,
        tokens: int,
        unit: str = units.IDS,
        dropped: Sequence[int] = (),
    ) -> None:
        self.counts, self.n_gram, self.unit, self.dropped = counts, n_gram, unit, list(dropped)
        self.rows, self.references, self.tokens = rows, references, tokens
        self._derived: dict[tuple[Callable, torch.device], KeyTable] = {}

    @classmethod
    @outside_compile
    @lists_options
    def fit(
        cls, target: Texts, *, n_gram: int = 4, target_mask: Array | None = None, **options: Unpack[InputOptions]
    ) -> "NgramTable":
        """Count the n-grams of `target`, which takes the forms and input options that it does in a metric.

        Text is split as for CIDEr, in lower case and by its default word rules, unless the options say otherwise.
        """
        table, counts = cls.fit_and_count_flags(target, n_gram, target_mask, options)
        refuse(counts)
        report(counts)
        return table

    @classmethod
    def fit_and_count_flags(
        cls, target: Any, n_gram: int, target_mask: Any, options: Any
    ) -> tuple["NgramTable", list[int]]:
        """The table, and how many rows had each row flag. It leaves refusals and warnings to the caller."""
        n_gram = _checks.integer("n_gram", n_gram, least=1, most=MAX_ORDER)
        reader = Reader(options, COCO_RULE)
        device = torch.get_default_device()  # A model that holds the table may be made on the meta device.
        batch = reader.read_references(target, target_mask, _CPU if device.type == "meta" else device)
        ((refs, flags),) = batch.tokens()
        table = cls.of_rows(refs, n_gram, reader.backend)
        if not table.rows:
            raise ValueError("`target` must have a reference with a token to fit a table on, got none.")
        counts = (flags[..., None] >> torch.arange(COUNTERS, device=flags.device) & 1).any(1).sum(0).tolist()
        counts[SCORED] = len(flags)
        table.counts = NgramCounts(*(column.to(_CPU, copy=True) for column in table.counts))
        if batch.unit == units.WORDS:
            _, *other_rules = rows_by_rule(reader.rule.name, counts).values()
            table.unit = units.describe(reader.rule._replace(by_script=any(other_rules)), reader.normalizer)
        else:
            table.dropped = sorted({*reader.ignore, *(() if reader.keep_eos else reader.eos)})
        return table, counts

    @classmethod
    def of_rows(cls, refs: Rows, n_gram: int, backend: str) -> "NgramTable":
        """The table of packed `[B, R]` references, on their device."""
        lengths = refs.lengths.cpu()
        rows, references, tokens = map(int, (lengths.any(1).sum(), lengths.count_nonzero(), lengths.sum()))
        counts = ops.count_ngrams(backend, refs, n_gram)
        return cls(counts, n_gram=n_gram, rows=rows, references=references, tokens=tokens)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table to exactly this path, as an `.npz` archive. A failed write leaves an older file whole."""
        table_file.write(path, self._header(), [column.numpy() for column in self.counts])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "NgramTable":
        """Read a saved table. No pickled code is run. A damaged or newer file raises ValueError."""
        header, columns = table_file.read(path)
        return cls(NgramCounts(*map(torch.from_numpy, columns)), **header)

    def _header(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in table_file.FIELDS}

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the contents, for signatures."""
        digest = hashlib.sha256(repr(list(self._header().values())).encode())
        for column in self.counts:
            digest.update(column.numpy().astype("<i8", copy=False).data)
        return digest.hexdigest()[:12]

    def derived(self, make: Callable[["NgramTable"], KeyTable], device: torch.device) -> KeyTable:
        """`make(self)` on a device, cached."""
        if (make, device) not in self._derived:
            self._derived[make, device] = make(self) if device == _CPU else self.derived(make, _CPU).to(device)
        return self._derived[make, device]

    def has_token(self, token: int) -> bool:
        key = mix(torch.tensor([token], device=_CPU) + SEED)
        at = int(torch.searchsorted(self.counts.keys, key))
        return at < len(self) and bool(self.counts.keys[at] == key)

    def __len__(self) -> int:
        return len(self.counts.keys)

    def __repr__(self) -> str:
        return f"NgramTable(unit={self.unit!r}, n_gram={self.n_gram}, rows={self.rows}, ngrams={len(self)})"

    def __getstate__(self) -> dict[str, Any]:
        # As arrays, which `torch.load(map_location=...)` leaves on the host.
        return {"header": self._header(), "columns": [column.numpy() for column in self.counts]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        NgramTable.__init__(self, NgramCounts(*map(torch.from_numpy, state["columns"])), **state["header"])

    def __deepcopy__(self, memo: dict) -> "NgramTable":
        return self


def check_table(table: NgramTable, n_gram: int, reader: Reader) -> None:
    """Raise unless a metric with these settings can use the table."""
    if table.n_gram < n_gram:
        raise ValueError(
            f"`table` counts n-grams up to order {table.n_gram}, but `n_gram` is {n_gram}. "
            f"Fit it with `n_gram={n_gram}`."
        )
    if reader.keep_eos and not any(map(table.has_token, reader.eos if table.unit == units.IDS else [EOS_WORD])):
        raise ValueError(
            "`keep_eos=True`, but `table` has no EOS, so n-grams that end in one would weigh as the rarest. "
            "Fit the table with the same `eos_id` and `keep_eos=True`."
        )
    if reader.padding_stated and (scored := {*table.dropped} - {*reader.pad, *reader.eos, *reader.ignore}):
        raise ValueError(
            f"`table` was fitted without the ids {sorted(scored)}, which this metric would weigh as the rarest. "
            "Give both the same `eos_id` and `ignore_ids`."
        )
