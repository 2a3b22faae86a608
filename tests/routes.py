"""The calls that users make most, each with the most events (launches, PyTorch operations, waits) that it may take."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tgmetrics_gpu as tg
from tests import made_up

META = torch.device("meta")


class Route(NamedTuple):
    metric: type
    function: Callable
    options: Callable[[], dict[str, Any]]
    shape: tuple[int, int]
    budget: tuple[int, int]
    """For an `update`, and for a call of the metric or of its function."""
    waits: int = 0
    """To learn whether a word is new."""

    @property
    def takes_logits(self) -> bool:
        return self.metric in (tg.Perplexity, tg.BitsPerByte)

    def batch(self) -> tuple[torch.Tensor, torch.Tensor]:
        ids = torch.empty(self.shape, dtype=torch.int64, device=META)
        return (torch.empty(*self.shape, 50_257, device=META) if self.takes_logits else ids), ids


@functools.cache
def _with_tokenizer(family: str) -> dict[str, Any]:
    """Its longest token has 128 bytes, as GPT-2's does."""
    tokenizer = made_up.train_tokenizer(family, made_up.made_up_text(50)[0], 400)
    tokenizer.add_tokens(["=" * (128 - (family == "wordpiece"))])  # WordPiece puts a space before it.
    return {"tokenizer": tokenizer, "pad_id": 0, "eos_id": 2}


def _bare() -> dict[str, Any]:
    return {"pad_id": 0, "eos_id": 2}


def _ctc() -> dict[str, Any]:
    return {"pad_id": 0, "ctc_blank_id": 0}


@functools.cache
def _with_table(family: str | None = None) -> dict[str, Any]:
    """A table of ids, or of words beside a tokenizer of this family."""
    references = made_up.made_up_text(50)[1] if family else [[3, 4, 5, 3, 4], [3, 4, 6]]
    table = tg.NgramTable.fit(references, n_gram=5, backend="torch")
    return {**(_with_tokenizer(family) if family else _bare()), "table": table}


ROUTES = {}
for name, *calls in (("BLEU", tg.BLEUScore, tg.functional.bleu), ("ROUGE", tg.ROUGEScore, tg.functional.rouge)):
    ROUTES[f"{name} on ids, 32x128"] = Route(*calls, _bare, (32, 128), (5, 7))
    ROUTES[f"{name} on ids, 256x1024"] = Route(*calls, _bare, (256, 1024), (5, 7))
    ROUTES[f"{name} on CTC frames, 32x128"] = Route(*calls, _ctc, (32, 128), (5, 7))
    for family in made_up.FAMILIES:
        options = functools.partial(_with_tokenizer, family)
        ROUTES[f"{name} with a {family} tokenizer, 32x128"] = Route(*calls, options, (32, 128), (6, 7))


def _like_bleu(name: str, metric: type, function: Callable, *inputs: str) -> None:
    for each in (*inputs, "with a byte-level tokenizer, 32x128"):
        ROUTES[f"{name} {each}"] = ROUTES[f"BLEU {each}"]._replace(metric=metric, function=function)


def _repetition(preds: Any, _target: Any, **options: Any) -> Any:
    return tg.functional.repetition(preds, **options)


_ON_IDS = "on ids, 32x128", "on ids, 256x1024"
_like_bleu("WER", tg.WordErrorRate, tg.functional.wer, *_ON_IDS, "on CTC frames, 32x128")
_like_bleu("CER", tg.CharErrorRate, tg.functional.cer)  # On bare ids it is WER.
_like_bleu("SQuAD", tg.SQuADScore, tg.functional.squad, *_ON_IDS)
_like_bleu("Repetition", tg.RepetitionRate, _repetition, *_ON_IDS)


def _add(
    name: str, calls: tuple, inputs: str, budget: int, shape: tuple = (32, 128), waits: int = 0, **own: Any
) -> None:
    """A call may take two events more than an `update`."""
    given = _bare if inputs == "on ids" else functools.partial(_with_tokenizer, "byte-level")
    route = Route(calls[0], calls[1], lambda: given() | own, shape, (budget, budget + 2), waits)
    ROUTES[f"{name} {inputs}, {shape[0]}x{shape[1]}"] = route


_ROUGE, _METEOR = (tg.ROUGEScore, tg.functional.rouge), (tg.METEORScore, tg.functional.meteor)
_CHRF, _Q_SCORE = (tg.CHRFScore, tg.functional.chrf), (tg.QScore, tg.functional.q_score)
_ALL_KEYS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_add("ROUGE-1, 2, L and Lsum", _ROUGE, "on ids", 8, rouge_keys=_ALL_KEYS, sentence_sep_ids=3)
_add("ROUGE-Lsum", _ROUGE, "on ids", 8, (256, 16_384), rouge_keys="rougeLsum", sentence_sep_ids=3)
_add("ROUGE-1, 2, L and Lsum", _ROUGE, "with a tokenizer", 10, rouge_keys=_ALL_KEYS)
_add("ROUGE-Lsum by separators", _ROUGE, "with a tokenizer", 10, (32, 1024), rouge_keys="rougeLsum", sentence_sep_ids=3)
_add("Stemmed ROUGE", _ROUGE, "with a tokenizer", 12, waits=1, use_stemmer=True)
_add("chrF", _CHRF, "with a tokenizer", 6)
_add("chrF++", _CHRF, "with a tokenizer", 9, n_word_order=2)
_add("METEOR", _METEOR, "on ids", 5, (256, 1024))
_add("METEOR", _METEOR, "with a tokenizer", 14, waits=1)
_add("Q-BLEU", _Q_SCORE, "with a tokenizer", 16, waits=1)
for name, *calls in (("CIDEr", tg.CIDErScore, tg.functional.cider), ("NIST", tg.NISTScore, tg.functional.nist)):
    ROUTES[f"{name} with a table on ids, 32x128"] = Route(*calls, _with_table, (32, 128), (5, 7))
    ROUTES[f"{name} with a table on ids, 256x1024"] = Route(*calls, _with_table, (256, 1024), (5, 7))
    options = functools.partial(_with_table, "byte-level")
    ROUTES[f"{name} with a table and a tokenizer, 32x128"] = Route(*calls, options, (32, 128), (5, 7))
ROUTES["Perplexity, 32x128"] = Route(
    tg.Perplexity, tg.functional.perplexity, lambda: {"shift": True}, (32, 128), (4, 6)
)
ROUTES["Bits per byte, 32x128"] = Route(
    tg.BitsPerByte,
    tg.functional.bits_per_byte,
    lambda: {"shift": True, "tokenizer": _with_tokenizer("byte-level")["tokenizer"]},
    (32, 128),
    (4, 6),
)


def as_in_training(route, preds, target):
    """Every option of a batch that keeps no rows, with masks of several dtypes."""
    rows = torch.empty(len(preds), dtype=torch.int64, device=META)
    if route.takes_logits:
        return (preds.bfloat16(), target.int()), {"attention_mask": target, "sample_mask": rows > 0}
    target = target[::4, None].expand(-1, 1 if route.metric in (tg.WordErrorRate, tg.CharErrorRate) else 2, -1)
    options = {"pred_mask": preds, "target_mask": target > 0, "sample_mask": rows[::4], "prompt_length": rows}
    return (preds.int(), target), {**options, "num_return_sequences": 4}
