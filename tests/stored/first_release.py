"""Metrics that the first release pickled or saved with state, and what it got from them afterwards.

`python -m tests.stored.first_release FOLDER` writes the samples with whichever release it imports.
"""

import io
import json
import pickle
import sys
from pathlib import Path

import torch

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS, tiny_encoder
from tests.helpers import ROOT, plain

TEXTS = (
    ["Who sat on the mat?\nThe cat.", "It is sunny"],
    [["Who is on the mat?\nA cat.", "Who sat?"], ["It is sunny today"]],
)
IDS = [[5, 6, 7, 8, 2], [9, 5, 2]], [[5, 6, 7, 4, 2], [9, 5, 6, 2]]
LOGITS = torch.arange(24.0).view(2, 3, 4).cos(), [[0, 1, 2], [3, -100, 1]]
SUBWORD_IDS = [[*SUBWORDS["tokenizer"].encode(text).ids, 2] for text in TEXTS[0]], TEXTS[1]
PICKLED = {
    "bleu": (lambda: tg.BLEUScore(pad_id=0, eos_id=2, smooth_method="add-k"), IDS),
    "bleu-tokenizer": (lambda: tg.BLEUScore(n_gram=2, keep_eos=True, **SUBWORDS), SUBWORD_IDS),
    "bleu-callable": (lambda: tg.BLEUScore(n_gram=2, tokenize=str.split), TEXTS),
    "rouge": (lambda: tg.ROUGEScore(pad_id=0, eos_id=2, output="rougeL_recall"), IDS),
    "rouge-lsum": (lambda: tg.ROUGEScore(rouge_keys=("rouge2", "rougeLsum"), use_stemmer=True), TEXTS),
    "cider": (tg.CIDErScore, TEXTS),
    "cider-table": (lambda: tg.CIDErScore(table=tg.NgramTable.fit(TEXTS[1])), TEXTS),
    "nist": (tg.NISTScore, IDS),
    "meteor": (lambda: tg.METEORScore(stages=("exact", "stem")), TEXTS),
    "chrf": (lambda: tg.CHRFScore(n_word_order=2), TEXTS),
    "q_score": (lambda: tg.QScore(token_classes={"sunny": "entity"}), TEXTS),
    "q_score-ids": (lambda: tg.QScore(base="rougeL", eos_id=2, token_classes=[-1] * 4 + [0, 1, 2, 3, 1, 1]), IDS),
    "q_score-released": (lambda: tg.QScore(variant="released"), TEXTS),
    "perplexity": (lambda: tg.Perplexity(shift=True), LOGITS),
    "bertscore": (lambda: tg.BERTScore(**tiny_encoder()), TEXTS),
    "bertscore-idf": (lambda: tg.BERTScore(idf=True, **tiny_encoder()), TEXTS),
}
SAMPLES = ROOT / "tests" / "samples"
STORED = {
    "bleu": (lambda: tg.BLEUScore(pad_id=0, eos_id=2), IDS),
    "rouge": (lambda: tg.ROUGEScore(rouge_keys=("rouge2", "rougeLsum")), TEXTS),
    "cider": (tg.CIDErScore, TEXTS),
    "cider-table": (lambda: tg.CIDErScore(table=tg.NgramTable.fit(TEXTS[1])), TEXTS),
    "nist": (tg.NISTScore, IDS),
    "meteor": (lambda: tg.METEORScore(stages="exact"), TEXTS),
    "chrf": (tg.CHRFScore, TEXTS),
    "q_score": (tg.QScore, TEXTS),
    "perplexity": (lambda: tg.Perplexity(shift=True), LOGITS),
}


def fed(name):
    """With sums, and with kept rows."""
    make, batch = STORED[name]
    metric = make()
    metric.update(*batch)
    metric.update(*batch, sample_ids=[7, 8])
    return metric


def dumps(value):
    """The encoder and its tokenizer are left out by name, since their pickles depend on transformers' release."""
    pickler = pickle.Pickler(file := io.BytesIO(), 4)
    pickler.persistent_id = lambda part: next(
        (name for name in ("model", "model_tokenizer") if part is tiny_encoder()[name]), None
    )
    pickler.dump(value)
    return file.getvalue()


def loads(data):
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.persistent_load = lambda name: tiny_encoder()[name]
    return unpickler.load()


def go_on(metric, batch):
    """What a metric shows as it is, and then with its rows paired the other way round."""
    shown = {"signature": metric.signature.rpartition("|")[0], "updates": metric.update_count}
    metric.persistent(True)
    shown["state"] = [name for name in metric.state_dict() if not name.startswith("with_")]
    shown["stored"] = plain(metric.compute())
    shown["step"] = plain(metric(batch[0], batch[1][::-1]))
    metric.update(*batch, sample_ids=[7, 9] if batch is IDS else [7, 8])
    return {**shown, "total": plain(metric.compute())}


def write(folder):
    folder.mkdir()
    shown = {}
    for name, (make, batch) in PICKLED.items():
        metric = make()
        metric.update(*batch)
        metric.update(*batch, sample_ids=[7, 8])
        (folder / f"{name}.pkl").write_bytes(dumps(metric))
        shown[name] = go_on(metric, batch)
    reward = tg.integrations.reward_function(tg.ROUGEScore(output="rouge1_recall"), reference_column="answer")
    (folder / "reward.pkl").write_bytes(dumps(reward))
    (folder / "results.json").write_text(json.dumps(shown, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
