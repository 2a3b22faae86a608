"""The real texts and published figures that the tests of several metrics use."""

import functools
import json

from tests.helpers import corpus, data_file, need, numbered, pad, pad_references, records
from tests.made_up import for_transformers, train_tokenizer

WMT = ["de-en.Online-A", "de-en.JDExploreAcademy", "de-en.LT22", "en-zh.Online-B", "en-zh.DLUT"]
REALSUMM = ["ptr_generator_pointer_gen_cov", "semsim", "t5_11B", "two_stage_rl"]
QGEVAL = [
    "BART-base_finetune",
    "FlanT5-xl_fewshot",
    "GPT-3.5-turbo_zeroshot",
    "GPT-4-1106-preview_fewshot",
    "T5-large_finetune",
    "reference",
]
PREDS = ["the cat sat on the mat", "It is sunny today so many people have a", "the cat was found under the bed"]
REFS = ["the cat is on the mat", "It is sunny today so many people have a picnic", "the cat was under the bed"]


@functools.cache
def word_ids(name):
    rule = need("sacrebleu").BLEU(tokenize="zh" if "en-zh" in name else "13a").tokenizer
    return numbered(*corpus(name), lambda text: rule(text.rstrip()).split())


def encoded(tokenizer, preds, refs):
    return pad(tokenizer(preds).input_ids, -100), pad_references([tokenizer(row).input_ids for row in refs], -100)


def published_cases(system, metric):
    """Predictions, references and the published figure: against all references, and against each."""
    preds, refs = corpus(f"mt/wmt22.{system}.jsonl")
    figures = json.loads(data_file("mt/published.json").read_text())[f"wmt22.{system}.jsonl"]["published"]
    yield preds, refs, figures[f"{metric}-all"] / 100
    for slot, letter in enumerate("AB" if system.startswith("de") else "BA"):
        yield preds, [[row[slot]] for row in refs], figures[f"{metric}-{letter}"] / 100


def qgeval_misses(field, score):
    """The ids of the items whose published value, of four decimals, `score` does not give."""
    items = [item for system in QGEVAL for item in records(f"questions/qgeval-squad.{system}.jsonl")]
    ours = score([item["hypothesis"] for item in items], [item["references"] for item in items]).tolist()
    assert len(items) == 600
    return [
        item["id"] for item, value in zip(items, ours, strict=True) if abs(value - item["published"][field]) > 5.1e-5
    ]


def new_tokenizer():
    """A byte-level one, of which no cache knows yet."""
    return for_transformers(train_tokenizer("byte-level", REFS, 300))
