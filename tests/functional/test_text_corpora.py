"""Real text, as strings and as subword ids, against published figures and the reference tools."""

import functools
from statistics import fmean

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tests.functional.corpora import REALSUMM, WMT, encoded, published_cases, qgeval_misses
from tests.helpers import (
    corpus,
    need,
    numbered,
    pad,
    pretrained_model,
    pretrained_tokenizer,
)
from tests.made_up import for_transformers, train_tokenizer
from tests.peers import rouge_score
from tgmetrics_gpu.functional import bleu, cider, rouge

pytestmark = pytest.mark.filterwarnings("ignore:.*unknown token:tgmetrics_gpu.ScoreWarning")


def decoder(tokenizer):
    def decode(ids):
        rows = [[id for id in row if id >= 0] for row in ids.tolist()]
        return tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    return decode


@pytest.mark.parametrize("system", WMT)
def test_published_bleu_from_strings_and_gpt2_ids(system):
    gpt2, rule = pretrained_tokenizer("openai-community/gpt2"), "zh" if "en-zh" in system else "13a"
    for preds, refs, published in published_cases(system, "bleu"):
        assert bleu(preds, refs, tokenize=rule).item() == pytest.approx(published, abs=1e-6)
        assert bleu(*encoded(gpt2, preds, refs), tokenizer=gpt2, tokenize=rule).item() == pytest.approx(
            published, abs=1e-6
        )


@pytest.mark.parametrize(
    "name", ["google-t5/t5-small", "FacebookAI/xlm-roberta-base", "google-bert/bert-base-uncased", "byte-fallback"]
)
def test_other_families_equal_the_tools_on_the_decoded_text(name):
    english, chinese = corpus("mt/wmt22.de-en.LT22.jsonl"), corpus("mt/wmt22.en-zh.DLUT.jsonl")
    tokenizer = pretrained_tokenizer(name) if "/" in name else for_transformers(train_tokenizer(name, english[0], 3000))
    decode, sacrebleu = decoder(tokenizer), need("sacrebleu")
    for rule, (preds, refs) in [("zh", chinese), ("intl", english), ("13a", english)]:
        ids = encoded(tokenizer, preds[:300], refs[:300])
        if rule == "zh" and ("t5" in name or "uncased" in name):  # They lack most Chinese characters.
            with pytest.raises(tg.ScoreError, match="unknown token"):
                bleu(*ids, tokenizer=tokenizer, tokenize=rule)
            continue
        # A reference of unknown tokens alone is absent here, and to sacrebleu a text of length 0.
        whole = [all(text.strip() for text in decode(row)) for row in ids[1]]
        ids = [side[torch.tensor(whole)] for side in ids]
        preds, refs = decode(ids[0]), [decode(row) for row in ids[1]]
        wanted = sacrebleu.BLEU(tokenize=rule, force=True).corpus_score(preds, peers.transposed(refs)).score / 100
        assert bleu(*ids, tokenizer=tokenizer, tokenize=rule).item() == pytest.approx(wanted, abs=1e-6)

    ours = rouge(*ids, tokenizer=tokenizer, use_stemmer=True, reduction="none")
    for key, wanted in rouge_score(preds, refs, use_stemmer=True).items():
        assert ours[key].tolist() == pytest.approx(wanted, abs=1e-6)
    wanted = fmean(peers.cider(*numbered(preds, refs, lambda text: text.lower().split())))
    assert cider(*ids, tokenizer=tokenizer, tokenize="none").item() == pytest.approx(wanted, abs=1e-5)


def test_published_e2e_figures():
    batch = corpus("data2text/e2e.tgen.jsonl")
    assert bleu(*batch, lowercase=True).item() == pytest.approx(0.659272, abs=1e-6)
    assert cider(*batch).item() == pytest.approx(2.2338, abs=0.005)
    coco = rouge(*batch, tokenize="ptb", accumulate="coco", beta=1.2, output="rougeL_fmeasure")
    assert coco.item() == pytest.approx(0.6850, abs=0.002)


@pytest.mark.parametrize("use_stemmer", [False, True])
@pytest.mark.parametrize("name", [*(f"realsumm.abs-{system}" for system in REALSUMM), "squality.bart"])
def test_rouge_equals_rouge_score(name, use_stemmer):
    batch = corpus(f"summarization/{name}.jsonl")
    ours = rouge(*batch, use_stemmer=use_stemmer, reduction="none")
    for key, wanted in rouge_score(*batch, use_stemmer=use_stemmer).items():
        assert ours[key].tolist() == pytest.approx(wanted, abs=1e-6)


def test_qgevals_published_rouge_l():
    score = functools.partial(rouge, use_stemmer=True, output="rougeL_fmeasure", reduction="none")
    assert qgeval_misses("ROUGE-L", score) == ["572882242ca10214002da423"]


SOURCES = ["The house is wonderful.", "My dog likes to run in the park, and so do I.", "It costs 1,000.50 dollars."]


def sacrebleu_of(preds, refs):
    return need("sacrebleu").corpus_bleu(preds, [refs]).score / 100


def test_t5_generate():
    tokenizer, model = (
        pretrained_tokenizer("google-t5/t5-small"),
        pretrained_model("AutoModelForSeq2SeqLM", "google-t5/t5-small"),
    )
    refs = ["Das Haus ist wunderbar.", "Mein Hund l\u00e4uft gern im Park, und ich auch.", "Es kostet 1.000,50 Dollar."]
    inputs = tokenizer([f"translate English to German: {text}" for text in SOURCES], padding=True, return_tensors="pt")
    output = model.generate(**inputs, num_beams=3, num_return_sequences=3, max_new_tokens=14)
    labels = pad(tokenizer(refs).input_ids, -100)
    wanted = sacrebleu_of(decoder(tokenizer)(output), [ref for ref in refs for _ in range(3)])
    assert 0.2 < wanted < 1
    assert tg.BLEUScore(tokenizer=tokenizer)(output, labels, num_return_sequences=3).item() == pytest.approx(
        wanted, abs=1e-6
    )


@pytest.mark.parametrize("search", [{"num_beams": 2}, {"do_sample": True}])
def test_left_padded_distilgpt2_generate(search):
    model = pretrained_model("AutoModelForCausalLM", "distilbert/distilgpt2")
    tokenizer = need("transformers").AutoTokenizer.from_pretrained("distilbert/distilgpt2", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    inputs = tokenizer(
        ["The United States of", "Thank you for reading. Please", "One, two,"], padding=True, return_tensors="pt"
    )
    refs = ["America is the only country in the world.", "share this article with your friends.", "three, four, five."]
    torch.manual_seed(0)
    # The bias makes rows end at different steps.
    output = model.generate(
        **inputs, **search, num_return_sequences=2, max_new_tokens=12, sequence_bias=[[[50256], 4.0]]
    )
    width = inputs.input_ids.shape[1]
    wanted = sacrebleu_of(decoder(tokenizer)(output[:, width:]), [ref for ref in refs for _ in range(2)])
    assert wanted > 0
    for option in ({"prompt_length": width}, {"pred_mask": (torch.arange(output.shape[1]) >= width).expand_as(output)}):
        ours = bleu(output, refs, tokenizer=tokenizer, num_return_sequences=2, **option)
        assert ours.item() == pytest.approx(wanted, abs=1e-6)
