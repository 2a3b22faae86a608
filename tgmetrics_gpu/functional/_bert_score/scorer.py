"""BERTScore (Zhang et al. 2020) with a Hugging Face encoder, equal to bert_score's published values."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, hides_options, lists_options
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import FunctionOptions, Result, Scores, evaluate_function, register
from tgmetrics_gpu.functional._bert_score.baseline_files import find_baseline
from tgmetrics_gpu.functional._bert_score.encoders.defaults import MODELS
from tgmetrics_gpu.functional._bert_score.encoders.encoder import Encoder
from tgmetrics_gpu.functional._bert_score.encoders.suitability import is_mostly_not_latin
from tgmetrics_gpu.functional._bert_score.greedy import GreedyScorer, check_baseline
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts
from tgmetrics_gpu.kernels.constants import FOREIGN_IDS, NOT_LATIN, SCORED, TRUNCATED, UNREADABLE
from tgmetrics_gpu.ops.cosine.best import EmbeddingPairs, Embeddings
from tgmetrics_gpu.ops.ngrams.match import hash_rows
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.flags import Selection, TextFlags
from tgmetrics_gpu.ops.rowwise.sums import RowsOrNothing, only_scored, store_or_add
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows, Pairs, Rows

# The most tokens whose embeddings are in memory at once, unless one row has more.
_TOKENS_AT_ONCE = 2**16
_CPU = torch.device("cpu")
_NO_IDF = "idf needs at least two different references, since a token that is in all of them has no weight."


class BertOptions(TypedDict, total=False):
    model_name_or_path: Annotated[str | os.PathLike[str] | None, Default(None)]
    model: Annotated[Any, Default(None)]
    model_tokenizer: Annotated[Any, Default(None)]
    lang: Annotated[str | None, Default(None)]
    num_layers: Annotated[int | None, Default(None)]
    idf: Annotated[Any, Default(False)]
    rescale_with_baseline: Annotated[bool | tuple[float, ...], Default(False)]
    baseline_path: Annotated[str | os.PathLike[str] | None, Default(None)]
    batch_size: Annotated[int, Default(64)]
    max_length: Annotated[int | None, Default(None)]
    model_dtype: Annotated[torch.dtype | str | None, Default(None)]
    verbose: Annotated[bool, Default(False)]


class _Arguments(BertOptions, FunctionOptions): ...


class Embedded(NamedTuple):
    """Texts as the encoder's vectors. Equal texts share theirs."""

    vectors: Tensor
    weights: Tensor
    """Of each vector."""
    starts: np.ndarray
    sizes: np.ndarray
    """Each text's number of vectors, with those of special tokens. 0 for an empty text."""


