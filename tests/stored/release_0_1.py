"""What release 0.1.0 stored: pickles, state dicts, a distributed checkpoint, n-gram tables and sweep results.

This script writes the samples with whichever code it imports, so it uses nothing else from `tests`:

    PYTHONPATH=<commit 09e873b> python tests/stored/release_0_1.py current tests/samples/release-0.1
    PYTHONPATH=<commit 09e873b> python tests/stored/release_0_1.py outdated tests/samples/release-0.1-outdated
    PYTHONPATH=<commit 24f34b8> python tests/stored/release_0_1.py earliest tests/samples/24f34b8-outdated
    PYTHONPATH=<release 0.2.0> python tests/stored/release_0_1.py pickles tests/samples/pickles-v2

The `current` samples hold scores that are still right. The others hold scores that later defaults give differently.
In each folder, `results.json` has the values that the writing code got.
"""

import csv
import functools
import gzip
import io
import json
import os
import pickle
import re
import string
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import tgmetrics_gpu as tg

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
CURRENT = SAMPLES / "release-0.1"

PREDS = [
    "The cat sat on the mat.\nIt slept all day.",
    "Who opened the old door?",
    "We walked to the river, to the river and back.",
    "Rain is coming in the morning.",
]
REFS = [
    ["The cat is on the mat.\nIt sleeps all day.", "A cat sat on the mat."],
    ["Who opened the old wooden door?", "Who has opened the door?"],
    ["We walked to the river and back.", "We went down to the river."],
    ["Rain is coming in the morning.", "It will rain in the morning."],
]
FIRST_REFS = [row[0] for row in REFS]
THOUGHTS = [f"<think>Maybe it is about a dog.</think>{text}" for text in PREDS]
PRED_IDS = [[5, 6, 7, 8, 9, 2], [9, 5, 2], [4, 4, 4, 4, 6, 2], [7, 8, 9, 5, 2]]
REF_IDS = [[5, 6, 7, 8, 4, 2], [9, 5, 6, 2], [4, 4, 6, 7, 2], [7, 8, 9, 5, 2]]


def plain(result):
    return {key: value.tolist() for key, value in result.items()} if isinstance(result, dict) else result.tolist()


@functools.cache
def encoder():
    """A tiny BERT of random weights that knows every word above, and its tokenizer."""
    from transformers import AutoModel, AutoTokenizer

    folder = CURRENT / "encoder"
    return {"model": AutoModel.from_pretrained(folder), "model_tokenizer": AutoTokenizer.from_pretrained(folder)}


@functools.cache
def tokenizer():
    """A byte-level BPE, whose padding is 0 and whose EOS is 2."""
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(CURRENT / "tokenizer.json"))


def subwords():
    return {"tokenizer": tokenizer(), "pad_id": 0, "eos_id": 2}


def padded(texts, value=0):
    rows = [torch.tensor([*tokenizer().encode(text).ids, 2]) for text in texts]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=value)


def logits():
    labels = padded(PREDS, -100)
    shape = (*labels.shape, tokenizer().get_vocab_size())
    return torch.arange(np.prod(shape), dtype=torch.float64).view(shape).cos().float(), labels


def table(name):
    return tg.NgramTable.load(CURRENT / f"table-{name}.npz")


