"""`answer_after`, and the warning of reasoning that is scored as an answer."""

import copy
import pickle
import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import CASES
from tests.helpers import need, pad, plain
from tests.inputs import answer_properties
from tests.inputs.answer_properties import scores_and_warnings, thinking_tokenizer
from tgmetrics_gpu.functional import bleu, chrf, q_score, rouge

KINDS = ["special", "added", "ordinary"]
ANSWER = "the cat sat on the mat"
THOUGHTS = [f"<think>{ANSWER}</think>No idea.", f"<think>Is it </think> a dog?</think>\n\n{ANSWER}"]


@pytest.mark.parametrize("width", [9, 100, 1100])
def test_bare_ids(engine, width):
    answer_properties.check_bare_ids(engine, width, 60)


@pytest.mark.parametrize("marker", ["</think>", "</think>\n\n", ".\n"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["byte-level", "byte-fallback"])
def test_a_marker_in_a_tokenizers_ids(engine, family, kind, marker):
    if family == "byte-fallback" and kind != "ordinary":
        marker = marker.replace(">\n", "> \n")  # This tokenizer puts a space after an added token.
    answer_properties.check_marker_in_text(engine, thinking_tokenizer(family, kind), marker, 60, 40)


@pytest.mark.parametrize("kind", KINDS)
def test_tags_in_a_tokenizers_ids(engine, kind):
    answer_properties.check_tags_are_flagged(engine, thinking_tokenizer("byte-level", kind), 60, 10)


@pytest.mark.parametrize("kind", KINDS)
def test_a_tokenizer_that_is_decoded_on_the_host(engine, kind):
    tokenizer = copy.copy(thinking_tokenizer("byte-level", kind))
    base = type(tokenizer)
    tokenizer.__class__ = type("Own", (base,), {"decode": lambda *args, **options: base.decode(*args, **options)})
    with pytest.warns(tg.BackendWarning, match="on the host"):
        tg.BLEUScore(tokenizer=tokenizer)
    answer_properties.check_marker_in_text(engine, tokenizer, "</think>\n\n", 30, 40)
    answer_properties.check_tags_are_flagged(engine, tokenizer, 30, 10)


def test_only_the_answer_earns_a_reward(engine):
    options = {"output": "rougeL_fmeasure", "reduction": "none", "backend": engine.backend}
    with torch.device(engine.device):
        assert plain(rouge(THOUGHTS, [ANSWER] * 2, answer_after="</think>", **options)) == [0, 1]
        with pytest.warns(tg.ScoreWarning, match="2 rows of `preds` had a reasoning tag.*`answer_after"):
            wrong, right = plain(rouge(THOUGHTS, [ANSWER] * 2, **options))
    assert wrong > right


@pytest.mark.parametrize("tag", ["<think>", "[/THINK]", "</reasoning>", "<|channel|>"])
def test_a_tag_is_warned_of_only_in_rows_whose_references_have_none(engine, tag):
    preds, target = [f"{tag} a", f"{tag} b", "a [b] <c>"], [["a", f"{tag} a"], ["b"], [f"{tag} c"]]
    with torch.device(engine.device):
        metric = tg.CHRFScore(backend=engine.backend)
        metric.update(preds, target)
    with pytest.warns(tg.ScoreWarning, match="^1 row of `preds` had a reasoning tag"):
        metric.compute()


def test_references_are_not_cut_and_a_missing_marker_is_counted():
    options = {"n_gram": 1, "tokenize": "none", "answer_after": "=", "reduction": "none"}
    scores, messages = scores_and_warnings(bleu, ["x = a b", "a b", ""], ["a b = c", "a b", "a"], **options)
    assert scores == pytest.approx([torch.e**-1, 0, 0])
    assert [message.partition("`answer_after`")[0] for message in messages] == [
        "2 rows of `preds` had no ",
        "1 row of `target` had the ",
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_thought_in_the_ids_of_a_reference_gets_a_warning(engine, kind):
    tokenizer = thinking_tokenizer("byte-level", kind)
    texts = ["a</think> cat", "a</think> cat", " cat"]
    ids = pad([tokenizer.encode(text) for text in texts], -100, engine.device)
    with pytest.warns(tg.ScoreWarning, match="^1 row of `target` had the `answer_after` marker"):
        chrf(ids[:2], ids[1:], tokenizer=tokenizer, answer_after="</think>", backend=engine.backend)


@pytest.mark.parametrize("preds", [[[], []], torch.empty(2, 0, dtype=torch.int64)])
def test_rows_of_no_ids_have_no_marker(preds):
    with pytest.warns(tg.ScoreWarning, match="^2 rows of `preds` had no `answer_after`"):
        assert bleu(preds, [[4], [5]], answer_after=3, pad_id=0).item() == 0


@pytest.mark.parametrize("case", [case for case in CASES if case.metric.scorer_type.takes == "text"], ids=str)
def test_every_metric(case):
    preds, target = case.batch(random.Random(0), 12)
    if isinstance(preds, list):
        marker, thoughts = "</think>", [f"Who ran.\nThe cat</think>{text}" for text in preds]
    else:
        tokenizer = case.options.get("tokenizer")
        marker, ids = ("#", [5, *tokenizer.encode("#").ids]) if tokenizer else (1, [5, 1, 4, 1])
        thoughts = torch.cat([torch.tensor(ids).expand(12, -1), preds], 1)
    metric = pickle.loads(pickle.dumps(case.make(answer_after=marker)))
    wanted = case.make()(preds, target, **({} if isinstance(preds, list) else {"prompt_length": 0}))
    assert plain(metric(thoughts, target)) == case.close_to(plain(wanted))
    assert metric.signature != case.make().signature


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("split", ["newline", "punctuation"])
def test_sentences_of_the_answer_alone(engine, kind, split):
    tokenizer, answer, target = thinking_tokenizer("byte-level", kind), "cat sat.\na cat", ["a sat.\ncat a cat"]
    options = {"rouge_keys": "rougeLsum", "sentence_split": split, "backend": engine.backend}
    ids = pad([tokenizer.encode(f"<think>a.\ncat</think>\n{answer}")], device=engine.device)
    found = rouge(ids, target, tokenizer=tokenizer, answer_after="</think>", **options)
    assert plain(found) == plain(rouge([answer], target, rouge_keys="rougeLsum", sentence_split=split))


def test_an_ignored_id_can_be_the_marker():
    assert bleu([[4, 3, 5]], [[5, 3]], answer_after=3, ignore_ids=3, n_gram=1).item() == 1


def test_classes_of_ids_follow_a_marker_that_is_one_token():
    tokenizer = thinking_tokenizer("byte-level", "special")
    options = {"tokenizer": tokenizer, "token_classes": [id % 4 for id in range(len(tokenizer))]}
    thought, answer, target = ([tokenizer.encode(text)] for text in ("a sat</think>cat a", "cat a", "cat a sat"))
    assert plain(q_score(thought, target, answer_after="</think>", **options)) == plain(
        q_score(answer, target, **options)
    )
    with pytest.raises(ValueError, match="not one added token"):
        tg.QScore(answer_after="cat:", **options)


def test_a_collection_cuts_only_for_the_members_that_ask():
    members = {"all": tg.CHRFScore(), "answer": tg.CHRFScore(answer_after="=")}
    scores = need("torchmetrics").MetricCollection(members)(["xyz=cat"], ["cat"])
    assert plain(scores) == {"all": chrf(["xyz=cat"], ["cat"]).item(), "answer": 1}


@pytest.mark.parametrize(
    ("preds", "options", "error", "message"),
    [
        (["a"], {"answer_after": ""}, ValueError, "the text that ends a thought"),
        (["a"], {"answer_after": [3, 4]}, TypeError, "a string, or one token id"),
        (["a"], {"answer_after": True}, TypeError, "a string, or one token id"),
        (["a"], {"answer_after": 3}, TypeError, "is a token id, but `preds` holds strings"),
        ([[3]], {"answer_after": "="}, ValueError, "needs text, but `preds` holds bare ids"),
        ([[3]], {"answer_after": 2, "eos_id": 2}, ValueError, "no answer can follow"),
        ([[3]], {"answer_after": 3, "tokenizer": True}, TypeError, "must be the marker's text"),
        ([[3]], {"answer_after": "</s>", "tokenizer": True}, ValueError, "no answer can follow"),
    ],
)
def test_bad_markers(preds, options, error, message):
    if "tokenizer" in options:
        options = {**options, "tokenizer": thinking_tokenizer("byte-level", "special")}
    with pytest.raises(error, match=message):
        bleu(preds, preds, **options)
