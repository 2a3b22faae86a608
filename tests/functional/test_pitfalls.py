"""Inputs on which other libraries have gone wrong, with the right answers."""

import socket

import pytest
import torch
from torchmetrics import MetricCollection

import tgmetrics_gpu as tg
from tests.cases import tiny_encoder
from tests.helpers import letters, need_wordnet, pad
from tgmetrics_gpu._registry import METRICS
from tgmetrics_gpu.functional import bert_score, bleu, chrf, cider, nist, perplexity, rouge


def rows(*texts):
    return [letters(text) for text in texts]


def near(value):
    return pytest.approx(value, abs=5e-5)


@pytest.mark.parametrize("order", [1, -1])
def test_the_shorter_reference_wins_a_length_tie(order):
    assert bleu(rows("a b c d e"), [rows("a b c d e f", "a b c d")[::order]]).item() == 1


def test_the_nearest_length_not_the_shortest():
    assert bleu(rows("a b c d e"), [rows("a", "a b c d e f")]).item() == near(0.8187)


def test_smoothing_is_not_skipped():
    assert bleu(rows("a b x c d"), rows("a b y c d"), smooth_method="add-k").item() == near(0.4472)


def test_a_short_row_does_not_harm_the_corpus():
    assert bleu(rows("a b c d e", "f g"), rows("a b c d e", "f g")).item() == 1


def test_a_short_row_alone():
    assert bleu(rows("a b", "a b c"), rows("a b", "a b c"), reduction="none").tolist() == [1, 1]


def test_no_mean_of_batches():
    metric = tg.BLEUScore()
    metric(rows("a b c d e f g h"), rows("a b c d e f g h"))
    metric(rows("w x y z"), rows("a b c d"))
    assert metric.compute().item() == pytest.approx(0.735, abs=5e-4)


def test_repeats_count():
    assert rouge(rows("a a a a b"), rows("a b"))["rouge1_fmeasure"].item() == near(0.5714)


def test_sentence_order_matters_to_rouge_l():
    assert rouge(rows("a b c d"), rows("c d a b"))["rougeL_fmeasure"].item() == 0.5


@pytest.mark.parametrize("nothing", [[[]], torch.zeros(1, 0, dtype=torch.int64), torch.zeros(1, 3, dtype=torch.int64)])
@pytest.mark.parametrize("reduction", ["corpus", "none"])
def test_empty_output(nothing, reduction):
    batch, options = (nothing, rows("a b")), {"pad_id": 0, "reduction": reduction}
    table = tg.NgramTable.fit(rows("a b", "c"))
    scores = [
        bleu(*batch, **options),
        cider(*batch, table=table, **options),
        *rouge(*batch, **options).values(),
    ]
    assert [score.item() for score in scores] == [0] * 11


def test_a_blank_reference_slot():
    target = [rows("a b c d"), rows("e f g h i j k l m n", "")]
    assert bleu(rows("a b c d", "e f g h"), target).item() == near(0.4724)


def test_transposed_references():
    with pytest.raises(ValueError, match="`preds` has 2 rows, but `target` has 1.*transposed"):
        bleu(rows("a b", "c d"), [rows("a b", "c d")])


@pytest.mark.parametrize("filler", [0, -100])
def test_padding_is_not_counted(filler):
    preds, target = torch.tensor([[1, 2, 3, 4] + [filler] * 12]), torch.tensor([[5, 6, 7, 8] + [filler] * 12])
    assert bleu(preds, target, pad_id=0).item() == 0
    assert not any(rouge(preds, target, pad_id=0).values())


@pytest.mark.parametrize("option", [{"prompt_length": 6}, {"pred_mask": torch.arange(10)[None] >= 6}])
def test_the_prompt_is_not_counted(option):
    assert bleu(pad(rows("u v w x y z a b c d")), pad(rows("a b c d")), pad_id=0, **option).item() == 1


def test_repeated_references_do_not_skew_the_table():
    preds, target = rows("a b c x", "a d e", "f b"), rows("a b c d", "a d e f", "g b")
    five = [pred for pred in preds for _ in range(5)]
    assert cider(five, target, num_return_sequences=5).equal(cider(preds, target))
    assert not cider(five, [ref for ref in target for _ in range(5)]).equal(cider(preds, target))


def test_a_table_from_one_row():
    with pytest.warns(tg.ScoreWarning, match="NgramTable"):
        assert cider(rows("a b c d"), rows("a b c d")).item() == 0


def test_a_cast_of_the_parent_module():
    parent = torch.nn.ModuleDict({"bleu": tg.BLEUScore()}).to(torch.bfloat16)
    for _ in range(400):
        parent["bleu"].update(rows("a b c d x"), rows("a b c d e"))
    assert parent["bleu"].compute().item() == near(0.6687)