BATCHES = {
    "text": lambda: (PREDS, REFS),
    "one reference": lambda: (PREDS, FIRST_REFS),
    "thoughts": lambda: (THOUGHTS, REFS),
    "ids": lambda: (PRED_IDS, REF_IDS),
    "ids after a marker": lambda: ([[8, 8, 3, *row] for row in PRED_IDS], REF_IDS),
    "frames": lambda: ([[id for id in row for id in (id, id, 0)] for row in PRED_IDS], REF_IDS),
    "subwords": lambda: (padded(PREDS), FIRST_REFS),
    "subword thoughts": lambda: (padded(THOUGHTS), padded(FIRST_REFS)),
    "logits": logits,
}
TABLES = {
    "words": lambda: tg.NgramTable.fit(REFS),
    "13a": lambda: tg.NgramTable.fit(REFS, n_gram=5, tokenize="13a", lowercase=False),
    "normalized": lambda: tg.NgramTable.fit(REFS, normalize=string.capwords),
    "ids": lambda: tg.NgramTable.fit(REF_IDS, eos_id=2),
}
METRICS = {
    "bleu": (lambda: tg.BLEUScore(), "text"),
    "bleu-ids": (lambda: tg.BLEUScore(pad_id=0, eos_id=2, smooth_method="floor"), "ids"),
    "bleu-intl": (lambda: tg.BLEUScore(tokenize="intl", lowercase=True), "text"),
    "bleu-13a": (lambda: tg.BLEUScore(tokenize="13a"), "text"),
    "bleu-tokenizer": (lambda: tg.BLEUScore(**subwords()), "subwords"),
    "bleu-answer": (lambda: tg.BLEUScore(answer_after="</think>"), "thoughts"),
    "bleu-answer-ids": (lambda: tg.BLEUScore(eos_id=2, answer_after=3), "ids after a marker"),
    "rouge": (lambda: tg.ROUGEScore(), "text"),
    "rouge-lsum": (lambda: tg.ROUGEScore(rouge_keys=("rouge1", "rougeLsum"), use_stemmer=True), "text"),
    "rouge-unicode": (lambda: tg.ROUGEScore(tokenize="unicode", output="rougeL_fmeasure"), "text"),
    "rouge-answer-tokenizer": (lambda: tg.ROUGEScore(answer_after="</think>", **subwords()), "subword thoughts"),
    "cider": (lambda: tg.CIDErScore(), "text"),
    "cider-tokenizer": (lambda: tg.CIDErScore(**subwords()), "subwords"),
    "cider-table": (lambda: tg.CIDErScore(table=table("words")), "text"),
    "cider-table-normalize": (lambda: tg.CIDErScore(table=table("normalized"), normalize=string.capwords), "text"),
    "cider-table-ids": (lambda: tg.CIDErScore(table=table("ids"), eos_id=2), "ids"),
    "nist": (lambda: tg.NISTScore(), "text"),
    "nist-table": (lambda: tg.NISTScore(table=table("13a")), "text"),
    "meteor": (lambda: tg.METEORScore(), "text"),
    "meteor-stems": (lambda: tg.METEORScore(stages=("exact", "stem"), tokenize="none"), "text"),
    "chrf": (lambda: tg.CHRFScore(), "text"),
    "chrf-tokenizer": (lambda: tg.CHRFScore(n_word_order=2, **subwords()), "subwords"),
    "q_score": (lambda: tg.QScore(), "text"),
    "q_score-released": (lambda: tg.QScore(variant="released"), "text"),
    "wer": (lambda: tg.WordErrorRate(), "one reference"),
    "wer-normalize": (lambda: tg.WordErrorRate(normalize=str.casefold, **subwords()), "subwords"),
    "wer-ctc": (lambda: tg.WordErrorRate(ctc_blank_id=0), "frames"),
    "cer": (lambda: tg.CharErrorRate(), "one reference"),
    "cer-char": (lambda: tg.CharErrorRate(tokenize="char"), "one reference"),
    "squad": (lambda: tg.SQuADScore(), "text"),
    "squad-official": (lambda: tg.SQuADScore(tokenize="squad", output="f1"), "text"),
    "repetition": (lambda: tg.RepetitionRate(), "text"),
    "repetition-ids": (lambda: tg.RepetitionRate(n_gram=2, eos_id=2), "ids"),
    "perplexity": (lambda: tg.Perplexity(shift=True), "logits"),
    "bits_per_byte": (lambda: tg.BitsPerByte(shift=True, tokenizer=tokenizer()), "logits"),
    "bertscore": (lambda: tg.BERTScore(num_layers=1, **encoder()), "text"),
    "bertscore-idf": (lambda: tg.BERTScore(num_layers=1, idf=True, **encoder()), "text"),
    "collection": (
        lambda: tg.MetricCollection(
            {
                "bleu": tg.BLEUScore(),
                "cider": tg.CIDErScore(),
                # These two have the same state, so they become one compute group.
                "recall": tg.ROUGEScore(output="rouge1_recall"),
                "f": tg.ROUGEScore(output="rougeL_fmeasure"),
            },
            prefix="val_",
        ),
        "text",
    ),
}
# One of each class.
CHECKPOINTED = [name for name in METRICS if "-" not in name and name != "collection"]
PICKLED_SINCE_0_2 = [*CHECKPOINTED, "collection", "cider-table-normalize", "rouge-answer-tokenizer"]

