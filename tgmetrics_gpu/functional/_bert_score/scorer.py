"""BERTScore (Zhang et al. 2020) with a Hugging Face encoder, equal to bert_score's published values."""

import contextlib
import copy
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, overload

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks
from tgmetrics_gpu._options import Default, hides_options, lists_options
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import FunctionOptions, OptionTypes, Result, Scores, evaluate_function
from tgmetrics_gpu.core.kept_text import KeptText
from tgmetrics_gpu.core.scorer import Corpus
from tgmetrics_gpu.functional._bert_score.baseline_files import find_baseline
from tgmetrics_gpu.functional._bert_score.encoders.defaults import MODELS
from tgmetrics_gpu.functional._bert_score.encoders.encoder import Encoder
from tgmetrics_gpu.functional._bert_score.greedy import GreedyScorer, check_baseline
from tgmetrics_gpu.functional._bert_score.reader import EncoderReader
from tgmetrics_gpu.inputs import Batch, InputOptions, Texts
from tgmetrics_gpu.ops.cosine.best import EmbeddingPairs, Embeddings
from tgmetrics_gpu.ops.ngrams.match import hash_rows
from tgmetrics_gpu.ops.rowwise.flags import Selection
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics, only_scored, store_or_add
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.ops.runtime.transfers import to_device

# The most tokens whose embeddings are in memory at once, unless one row has more.
_TOKENS_AT_ONCE = 2**16
# A sweep keeps at most this much of its references' vectors.
_REMEMBERED_BYTES = 2**31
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
    """The weight of each vector, such as its token's idf."""
    starts: np.ndarray
    sizes: np.ndarray
    """Each text's number of vectors, with those of special tokens. 0 for an empty text."""

    def spans(self, rows: Any, columns: Any) -> Embeddings:
        """Some of a table of texts."""
        starts, sizes = self.starts[rows, columns], self.sizes[rows, columns]
        spans = to_device(np.array([starts, sizes], order="C"), self.vectors.device)
        return Embeddings(self.vectors, spans.shape[1:], int(sizes.max()), None, self.weights, spans[0], spans[1])


