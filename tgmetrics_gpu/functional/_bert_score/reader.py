"""Reading text as the tokens of BERTScore's encoder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import ops
from tgmetrics_gpu.functional._bert_score.encoders.encoder import Encoder
from tgmetrics_gpu.functional._bert_score.encoders.suitability import is_mostly_not_latin
from tgmetrics_gpu.functional._bert_score.greedy import EmbeddingsReader
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader
from tgmetrics_gpu.kernels.constants import FOREIGN_IDS, NOT_LATIN, SCORED, TRUNCATED, UNREADABLE
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.flags import TextFlags
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows, Pairs, Rows
from tgmetrics_gpu.ops.runtime.transfers import to_device


class EncoderReader(Reader):
    """`assumes_english` says that the encoder was taken only because neither a language nor a model was named."""

    runs_model, rounding = True, EmbeddingsReader.rounding

    def __init__(self, options: InputOptions, encoder: Encoder, assumes_english: bool) -> None:
        super().__init__(_with_encoders_ids(options, encoder), bare_ids_too=True)
        self.encoder, self._assumes_english, self.likely_unit = encoder, assumes_english, EmbeddingsReader.likely_unit
        del self.settings["tok"], self.first_release_settings["tok"]

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        batch = super().read(preds, target, options, default_device)
        # Strings and ids both become the encoder's tokens, so they may be mixed.
        batch.unit, batch.selection = None, batch.selection._replace(scored_flags=1 << SCORED)
        return batch

    def flagged_pairs(self, batch: Batch) -> tuple[Tensor, Pairs]:
        preds, refs = (self.encode(batch, name) for name in ("preds", "target"))
        refs = refs.repeat(batch.selection.group)
        flags = ops.merge_flags(self.backend, TextFlags(preds.flags, refs.flags, refs.rows.lengths, batch.selection))
        return flags, Pairs(preds.rows, refs.rows)

    def encode(self, batch: Batch, name: str, encoder: Encoder | None = None) -> FlaggedRows:
        """A side as the encoder's ids, cut to its limit. `encoder` takes the place of the reader's."""
        encoder = encoder or self.encoder
        flags: Tensor | None
        given: Any = batch.sides[name]
        are_bare_ids = isinstance(given, RawRows) and self.tokenizer is None
        if are_bare_ids:
            rows, flags = batch.packed(name)
            rows = rows.compact()
        else:
            text = batch.text(name)
            given = [string.lower() for string in text.strings()] if self.rule.lowercase else text.strings()
            rows, flags = encoder.encode(given, text.side.shape, batch.device), text.side.flags
        found = (rows.lengths > encoder.max_tokens) * (1 << TRUNCATED)
        truncated = encoder.truncate(rows, name, are_bare_ids)
        # The language is judged by the references, since an untrained model may write in any script.
        shows_language = name == list(batch.sides)[-1]
        if name != "idf" and (are_bare_ids or shows_language):
            found |= self._unsuitable(rows, given, shows_language)
        return FlaggedRows(truncated, found if flags is None else flags | found)

    def _unsuitable(self, rows: Rows, given: list[str] | RawRows, shows_language: bool) -> Tensor:
        """The flags of texts that the encoder cannot score. `rows` were made from the `given` strings or bare ids."""
        tests, tokens, flags = self.encoder.suitability, rows.tokens.tolist(), []
        have_t5_eos = tests.have_t5_eos(given) if isinstance(given, RawRows) else None
        for at, (start, length) in enumerate(torch.stack([rows.starts, rows.lengths], -1).view(-1, 2).tolist()):
            ids = tokens[start : start + length]
            found = (have_t5_eos is not None and (have_t5_eos[at] or tests.are_foreign(ids))) << FOREIGN_IDS
            if shows_language and not found:
                text = given[at] if isinstance(given, list) else tests.decode(ids)
                found |= tests.is_unreadable(ids, text) << UNREADABLE
                found |= (self._assumes_english and is_mostly_not_latin(text)) << NOT_LATIN
            flags.append(found)
        return to_device(np.array(flags, np.int64), rows.device).view_as(rows.lengths)


def _with_encoders_ids(options: InputOptions, encoder: Encoder) -> InputOptions:
    """Bare ids are the encoder's own. Its special tokens are dropped here, and put back around what is left."""
    if options.get("tokenizer") is not None:
        return options
    given = Reader({"ignore_ids": options.get("ignore_ids")}).ignore
    supplied = InputOptions(pad_id=encoder.tokenizer.pad_token_id, eos_id=encoder.tokenizer.eos_token_id)
    if supplied["pad_id"] is None and supplied["eos_id"] is None:
        supplied = InputOptions()
    return {**supplied, **options, "ignore_ids": {*given, *encoder.prefix, *encoder.suffix}}