ANSWERS = [f"Let me see. <answer>{text.splitlines()[0]}</answer>" for text in PREDS]
REWARDS = {
    "rouge": (lambda: tg.ROUGEScore(output="rougeL_fmeasure"), {}, PREDS),
    "wer": (lambda: tg.WordErrorRate(), {"name": "errors"}, PREDS),
    "answer": (lambda: tg.BLEUScore(answer_after="</think>", **subwords()), {}, THOUGHTS),
    "extract": (lambda: tg.SQuADScore(output="f1"), {"extract": r"<answer>(.*?)</answer>"}, ANSWERS),
    "extract-pattern": (lambda: tg.CHRFScore(), {"extract": re.compile(r"SEE\. (.*)", re.IGNORECASE)}, ANSWERS),
    "extract-function": (lambda: tg.CHRFScore(), {"extract": str.title}, PREDS),
}

ALL_TEXT_METRICS = ["bleu", "chrf", "rouge", "meteor", "cider", "nist", "q_score", "wer", "cer", "squad", "repetition"]
# The arguments of `sweep.score`, from within the folder of samples.
SWEEPS = {
    "text": {"systems": "files/a.txt", "references": "files/ref.txt", "metrics": ALL_TEXT_METRICS},
    "text-two-references": {
        "systems": ["files/a.txt", "files/b.txt.gz"],
        "references": ["files/ref.txt", "files/ref2.txt"],
        "metrics": {"bleu": {"tokenize": "intl"}, "chrf": {"n_word_order": 2}},
    },
    "text-answer": {"systems": "files/thoughts.txt", "references": "files/ref.txt", "answer_after": "</think>"},
    "text-bert-score": {
        "systems": "files/a.txt",
        "references": "files/ref.txt",
        "metrics": {"bert_score": {"model_name_or_path": "encoder", "num_layers": 1}},
    },
    "jsonl": {"systems": "files/a.jsonl", "metrics": ["bleu", "rouge"], "group_by": "topic", "per_row": True},
    "jsonl-joined": {"systems": "files/shuffled.jsonl", "references": "files/a.jsonl", "id_field": "id"},
    "json": {"systems": "files/a.json"},
    "csv": {"systems": "files/a.csv", "metrics": "wer", "group_by": "topic"},
    "tsv": {"systems": "files/a.tsv", "metrics": "chrf", "per_row": True},
    "parquet": {"systems": "files/a.parquet", "group_by": "topic", "per_row": True},
    "npy": {"systems": "files/ids.npy", "references": "files/ref-ids.npy", "pad_id": 0, "eos_id": 2},
    "pt": {"systems": "files/ids.pt", "references": "files/ref-ids.npy", "pad_id": 0, "metrics": "rouge"},
    "safetensors": {"systems": "files/ids.safetensors", "references": "files/ref.txt", "tokenizer": True},
    "jsonl-ids": {"systems": "files/ids.jsonl", "eos_id": 2},
    "log-probs": {"systems": "files/logprobs.jsonl", "metrics": "perplexity", "group_by": "topic", "per_row": True},
}

