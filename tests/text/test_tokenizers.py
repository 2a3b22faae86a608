"""Subword ids score as their decoded text does."""

import gc
import pickle
import weakref
from unittest import mock

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need, pad, plain, pretrained_tokenizer
from tests.made_up import FAMILIES, for_transformers, train_tokenizer
from tests.text import word_properties
from tests.text.word_properties import small_tokenizer
from tgmetrics_gpu.functional import bleu, cider, rouge
from tgmetrics_gpu.text import vocabulary
from tgmetrics_gpu.text.tokenizers import Tokenizer

TEXTS = ["The cat sat on the mat.", "It isn't 1,000 miles away!", "A dog barked at the postman twice"]
OTHERS = ["The cat is on the mat.", "It is 1,000 miles away.", "A dog barked twice"]
REAL = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-cased",
]


def new_tokenizer():
    return for_transformers(train_tokenizer("byte-level", TEXTS, 300))


def encode(tokenizer, texts, end=(2,)):
    return pad([[*ids, *end] for ids in tokenizer(texts).input_ids])


@pytest.mark.parametrize("family", FAMILIES)
def test_random_ids_equal_decode(engine, family):
    for count, longest in ((600, 6), (10, 600)):
        word_properties.check_decode(engine, small_tokenizer(family), count, longest)


@pytest.mark.parametrize("name", REAL)
def test_random_ids_of_real_tokenizers_equal_decode(name):
    for backend in ("auto", "torch"):
        word_properties.check_decode(mock.Mock(backend=backend, device="cpu"), pretrained_tokenizer(name), 500, 12)


def test_update_does_not_decode_and_the_table_is_built_once():
    tokenizer = new_tokenizer()
    metric = tg.BLEUScore(tokenizer=tokenizer)
    with mock.patch.object(tokenizer, "decode", side_effect=AssertionError):
        assert metric.clone()(encode(tokenizer, TEXTS), OTHERS).equal(bleu(TEXTS, OTHERS))
        assert bleu(TEXTS, encode(tokenizer, OTHERS), tokenizer=tokenizer).equal(bleu(TEXTS, OTHERS))


def test_the_cache_of_tables_is_bounded():
    for _ in range(10):
        tg.BLEUScore(tokenizer=train_tokenizer("metaspace", TEXTS, 40))
    assert len(vocabulary._recent) == 8


def test_tokens_added_later_are_seen():
    tokenizer = new_tokenizer()
    metric = tg.BLEUScore(tokenizer=tokenizer, n_gram=1)
    tokenizer.add_tokens(["<mouse>"])
    assert metric(encode(tokenizer, ["a <mouse>"]), ["a <mouse>"]).item() == 1


def test_words_without_a_wait(engine):
    for family in FAMILIES:
        word_properties.check_words_with_loose_widths(engine, small_tokenizer(family), 300, 20)
    word_properties.check_byte_runs(engine)
    word_properties.check_degenerate_rows(engine, 128)


def with_many_added_tokens():
    tokenizer = new_tokenizer()
    tokenizer.add_tokens([f"<extra {number}>" for number in range(640)])
    return tokenizer, tg.ROUGEScore(tokenizer=tokenizer, output="rouge1_precision"), encode(tokenizer, ["a <extra 7>"])


@pytest.mark.parametrize("captured", [False, True])
def test_a_table_outlives_the_cache_only_if_a_cuda_graph_reads_it(monkeypatch, captured):
    tokenizer = train_tokenizer("byte-level", ["a cat"], 280)
    metric, ids = tg.BLEUScore(tokenizer=tokenizer), torch.tensor([[70, 71]])
    table = weakref.ref(vocabulary.vocabulary_of(tokenizer).table(ids.device).data)
    monkeypatch.setattr(vocabulary, "capturing", lambda device: captured)
    metric.update(ids, ids)
    vocabulary._recent.clear()
    gc.collect()
    assert (table() is not None) == captured


def test_a_batch_does_not_pay_for_every_added_token():
    _, metric, ids = with_many_added_tokens()
    with mock.patch.object(Tokenizer, "fingerprint", autospec=True, side_effect=Tokenizer.fingerprint) as whole:
        for _ in range(82):
            metric.update(ids, ["a"])
    assert whole.call_count == 2  # 644 tokens, at 16 a batch.


@pytest.mark.parametrize("role", ["mask_token", "additional_special_tokens"])
def test_among_many_added_tokens_a_change_is_still_seen_at_once(role):
    tokenizer, metric, ids = with_many_added_tokens()
    assert metric(ids, ["a"]).item() == pytest.approx(1 / 3)
    tokenizer.add_special_tokens({role: "<extra 7>" if role == "mask_token" else ["<extra 7>"]})
    assert metric(ids, ["a"]).item() == 1
    tokenizer.add_tokens(["<mouse>"])
    assert metric(encode(tokenizer, ["a <mouse>"]), ["a"]).item() == 0.5