@register("bert_score")
class BertScorer(GreedyScorer):
    takes, own_options, splitting_options = "text", BertOptions, ("tokenize", "lowercase")
    costly, frozen_by = True, "`idf=references`, the texts of the whole data set"
    reader: Reader
    _released: Mapping[str, Any] = {}
    """The encoder's settings and `idf` as the first release had them."""
    _assumes_english = False
    """Whether the English encoder was taken only because neither a language nor a model was named."""

    def __init__(self, options: InputOptions, own: BertOptions) -> None:
        source, model_tokenizer, lang, idf = own["model_name_or_path"], own["model_tokenizer"], own["lang"], own["idf"]
        for name in ("tokenize", "keep_eos"):
            if options.get(name):
                raise ValueError(
                    f"BERTScore takes no `{name}`, since its encoder's tokenizer makes the tokens. Leave it out."
                )
        self._assumes_english = lang is None and source is None and own["model"] is None
        lang = "en" if lang is None else lang
        if not isinstance(lang, str):
            raise TypeError(f"`lang` must be a language code such as 'en', got {_checks.show(lang)}.")
        self.batch_size = _checks.integer("batch_size", own["batch_size"], least=1)
        self.verbose = _checks.flag("verbose", own["verbose"])
        lang = lang.lower()
        lang = lang if lang in MODELS else lang.replace("_", "-").partition("-")[0]
        self.encoder = encoder = Encoder(
            source, own["model"], model_tokenizer, lang, own["num_layers"], own["max_length"], own["model_dtype"]
        )
        rescale, path, baseline = own["rescale_with_baseline"], own["baseline_path"], None
        if isinstance(rescale, tuple) and path is None:
            baseline = check_baseline(rescale)
        elif _checks.flag("rescale_with_baseline", rescale) or path is not None:
            baseline = find_baseline(path, lang, encoder.name, encoder.layers)
        super().__init__(baseline, options.get("backend"))
        self.opaque = encoder.held or (encoder if model_tokenizer is not None or os.path.isdir(source or "") else None)

        self.reader = Reader(_with_encoders_ids(options, encoder), bare_ids_too=True)
        self.opaque = self.opaque if self.reader.opaque is None else self.reader.opaque
        self.needs_corpus = idf is True or idf is np.True_
        self._idf: Any = self.needs_corpus and "references"
        weights = torch.ones(encoder.vocabulary, device=_CPU)
        weights[encoder.unweighted] = 0
        released = encoder.as_first_released(own["max_length"])
        self._released = released.settings()
        if isinstance(idf, Tensor) and idf.is_floating_point() and idf.shape == weights.shape:
            weights = idf.detach().to(weights, copy=True)
            self._idf = self._released["idf"] = _digest(weights)
        elif not isinstance(idf, bool | np.bool_):
            batch = self.reader.read_references(idf, None, _CPU, name="idf")
            refs, released_refs = (self._encode(each, batch, "idf").rows.to(_CPU) for each in (encoder, released))
            weights = _idf_weights(encoder, refs)
            if not weights[refs.compact().tokens].any():
                raise ScoreError(f"{_NO_IDF} Pass {self.frozen_by}.")
            self._idf, self._released["idf"] = _digest(weights), _digest(_idf_weights(released, released_refs))
        self._weights = {_CPU: weights}

    @functools.cached_property
    def revision(self) -> int:
        """1 if results that an earlier release stored under these settings may be wrong."""
        same_limit = self._released.get("max_length") in (None, self.encoder.max_length)
        return int(not (same_limit and self.encoder.embeds_as_first_released()))

    def settings(self) -> dict[str, Any]:
        return self._settings(self.reader.settings)

    def released_settings(self) -> dict[str, Any]:
        return {**self._settings(self.reader.released_settings), **self._released}

    def _settings(self, inputs: dict[str, Any]) -> dict[str, Any]:
        inputs = {name: value for name, value in inputs.items() if name != "tok"}
        return {**self.encoder.settings(), "idf": self._idf, **super().settings(), **inputs}

    @classmethod
    def options_for(cls, short_name: str) -> dict[str, Any] | None:
        return {} if short_name == cls.name else None

    def frozen_options(self, target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"idf": target}

    def opaque_folder(self, options: Mapping[str, Any]) -> Any:
        is_loaded = any(options.get(name) is not None for name in ("model", "model_tokenizer", "normalize"))
        return None if is_loaded else options.get("model_name_or_path")

    def _encode(self, encoder: Encoder, batch: Batch, name: str) -> FlaggedRows:
        """A side as the encoder's ids, cut to its limit."""
        flags: Tensor | None
        given: Any = batch.sides[name]
        are_bare_ids = isinstance(given, RawRows) and self.reader.tokenizer is None
        if are_bare_ids:
            rows, flags = batch.packed(name)
            rows = rows.compact()
        else:
            text = batch.text(name)
            given = [string.lower() for string in text.strings()] if self.reader.rule.lowercase else text.strings()
            rows, flags = encoder.encode(given, text.shape, batch.device), text.flags
        found = (rows.lengths > encoder.room) * (1 << TRUNCATED)
        fitted = encoder.fit(rows, name, are_bare_ids)
        # The references show the language, since an untrained model writes in any script.
        shows_language = name == list(batch.sides)[-1]
        if name != "idf" and (are_bare_ids or shows_language):
            found |= self._unsuitable(rows, given, shows_language)
        return FlaggedRows(fitted, found if flags is None else flags | found)

    def _unsuitable(self, rows: Rows, given: list[str] | RawRows, shows_language: bool) -> Tensor:
        """The flags of texts that the encoder cannot score. `rows` were made from the `given` strings or bare ids."""
        tests, tokens, flags = self.encoder.suitability, rows.tokens.tolist(), []
        are_t5s = tests.end_as_t5s(given) if isinstance(given, RawRows) else None
        for at, (start, length) in enumerate(torch.stack([rows.starts, rows.lengths], -1).view(-1, 2).tolist()):
            ids = tokens[start : start + length]
            found = (are_t5s is not None and (are_t5s[at] or tests.are_foreign(ids))) << FOREIGN_IDS
            if shows_language and not found:
                text = given[at] if isinstance(given, list) else tests.decode(ids)
                found |= tests.is_unreadable(ids, text) << UNREADABLE
                found |= (self._assumes_english and is_mostly_not_latin(text)) << NOT_LATIN
            flags.append(found)
        return rows.lengths.new_tensor(flags).view_as(rows.lengths)

    def encoder_ids(self, batch: Batch, name: str) -> FlaggedRows:
        return self._encode(self.encoder, batch, name)

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        batch = self.reader.read(preds, target, options, default_device)
        # Strings and ids both become the encoder's tokens, so they may be mixed.
        batch.unit, batch.selection = None, batch.selection._replace(scored_flags=1 << SCORED)
        return batch

    def tokenized(self, batch: Batch) -> tuple[Tensor, Pairs]:
        preds, refs = (self.encoder_ids(batch, name) for name in ("preds", "target"))
        refs = refs.repeat(batch.selection.group)
        flags = ops.merge_flags(self.backend, TextFlags(preds.flags, refs.flags, refs.rows.lengths, batch.selection))
        return flags, Pairs(preds.rows, refs.rows)

    def score(self, batch: Batch, sums: Tensor | None) -> RowsOrNothing:
        flags, (preds, refs) = self.tokenized(batch)
        # Rows that `sample_mask` leaves out get an empty prediction, so that they are not embedded.
        pairs = Pairs(preds._replace(lengths=preds.lengths * (flags != 0)), refs)
        return store_or_add(flags, only_scored(self._statistics(pairs, self._weights), flags), sums, self.backend)

    def corpus_statistics(self, pairs: Pairs, corpus: Rows) -> Tensor:
        refs = corpus.to(_CPU).compact()
        weights = _idf_weights(self.encoder, refs)
        if not weights[refs.tokens].any():
            weights.fill_(torch.nan)  # So a call on one row gives NaN and keeps it, and `check` raises.
        return self._statistics(pairs, {_CPU: weights})

    def check(self, sums: Sequence[int]) -> None:
        try:
            super().check(sums)
        except ScoreError as error:
            if self.needs_corpus:
                raise ScoreError(f"{_NO_IDF} Pass {self.frozen_by}. If the references differ: {error}") from None
            raise

    def _statistics(self, pairs: Pairs, weights: dict[torch.device, Tensor]) -> Tensor:
        device = self.encoder.device_for(pairs.device)
        out, pairs = pairs.preds.lengths.new_zeros(pairs.shape[0], self.size), pairs.to(device)
        # A table of texts: a row's prediction, then its references.
        tokens = torch.cat([pairs.preds.tokens, pairs.refs.tokens])
        starts = torch.cat([pairs.preds.starts[:, None], pairs.refs.starts + len(pairs.preds.tokens)], 1)
        texts = Rows(tokens, starts, torch.cat([pairs.preds.lengths[:, None], pairs.refs.lengths], 1), 0)
        hashes, lengths = torch.stack([hash_rows(texts), texts.lengths]).cpu().numpy()

        chunks, total = _plan_chunks(hashes, lengths)
        with self.progress(total) as advance:
            for chunk in chunks:
                chosen = texts._replace(bounds=lengths).select(chunk)
                statistics = self._score_chunk(self.embed(chosen, hashes[chunk], lengths[chunk], advance, weights))
                out[torch.from_numpy(chunk).to(out.device)] = statistics.to(out.device)
        return out

    def embed(
        self, texts: Rows, hashes: np.ndarray, lengths: np.ndarray, advance: Callable, weights: dict | None = None
    ) -> Embedded:
        """Embed each distinct text once. One must have a token. `weights` are each id's by device, if not its own."""
        weights, present = weights or self._weights, lengths > 0
        if texts.device not in weights:
            weights[texts.device] = weights[_CPU].to(texts.device)
        _, first, inverse = np.unique(hashes[present], return_index=True, return_inverse=True)
        flat = Rows(texts.tokens, texts.starts.flatten(), texts.lengths.flatten(), texts.width, lengths.flatten())
        vectors, ids, begins = self.encoder.embed(flat.select(np.flatnonzero(present)[first]), self.batch_size, advance)
        starts = np.zeros_like(lengths)
        starts[present] = begins[inverse]
        return Embedded(vectors, weights[texts.device][ids], starts, (lengths + self.encoder.specials) * present)

    def _score_chunk(self, embedded: Embedded) -> Tensor:
        (vectors, token_weights, starts, sizes), sides = embedded, []
        for columns in (0, slice(1, None)):
            spans = torch.from_numpy(np.array([starts[:, columns], sizes[:, columns]], order="C")).to(vectors.device)
            width = int(sizes[:, columns].max())
            sides.append(Embeddings(vectors, spans.shape[1:], width, None, token_weights, spans[0], spans[1]))
        return self.match(EmbeddingPairs(sides[0], sides[1], Selection()))[1]

    @contextlib.contextmanager
    def progress(self, tokens: int) -> Iterator[Callable[[int], Any]]:
        from tqdm.auto import tqdm

        with tqdm(total=tokens, desc="BERTScore", unit="token", disable=not (self.verbose and tokens)) as bar:
            yield bar.update
            bar.update(tokens - bar.n)  # Repeated texts were embedded once.


