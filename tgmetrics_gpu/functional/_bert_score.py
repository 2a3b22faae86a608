"""BERTScore (Zhang et al. 2020) with a Hugging Face encoder, equal to bert_score's published values."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.functional._greedy import GreedyScorer
from tgmetrics_gpu.functional.baselines import find_baseline
from tgmetrics_gpu.functional.evaluate import evaluate_text
from tgmetrics_gpu.functional.scorer import Measured, flags_of, only_scored
from tgmetrics_gpu.inputs import InputOptions, Note, Options, Reader
from tgmetrics_gpu.inputs.encoder import Encoder
from tgmetrics_gpu.inputs.encoder_defaults import MODELS
from tgmetrics_gpu.inputs.reader import Sides, merge_notes
from tgmetrics_gpu.ops.cosine import Embeddings
from tgmetrics_gpu.ops.ngrams import hash_rows
from tgmetrics_gpu.ops.rows import Pairs, Rows

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The most tokens whose embeddings are held at once, unless one row has more.
_TOKENS_AT_ONCE = 2**16
_CPU = torch.device("cpu")


class BertScorer(GreedyScorer):
    costly = True
    frozen_by = "`idf=references`, the texts of the whole data set"

    def __init__(
        self,
        options: InputOptions,
        model_name_or_path: Any,
        model: Any,
        model_tokenizer: Any,
        lang: str,
        num_layers: int | None,
        idf: Any,
        rescale_with_baseline: bool,
        baseline_path: Any,
        batch_size: int,
        max_length: int | None,
        model_dtype: Any,
        verbose: bool,
    ) -> None:
        for name in ("tokenize", "keep_eos"):
            if options.get(name):
                raise ValueError(
                    f"BERTScore takes no `{name}`, since its encoder's tokenizer makes the tokens. Leave it out."
                )
        if not isinstance(lang, str):
            raise TypeError(f"`lang` must be a language code such as 'en', got {_checks.show(lang)}.")
        self.batch_size = _checks.integer("batch_size", batch_size, least=1)
        self.verbose = _checks.flag("verbose", verbose)
        rescale = _checks.flag("rescale_with_baseline", rescale_with_baseline) or baseline_path is not None
        lang = lang.lower()
        lang = lang if lang in MODELS else lang.replace("_", "-").partition("-")[0]
        self.encoder = encoder = Encoder(
            model_name_or_path, model, model_tokenizer, lang, num_layers, max_length, model_dtype
        )
        baseline = find_baseline(baseline_path, lang, encoder.name, encoder.layers) if rescale else None
        super().__init__(baseline, options.get("backend"))
        self.opaque = encoder.held or (
            encoder if model_tokenizer is not None or os.path.isdir(model_name_or_path or "") else None
        )

        self.reader = Reader(_with_encoders_ids(options, encoder), bare_ids_too=True)
        self.needs_corpus = idf is True or idf is np.True_
        self._idf: Any = self.needs_corpus and "references"
        weights = torch.ones(encoder.vocabulary, device=_CPU)
        weights[encoder.unweighted] = 0
        if not isinstance(idf, bool | np.bool_):
            sides = self.reader.reference_sides(idf, None, _CPU, name="idf")
            weights = self._fit_idf(self._rows(sides, _CPU)[0].to(_CPU))
            self._idf = hashlib.sha256(weights.numpy().round(6).tobytes()).hexdigest()[:8]
        self._weights = {_CPU: weights}

    def settings(self) -> dict[str, Any]:
        inputs = {name: value for name, value in self.reader.settings.items() if name != "tok"}
        return {**self.encoder.settings(), "idf": self._idf, **super().settings(), **inputs}

    def _rows(self, sides: Sides, device: torch.device) -> list[Rows]:
        """Each side as the encoder's ids, cut to its limit. Adds to the sides' notes."""
        found = []
        for name, notes in sides.notes.items():
            if name in sides.passages:
                strings = sides.passages[name].strings()
                strings = [text.lower() for text in strings] if self.reader.rule.lowercase else strings
                rows = self.encoder.encode(strings, sides.passages[name].shape, device)
            else:
                rows = sides.ids[name].compact()
            if len(rows.tokens) and not 0 <= int(rows.tokens.min()) <= int(rows.tokens.max()) < self.encoder.vocabulary:
                raise ValueError(
                    f"`{name}` has ids up to {int(rows.tokens.max())}, but {self.encoder.name} has "
                    f"{self.encoder.vocabulary}. Bare ids are read as the encoder's own: for others, pass `tokenizer`."
                )
            long, room = rows.lengths > self.encoder.room, self.encoder.room
            notes[Note.TRUNCATED] = long if long.ndim == 1 else long.any(1)
            found.append(Rows(rows.tokens, rows.starts, rows.lengths.clamp(max=room), min(rows.width, room)))
        return found

    def measure(self, preds: Any, target: Any, options: Any, home: torch.device) -> Measured:
        sides, selection = self.reader.read_sides(preds, target, options, home)
        pred_rows, ref_rows = self._rows(sides, sides.device)
        pairs = Pairs(pred_rows, ref_rows.repeat(selection.group))
        scored = pairs.refs.lengths.any(1)
        flags = flags_of(scored, merge_notes(sides, selection.group), selection.mask)
        if self.needs_corpus:
            return Measured(flags, flags.new_empty(len(flags), 0), pairs, selection)
        wanted = pairs._replace(preds=pred_rows._replace(lengths=pred_rows.lengths * (flags != 0)))
        return Measured(flags, only_scored(self._statistics(wanted, self._weights), flags), None, selection)

    def corpus_statistics(self, pairs: Pairs, corpus: Rows) -> Tensor:
        return self._statistics(pairs, {_CPU: self._fit_idf(corpus.to(_CPU))})

    def _fit_idf(self, refs: Rows) -> Tensor:
        """ln((M + 1) / (df + 1)) over the M references."""
        refs, size = refs.compact(), self.encoder.vocabulary
        lengths = refs.lengths.flatten()
        count = int(lengths.count_nonzero())
        if count == 1 or not (count or self.needs_corpus):
            warn(f"idf from {count} references gives their tokens no weight, so BERTScore is 0. Pass {self.frozen_by}.")
        frequency = torch.bincount(
            (torch.repeat_interleave(lengths) * size + refs.tokens).unique() % size, minlength=size
        )
        frequency[self.encoder.prefix + self.encoder.suffix] = count
        return ((frequency.double() + 1) / (count + 1)).log().abs().float()

    def _statistics(self, pairs: Pairs, weights: dict[torch.device, Tensor]) -> Tensor:
        device = self.encoder.device_for(pairs.device)
        if device not in weights:
            weights[device] = weights[_CPU].to(device)
        out, pairs = pairs.preds.lengths.new_zeros(pairs.shape[0], self.size), pairs.to(device)
        # A table of texts: a row's prediction, then its references.
        tokens = torch.cat([pairs.preds.tokens, pairs.refs.tokens])
        starts = torch.cat([pairs.preds.starts[:, None], pairs.refs.starts + len(pairs.preds.tokens)], 1)
        texts = Rows(tokens, starts, torch.cat([pairs.preds.lengths[:, None], pairs.refs.lengths], 1), 0)
        hashes, lengths = torch.stack([hash_rows(texts), texts.lengths]).cpu().numpy()

        pieces, total = _plan_pieces(hashes, lengths)
        with self._progress(total) as advance:
            for piece in pieces:
                chosen = texts._replace(bounds=lengths).select(piece)
                statistics = self._score_piece(chosen, hashes[piece], lengths[piece], weights[device], advance)
                out[torch.from_numpy(piece).to(out.device)] = statistics.to(out.device)
        return out

    def _score_piece(
        self, texts: Rows, hashes: np.ndarray, lengths: np.ndarray, weights: Tensor, advance: Callable
    ) -> Tensor:
        present = lengths > 0
        _, first, inverse = np.unique(hashes[present], return_index=True, return_inverse=True)
        flat = Rows(texts.tokens, texts.starts.flatten(), texts.lengths.flatten(), texts.width, lengths.flatten())
        vectors, ids, begins = self.encoder.embed(flat.select(np.flatnonzero(present)[first]), self.batch_size, advance)
        starts = np.zeros_like(lengths)
        starts[present] = begins[inverse]
        framed = (lengths + self.encoder.specials) * present

        sides, side_weights = [], []
        for columns in (0, slice(1, None)):
            spans = (torch.from_numpy(part[:, columns].copy()).to(ids.device) for part in (starts, framed))
            sides.append(Embeddings(vectors, None, next(spans), next(spans), int(framed[:, columns].max())))
            index, live = sides[-1].places()
            side_weights.append(weights[ids[index]] * live)
        return self.match(sides[0], sides[1], side_weights[0], side_weights[1], sides[1].lengths > 0)

    @contextlib.contextmanager
    def _progress(self, tokens: int) -> Iterator[Callable[[int], Any]]:
        from tqdm.auto import tqdm

        with tqdm(total=tokens, desc="BERTScore", unit="token", disable=not (self.verbose and tokens)) as bar:
            yield bar.update
            bar.update(tokens - bar.n)  # Repeated texts were embedded once.


def _plan_pieces(hashes: np.ndarray, lengths: np.ndarray) -> tuple[list[np.ndarray], int]:
    """The rows that need scoring, in pieces of bounded size; and about how many tokens will be embedded.

    Both arguments are `[B, 1 + R]`. Rows with equal references go together, so that those are embedded once.
    """
    rows = np.flatnonzero((lengths[:, 0] > 0) & lengths[:, 1:].any(1))
    if not len(rows):
        return [], 0
    shared = hashes[rows, 1:].sum(1)
    order = np.lexsort((shared, lengths[rows, 1:].max(1)))
    rows, shared = rows[order], shared[order]
    fresh = np.r_[True, shared[1:] != shared[:-1]]
    sizes = (lengths[rows, 0] + lengths[rows, 1:].sum(1) * fresh).cumsum()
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


def bert_score(
    preds: Any,
    target: Any,
    *,
    model_name_or_path: str | os.PathLike[str] | None = None,
    model: Any = None,
    model_tokenizer: Any = None,
    lang: str = "en",
    num_layers: int | None = None,
    idf: Any = False,
    rescale_with_baseline: bool = False,
    baseline_path: str | os.PathLike[str] | None = None,
    batch_size: int = 64,
    max_length: int | None = None,
    model_dtype: torch.dtype | str | None = None,
    verbose: bool = False,
    output: str | None = None,
    reduction: str = "corpus",
    **options: "Unpack[Options]",
) -> Any:
    """BERTScore precision, recall and F1. With several references, each takes its own best.

    Args:
        preds: Strings; the encoder's own ids; or another vocabulary's, with `tokenizer`. An empty one scores 0.
        target: The same, with one or several references for each prediction.
        model_name_or_path: A Hugging Face name or a folder. By default, bert_score's model for `lang`.
        model: A loaded model to use in its place. It is not changed or moved.
        model_tokenizer: That model's tokenizer, unless it can be loaded by the model's name.
        lang: The language, which picks the default model and the baseline.
        num_layers: The layer whose output is compared; 0 is the embeddings. By default, bert_score's.
        idf: Weigh tokens by rarity: True to fit that on `target`, or the texts to fit it on.
        rescale_with_baseline: Map the score of random pairs to 0.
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
    encoder = (model_name_or_path, model, model_tokenizer, lang, num_layers)
    rest = (idf, rescale_with_baseline, baseline_path, batch_size, max_length, model_dtype, verbose)
    return evaluate_text(bert_score, BertScorer, encoder + rest, preds, target, options, reduction, output)