CHINESE = (
    ["今天天气很好我们去公元", "请把窗户打开一点", "他每天早上坐火车上班", "这本书我已经看完了"],
    ["今天天气很好我们去公园", "请把窗户打开一点", "他每天早上坐地铁上班", "这本书我已经读完了"],
)
SPACED_CHINESE = (
    CHINESE[0],
    ["今天 天气 很 好 我们 去 公园", "请 把 窗户 打开 一点", "他 每天 早上 坐 地铁 上班", "这 本 书 我 已经 读完 了"],
)
RUSSIAN = (
    ["В 2020 году цены выросли", "Поезд ушёл в 7 часов", "Мы купили 3 книги", "Дом 12 стоит у реки"],  # noqa: RUF001
    ["Зимой 2020 шёл снег", "Поезд пришёл в 7 утра", "Он продал 3 книги", "Дом 12 стоит на горе"],  # noqa: RUF001
)
ONE_LINE = [text.replace("\n", " ") for text in PREDS], [text.replace("\n", " ") for text in FIRST_REFS]
WITH_THOUGHTS = [text.replace("\n", " ") for text in THOUGHTS], ONE_LINE[1]
NUMBERS = ["-12", "Paris", "1.2", "7"], ["12", "Paris", "12", "7"]
OUTDATED_METRICS = {
    "bleu-chinese": (lambda: tg.BLEUScore(), CHINESE),
    "meteor-chinese": (lambda: tg.METEORScore(), CHINESE),
    "wer-chinese": (lambda: tg.WordErrorRate(), CHINESE),
    "cer-spaced-chinese": (lambda: tg.CharErrorRate(), SPACED_CHINESE),
    "rouge-russian": (lambda: tg.ROUGEScore(), RUSSIAN),
    "bleu-thoughts": (lambda: tg.BLEUScore(), WITH_THOUGHTS),
    "bleu-marker-in-references": (
        lambda: tg.BLEUScore(answer_after="</think>"),
        (THOUGHTS, [f"<think>It is about a dog.</think>{text}" for text in FIRST_REFS]),
    ),
    "squad-numbers": (lambda: tg.SQuADScore(), NUMBERS),
    "cider-chinese": (lambda: tg.CIDErScore(), CHINESE),
    "cider-table-chinese": (
        lambda: tg.CIDErScore(table=tg.NgramTable.load(SAMPLES / "release-0.1-outdated" / "table-chinese.npz")),
        CHINESE,
    ),
}
# Each one's metric, and the lines of its two files.
OUTDATED_SWEEPS = {
    "bleu-chinese": ("bleu", CHINESE),
    "rouge-russian": ("rouge", RUSSIAN),
    "bleu-thoughts": ("bleu", WITH_THOUGHTS),
    "squad-numbers": ("squad", NUMBERS),
}
RESAMPLES = 20


def dumps(value):
    """The encoder and its tokenizer are left out by name, since their pickles depend on transformers' release."""
    pickler = pickle.Pickler(file := io.BytesIO(), 4)
    pickler.persistent_id = lambda part: next((name for name, held in encoder().items() if part is held), None)
    pickler.dump(value)
    return file.getvalue()


def loads(data):
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.persistent_load = lambda name: encoder()[name]
    return unpickler.load()


def feed_sums(metric, batch):
    metric.update(*(side[:2] for side in batch))


def feed_kept_rows(metric, batch):
    metric.update(*(side[2:] for side in batch), sample_ids=[7, 8])


def go_on(metric, batch):
    """What a metric shows as it is, and after more rows. Those with sample ids it already has."""
    stored = plain(metric.compute())
    feed_sums(metric, batch)
    feed_kept_rows(metric, batch)
    return {"stored": stored, "resumed": plain(metric.compute())}


def call_reward(reward, completions):
    ids = [[*tokenizer().encode(text).ids, 2] for text in completions]
    return reward(completions=completions, completion_ids=ids, answer=[*FIRST_REFS[:3], None])


