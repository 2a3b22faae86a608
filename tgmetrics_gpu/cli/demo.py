"""`tgmetrics demo`."""

import argparse

import torch
from torch import Tensor

import tgmetrics_gpu as tg
from tgmetrics_gpu.cli.devices import describe, open_device
from tgmetrics_gpu.ops.runtime.dispatch import backend_in_use

_PREDICTIONS = ("the cat sat on the mat", "it is sunny today so many people have a", "the cat was found under the bed")
_REFERENCES = ("the cat is on the mat", "it is sunny today so many people have a picnic", "the cat was under the bed")
_TEXT = ("It costs $1,000.50 (about 900 euros).", "It costs $1,000.50, about 900 euros.")
_PAD, _EOS = 0, 1


def _padded_ids(texts: tuple[str, ...], vocabulary: dict[str, int], device: torch.device) -> Tensor:
    rows = [[vocabulary.setdefault(word, len(vocabulary) + 2) for word in text.split()] + [_EOS] for text in texts]
    width = max(map(len, rows))
    return torch.tensor([row + [_PAD] * (width - len(row)) for row in rows], device=device)


def run(arguments: argparse.Namespace) -> int:
    device = open_device(arguments.device)
    vocabulary: dict[str, int] = {}
    preds, target = (_padded_ids(texts, vocabulary, device) for texts in (_PREDICTIONS, _REFERENCES))
    for prediction, reference in zip(_PREDICTIONS, _REFERENCES, strict=True):
        print(f"{prediction:<41} | {reference}")
    print(f"\nAs padded ids, {list(preds.shape)} against {list(target.shape)}:")

    for name, metric in {
        "BLEU": tg.BLEUScore(pad_id=_PAD, eos_id=_EOS),
        "ROUGE-L": tg.ROUGEScore(rouge_keys="rougeL", output="rougeL_fmeasure", pad_id=_PAD, eos_id=_EOS),
        "CIDEr-D": tg.CIDErScore(pad_id=_PAD, eos_id=_EOS),
    }.items():
        metric.update(preds, target)
        print(f"  {name:<8} {metric.compute():.4f}  {metric.signature}", flush=True)

    print(f"\nAs words, by the rule of each reference tool:\n{_TEXT[0]:<41} | {_TEXT[1]}")
    for name, metric in {"BLEU": tg.BLEUScore(), "ROUGE-L": tg.ROUGEScore(output="rougeL_fmeasure")}.items():
        metric.to(device).update([_TEXT[0]], [_TEXT[1]])
        print(f"  {name:<8} {metric.compute():.4f}  {metric.signature}", flush=True)
    print("With `tokenizer=`, a model's own subword ids get these word-level scores, without decoding.")
    print(f"\ndevice: {describe(device)}\nback end: {backend_in_use(None, device)}")
    return 0
