"""What bert_score 0.3.13 gives with the tiny encoders under transformers 4.57.

With those two releases installed, `python -m tests.functional.bert_score_reference` writes the sample anew.
"""

import json
import tempfile
from pathlib import Path
from unittest import mock

import torch

from tests.functional.tiny_encoders import ARCHITECTURES, LAYERS, write_encoder
from tests.helpers import ROOT, need

SAMPLE = ROOT / "tests" / "samples" / "bert-score-0.3.13.json"
PREDS = [
    "Rain is coming.",
    " In 1919, the  cafe\u0301\n\tis ``on'' 19, at",
    "the \ufb01 \u2026 \u732b\U0001f600 cat\u200b \u0915\u0941 is\u00a0in",
    "<unk> the</s>cat [SEP] is <mask> in",
    "the cat is in the rain, " * 9 + "at 9",
]
REFS = ["Expect rain.", "the café in 1919", "the cat isn't in", "the cat is", "Rain is coming on the cat. " * 3]


def settings(name):
    """Pairs of a layer and whether to use idf. bert_score fails on DeBERTa v2 and v3 at layer 0."""
    return [(2, False), (LAYERS, True), (int(name.startswith("deberta-v")), False)]


def _cut_by_hand(folder, layers, all_layers):
    """bert_score does not find the layers of SqueezeBERT, which is in its table, or of GPT-2."""
    model = need("transformers").AutoModel.from_pretrained(folder)
    del (model.h if hasattr(model, "h") else model.encoder.layers)[layers:]
    return model


def reference_scores(folder):
    """For each of `settings`, the precision, recall and F1 of each row."""
    package, utils = need("bert_score"), need("bert_score.utils")
    tokenizer = utils.get_tokenizer(str(folder))
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # GPT-2 has none.
    scores = []
    for layers, idf in settings(folder.name):
        get_model = _cut_by_hand if folder.name in ("squeezebert", "gpt2") else utils.get_model
        with mock.patch.dict(package.score.__globals__, get_model=get_model, get_tokenizer=lambda *_: tokenizer):
            # One text at a time, so that no padding reaches a score.
            found = package.score(PREDS, REFS, str(folder), layers, idf=idf, batch_size=1, nthreads=0, device="cpu")
        scores.append(torch.stack(found, 1))
    return torch.stack(scores)


if __name__ == "__main__":
    assert need("transformers").__version__.startswith("4.57.")
    with tempfile.TemporaryDirectory(prefix="encoders-") as parent:
        found = {name: reference_scores(write_encoder(name, Path(parent))) for name in ARCHITECTURES}
    lines = (f' "{name}": {json.dumps(scores.double().round(decimals=6).tolist())}' for name, scores in found.items())
    SAMPLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
