"""The default word rule follows the script of each row's references."""

import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tests.helpers import corpus, need, need_wordnet, plain
from tests.text.default_words import DEFAULTS, check_default_words, script, words
from tests.text.scripts import SEGMENTED, SPACED
from tgmetrics_gpu import functional
from tgmetrics_gpu.functional import bleu, cider, pairwise, rouge, self_bleu, wer

TEXTS = {name: text.replace(" ", "") for name, text in SEGMENTED.items()}
CHINESE, ENGLISH, RUSSIAN = TEXTS["Chinese"], "The cat sat on the mat.", "\u0417\u0438\u043c\u043e\u0439 2020"
# BLEU, ROUGE-L's F, and the rules of BLEU.
WMT22 = {
    "de-en.Online-A": (0.501527, 0.716205, "13a"),
    "en-cs.Online-B": (0.459132, 0.664667, "13a"),
    "en-ru.Online-B": (0.350278, 0.594175, "13a"),
    "en-ja.Online-B": (0.419849, 0.575488, "zh,char"),
    "en-zh.Online-B": (0.799942, 0.852027, "zh"),
}


@pytest.mark.parametrize("metric_type", DEFAULTS, ids=lambda metric_type: metric_type.__name__)
@pytest.mark.parametrize("longest", [3, 30, 300])
def test_random_rows_take_the_rule_of_their_references(engine, metric_type, longest):
    check_default_words(engine, metric_type, 3000 // (longest + 10), longest)


@pytest.mark.parametrize("name", WMT22)
def test_wmt22_by_default(engine, name):
    (preds, refs), (wanted_bleu, wanted_rouge, rules) = corpus(f"mt/wmt22.{name}.jsonl"), WMT22[name]
    with torch.device(engine.device):
        metric = tg.BLEUScore(backend=engine.backend)
        for start in range(0, len(preds), 700):
            metric.update(preds[start : start + 700], refs[start : start + 700])
        found = rouge(preds, refs, output="rougeL_fmeasure", backend=engine.backend)
    assert (metric.compute().item(), found.item()) == pytest.approx((wanted_bleu, wanted_rouge), abs=1e-6)
    assert f"|tok:{rules}|" in metric.signature


def test_the_word_error_rate_of_chinese_is_jiwers_on_its_characters():
    preds, refs = corpus("mt/wmt22.en-zh.DLUT.jsonl")
    refs = [row[0] for row in refs]
    spaced = ([" ".join(words("letters", text)) for text in side] for side in (refs, preds))
    assert wer(preds, refs).item() == pytest.approx(need("jiwer").wer(*spaced))


@pytest.mark.parametrize(
    ("metric", "preds", "target", "wanted"),
    [
        ("wer", ["我用Java写代码"], ["我用Python写代码"], 1 / 6),
        (
            "cer",
            ["今天天气很好我们去公元", "请把窗户打开一点"],
            ["今天 天气 很 好 我们 去 公园", "请 把 窗户 打开 一点"],
            1 / 19,
        ),
        ("squad", ["北京市"], ["北京"], {"exact_match": 0, "f1": 0.8}),
        ("squad", ["दिल्ली।"], ["दिल्ली"], {"exact_match": 1, "f1": 1}),
    ],
)
def test_worked_values(engine, metric, preds, target, wanted):
    with torch.device(engine.device):
        assert plain(getattr(functional, metric)(preds, target, backend=engine.backend)) == pytest.approx(wanted)


def test_rouge_keeps_the_letters_of_other_alphabets():
    preds, target = ["В 2020 году цены выросли", "καλή μέρα"], ["Зимой 2020 шёл снег", "καλή μέρα"]  # noqa: RUF001
    assert plain(rouge(preds, target, output="rougeL_fmeasure", reduction="none")) == pytest.approx([2 / 9, 1])


@pytest.mark.parametrize("name", TEXTS)
def test_every_script_without_spaces(engine, name):
    need_wordnet()
    text, options = TEXTS[name], {"backend": engine.backend}
    wanted = need("sacrebleu").corpus_bleu([text[1:]], [[text]], tokenize="char").score / 100
    with torch.device(engine.device):
        assert bleu([text[1:]], [text], **options).item() == pytest.approx(wanted)
        assert functional.meteor([text], [text], **options).item() == pytest.approx(1 - 0.5 / len(text) ** 3)
        assert cider([text, ENGLISH], [text, ENGLISH], **options).item() == pytest.approx(10)
        assert 0.8 < rouge([text[1:]], [text], output="rouge1_recall", **options).item() < 1
        assert 0 < wer([text[1:]], [text], **options).item() < 0.2
        assert functional.repetition([text * 2], **options).item() > 0.4
        assert functional.q_score([text], [text], output="q_score", **options).item() == pytest.approx(1)


@pytest.mark.parametrize("rule", ["13a", "intl", "none"])
def test_a_named_rule_is_the_tools_in_any_script(rule):
    preds, refs = (side[:200] for side in corpus("mt/wmt22.en-zh.Online-B.jsonl"))
    wanted = need("sacrebleu").corpus_bleu(preds, peers.transposed(refs), tokenize=rule).score / 100
    assert bleu(preds, refs, tokenize=rule).item() == pytest.approx(wanted)


def test_the_prediction_does_not_choose_and_a_thought_does_not_either():
    assert [script([text]) for text in (CHINESE, *SPACED[:3])] == [2, 2, 3, 1]
    assert wer([CHINESE], ["cat"]).item() == 1
    assert bleu([CHINESE[1:]], [f"<think>{ENGLISH * 50}</think>{CHINESE}"]).equal(bleu([CHINESE[1:]], [CHINESE]))


def test_the_signature_names_the_rules_of_the_rows_so_far():
    metric = tg.ROUGEScore()
    assert "|tok:rouge|" in metric.signature
    metric.update([RUSSIAN], [RUSSIAN], sample_ids=[0])
    assert "|tok:unicode|" in metric.signature
    metric.update([ENGLISH], [ENGLISH])
    assert "|tok:rouge,unicode|" in metric.signature


def test_a_collection_keeps_a_named_rule_apart_from_the_default():
    members = tg.MetricCollection({"default": tg.BLEUScore(), "named": tg.BLEUScore(tokenize="13a")})
    members.update([ENGLISH], [ENGLISH])
    members.update([CHINESE[1:]], [CHINESE])
    rows = [ENGLISH, CHINESE[1:]], [ENGLISH, CHINESE]
    assert plain(members.compute()) == {"default": bleu(*rows).item(), "named": bleu(*rows, tokenize="13a").item()}


def test_a_table_follows_the_scripts_of_its_corpus(tmp_path):
    refs = [CHINESE, TEXTS["Thai"], ENGLISH]
    preds = [text[1:] for text in refs]
    tg.NgramTable.fit(refs).save(tmp_path / "table")
    table = tg.NgramTable.load(tmp_path / "table")
    assert cider(preds, refs, table=table).equal(cider(preds, refs))
    with pytest.raises(ValueError, match="fitted with the default word rules"):
        tg.CIDErScore(table=table, tokenize="ptb")

    of_clauses = tg.NgramTable.fit(refs, tokenize="ptb")
    assert cider(preds, refs, table=of_clauses, tokenize="ptb").equal(cider(preds, refs, tokenize="ptb"))
    with pytest.raises(tg.ScoreError, match="whole clauses"):
        cider(preds, refs, table=of_clauses)


def mixed_pools():
    rng, texts = random.Random(0), [CHINESE, CHINESE[2:] + " cat", TEXTS["Japanese"], ENGLISH, RUSSIAN + " cat", "cat"]
    return [texts[:2] * 2, texts[3::2] * 2, *(rng.sample(texts, 4) for _ in range(4))]


@pytest.mark.parametrize("metric", [tg.BLEUScore(), tg.ROUGEScore(output="rougeL_recall"), tg.WordErrorRate()], ids=str)
def test_each_cell_of_a_mixed_pool_follows_its_own_reference(metric):
    pools = mixed_pools()
    for references in (None, pools[::-1]):
        wanted = [
            [metric([text] * 4, refs, reduction="none").tolist() for text in pool]
            for pool, refs in zip(pools, references or pools, strict=True)
        ]
        torch.testing.assert_close(pairwise(metric, pools, references), torch.tensor(wanted))


def test_self_bleu_of_a_mixed_pool_follows_the_other_candidates():
    pools = mixed_pools()
    wanted = [bleu(pool, [pool[:at] + pool[at + 1 :] for at in range(4)], reduction="none") for pool in pools]
    torch.testing.assert_close(self_bleu(pools), torch.stack(wanted))
