"""What release 0.1.0 stored for torchmetrics' `Running`. This script writes the samples with the code that it imports:

PYTHONPATH=<commit 09e873b> python tests/stored/running_0_1.py
"""

import pickle
from pathlib import Path

import torch
from torchmetrics.wrappers import Running

import tgmetrics_gpu as tg

FOLDER = Path(__file__).resolve().parents[1] / "samples" / "release-0.1-running"
# Each one's class, and two predictions with their references.
CASES = {
    "bleu": (tg.BLEUScore, ["The cat sat on the mat.", "It rains a lot."], ["The cat sat on a mat.", "It rains."]),
    "cider": (tg.CIDErScore, ["A cat sat on the mat.", "It rains a lot."], ["The cat sat on a mat.", "It rains."]),
    "bleu-chinese": (
        tg.BLEUScore,
        ["今天天气很好我们去公元", "请把窗户打开"],
        ["今天天气很好我们去公园", "请把窗户打开"],
    ),
}


def persistent(metric):
    running = Running(metric, window=2)
    running.persistent(True)
    return running


def fed(name):
    """One row is summed, and one is kept by its id."""
    make, preds, refs = CASES[name]
    running = persistent(make())
    running.update(preds[:1], refs[:1])
    running.update(preds[1:], refs[1:], sample_ids=[7])
    return running


if __name__ == "__main__":
    print(f"Writing with {Path(tg.__file__).parent}")
    FOLDER.mkdir()
    torch.save({name: fed(name).state_dict() for name in CASES}, FOLDER / "state-dicts.pt")
    (FOLDER / "pickles.pkl").write_bytes(pickle.dumps({name: fed(name) for name in CASES}, 4))