def run_sweep(arguments, out):
    """The entries, and the values that they and any per-row file show."""
    arguments = {**arguments, **(subwords() if "tokenizer" in arguments else {})}
    with tempfile.TemporaryDirectory() as folder:
        rows = Path(folder, "rows.jsonl")
        arguments |= {"per_row": rows} if "per_row" in arguments else {}
        entries = tg.sweep.score(**arguments, out=out, resamples=RESAMPLES, intervals=True, device="cpu")
        assert [entry.error for entry in entries] == [None] * len(entries)
        shown = {}
        for entry in entries:
            shown |= {f"{entry.system} {key}": value for key, value in entry.scores.items()}
            for key, (low, high) in entry.intervals.items():
                shown |= {f"{entry.system} {key} low": low, f"{entry.system} {key} high": high}
            for group, scores in getattr(entry, "groups", {}).items():
                shown |= {f"{entry.system} {key} of {group}": value for key, value in scores.items()}
        for row in map(json.loads, rows.read_text(encoding="utf-8").splitlines() if rows.exists() else []):
            shown |= {f"{key} of row {row['row']}": row[key] for key in entries[0].scores}
    return entries, shown


def outdated_sweep(name):
    metric = OUTDATED_SWEEPS[name][0]
    return {"systems": f"files/{name}.txt", "references": f"files/{name}-ref.txt", "metrics": metric}


def holder():
    """A model that holds one metric of each class."""
    model = torch.nn.ModuleDict({name: METRICS[name][0]() for name in CHECKPOINTED})
    for metric in model.values():
        metric.persistent(True)
    return model


# The rest only writes, in the current folder.


def _write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    lines = content if isinstance(content, list) else None
    Path(path).write_bytes(content if lines is None else "".join(f"{line}\n" for line in lines).encode())


def _write_models():
    import transformers

    from tests.made_up import train_tokenizer

    texts = [*PREDS, *sum(REFS, [])]  # noqa: RUF017
    train_tokenizer("byte-level", texts, 290).save("tokenizer.json", pretty=False)
    words = sorted(set(re.findall(r"\w+|\S", " ".join(texts).lower())))
    _write("encoder/vocab.txt", vocabulary := ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    _write("encoder/tokenizer_config.json", [json.dumps({"tokenizer_class": "BertTokenizer", "model_max_length": 32})])
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=32, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained("encoder")


def _write_files():
    import pyarrow.parquet
    import safetensors.torch

    preds, refs = ONE_LINE
    second_refs = [row[1] for row in REFS]
    for name, lines in {"a": preds, "ref": refs, "ref2": second_refs, "thoughts": WITH_THOUGHTS[0]}.items():
        _write(f"files/{name}.txt", lines)
    _write("files/b.txt.gz", gzip.compress("".join(f"{text} Yes.\n" for text in preds).encode(), mtime=0))

    topics = ["home", "home", "outside", "outside"]
    heads = [{"id": 10 + row, "topic": topic} for row, topic in enumerate(topics)]
    records = [{**head, "prediction": PREDS[row], "references": REFS[row]} for row, head in enumerate(heads)]
    _write("files/a.jsonl", list(map(json.dumps, records)))
    _write("files/shuffled.jsonl", [json.dumps({"id": 10 + row, "prediction": preds[row]}) for row in (2, 0, 3, 1)])
    _write("files/a.json", [json.dumps(records, indent=1)])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "files/a.parquet")
    for kind, delimiter in {"csv": ",", "tsv": "\t"}.items():
        with open(f"files/a.{kind}", "w", encoding="utf-8", newline="") as file:
            rows = zip(topics, preds, refs, strict=True)
            csv.writer(file, delimiter=delimiter).writerows([("topic", "prediction", "reference"), *rows])

    np.save("files/ids.npy", padded(preds).short().numpy())
    np.save("files/ref-ids.npy", padded(refs).short().numpy())
    torch.save(padded(preds).int(), "files/ids.pt")
    safetensors.torch.save_file({"sequences": padded(preds).int()}, "files/ids.safetensors")
    pairs = zip(PRED_IDS, REF_IDS, strict=True)
    _write("files/ids.jsonl", [json.dumps({"prediction": pred, "reference": ref}) for pred, ref in pairs])
    log_probs = [[-id / 4 for id in row] for row in PRED_IDS]
    _write("files/logprobs.jsonl", [json.dumps({**head, "logprobs": log_probs[row]}) for row, head in enumerate(heads)])


