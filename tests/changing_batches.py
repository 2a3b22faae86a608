"""Metrics, and batches for them that change from call to call in size, layout and options."""

import torch

import tgmetrics_gpu as tg
from tests.text.word_properties import small_tokenizer

_IDS = {"pad_id": 0, "eos_id": 2}
_WORDS = ["the", "cat", "sat", "do", "not", "1.5,", "\u4e2d\u6587", "<think>", "</think>"]


def _words(family):
    return {"tokenizer": small_tokenizer(family), **_IDS}


def _collection(backend):
    options = _words("metaspace") | {"backend": backend}
    members = tg.BLEUScore(n_gram=2, **options), tg.METEORScore(**options), tg.RepetitionRate(n_gram=2, **options)
    return tg.MetricCollection(members)


CHANGING = {
    "BLEU on ids": lambda backend: tg.BLEUScore(backend=backend, n_gram=2, **_IDS),
    "ROUGE on ids": lambda backend: tg.ROUGEScore(backend=backend, keep_eos=True, **_IDS),
    "BLEU with a tokenizer": lambda backend: tg.BLEUScore(backend=backend, n_gram=2, **_words("byte-level")),
    "CER with byte fallback": lambda backend: tg.CharErrorRate(backend=backend, **_words("byte-fallback")),
    "chrF++": lambda backend: tg.CHRFScore(backend=backend, n_char_order=2, n_word_order=1, **_words("wordpiece")),
    "Lsum": lambda backend: tg.ROUGEScore(backend=backend, rouge_keys="rougeLsum", **_words("byte-level")),
    "a collection": _collection,
    "perplexity": lambda backend: tg.Perplexity(backend=backend, shift=True),
}


def changing_batch(metric, kind, rng, most_rows, most_columns):
    """The arguments, the options, and the method to call. `kind` draws the forms, and `rng` the sizes and values."""
    generator = torch.Generator().manual_seed(rng.randrange(2**31))

    def ids(*shape, top=60, dtype=torch.int64):
        """Contiguous, transposed, or a part of a larger tensor."""
        values = torch.randint(0, top, [2 * size for size in shape], generator=generator).to(dtype)
        part = values[tuple(slice(size) for size in shape)]
        spaced = values[tuple(slice(1, None, 2) for _ in shape)]
        return rng.choice([part.contiguous(), part, spaced, part.transpose(0, -1).contiguous().transpose(0, -1)])

    def mask(*shape):
        return ids(*shape, top=5, dtype=kind.choice([torch.bool, torch.int64]))

    method, reduction = kind.choice([("update", {}), ("forward", {}), ("forward", {"reduction": "none"})])
    sets, width, ref_width = rng.randint(1, most_rows), rng.randint(4, most_columns), rng.randint(4, most_columns)
    if isinstance(metric, tg.Perplexity):
        options = {"attention_mask": mask(sets, width), "sample_mask": mask(sets)}
        options = {name: value for name, value in options.items() if kind.random() < 0.5}
        return (ids(sets, width, 20, dtype=torch.float32) / 9, ids(sets, width, top=20)), options | reduction, method

    group, references = kind.choice([1, 1, 2]), () if isinstance(metric, tg.CharErrorRate) else kind.choice([(), (2,)])
    preds = ids(sets * group, width, dtype=kind.choice([torch.int64, torch.int32]))
    target = ids(sets, *references, ref_width)
    options = {"pred_mask": mask(*preds.shape), "target_mask": mask(*target.shape), "sample_mask": mask(sets)}
    options["prompt_length"] = kind.choice([rng.randint(0, 3), ids(sets, top=3), ids(sets, top=3).tolist()])
    options = {name: value for name, value in options.items() if kind.random() < 0.35}
    has_tokenizer = isinstance(metric, tg.MetricCollection) or metric.scorer.reader.tokenizer is not None
    if "target_mask" not in options and (form := kind.random()) < 0.5:
        texts = [" ".join(rng.choices(_WORDS, k=rng.randint(1, ref_width))) for _ in range(sets)]
        target = texts if has_tokenizer and form < 0.4 else target.tolist()
    return (preds, target), options | reduction | {"num_return_sequences": group}, method