def test_a_change_that_shows_only_in_the_added_tokens_is_warned_of():
    tokenizer, metric, ids = with_many_added_tokens()
    tokenizer.add_tokens(["<extra 7>"], special_tokens=True)
    metric.update(ids, ["a"])
    with pytest.warns(tg.ScoreWarning, match="made special, and up to . batches may have been scored"):
        metric.compute()
    assert metric(ids, ["a"]).item() == 1


def test_options_override_the_tokenizers():
    tokenizer = new_tokenizer()
    a, b, stop = (tokenizer.encode(text) for text in ("a", " b", "!"))
    ids, options = [[*a, 2, *b, *stop, *a]], {"tokenizer": tokenizer, "n_gram": 1}
    with pytest.warns(tg.ScoreWarning, match="after the EOS"):
        assert bleu(ids, ["a"], **options).item() == bleu(ids, ["a b"], eos_id=stop, **options).item() == 1
    assert bleu(ids, ["a b!a"], eos_id=None, **options).item() == 1
    assert bleu(ids, ["a ba"], eos_id=None, ignore_ids=stop, **options).item() == 1


def test_keep_eos_makes_the_eos_a_word(engine):
    tokenizer = new_tokenizer()
    options = {"tokenizer": tokenizer, "keep_eos": True, "backend": engine.backend, "reduction": "none"}
    ids = pad([[*tokenizer.encode("a b c"), *end] for end in ([2, 2], [])], 0, engine.device)
    for target in (["a b c", "a b c"], ids[[0, 0]]):
        assert rouge(ids, target, **options)["rouge1_recall"].tolist() == [1, 0.75]


def test_unknown_tokens_in_references_are_warned_of_and_refused_in_most_rows():
    tokenizer = for_transformers(train_tokenizer("wordpiece", TEXTS, 80))
    known, unknown = encode(tokenizer, ["The cat"] * 2), encode(tokenizer, ["The cat", "The \u732b cat"])
    assert bleu(unknown, known, tokenizer=tokenizer, n_gram=1).item() == 1
    with pytest.warns(tg.ScoreWarning, match="1 row of `target` had the tokenizer's unknown token"):
        bleu(known, unknown, tokenizer=tokenizer)
    with pytest.raises(tg.ScoreError, match="2 rows of `target` had .* an id past its vocabulary"):
        bleu(known, encode(tokenizer, ["The cat"] * 2, [5000]), tokenizer=tokenizer)


def _own_decode():
    class Shouting(need("transformers").PreTrainedTokenizerFast):
        def decode(self, *args, **kwargs):
            return super().decode(*args, **kwargs).replace("cat sat", "CAT")

    return Shouting(tokenizer_object=new_tokenizer().backend_tokenizer)


def _joins_tokens():
    tokenizer, decoders = new_tokenizer(), need("tokenizers").decoders
    tokenizer.backend_tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Replace("t s", "ts")])
    return tokenizer


def _patched():
    tokenizer = new_tokenizer()
    plain_decode = tokenizer.decode
    tokenizer.decode = lambda *args, **kwargs: plain_decode(*args, **kwargs).replace("a", "o")
    return tokenizer


@pytest.mark.parametrize("make", [_own_decode, _joins_tokens, _patched, lambda: need("transformers").ByT5Tokenizer()])
def test_what_a_table_cannot_express_is_decoded_on_the_host(make):
    tokenizer = make()
    ids = pad(tokenizer(TEXTS).input_ids, -100)
    decoded = [tokenizer.decode(row, skip_special_tokens=True) for row in tokenizer(TEXTS).input_ids]
    with pytest.warns(tg.BackendWarning, match="decoded on the host") as caught:
        scores = [bleu(ids, OTHERS, tokenizer=tokenizer) for _ in range(2)]
    assert len(caught) == 1
    assert scores[0].equal(bleu(decoded, OTHERS))


def test_memory_follows_the_real_bytes():
    tokenizer = new_tokenizer()
    tokenizer.add_tokens(["=" * 5000])
    reader = tg.BLEUScore(tokenizer=tokenizer).scorer.reader
    batch = reader.read(encode(tokenizer, TEXTS, [0] * 500), OTHERS, {}, torch.device("cpu"))
    assert len(batch.pairs.preds.tokens) == sum(map(len, TEXTS)) + 3


def test_one_table_serves_strings_and_any_tokenizer(tmp_path):
    first, second = new_tokenizer(), small_tokenizer("byte-fallback")
    tg.NgramTable.fit(encode(first, OTHERS), tokenizer=first).save(tmp_path / "table")
    table = tg.NgramTable.load(tmp_path / "table")
    assert table.digest == tg.NgramTable.fit(OTHERS).digest
    metric = pickle.loads(pickle.dumps(tg.CIDErScore(table=table, tokenizer=second)))
    assert plain(metric(encode(second, TEXTS), OTHERS)) == plain(cider(TEXTS, OTHERS)) > 0
