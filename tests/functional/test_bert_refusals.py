"""BERTScore refuses text that its encoder cannot read, and ids of another vocabulary."""

import functools

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import corpus, need, pretrained_tokenizer
from tgmetrics_gpu.functional import bert_score
from tgmetrics_gpu.functional._bert_score.encoders import defaults

BERT, ROBERTA, T5 = "distilbert/distilbert-base-uncased", "FacebookAI/roberta-base", "google-t5/t5-small"
GPT2 = "openai-community/gpt2"
THAI = ["วันนี้อากาศดีมาก", "กรุณาเปิดหน้าต่าง"]


@functools.cache
def encoder(name):
    """A real tokenizer with a tiny model of random weights."""
    transformers, tokenizer = need("transformers"), pretrained_tokenizer(name)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **sizes))
    return {"model": model, "model_tokenizer": tokenizer, "num_layers": 0}


def references(pair):
    system = "Online-A" if pair == "de-en" else "Online-B"
    return [row[0] for row in corpus(f"mt/wmt22.{pair}.{system}.jsonl")[1][:40]]


def f1(preds, target, **options):
    return bert_score(preds, target, output="bertscore_f1", **options).item()


@pytest.mark.parametrize(("name", "pair"), [(BERT, "en-zh"), (BERT, "en-ja"), (BERT, None), (T5, "en-zh"), (T5, None)])
def test_text_that_becomes_the_unknown_token_is_refused(name, pair):
    texts, metric = references(pair) if pair else THAI, tg.BERTScore(**encoder(name))
    metric.update(texts, texts)
    with pytest.raises(tg.ScoreError, match="the encoder cannot read.*`lang`"):
        metric.compute()


def test_the_encoders_own_ids_of_such_text_are_refused():
    ids = pretrained_tokenizer(BERT)(references("en-zh")).input_ids
    with pytest.raises(tg.ScoreError, match="the encoder cannot read"):
        f1(ids, ids, **encoder(BERT))


def test_a_few_unknown_tokens_or_rows_are_scored():
    for texts in (["Great 👍"], ["He wrote 猫 on the wall"], references("en-cs"), references("de-en") + THAI):
        assert f1(texts, texts, **encoder(BERT)) == pytest.approx(1)
    assert f1(THAI, ["a cat", "a dog"], **encoder(BERT)) < 1


def test_english_is_assumed_only_for_latin_letters(monkeypatch, tmp_path):
    model, tokenizer, _ = encoder(ROBERTA).values()
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    monkeypatch.setitem(defaults.MODELS, "en", str(tmp_path))
    russian = references("en-ru")[:5]
    for texts in (russian, references("en-zh")[:5], THAI, tokenizer(russian).input_ids):
        with pytest.raises(tg.ScoreError, match="mostly not in Latin letters.*`lang`"):
            f1(texts, texts, num_layers=0)
    for texts in (references("en-cs"), ["Tiếng Việt rất đẹp"], ["12 + 7"], ["Tokyo is written 東京"]):
        assert f1(texts, texts, num_layers=0) == pytest.approx(1)
    for named in ({"lang": "en"}, {"model_name_or_path": tmp_path}):
        assert f1(russian, russian, num_layers=0, **named) == pytest.approx(1)


@pytest.mark.parametrize(("name", "source"), [(BERT, T5), (BERT, GPT2), (ROBERTA, T5), (ROBERTA, BERT), (T5, BERT)])
def test_ids_of_another_vocabulary_are_refused(name, source):
    texts, tokenizer = references("de-en"), pretrained_tokenizer(source)
    ids = tokenizer(texts).input_ids
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), True, tokenizer.pad_token_id or -100)
    for batch in ((ids, texts), (texts, ids), (padded.clamp(min=0), texts)):
        with pytest.raises(tg.ScoreError, match="`tokenizer`"):
            f1(*batch, **encoder(name))


@pytest.mark.parametrize("name", [BERT, ROBERTA, T5])
def test_the_encoders_own_ids_are_scored(name):
    texts, tokenizer = references("de-en"), pretrained_tokenizer(name)
    for specials in (True, False):
        for padding in (True, False):
            ids = tokenizer(texts, add_special_tokens=specials, padding=padding).input_ids
            assert f1(ids, ids, **encoder(name)) == pytest.approx(1)
    untrained = torch.randint(len(tokenizer), (40, 30), generator=torch.Generator().manual_seed(0))
    assert f1(untrained, texts, **encoder(name)) < 1
