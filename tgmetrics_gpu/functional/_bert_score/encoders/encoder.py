"""BERTScore's encoder: from text to its ids, and from ids to embeddings."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.functional._bert_score.encoders import defaults, models, tokens
from tgmetrics_gpu.functional._bert_score.encoders.suitability import Suitability
from tgmetrics_gpu.ops.runtime.backends import without_autocast
from tgmetrics_gpu.ops.runtime.rows import Rows

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
# A tokenizer may have a few tokens that its model lacks, such as <mask>. One with many more is another model's.
_MOST_SPARE_TOKENS = 1000


def _check_dtype(dtype: Any) -> torch.dtype | None:
    if dtype is not None and dtype not in (*_DTYPES, *_DTYPES.values()):
        raise ValueError(
            f"`model_dtype` must be torch.float32, torch.float16 or torch.bfloat16, got {_checks.show(dtype)}."
        )
    return _DTYPES.get(dtype, dtype)


def _file_times(folder: str) -> tuple[tuple[str, int], ...]:
    """Changes when a checkpoint is saved over the folder's."""
    return tuple(sorted((file.name, file.stat().st_mtime_ns) for file in os.scandir(folder)))


class Encoder:
    """A model with its tokenizer.

    It is not an `nn.Module`, so that the model stays out of a parent's `state_dict`, `parameters`, `train()` and DDP.
    """

    def __init__(
        self, name: Any, model: Any, tokenizer: Any, lang: str, layers: int | None, max_length: int | None, dtype: Any
    ) -> None:
        if not (name is None or isinstance(name, str | os.PathLike)):
            raise TypeError(f"`model_name_or_path` must be a name or a folder, got {_checks.show(name)}. Try `model`.")
        user_model: Any = None if model is None else models.encoder_of(model)
        self.user_model = user_model
        if name is None:
            name = defaults.MODELS.get(lang, defaults.MULTILINGUAL) if model is None else user_model.config.name_or_path
        source, self.dtype = os.fspath(name), _check_dtype(dtype)
        if not source and tokenizer is None:
            raise ValueError("`model` was not loaded by name, so pass its tokenizer as `model_tokenizer`.")
        local = os.path.isdir(source)
        stamp = _file_times(source) if local else None
        config = models.load_config(source, stamp) if model is None else user_model.config
        self.name = Path(source).resolve().name if local else defaults.short_name(source) or config.model_type

        depth = models.depth(config)
        if layers is None and (layers := defaults.tuned_layer(self.name)) is None:
            raise ValueError(
                f"{self.name!r} has no default layer. Pass `num_layers`, from 0 to {depth}, and report it with the "
                "score. For a copy of a model that bert_score tuned, or one fine-tuned from it, take the layer in that "
                f"model's `signature`. Otherwise start with `num_layers={round(0.75 * depth)}`."
            )
        self.layers = _checks.integer("num_layers", layers, least=0, most=depth)
        if model is None:
            self._loaded = models.load_model(source, self.layers, self.dtype or torch.float32, stamp)
        self.tokenizer = models.load_tokenizer(source, stamp) if tokenizer is None else tokenizer
        self.vocabulary = config.vocab_size
        self._read_tokenizer(config, max_length)

    def _read_tokenizer(self, config: Any, max_length: int | None) -> None:
        tokenizer = self.tokenizer
        if not (callable(tokenizer) and hasattr(tokenizer, "model_max_length")):
            raise TypeError(f"`model_tokenizer` must be a transformers tokenizer, got {_checks.show(tokenizer)}.")
        if (specials := tokens.special_tokens(tokenizer)) is None:
            raise ValueError(
                f"The tokenizer of {self.name!r} has no vocabulary. Pass a whole one as `model_tokenizer`."
            )
        self.prefix, self.suffix = specials
        last_special = max(self.prefix + self.suffix, default=0)
        if tokenizer.vocab_size > self.vocabulary + _MOST_SPARE_TOKENS or last_special >= self.vocabulary:
            raise ValueError(
                f"`model_tokenizer` has {len(tokenizer):,} tokens and {self.name} has {self.vocabulary:,}, "
                "so it is not that model's. The tokenizer that your ids come from goes in `tokenizer`."
            )
        self.unweighted = [id for id in (tokenizer.cls_token_id, tokenizer.sep_token_id) if self._has_embedding(id)]
        self._tokenize = tokens.like_bert_score(tokenizer, config)

        limit = models.most_positions(self._model()[0])
        wanted = min(tokenizer.model_max_length, limit) if max_length is None else max_length
        self.max_length = _checks.integer("max_length", wanted, least=self.num_specials + 1, most=limit)

    def _has_embedding(self, id: int | None) -> bool:
        return id is not None and id < self.vocabulary

    @property
    def max_tokens(self) -> int:
        """The most tokens that a text may have, without the special tokens around it."""
        return self.max_length - self.num_specials

    @property
    def num_specials(self) -> int:
        """How many special tokens stand around each text."""
        return len(self.prefix) + len(self.suffix)

    @property
    def width(self) -> int:
        """The size of a token's vector, or a usual one if the model does not state it."""
        return getattr(self._model()[0].config, "hidden_size", 1024)

    @functools.cached_property
    def suitability(self) -> Suitability:
        return Suitability(self.tokenizer, self._tokenize)

    def as_first_released(self, max_length: int | None) -> "Encoder":
        """A copy that splits and cuts texts as the first release did. The names of saved state depend on both."""
        released, model = copy.copy(self), self._model()[0]
        released._tokenize = tokens.like_first_release(self.tokenizer)
        if max_length is None and (positions := getattr(model.config, "max_position_embeddings", -1)) > 0:
            offset = getattr(getattr(model, "embeddings", None), "padding_idx", None)
            released.max_length = min(self.max_length, positions - (0 if offset is None else offset + 1))
        return released

    def embeds_as_first_released(self) -> bool:
        """Whether a text within the limit gets the vectors that the first release gave it."""
        same_tokens = tokens.splits_as_first_released(self.tokenizer, self._tokenize) and not self._keeps_end
        return same_tokens and models.runs_as_first_released(self._model()[0], self.layers)

    def _model(self) -> tuple[Any, bool]:
        if self.user_model is None and self._loaded[1]:
            return self._loaded
        # Not cached: a user's model may have changed, and a model that is not cut gets hooks that cannot be pickled.
        return models.first_layers(self._loaded[0] if self.user_model is None else self.user_model, self.layers)

    def settings(self) -> dict[str, Any]:
        settings = {"model": self.name, "layers": self.layers, "max_length": self.max_length}
        return settings | ({} if self.dtype in (None, torch.float32) else {"dtype": str(self.dtype)[6:]})

    def device_for(self, inputs: torch.device) -> torch.device:
        """A model that was loaded here follows the inputs. A user's stays where it is."""
        return inputs if self.user_model is None else models.device_of(self.user_model)

    def encode(self, strings: list[str], shape: tuple[int, ...], device: torch.device) -> Rows:
        """The strings' ids, without special tokens."""
        # A tokenizer cannot take lone surrogates.
        texts = [string.strip().encode(errors="replace").decode() for string in strings]
        distinct = [text for text in dict.fromkeys(texts) if text]
        ids = dict(zip(distinct, self._tokenize(distinct) if distinct else [], strict=True))
        # One token more than fits shows that a text is too long.
        kept = slice(-self.max_tokens - 1, None) if self._keeps_end else slice(self.max_tokens + 1)
        rows = [ids.get(text, [])[kept] for text in texts]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        parts = (
            np.fromiter(itertools.chain(*rows), np.int64),
            (lengths.cumsum() - lengths).reshape(shape),
            lengths.reshape(shape),
        )
        flat, starts, sizes = map(torch.from_numpy, parts)
        return Rows(flat, starts, sizes, int(lengths.max(initial=0))).to(device)

    @property
    def _keeps_end(self) -> bool:
        return getattr(self.tokenizer, "truncation_side", "right") == "left"

    def truncate(self, rows: Rows, name: str, are_bare_ids: bool = False) -> Rows:
        """The rows cut to `max_tokens`. Raises if a kept token has no embedding. Errors call the rows `name`."""
        lengths = rows.lengths.clamp(max=self.max_tokens)
        starts = rows.starts + (rows.lengths - lengths) if self._keeps_end else rows.starts
        rows = Rows(rows.tokens, starts, lengths, min(rows.width, self.max_tokens))
        if not len(rows.tokens) or 0 <= int(rows.tokens.min()) <= int(rows.tokens.max()) < self.vocabulary:
            return rows
        rows = rows.compact()  # The tokens that were cut off do no harm.
        for id in rows.tokens[(rows.tokens < 0) | (rows.tokens >= self.vocabulary)][:1].tolist():
            if are_bare_ids:
                raise ScoreError(
                    f"`{name}` has the id {id}, but {self.name} has embeddings for {self.vocabulary:,} ids. "
                    "Bare ids are read as the encoder's own: for others, pass `tokenizer`."
                )
            raise ScoreError(
                f"`{name}` has the token {self.tokenizer.convert_ids_to_tokens(id)!r} (id {id}), but {self.name} has "
                f"embeddings for only {self.vocabulary:,} ids. Remove it from the text, or use another model."
            )
        return rows

    def with_special_tokens(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Non-empty rows as padded `[N, width]` model inputs, and their lengths."""
        pad = torch.nn.functional.pad
        ids = pad(rows.padded(), (len(self.prefix), len(self.suffix)))
        column = torch.arange(ids.shape[1], device=ids.device)
        beyond = column - (rows.lengths.unsqueeze(1) + len(self.prefix))
        pad_id = self.tokenizer.pad_token_id
        ids = ids.masked_fill(beyond >= 0, pad_id if self._has_embedding(pad_id) else 0)
        for place, specials in ((column, self.prefix), (beyond, self.suffix)):
            for at, special in enumerate(specials):
                ids = ids.masked_fill(place == at, special)
        return ids, rows.lengths + self.num_specials

    def embed(self, rows: Rows, batch_size: int, advance: Callable[[int], Any]) -> tuple[Tensor, Tensor, np.ndarray]:
        """Embed flat rows that have tokens. Returns vectors end to end, the id of each, and where each row begins."""
        device, bounds = rows.tokens.device, rows.known_bounds()
        assert bounds is not None
        model, is_cut = self._model()
        if self.user_model is None and next(model.parameters()).device != device:
            with torch.inference_mode(False):
                model.to(device)
        autocast = self.user_model is not None and self.dtype in (torch.float16, torch.bfloat16)
        vectors, all_ids, starts, total = [], [], np.empty(len(bounds), np.int64), 0
        for batch in _by_length(bounds, batch_size, models.most_padded(model.config) - self.num_specials, device):
            ids, lengths = self.with_special_tokens(rows.select(batch))
            mask = torch.arange(ids.shape[1], device=device) < lengths.unsqueeze(1)
            models.choose_attention(model, ids.shape[1])
            with torch.no_grad(), torch.autocast(device.type, self.dtype) if autocast else without_autocast(device):
                result = model(
                    input_ids=ids, attention_mask=mask.long(), output_hidden_states=not is_cut, return_dict=True
                )
            hidden = result.last_hidden_state if is_cut else result.hidden_states[self.layers]
            vectors.append(hidden[:, : ids.shape[1]].flatten(0, 1))
            all_ids.append(ids.flatten())
            starts[batch] = total + np.arange(len(batch)) * ids.shape[1]
            total += ids.numel()
            advance(int(bounds[batch].sum()))
        return torch.cat(vectors), torch.cat(all_ids), starts


def _by_length(lengths: np.ndarray, batch_size: int, most_padded: int, device: torch.device) -> Iterator[np.ndarray]:
    """Batches of row indices, longest first, so that a lack of memory shows at once.

    Once a batch has enough tokens to keep the device busy, it takes only rows within 10% of its longest.
    A text of more than `most_padded` tokens is batched only with others of its length.
    """
    order, enough = np.argsort(-lengths, kind="stable"), 128 if device.type == "cpu" else 8192
    while len(order):
        widest, candidates = lengths[order[0]], lengths[order[:batch_size]]
        count = max(int((candidates > 0.9 * widest).sum()), min(-(-enough // widest), len(candidates)))
        count = count if widest <= most_padded else int((candidates == widest).sum())
        yield order[:count]
        order = order[count:]
