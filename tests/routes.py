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


def _words(family: str = "byte-level") -> Callable[[], dict[str, Any]]:
    return functools.partial(_with_tokenizer, family)


def _repetition(preds: Any, _target: Any, **options: Any) -> Any:
    return tg.functional.repetition(preds, **options)


ROUTES: dict[str, Route] = {}
_SHORT, _LONG = (32, 128), (256, 1024)


def _add(
    name: str, calls: tuple, given: Callable, budget: int, shape: tuple = _SHORT, waits: int = 0, **own: Any
) -> None:
    """Where a metric's statistics are not one step, a call takes two more launches than an `update`."""
    more = 2 * (calls[0] in (tg.QScore, tg.Perplexity, tg.BitsPerByte))
    route = Route(calls[0], calls[1], lambda: given() | own, shape, (budget, budget + more), waits)
    ROUTES[f"{name}, {shape[0]}x{shape[1]}"] = route


_BLEU, _ROUGE = (tg.BLEUScore, tg.functional.bleu), (tg.ROUGEScore, tg.functional.rouge)
for name, calls, budget in (
    ("BLEU", _BLEU, 3),
    ("ROUGE", _ROUGE, 4),
    ("WER", (tg.WordErrorRate, tg.functional.wer), 3),
    ("SQuAD", (tg.SQuADScore, tg.functional.squad), 3),
    ("Repetition", (tg.RepetitionRate, _repetition), 3),
):
    _add(f"{name} on ids", calls, _bare, budget)
    _add(f"{name} on ids", calls, _bare, budget, _LONG)
    if name in ("BLEU", "ROUGE", "WER"):
        _add(f"{name} on CTC frames", calls, _ctc, budget)
    for family in made_up.FAMILIES if name in ("BLEU", "ROUGE") else ["byte-level"]:
        _add(f"{name} with a {family} tokenizer", calls, _words(family), budget + 1)
_add("CER with a byte-level tokenizer", (tg.CharErrorRate, tg.functional.cer), _words(), 4)  # On bare ids it is WER.

_METEOR, _CHRF = (tg.METEORScore, tg.functional.meteor), (tg.CHRFScore, tg.functional.chrf)
_ALL_KEYS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_BY_SEPARATORS = {"rouge_keys": "rougeLsum", "sentence_sep_ids": 3}
_add("ROUGE-1, 2, L and Lsum on ids", _ROUGE, _bare, 7, rouge_keys=_ALL_KEYS, sentence_sep_ids=3)
_add("ROUGE-Lsum on ids", _ROUGE, _bare, 5, (256, 16_384), **_BY_SEPARATORS)
_add("ROUGE-1, 2, L and Lsum with a tokenizer", _ROUGE, _words(), 8, rouge_keys=_ALL_KEYS)
_add("ROUGE-Lsum by separators with a tokenizer", _ROUGE, _words(), 6, (32, 1024), **_BY_SEPARATORS)
_add("Stemmed ROUGE with a tokenizer", _ROUGE, _words(), 8, waits=1, use_stemmer=True)
_add("chrF with a tokenizer", _CHRF, _words(), 4)
_add("chrF++ with a tokenizer", _CHRF, _words(), 8, n_word_order=2)
_add("METEOR on ids", _METEOR, _bare, 3, _LONG)
_add("METEOR with a tokenizer", _METEOR, _words(), 8, waits=1)
_add("Q-BLEU with a tokenizer", (tg.QScore, tg.functional.q_score), _words(), 13, waits=1)
for name, calls in (("CIDEr", (tg.CIDErScore, tg.functional.cider)), ("NIST", (tg.NISTScore, tg.functional.nist))):
    _add(f"{name} with a table on ids", calls, _with_table, 3)
    _add(f"{name} with a table on ids", calls, _with_table, 3, _LONG)
    _add(f"{name} with a table and a tokenizer", calls, functools.partial(_with_table, "byte-level"), 4)
_add("Perplexity", (tg.Perplexity, tg.functional.perplexity), dict, 3, shift=True)
_add(
    "Bits per byte",
    (tg.BitsPerByte, tg.functional.bits_per_byte),
    lambda: {"tokenizer": _with_tokenizer("byte-level")["tokenizer"]},
    4,
    shift=True,
)


def as_in_training(route, preds, target):
    """Every option of a batch that keeps no rows, with masks of several dtypes."""
    rows = torch.empty(len(preds), dtype=torch.int64, device=META)
    if route.takes_logits:
        return (preds.bfloat16(), target.int()), {"attention_mask": target, "sample_mask": rows > 0}
    target = target[::4, None].expand(-1, 1 if route.metric in (tg.WordErrorRate, tg.CharErrorRate) else 2, -1)
    options = {"pred_mask": preds, "target_mask": target > 0, "sample_mask": rows[::4], "prompt_length": rows}
    return (preds.int(), target), {**options, "num_return_sequences": 4}
