"""All five directions of WMT22 in one batch of GPT-2's ids, some behind a thought, with default settings."""

import functools
import random
from types import SimpleNamespace

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tests.helpers import corpus, need, pad, pad_references, pretrained_tokenizer
from tests.text.default_words import DEFAULTS, script, words

SYSTEMS = ["de-en.Online-A", "en-cs.Online-B", "en-ru.Online-B", "en-ja.Online-B", "en-zh.Online-B"]


@functools.cache
def mixed_rows(each):
    """The answers, their references, and both as ids. A thought is another row's text, mostly in another script."""
    rng, tokenizer = random.Random(0), pretrained_tokenizer("openai-community/gpt2")
    files = (list(zip(*corpus(f"mt/wmt22.{name}.jsonl"), strict=True)) for name in SYSTEMS)
    rows = [row for file in files for row in rng.sample(file, each)]
    preds, refs = zip(*rng.sample(rows, len(rows)), strict=True)

    def encode(text, has_thought):
        thought = f"<think>\n{rng.choice(preds)}\n</think>\n\n" if has_thought else ""
        return [*tokenizer.encode(thought + text), tokenizer.eos_token_id]

    pred_ids = pad([encode(text, at % 3 == 0) for at, text in enumerate(preds)], tokenizer.eos_token_id)
    ref_ids = pad_references([[encode(text, at % 4 == 0) for text in row] for at, row in enumerate(refs)], -100)
    assert {script(row) for row in refs} == {0, 1, 2, 3}
    return preds, refs, pred_ids, ref_ids


def by_sacrebleu(preds, refs):
    """The corpus score, from the sums of each row's counts under its own rule, and the rows' scores."""
    bleu = need("sacrebleu").BLEU
    tools = [bleu(tokenize=rule, effective_order=True) for rule in DEFAULTS[tg.BLEUScore]]
    rows = [tools[script(row)].sentence_score(pred, row) for pred, row in zip(preds, refs, strict=True)]
    names = "counts", "totals", "sys_len", "ref_len"
    sums = (torch.tensor([getattr(row, name) for row in rows], device="cpu").sum(0).tolist() for name in names)
    return bleu.compute_bleu(*sums, smooth_method="exp").score / 100, [row.score / 100 for row in rows]


def by_rouge_score(preds, refs):
    """It splits English by itself, and is given the words of other scripts."""
    any_script = SimpleNamespace(tokenize=functools.partial(words, "unicode"))
    rows = [
        peers.rouge_score([pred], [row], tokenizer=any_script if script(row) else None)
        for pred, row in zip(preds, refs, strict=True)
    ]
    by_key = {key: [row[key][0] for row in rows] for key in rows[0]}
    return {key: sum(values) / len(values) for key, values in by_key.items()}, by_key


def assert_equal(found, wanted):
    for key, values in wanted.items() if isinstance(wanted, dict) else [(None, wanted)]:
        assert (found if key is None else found[key]).tolist() == pytest.approx(values, abs=1e-6), key


def check_mixed_directions(backend, device, each):
    preds, refs, *ids = mixed_rows(each)
    ids, tokenizer = [side.to(device) for side in ids], pretrained_tokenizer("openai-community/gpt2")
    for make, tool in ((tg.BLEUScore, by_sacrebleu), (tg.ROUGEScore, by_rouge_score)):
        whole, by_row = tool(preds, refs)
        updated, called, stepped = (make(tokenizer=tokenizer, backend=backend).to(device) for _ in range(3))
        updated.update(*ids)
        assert_equal(called(*ids), whole)
        assert_equal(stepped(*ids, reduction="none"), by_row)
        for metric in (updated, called, stepped):
            assert_equal(metric.compute(), whole)


def test_bleu_and_rouge_are_the_reference_tools_under_each_rows_rule(engine):
    check_mixed_directions(*engine, each=60)
