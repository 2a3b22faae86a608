"""A metric of each kind with a batch of any size, for the counts and the costs."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

import tgmetrics_gpu as tg
from benchmarks import ids
from tests import made_up

ON_IDS = {"pad_id": ids.PAD, "eos_id": ids.EOS}


def id_batch(rows: int, device: torch.device, width: int = 32) -> tuple[Any, Any]:
    preds, refs = (ids.padded(side, width, device) for side in ids.make_rows(rows, width))
    return preds, refs


def text_batch(rows: int, device: torch.device) -> tuple[Any, Any]:
    return made_up.made_up_text(rows)


def logit_batch(rows: int, device: torch.device) -> tuple[Any, Any]:
    return torch.randn(rows, 8, 1000, device=device), torch.randint(1000, (rows, 8), device=device)


def _with_table(metric: Any, **options: Any) -> Any:
    table = tg.NgramTable.fit(id_batch(1000, torch.device("cpu"))[1], n_gram=5, backend="torch", **ON_IDS)
    return metric(table=table, **ON_IDS, **options)


class Workload(NamedTuple):
    make: Callable[..., Any]
    batch: Callable[..., tuple[Any, Any]] = id_batch


WORKLOADS = {
    "BLEU on ids": Workload(partial(tg.BLEUScore, **ON_IDS)),
    "ROUGE on ids": Workload(partial(tg.ROUGEScore, **ON_IDS)),
    "ROUGE-Lsum on ids": Workload(partial(tg.ROUGEScore, rouge_keys="rougeLsum", sentence_sep_ids=5, **ON_IDS)),
    "CIDEr on ids": Workload(partial(tg.CIDErScore, **ON_IDS)),
    "CIDEr on ids, with a table": Workload(partial(_with_table, tg.CIDErScore)),
    "NIST on ids": Workload(partial(tg.NISTScore, **ON_IDS)),
    "NIST on ids, with a table": Workload(partial(_with_table, tg.NISTScore)),
    "METEOR on ids": Workload(partial(tg.METEORScore, **ON_IDS)),
    "BLEU on strings": Workload(tg.BLEUScore, text_batch),
    "chrF on strings": Workload(tg.CHRFScore, text_batch),
    "Q-BLEU on strings": Workload(tg.QScore, text_batch),
    "Perplexity": Workload(partial(tg.Perplexity, shift=True), logit_batch),
}