class BertScorer(GreedyScorer, Corpus):
    options = OptionTypes(BertOptions)
    frozen_by = "`idf=references`, the texts of the whole data set"
    reader: EncoderReader
    _remembered: dict[bytes, Embedded] | None = None

    def __init__(self, options: InputOptions, own: BertOptions) -> None:
        source, model_tokenizer, lang, idf = own["model_name_or_path"], own["model_tokenizer"], own["lang"], own["idf"]
        for name in ("tokenize", "keep_eos"):
            if options.get(name):
                raise ValueError(
                    f"BERTScore takes no `{name}`, since its encoder's tokenizer makes the tokens. Leave it out."
                )
        assumes_english = lang is None and source is None and own["model"] is None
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
        super().__init__(EncoderReader(options, encoder, assumes_english), baseline)
        self._idf: Any = (idf is True or idf is np.True_) and "references"
        weights = torch.ones(encoder.vocabulary, device=_CPU)
        weights[encoder.unweighted] = 0
        released = encoder.as_first_released(own["max_length"])
        then = self.reader.first_release_settings
        then.update(released.settings())
        if isinstance(idf, Tensor) and idf.is_floating_point() and idf.shape == weights.shape:
            weights = idf.detach().to(weights, copy=True)
            self._idf = then["idf"] = _digest(weights)
        elif not isinstance(idf, bool | np.bool_):
            batch = self.reader.read_references(idf, None, _CPU, name="idf")
            refs, released_refs = (self.reader.encode(batch, "idf", each).rows.to(_CPU) for each in (encoder, released))
            weights = _idf_weights(encoder, refs)
            if not weights[refs.compact().tokens].any():
                raise ScoreError(f"{_NO_IDF} Pass {self.frozen_by}.")
            self._idf, then["idf"] = _digest(weights), _digest(_idf_weights(released, released_refs))
        self._weights = {_CPU: weights}

    @functools.cached_property
    def revision(self) -> int:  # type: ignore[override]
        """1 if results that an earlier release stored under these settings may be wrong."""
        same_limit = self.reader.first_release_settings.get("max_length") in (None, self.encoder.max_length)
        return int(not (same_limit and self.encoder.embeds_as_first_released()))

    @property
    def corpus(self) -> Corpus | None:
        return self if self._idf == "references" else None

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        return {**self.encoder.settings(), "idf": self._idf, **super().settings()}

    def frozen_options(self, target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        return {"idf": target}

    def remembering(self) -> "BertScorer":
        """A copy that embeds each batch of references once, for as long as the model does not change."""
        scorer = copy.copy(self)
        scorer._remembered = {}
        return scorer

    def rows_to_keep(self, batch: Batch) -> tuple[Tensor, Pairs]:
        return self.reader.flagged_pairs(batch)

    def statistics(self, batch: Batch, sums: Tensor | None) -> FlagsAndStatistics:
        flags, (preds, refs) = self.reader.flagged_pairs(batch)
        # Rows that `sample_mask` leaves out get an empty prediction, so that they are not embedded.
        pairs = Pairs(preds._replace(lengths=preds.lengths * (flags != 0)), refs)
        return store_or_add(flags, only_scored(self._statistics(pairs, self._weights), flags), sums, self.backend)

    def score_kept(
        self,
        text: KeptText,
        tokens: Tensor,
        corpus: np.ndarray,
        rows: np.ndarray,
        flags: np.ndarray,
        sums: Tensor | None,
    ) -> FlagsAndStatistics:
        refs = text.pairs(corpus).refs.compact().to(_CPU)
        weights = _idf_weights(self.encoder, refs)
        if not weights[refs.tokens].any():
            weights.fill_(torch.nan)  # So a call on one row gives NaN and keeps it, and `check` raises.
        pairs = Pairs(*(side.compact() for side in text.pairs(rows))).to(tokens.device)
        own_flags = to_device(flags[rows], tokens.device)
        return store_or_add(own_flags, only_scored(self._statistics(pairs, {_CPU: weights}), own_flags), sums)

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> None:
        try:
            super().check(sums, counters)
        except ScoreError as error:
            if self.corpus:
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

            def embed(rows: np.ndarray, columns: slice) -> Embedded:
                chosen = Rows(tokens, starts[:, columns], texts.lengths[:, columns], 0, lengths[:, columns]).select(
                    rows
                )
                return self.embed(chosen, hashes[rows, columns], lengths[rows, columns], advance, weights)

            size = 4 * self.encoder.width * int((lengths[:, 1:] + self.encoder.num_specials).sum())
            kept = (
                self._recall(hashes[:, 1:], size, lambda: embed(np.arange(len(out)), slice(1, None)))
                if chunks
                else None
            )
            for chunk in chunks:
                own = embed(chunk, slice(None) if kept is None else slice(1))
                refs = own.spans(slice(None), slice(1, None)) if kept is None else kept.spans(chunk, slice(None))
                statistics = self.match(EmbeddingPairs(own.spans(slice(None), 0), refs, Selection()))[1]
                out[to_device(chunk, out.device)] = to_device(statistics, out.device)
        return out

    def _recall(self, hashes: np.ndarray, size: int, embed: Callable[[], Embedded]) -> Embedded | None:
        """A batch's references, if they are remembered. They are embedded alone, so no system affects another."""
        if (known := self._remembered) is None or size > _REMEMBERED_BYTES:
            return None
        if (key := repr(hashes.shape).encode() + hashes.tobytes()) not in known:
            # The latest make room, since each system goes through the batches from the first.
            while size + sum(each.vectors.nbytes for each in known.values()) > _REMEMBERED_BYTES:
                known.popitem()
            known[key] = embed()
        return known[key]

    def embed(
        self, texts: Rows, hashes: np.ndarray, lengths: np.ndarray, advance: Callable, weights: dict | None = None
    ) -> Embedded:
        """Embed each distinct text once. At least one text must have a token.

        `weights` maps a device to the weight of each id there. By default they are the scorer's own.
        """
        weights, present = weights or self._weights, lengths > 0
        if texts.device not in weights:
            weights[texts.device] = weights[_CPU].to(texts.device)
        _, first, inverse = np.unique(hashes[present], return_index=True, return_inverse=True)
        flat = Rows(texts.tokens, texts.starts.flatten(), texts.lengths.flatten(), texts.width, lengths.flatten())
        vectors, ids, begins = self.encoder.embed(flat.select(np.flatnonzero(present)[first]), self.batch_size, advance)
        starts = np.zeros_like(lengths)
        starts[present] = begins[inverse]
        return Embedded(vectors, weights[texts.device][ids], starts, (lengths + self.encoder.num_specials) * present)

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


@overload
def bert_score(preds: Texts, target: Texts, *, output: None = None, **options: Unpack[_Arguments]) -> Scores: ...
@overload
def bert_score(preds: Texts, target: Texts, *, output: str, **options: Unpack[_Arguments]) -> Tensor: ...
@hides_options("tokenize", "keep_eos")
@lists_options
def bert_score(preds: Texts, target: Texts, *, output: str | None = None, **options: Unpack[_Arguments]) -> Result:
    """BERTScore precision, recall and F1. With several references, each takes its own best.

    It equals bert_score 0.3.13 as that runs under transformers 4.57, whether you have 4.57 or 5. The tests compare a
    small model of each architecture in bert_score's list, and ModernBERT and GPT-2, to within 1e-5. As in bert_score:

    - A space goes before the text only for RoBERTa's and GPT-2's tokenizers.
    - A norm after the last layer, as in T5, mBART, Pegasus and ModernBERT, is applied at any `num_layers`.
    - CLS and SEP have no weight, and other special tokens count. A token that is in every reference has no idf weight.
    - SentencePiece models are split by the `sentencepiece` package. Without it, or without the tokenizer's `.model`
      file, the fast tokenizer is used, which can differ on rare characters.

    It differs where bert_score is wrong or fails:

    - A text scores as it would alone. In bert_score, padding changes the scores of ConvBERT, of BigBird past 704
      tokens, and of a token whose best cosine is negative. BigBird always takes sparse attention for a long text.
    - Only a text with no token is empty, also for tokenizers such as T5's that do not add two special tokens. An empty
      reference is no document for idf.
    - SqueezeBERT, GPT-2, and DeBERTa v2 or v3 at layer 0 are scored.

    Under transformers 5, pass a BERT with `relative_key` positions by its name and not as `model`. XLM-ProphetNet needs
    transformers 4.57.

    These inputs are refused:

    - Text that the encoder cannot read: in most references, over half of the tokens are unknown, or the tokenizer loses
      over a fifth of the letters. Pass `lang`, or a model for the language.
    - Bare ids that show another vocabulary, by BERT's or T5's special tokens or by ids such as `[unused5]`, and an id
      with no embedding. Pass `tokenizer`. Some vocabularies leave no trace, such as GPT-2's beside RoBERTa's.
    - A NaN embedding, as from an overflow in float16. Pass a `model_dtype` of bfloat16 or float32.

    Args:
        preds: Strings, or ids with their `tokenizer`. Bare ids must be the encoder's own, with or without its special
            tokens. An empty one scores 0, which rescaling makes strongly negative.
        target: The same, with one or several references for each prediction.
        model_name_or_path: A Hugging Face name or a folder. By default, bert_score's model for `lang`: roberta-large
            for English, and multilingual BERT for most others. The model follows the inputs to their device.
        model: A loaded model to use in its place. It runs without dropout, and is not changed or moved. It must not be
            sharded or offloaded.
        model_tokenizer: That model's tokenizer, unless it can be loaded by the model's name.
        lang: The language, which picks the default model and the baseline. Without it or a model, English is
            assumed, and references that are mostly not in Latin letters are refused.
        num_layers: The layer whose output is compared; 0 is the embeddings. The 140 models that bert_score tuned have a
            default, by their names on the hub or as folders of those names. For any other, pass the layer of the model
            that it was fine-tuned from, or else about three quarters of the depth. Scores at different layers do not
            compare.
        idf: Weigh tokens by rarity: True to fit that on `target`, the texts to fit it on, or a float tensor with
            the weight of each id. Fitting needs two different references.
        rescale_with_baseline: Map the score of random pairs to 0: True for the built-in baseline, or the tuple that
            `bert_score_baseline` returns. Baselines are built in for the default layers of roberta-large, roberta-base,
            bert-base-uncased, distilbert-base-uncased, bert-base-chinese, and multilingual BERT in English and Chinese.
        baseline_path: Rescale by this file in bert_score's format. `bert_score_baseline` writes one. The file names its
            layer, but not its model.
        batch_size: The most texts that the encoder takes at once. A repeated text is embedded once.
        max_length: Texts are cut to this many tokens, with a warning. By default, the encoder's limit.
        model_dtype: The dtype to run the encoder in; float32, or a loaded model's own, by default. Autocast has no
            effect.
        verbose: Show a progress bar.
        output: Return only this entry of the result.
        reduction: `corpus` for the mean, or `none` for `[B]` scores.
        **options: The input options but `tokenize` and `keep_eos`, and those of `update`.

    Returns:
        A dict with `bertscore_precision`, `bertscore_recall` and `bertscore_f1`, or the tensor named by `output`.
    """
    return evaluate_function(bert_score, BertScorer, preds, target, options, output)
