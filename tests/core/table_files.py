"""Changing a saved `NgramTable` behind its back."""

import json

import numpy as np


def rewrite(path, header=(), **columns):
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    text = json.dumps(json.loads(arrays["header"].tobytes()) | dict(header))
    with open(path, "wb") as file:
        np.savez(file, **arrays | columns | {"header": np.frombuffer(text.encode(), np.uint8)})
