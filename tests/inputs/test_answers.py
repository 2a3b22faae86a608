"""Thoughts are cut by default, and `answer_after` names any other marker."""

import copy
import pickle
import random
from pathlib import Path

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import CASES
from tests.helpers import need, pad, plain
from tests.inputs import answer_properties
from tests.inputs.answer_properties import scores_and_warnings, thinking_tokenizer
from tgmetrics_gpu.functional import bleu, cer, chrf, q_score, repetition, rouge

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
def test_thoughts_in_a_tokenizers_ids(engine, kind):
    answer_properties.check_thoughts_are_cut(engine, thinking_tokenizer("byte-level", kind), 60, 10)


@pytest.mark.parametrize("kind", KINDS)
def test_a_tokenizer_that_is_decoded_on_the_host(engine, kind):
    tokenizer = copy.copy(thinking_tokenizer("byte-level", kind))
    base = type(tokenizer)
    tokenizer.__class__ = type("Own", (base,), {"decode": lambda *args, **options: base.decode(*args, **options)})
    with pytest.warns(tg.BackendWarning, match="on the host"):
        tg.BLEUScore(tokenizer=tokenizer)
    answer_properties.check_marker_in_text(engine, tokenizer, "</think>\n\n", 30, 40)
    answer_properties.check_thoughts_are_cut(engine, tokenizer, 30, 10)


def test_only_the_answer_earns_a_reward(engine):
    options = {"output": "rougeL_fmeasure", "reduction": "none", "backend": engine.backend}
    with torch.device(engine.device):
        assert plain(rouge(THOUGHTS, [ANSWER] * 2, answer_after="</think>", **options)) == [0, 1]
        assert plain(rouge(THOUGHTS, [ANSWER] * 2, **options)) == [0, 1]
        wrong, right = plain(rouge(THOUGHTS, [ANSWER] * 2, answer_after=False, **options))
    assert wrong > right


@pytest.mark.parametrize("special", [None, False, True], ids=["strings", "ordinary ids", "special ids"])
@pytest.mark.parametrize("thought", ["Lyon? It is Paris.", "It is Paris. " * 60], ids=["short", "long"])
def test_every_known_format(engine, special, thought):
    answer_properties.check_formats(engine, list(answer_properties.FORMATS), special, thought)


def test_every_chat_template_of_trl_that_writes_a_thought():
    render = need("transformers.utils.chat_template_utils").render_jinja_template
    thought = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "Lyon")
    messages = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Paris", **thought}]
    turns = set()
    for path in sorted((Path(need("trl").__file__).parent / "chat_templates").glob("*.jinja")):
        if any(name in (template := path.read_text()) for name in thought):
            text = render([messages], chat_template=template, bos_token="", eos_token="")[0][0]
            turns.add(text.rpartition("Where?")[2].rpartition("Paris")[0] + "Paris")
    turns = sorted(turn for turn in turns if "Lyon" in turn)
    assert len(turns) >= 2
    assert plain(cer(turns, ["Paris"] * len(turns), reduction="none")) == [0] * len(turns)


@pytest.mark.parametrize(
    "text", ["analysis of the data", "analysis", "The analysisResult", "my assistantfinal", "a <b> [c] = d", "to=you"]
)
def test_a_text_without_a_thought_is_whole(engine, text):
    with torch.device(engine.device):
        metric = tg.CharErrorRate(backend=engine.backend)
        metric.update([text], [text])
    assert plain(metric.details()) == {"edits": 0, "pred_length": len(text), "target_length": len(text), "rows": 1}


def test_a_thought_that_opens_after_the_answer_leaves_none():
    with pytest.warns(tg.ScoreWarning, match="^1 row had a text that counted as empty"):
        assert chrf(["<think>a</think>cat<think>b"], ["cat"]).item() == 0


def test_a_thought_is_cut_before_it_is_normalised():
    assert chrf(["[THINK]Lyon[/THINK]PARIS"], ["[THINK]x[/THINK]Paris"], normalize=str.lower).item() == 1


def test_the_repetition_rate_takes_the_whole_text():
    text = ["<think> a a a a </think> b c"]
    assert repetition(text, n_gram=1, tokenize="none").item() == 3 / 8
    assert repetition(text, n_gram=1, tokenize="none", answer_after="</think>").item() == 0


def test_a_named_marker_cuts_the_references_that_hold_it_and_a_missing_one_is_counted():
    options = {"n_gram": 1, "tokenize": "none", "answer_after": "=", "reduction": "none"}
    preds, target = ["x = c", "x = a b", "a b", ""], ["a b = c", "a b", "a b", "a"]
    scores, messages = scores_and_warnings(bleu, preds, target, **options)
    assert scores == [1, 1, 0, 0]
    assert [message.partition(" that")[0] for message in messages] == ["2 rows had a text"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("marker", [None, "</think>"])
def test_a_thought_in_the_ids_of_a_reference_is_cut(engine, kind, marker):
    tokenizer = thinking_tokenizer("byte-level", kind)
    texts = ["a</think> cat", "sat</think> cat", " cat"]
    ids = pad([tokenizer.encode(text) for text in texts], -100, engine.device)
    assert chrf(ids[:2], ids[1:], tokenizer=tokenizer, answer_after=marker, backend=engine.backend).item() == 1


@pytest.mark.parametrize("preds", [[[], []], torch.empty(2, 0, dtype=torch.int64)])
def test_rows_of_no_ids_have_no_marker(preds):
    with pytest.warns(tg.ScoreWarning, match="^2 rows had a text that counted as empty"):
        assert bleu(preds, [[4], [5]], answer_after=3, pad_id=0).item() == 0


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.metric not in (tg.Perplexity, tg.BitsPerByte)], ids=str
)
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
    assert bleu([[4, 3, 5]], [[4, 3, 5]], answer_after=3, ignore_ids=3, n_gram=1).item() == 1


def test_classes_of_ids_follow_a_marker_that_is_one_token():
    tokenizer = thinking_tokenizer("byte-level", "special")
    options = {"tokenizer": tokenizer, "token_classes": [id % 4 for id in range(len(tokenizer))]}
    thought, answer, target = ([tokenizer.encode(text)] for text in ("a sat</think>cat a", "cat a", "cat a sat"))
    wanted = plain(q_score(answer, target, answer_after=False, **options))
    assert plain(q_score(thought, target, answer_after="</think>", **options)) == wanted
    with pytest.raises(ValueError, match="Pass `answer_after='</think>'`"):
        tg.QScore(**options)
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
        (["a"], {"answer_after": [3, 4]}, TypeError, "a string, one token id, or False"),
        (["a"], {"answer_after": True}, TypeError, "a string, one token id, or False"),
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