def _idf_weights(encoder: Encoder, refs: Rows) -> Tensor:
    """ln((M + 1) / (df + 1)) for each id, over the M references."""
    refs, size = refs.compact(), encoder.vocabulary
    lengths = refs.lengths.flatten()
    count = int(lengths.count_nonzero())
    frequency = torch.bincount((torch.repeat_interleave(lengths) * size + refs.tokens).unique() % size, minlength=size)
    frequency[encoder.prefix + encoder.suffix] = count
    return ((frequency.double() + 1) / (count + 1)).log().abs().float()


def _digest(weights: Tensor) -> str:
    return hashlib.sha256(weights.numpy().round(6).tobytes()).hexdigest()[:8]


def _plan_chunks(hashes: np.ndarray, lengths: np.ndarray) -> tuple[list[np.ndarray], int]:
    """The rows that need scoring, in chunks of bounded size; and about how many tokens will be embedded.

    Both arguments are `[B, 1 + R]`. Rows with equal references go together, so that those are embedded once.
    """
    rows = np.flatnonzero((lengths[:, 0] > 0) & lengths[:, 1:].any(1))
    if not len(rows):
        return [], 0
    shared = hashes[rows, 1:].sum(1)
    order = np.lexsort((shared, lengths[rows, 1:].max(1)))
    rows, shared = rows[order], shared[order]
    new_refs = np.r_[True, shared[1:] != shared[:-1]]
    sizes = (lengths[rows, 0] + lengths[rows, 1:].sum(1) * new_refs).cumsum()
    return np.split(rows, np.flatnonzero(np.diff(sizes // _TOKENS_AT_ONCE)) + 1), int(sizes[-1])


def _with_encoders_ids(options: InputOptions, encoder: Encoder) -> InputOptions:
    """Bare ids are the encoder's own. Its special tokens are dropped here, and put back around what is left."""
    if options.get("tokenizer") is not None:
        return options
    given = Reader({"ignore_ids": options.get("ignore_ids")}).ignore
    supplied = InputOptions(pad_id=encoder.tokenizer.pad_token_id, eos_id=encoder.tokenizer.eos_token_id)
    if supplied["pad_id"] is None and supplied["eos_id"] is None:
        supplied = InputOptions()
    return {**supplied, **options, "ignore_ids": {*given, *encoder.prefix, *encoder.suffix}}


@overload
def bert_score(preds: Texts, target: Texts, *, output: None = None, **options: Unpack[_Arguments]) -> Scores: ...
@overload
def bert_score(preds: Texts, target: Texts, *, output: str, **options: Unpack[_Arguments]) -> Tensor: ...
@hides_options("tokenize", "keep_eos")
@lists_options
def bert_score(preds: Texts, target: Texts, *, output: str | None = None, **options: Unpack[_Arguments]) -> Result:
    """BERTScore precision, recall and F1. With several references, each takes its own best.

    Args:
        preds: Strings, or ids with their `tokenizer`. Bare ids must be the encoder's own. An empty one scores 0.
        target: The same, with one or several references for each prediction.
        model_name_or_path: A Hugging Face name or a folder. By default, bert_score's model for `lang`.
        model: A loaded model to use in its place. It is not changed or moved.
        model_tokenizer: That model's tokenizer, unless it can be loaded by the model's name.
        lang: The language, which picks the default model and the baseline. Without it or a model, English is
            assumed, and references that are mostly not in Latin letters are refused.
        num_layers: The layer whose output is compared; 0 is the embeddings. By default, bert_score's.
        idf: Weigh tokens by rarity: True to fit that on `target`, the texts to fit it on, or a float tensor with
            the weight of each id.
        rescale_with_baseline: Map the score of random pairs to 0: True for the built-in baseline, or the tuple that
            `bert_score_baseline` returns.
        baseline_path: Rescale by this file in bert_score's format. `bert_score_baseline` writes one.
        batch_size: The most texts that the encoder takes at once.
        max_length: Texts are cut to this many tokens, with a warning. By default, the encoder's limit.
        model_dtype: The dtype to run the encoder in; float32, or a loaded model's own, by default.
        verbose: Show a progress bar.
        output: Return only this entry of the result.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options but `tokenize` and `keep_eos`, and those of `update`.

    Returns:
        A dict with `bertscore_precision`, `bertscore_recall` and `bertscore_f1`, or the tensor named by `output`.
    """
    return evaluate_function(bert_score, BertScorer, preds, target, options, output)