def _write_metrics(metrics):
    shown, states = {}, {}
    for name, (make, batch) in metrics.items():
        metric = make()
        feed_sums(metric, batch)
        feed_kept_rows(metric, batch)
        _write(f"pickles/{name}.pkl", dumps(metric))
        metric.persistent(True)
        states[name] = metric.state_dict()
        shown[name] = go_on(metric, batch)
    torch.save(states, "state-dicts.pt")
    return shown


def _write_rewards(names):
    shown = {}
    for name in names:
        make, options, completions = REWARDS[name]
        reward = tg.integrations.reward_function(make(), reference_column="answer", **options)
        _write(f"pickles/reward-{name}.pkl", dumps(reward))
        shown[name] = {"name": reward.__name__, "values": call_reward(reward, completions)}
    return shown


def _write_checkpoint(rank, store):
    """Two ranks with half of the rows each save their synced state."""
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for name, metric in (model := holder()).items():
        (feed_sums, feed_kept_rows)[rank](metric, BATCHES[METRICS[name][1]]())
        metric.sync()
    dcp.save({"model": model}, checkpoint_id="checkpoint")
    dist.destroy_process_group()


def write_current():
    _write_models()
    _write_files()
    for name, fit in TABLES.items():
        fit().save(f"table-{name}.npz")
    shown = {"metrics": _write_metrics({name: (make, BATCHES[batch]()) for name, (make, batch) in METRICS.items()})}
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_write_checkpoint, (Path(folder, "store"),), nprocs=2)
    shown["rewards"] = _write_rewards(REWARDS)
    shown["sweeps"] = {name: run_sweep(arguments, f"saved/{name}")[1] for name, arguments in SWEEPS.items()}
    return shown


def _write_outdated(metrics, sweeps):
    shown = {"metrics": _write_metrics({name: OUTDATED_METRICS[name] for name in metrics}), "sweeps": {}}
    for name in sweeps:
        for suffix, lines in zip(("", "-ref"), OUTDATED_SWEEPS[name][1], strict=True):
            _write(f"files/{name}{suffix}.txt", lines)
        shown["sweeps"][name] = run_sweep(outdated_sweep(name), f"saved/{name}")[1]
    return shown


def write_outdated():
    tg.NgramTable.fit(CHINESE[1]).save("table-chinese.npz")
    return _write_outdated(OUTDATED_METRICS, OUTDATED_SWEEPS)


def write_earliest():
    """That commit did not yet count the rows whose clauses it took for words."""
    return _write_outdated(["bleu-chinese"], ["bleu-chinese"])


def write_pickles():
    """One pickle of each public class, and rewards, in the format that began with release 0.2.0."""
    metrics = {name: (METRICS[name][0], BATCHES[METRICS[name][1]]()) for name in PICKLED_SINCE_0_2}
    shown = {"metrics": _write_metrics(metrics), "rewards": _write_rewards(["wer", "extract"])}
    Path("state-dicts.pt").unlink()
    _write("pickles/table.pkl", dumps(table("words")))
    _write("pickles/trainer-metrics.pkl", dumps(tg.integrations.TrainerMetrics({"b": tg.BLEUScore()}, generate={})))
    return shown


if __name__ == "__main__":
    print(f"Writing with {Path(tg.__file__).parent}")
    Path(sys.argv[2]).mkdir()
    os.chdir(sys.argv[2])
    _write("results.json", [json.dumps(globals()[f"write_{sys.argv[1]}"](), indent=1)])
