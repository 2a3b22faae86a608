"""Small valid files, for tests to damage."""

import io
import zipfile

import numpy as np
import torch

from tgmetrics_gpu.files import File
from tgmetrics_gpu.files.fields import PREDICTION, Request
from tgmetrics_gpu.files.scan import scan_file

IDS = np.arange(3, 43).reshape(5, 8)


def id_bytes(form, ids=IDS):
    """`form` is a suffix, perhaps with a variant in front."""
    file, tensor = io.BytesIO(), torch.from_numpy(ids)
    if form == "npy":
        np.save(file, ids)
    elif form == "safetensors":
        from safetensors.torch import save

        file.write(save({"sequences": tensor.contiguous()}))
    else:
        value = {"rows.pt": list(tensor), "lists.pt": ids.tolist(), "dict.pt": {"sequences": tensor, "step": 1}}
        torch.save(value.get(form, tensor), file, _use_new_zipfile_serialization=form != "legacy.pt")
    return file.getvalue()


def read_ids(path):
    scan = scan_file(File(path), Request({PREDICTION: None}))
    return [np.asarray(row).tolist() for row in scan.data[PREDICTION].column]


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, compression)
    return file.getvalue()


SYNSETS = {
    "noun": [["car", "auto", "motor_car"], ["goose", "Zany"], ["car", "gondola"]],
    "verb": [["run", "go"], ["walk"]],
    "adj": [["big", "large(a)"]],
    "adv": [["well", "good"]],
}
EXCEPTIONS = {"noun": "geese goose", "verb": "ran run", "adj": "bigger big", "adv": "better well"}
SYNONYMS = {
    "cars": {"cars", "car", "auto", "gondola"},
    "geese": {"geese", "goose", "Zany"},
    "zany": {"zany", "goose", "Zany"},
    "ran": {"ran", "run", "go"},
    "large": {"large", "big"},
    "better": {"better", "well", "good"},
}


def wordnet_files():
    files = {}
    for part, synsets in SYNSETS.items():
        data = notice = "  1 WordNet 3.0 Copyright nobody  \n"
        offsets = {}
        for names in synsets:
            for name in names:
                offsets.setdefault(name.lower().partition("(")[0], []).append(f"{len(data):08}")
            data += f"{len(data):08} 00 {part[0]} {len(names):02x} {' 0 '.join(names)} 0 000 | a gloss  \n"
        index = [
            f"{name} {part[0]} {len(at)} 1 @ {len(at)} 0 {' '.join(at)}  \n" for name, at in sorted(offsets.items())
        ]
        files |= {
            f"data.{part}": data,
            f"index.{part}": notice + "".join(index),
            f"{part}.exc": EXCEPTIONS[part] + "\n",
        }
    return {name: text.encode() for name, text in files.items()}


def look_up(folder):
    """The synonyms of the words in `SYNONYMS`, from the files as they are now."""
    from tests.helpers import ids_of, synonym_ids
    from tgmetrics_gpu.text import wordnet

    database = wordnet._open.__wrapped__((str(folder),))
    names = {id: name for names in SYNONYMS.values() for name in names for id in ids_of([name])}
    return {word: {names.get(id, id) for id in ids} for word, ids in synonym_ids(database, SYNONYMS).items()}
