"""A tokenizer's ids, by the kernels that read no size back."""

import random

import pytest
import torch
from torch.overrides import TorchFunctionMode

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS
from tests.helpers import corpus, need, need_wordnet, pad, pad_references, plain, pretrained_tokenizer
from tests.made_up import FAMILIES
from tests.ops.rowwise.checks import check_every_option
from tests.text import word_properties
from tests.text.word_properties import small_tokenizer
from tgmetrics_gpu.ops.runtime import transfers
from tgmetrics_gpu.ops.words import from_ids

ROWS = 4


@pytest.fixture(scope="module")
def wmt22():
    """Real predictions with two references each, as strings and as GPT-2's ids."""
    tokenizer = pretrained_tokenizer("openai-community/gpt2")
    preds, refs = (random.Random(0).sample(side, ROWS) for side in corpus("mt/wmt22.de-en.Online-A.jsonl"))

    def encode(text):
        return [*tokenizer.encode(text), tokenizer.eos_token_id]

    ids = (
        pad(list(map(encode, preds)), tokenizer.eos_token_id),
        pad_references([list(map(encode, row)) for row in refs], -100),
    )
    return preds, refs, ids, {"tokenizer": tokenizer, "backend": "triton"}


def check_three_calls(make, ids, by_row, monkeypatch, whole):
    def check(result, wanted):
        found = torch.stack(list(result.values())) if isinstance(result, dict) else result
        torch.testing.assert_close(found.double(), torch.as_tensor(wanted, dtype=torch.float64), rtol=0, atol=1e-6)

    updated, called, stepped = make(), make(), make()
    monkeypatch.delattr(transfers, "read_back")  # These calls must not wait.
    updated.update(*ids)
    check(called(*ids), whole)
    check(stepped(*ids, reduction="none"), by_row)
    for metric in (updated, called, stepped):
        check(metric.compute(), whole)


def test_bleu_of_wmt22_is_sacrebleus(engine, wmt22, monkeypatch):
    (preds, refs, ids, options), sacrebleu = wmt22, need("sacrebleu")
    by_row = [sacrebleu.sentence_bleu(pred, row).score / 100 for pred, row in zip(preds, refs, strict=True)]
    whole = sacrebleu.corpus_bleu(preds, list(zip(*refs, strict=True))).score / 100
    check_three_calls(lambda: tg.BLEUScore(**options), ids, by_row, monkeypatch, whole)


def test_rouge_of_wmt22_is_rouge_scores(engine, wmt22, monkeypatch):
    (preds, refs, ids, options), keys = wmt22, ["rouge1", "rouge2", "rougeL"]
    scorer = need("rouge_score.rouge_scorer").RougeScorer(keys)
    rows = [scorer.score_multi(row, pred) for pred, row in zip(preds, refs, strict=True)]
    wanted = torch.tensor([[part for key in keys for part in row[key]] for row in rows], dtype=torch.float64).T
    check_three_calls(lambda: tg.ROUGEScore(**options), ids, wanted, monkeypatch, wanted.mean(1))


@pytest.mark.parametrize("family", FAMILIES)
def test_words_of_random_ids_equal_those_of_decode(engine, family):
    word_properties.check_words_with_loose_widths(engine, small_tokenizer(family), 6, 12)


def test_byte_runs_across_the_edge_of_a_block(engine):
    word_properties.check_byte_runs(engine)


def test_a_row_of_far_more_words_than_tokens(engine):
    word_properties.check_degenerate_rows(engine, 6)


def test_no_option_is_passed_over(engine):
    check_every_option(engine, 16, small_tokenizer("byte-level"))


class _Reads(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.tolist, torch.Tensor.item, torch.Tensor.__int__, torch.Tensor.__bool__):
            self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("reduction", ["corpus", "none"])
def test_a_function_reads_back_once(engine, reduction):
    """With two rows, since the formula for one row of CPU tensors runs in plain Python."""
    tokenizer = small_tokenizer("metaspace")
    ids, options = pad([tokenizer.encode("do not")] * 2), {"tokenizer": tokenizer, "backend": "triton"}
    tg.BLEUScore(**options)
    with _Reads() as reads:
        tg.functional.bleu(ids, ids, reduction=reduction, **options)
    assert reads.names == ["tolist"]


ON_WORDS = {
    "chrF++": (tg.CHRFScore, {"n_char_order": 2, "n_word_order": 1}),
    "Lsum": (tg.ROUGEScore, {"rouge_keys": "rougeLsum", "sentence_split": "punctuation", "sentence_sep_ids": 7}),
    "stems": (tg.ROUGEScore, {"rouge_keys": ("rouge1", "rougeLsum"), "use_stemmer": True, "keep_eos": True}),
    "METEOR": (tg.METEORScore, {"keep_eos": True, "beta": 1.5}),
    "Q-BLEU": (tg.QScore, {"base": "bleu1", "token_classes": {"home": "entity"}}),
}


@pytest.mark.parametrize("name", ON_WORDS)
def test_other_metrics_on_shared_references_have_the_twins_sums(engine, monkeypatch, name):
    need_wordnet()
    tokenizer, (make, own) = SUBWORDS["tokenizer"], ON_WORDS[name]
    preds = ["Who ran (away)? The cats.\nhome.", '"running", cat', "", "home. Who? "]
    refs = [["The cat.\nWho isn't running away?", "run"], ["home. ran, (home"]]
    preds = pad([[*tokenizer.encode(text).ids, 7, 280, 2] if text else [] for text in preds])
    refs = pad_references([[[*tokenizer.encode(text).ids, 2] for text in row] for row in refs], -100)
    ours, twin = (make(backend=backend, **SUBWORDS, **own) for backend in ("triton", "torch"))
    batch = {"num_return_sequences": 2, "sample_mask": torch.tensor([1, 1, 1, 0])}
    wanted = plain(twin(preds, refs, **batch))
    monkeypatch.delattr(from_ids, "_read_sizes")  # No size is read back.
    assert plain(ours(preds, refs, **batch)) == wanted
    assert ours._state.sums.equal(twin._state.sums)
