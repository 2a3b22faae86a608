"""Decoding by the tokenizer's own `decode`, on the host, if a table of each id's bytes cannot replace it.

Nothing is assumed of the vocabulary. `decode` gets every id that the input options leave, special ones too.
"""

import functools
import itertools

import numpy as np
import torch

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.kernels.constants import ORDINARY
from tgmetrics_gpu.ops.packing.pack import PackRule, RawRows
from tgmetrics_gpu.ops.runtime.transfers import to_device
from tgmetrics_gpu.ops.words.from_ids import pack_without_eos
from tgmetrics_gpu.ops.words.search import Search
from tgmetrics_gpu.text import texts
from tgmetrics_gpu.text.tokenizers import Tokenizer

# More ids than any vocabulary has. `decode` may know more ids than the tokenizer's length says, as FSMT's does.
_MAX_IDS = 2**21


class HostDecoder:
    def __init__(self, tokenizer: Tokenizer, known_ids: list[int]) -> None:
        """Raises unless `decode` gives text for some of the `known_ids`."""
        self._tokenizer, self._size = tokenizer, max(known_ids, default=0) + 1
        self._text_of = functools.cache(self._decode_alone)
        self._check(known_ids)
        silent = [id for id in tokenizer.special_ids() if not (self._text_of(id) or "").strip()]
        self.token_status: np.ndarray = tokenizer.token_status(max(self._size, _MAX_IDS), silent)
        self._unknown_text = None if tokenizer.unknown_id() is None else str(tokenizer.source.unk_token)

    def _decode_alone(self, id: int) -> str | None:
        """None if `decode` refuses the id. Each class has an error of its own for that."""
        try:
            return self._tokenizer.decode([id])
        except Exception:
            return None

    def _check(self, ids: list[int]) -> None:
        name = type(self._tokenizer.source).__name__
        words = (id for id in ids if isinstance(text := self._text_of(id), str) and text.strip())
        if not (sample := list(itertools.islice(words, 8))):
            found = _checks.show(self._tokenizer.decode(ids[-1:]))
            raise TypeError(f"The `decode` of this {name} gives {found}, and not text. Pass strings, or bare ids.")
        if all(self._decode([id] * 4) == self._text_of(id) for id in sample):
            raise TypeError(
                f"The `decode` of this {name} merges repeated ids, even in references. Load it as a "
                "`Wav2Vec2CTCTokenizer`, or pass bare ids with `ctc_blank_id`."
            )

    def _decode(self, ids: list[int]) -> str:
        try:
            return self._tokenizer.decode(ids) if ids else ""
        except Exception:
            # A model may have more outputs than its tokenizer has ids. Any other error comes again.
            known = [id for id in ids if self._text_of(id) is not None]
            return self._tokenizer.decode(known) if known else ""

    def _is_unknown(self, id: int) -> bool:
        text = self._text_of(id)
        return text == self._unknown_text if text else id >= self._size or text is None

    def _rows(self, raw: RawRows, lengths: list[int], literal_ids: list[int], backend: str) -> list[list[int]]:
        """Each row's ids up to its EOS, which follows `lengths` ordinary ones, with the special ids among them."""
        rule = PackRule(drop=raw.rule.drop + raw.rule.eos, merge_repeats=raw.rule.merge_repeats)
        flat = ops.pack_rows(backend, raw.with_rule(rule, None), 1).rows.to(torch.device("cpu")).compact()
        rows = []
        for ids, length in zip(flat.tokens.split(flat.lengths.flatten().tolist()), lengths, strict=True):
            row = ids.numpy()[(ids.numpy() >= 0) & (ids.numpy() < len(self.token_status))]
            ordinary = (self.token_status[row] == ORDINARY) | np.isin(row, literal_ids)
            rows.append(row[ordinary.cumsum() <= length].tolist())
        return rows

    def decode(self, name: str, raw: RawRows, literal: dict[int, str], search: Search, backend: str) -> texts.TextBatch:
        """`literal` has the text of ids that are not left to `decode`. Ids with no text are flagged."""
        packed, ended = pack_without_eos(backend, raw)
        rows, strings = self._rows(raw, packed.rows.lengths.flatten().tolist(), list(literal), backend), []
        for row in rows:
            runs = [(text, list(run)) for text, run in itertools.groupby(row, literal.get)]
            strings.append("".join(self._decode(run) if text is None else text for text, run in runs))
        flag = raw.rule.unknown_flag
        flags = to_device(np.array([flag and flag * any(map(self._is_unknown, row)) for row in rows]), raw.device)
        text = texts.from_strings(name, strings, raw.shape, raw.device, search)
        return text.decoded_from(packed.flags | flags.view(raw.shape), ended)