def test_a_collection_keeps_two_settings_apart():
    # The first batch has no x, so it leaves both metrics with the same sums.
    both = MetricCollection({"all": tg.BLEUScore(), "no_x": tg.BLEUScore(ignore_ids=letters("x"))})
    both.update(rows("a b c d"), rows("a b c d"))
    both.update(rows("e x f g h"), rows("e f g h"))
    assert both.compute()["all"] < both.compute()["no_x"] == 1


def test_a_collection_keeps_cased_and_lowercased_apart():
    both = MetricCollection({"cased": tg.BLEUScore(), "lower": tg.BLEUScore(lowercase=True)})
    both.update(["a b c d"], ["a b c d"])
    both.update(["E F G H"], ["e f g h"])
    assert both.compute()["cased"] < both.compute()["lower"] == 1


def test_a_script_is_not_dropped_in_silence():
    greek = ["\u03ba\u03b1\u03bb\u03ae \u03bc\u03ad\u03c1\u03b1"]
    assert rouge(greek, greek, tokenize="unicode")["rouge2_fmeasure"].item() == 1
    assert rouge(greek, greek)["rouge2_fmeasure"].item() == 1


def test_half_precision_logits():
    logits, labels = torch.zeros(4, 8192, 8, dtype=torch.float16), torch.zeros(4, 8192, dtype=torch.int64)
    assert perplexity(logits, labels, shift=False).item() == near(8)


def test_token_and_row_means():
    logits = torch.tensor([[[1 / 8, 7 / 8]] * 3, [[1 / 2, 1 / 2]] * 3]).log()
    labels = torch.tensor([[0, -100, -100], [0, 1, 0]])
    assert perplexity(logits, labels, shift=False).item() == near(2**1.5)
    assert perplexity(logits, labels, shift=False, reduction="none").tolist() == near([8, 2])


def test_left_padding():
    logits, labels = torch.randn(1, 7, 9, generator=torch.Generator().manual_seed(0)), torch.arange(7)[None]
    logits[:, 4:], wanted = torch.nan, perplexity(logits[:, :4], labels[:, :4], shift=True)
    for steps in (0, 3):
        padded = [part.roll(steps, 1) for part in (logits, labels, labels < 4)]
        assert perplexity(*padded[:2], attention_mask=padded[2], shift=True).equal(wanted)


def test_length_sorting_does_not_mispair_rows():
    preds = ["the cats ran away , running home .", "who", "the cat ran"]
    target = ["cat", "who ran home ( away ) the cats .", "the cats ran home"]
    together = bert_score(preds, target, reduction="none", **tiny_encoder())
    for at in range(3):
        alone = bert_score([preds[at]], [target[at]], **tiny_encoder())
        assert [value[at].item() for value in together.values()] == near([value.item() for value in alone.values()])


def test_nist_of_a_short_row_alone():
    # Each word has the information log2(3), and longer n-grams have none.
    assert nist(rows("a b c"), rows("a b c")).item() == near(1.58496)
    assert nist(rows("a b"), rows("a b")).item() == 1


def test_a_matchless_row_is_not_forgotten():
    assert chrf(["abcdef", "zz"], ["abcdef", "ghijklmnop"]).item() == pytest.approx(0.344, abs=5e-4)


def test_sentence_order_does_not_matter_to_lsum():
    scores = rouge(["a b\nc d"], ["c d\na b"], rouge_keys=["rougeL", "rougeLsum"])
    assert (scores["rougeLsum_fmeasure"].item(), scores["rougeL_fmeasure"].item()) == (1, 0.5)


def test_no_overlap_metric_touches_the_network(monkeypatch):
    need_wordnet()
    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    texts = ["Who ran home\nearly today", "What is it"]
    for name in set(METRICS) - {"bert_score", "rouge", "q_score", "wer", "cer", "ter", "squad", "repetition"}:
        assert getattr(tg.functional, name)(texts, texts) > 0.9
    assert tg.functional.wer(texts, texts) == tg.functional.cer(texts, texts) == tg.functional.repetition(texts) == 0
    assert tg.functional.ter(texts, texts, normalized=True) == 0
    assert tg.functional.squad(texts, texts)["f1"] == 1
    assert rouge(texts, texts, rouge_keys="rougeLsum", use_stemmer=True)["rougeLsum_recall"] == 1
    assert tg.functional.q_score(texts, texts, base="meteor")["answerability"] == 1


def test_sampler_repeats():
    metric = tg.ROUGEScore(output="rouge1_fmeasure")
    metric.update(rows("a", "b", "c", "a"), rows("a", "x", "x", "a"), sample_ids=[0, 1, 2, 0])
    assert metric.compute().item() == near(0.3333)
