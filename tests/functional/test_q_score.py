import functools

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.functional.corpora import new_tokenizer, qgeval_misses
from tests.helpers import need_wordnet, pad, plain, records
from tgmetrics_gpu.functional import bleu, meteor, q_score, rouge
from tgmetrics_gpu.text.word_classes import STOP_WORDS

PAIR = ["Who directed Titanic?"], ["Who was the director of Titanic?"]


def answerability(pred, *refs, **options):
    return q_score([pred], [list(refs)], output="answerability", **options).item()


def harmonic(precision, recall):
    return pytest.approx(2 * precision * recall / (precision + recall))


@pytest.mark.interpreted
def test_the_paper_variant_by_hand(engine):
    # Entity and question word match; the content word does not; function words are on one side only.
    with torch.device(engine.device):
        scores = plain(q_score(*PAIR, base="bleu1", backend=engine.backend))
    base = 3 / 4 * np.exp(1 - 7 / 4)
    assert scores == pytest.approx({"answerability": 0.61, "q_base": base, "q_score": 0.66 * 0.61 + 0.34 * base})
    weights = (0.4, 0.3, 0.2, 0.1)
    assert answerability("Where is Rome", "Where are Rome and Paris ?", weights=weights) == harmonic(
        0.4 + 0.3 + 0.2, 0.2 + 0.3 + 0.2
    )
    assert answerability("Where is Rome", "dogs", "Where is Rome?") == 1
    assert answerability("", "Where is Rome?") == answerability("?", "Where is Rome?") == 0
    assert len(STOP_WORDS) == 127 - 8


def test_a_first_word_is_no_entity_and_lowercase_keeps_the_classes():
    only_entities = {"weights": (1, 0, 0)}
    assert answerability('"Rome fell', "Paris fell", **only_entities) == 1
    assert answerability("in ROME", "in Rome", lowercase=False, **only_entities) == 0
    assert answerability("in ROME", "in Rome", **only_entities) == 1
    assert answerability("in Paris", "in Rome", **only_entities) == 0


def test_each_base_is_that_metric():
    need_wordnet()
    for base, wanted in {
        "bleu4": bleu(*PAIR, effective_order=True),
        "rougeL": rouge(*PAIR)["rougeL_fmeasure"],
        "meteor": meteor(*PAIR),
    }.items():
        assert q_score(*PAIR, base=base, delta=0)["q_score"].item() == pytest.approx(wanted.item())


@pytest.mark.parametrize(
    ("pair", "wanted"),
    [(PAIR, 0.633576), ((["dogs"], ["cats"]), 0.63), ((["who is it ?"],) * 2, 0.93), (([""], ["a"]), 0)],
)
@pytest.mark.interpreted
def test_the_released_variants_worked_examples(engine, pair, wanted):
    with torch.device(engine.device):
        ours = q_score(*pair, variant="released", base="bleu1", backend=engine.backend)
    assert ours["q_score"].item() == pytest.approx(wanted, abs=1e-6)


def test_the_authors_example():
    (item,) = records("questions/answerability.example.jsonl")
    for base, wanted in {"bleu1": 0.905, "bleu2": 0.8547, "bleu3": 0.8183, "rougeL": 0.905}.items():
        ours = q_score([item["hypothesis"]], [item["references"]], variant="released", base=base)
        assert ours["q_score"].item() == pytest.approx(wanted, abs=5e-4)


def test_qgevals_published_q_bleu4():
    score = functools.partial(q_score, variant="released", output="q_score", reduction="none")
    assert qgeval_misses("Q-BLEU4", score) == ["572882242ca10214002da423"]


@pytest.mark.parametrize("name", ["squad", "wikimovies"])
def test_q_bleu1_agrees_with_people_better_than_bleu1(name):
    items = records(f"questions/answerability.{name}.jsonl")
    batch = [item["hypothesis"] for item in items], [item["references"] for item in items]
    ratings = [np.mean(item["human"]["answerability"]) for item in items]
    # BLEU-1 as the authors compute it, on PTB tokens without punctuation. The manual has the other figures.
    theirs = q_score(*batch, base="bleu1", variant="released", output="q_base", reduction="none")
    scores = q_score(*batch, base="bleu1", output="q_score", reduction="none"), theirs
    ours, plain_bleu = (np.corrcoef(score.numpy(), ratings)[0, 1] for score in scores)
    assert ours >= plain_bleu + 0.2


@pytest.mark.interpreted
def test_token_classes_for_ids(engine):
    # Who 1, directed 2, Titanic 3, ? 4, was 5, the 6, director 7, of 8.
    classes, batch = [-1, 2, 1, 0, -1, 3, 3, 1, 3], (pad([[1, 2, 3, 4]], 0, engine.device), [[1, 5, 6, 7, 8, 3, 4]])
    options = {"pad_id": 0, "backend": engine.backend}
    assert plain(q_score(*batch, token_classes=classes, **options)) == pytest.approx(plain(q_score(*PAIR)))
    with pytest.raises(ValueError, match="1 rows had an id past the end of `token_classes`"):
        q_score(*batch, token_classes=classes[:-1], **options)
    with pytest.raises(ValueError, match="without `token_classes` for ids needs text"):
        q_score(*batch, **options)
    with pytest.raises(ValueError, match="the texts are strings"):
        q_score(*PAIR, token_classes=classes)


def test_token_classes_beside_a_tokenizer():
    tokenizer = new_tokenizer()
    batch = [pad([[*tokenizer.encode(text), 2]]) for text in ("a b", "a c")]
    classes = torch.full((len(tokenizer),), -1).index_fill(0, batch[0][0, :1], 0)
    scores = q_score(*batch, tokenizer=tokenizer, token_classes=classes, base="bleu1")
    assert (scores["answerability"].item(), scores["q_base"].item()) == (1, 0.5)


def test_token_classes_for_words():
    assert answerability(
        "wer kennt rom", "wo liegt rom", token_classes={"rom": "entity", "wer": 2, "wo": 2}
    ) == pytest.approx(0.44)
    assert answerability("a b", "a c", token_classes=lambda word: 0 if word == "a" else -1) == 1
    with pytest.raises(ValueError, match="got 'noun' for 'a'"):
        answerability("a", "a", token_classes={"a": "noun"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": (0.5, -0.1, 0.2, 0.4)}, "at least 0, got -0.1"),
        ({"weights": (0.5, 0.4, 0.2)}, "sum to at most 1"),
        ({"weights": (1,)}, "or the first three"),
        ({"delta": 1.5}, "at most 1"),
        ({"base": "nist"}, "'meteor', got 'nist'"),
        ({"token_classes": [4]}, r"must be `\[V\]`"),
        ({"variant": "released", "token_classes": [0]}, "takes no `token_classes`"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        tg.QScore(**options)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"sunny": "entity"}, {"sunny": "function"}),
        ({"sunny": "entity"}, {"rainy": "entity"}),
        ({"sunny": 0}.get, {"sunny": 1}.get),
        (lambda word: 0, lambda word: 1),
        (lambda word: 0 if word in {"sunny", "dry"} else None, lambda word: 0 if word == "rainy" else None),
    ],
)
def test_other_word_classes_are_other_settings(one, other):
    metric, other = tg.QScore(token_classes=one), tg.QScore(token_classes=other)
    assert metric.signature != other.signature
    for state in (other, other.metric_state):
        with pytest.raises(ValueError, match="must be a metric with the settings"):
            metric.merge_state(state)
    metric.merge_state(tg.QScore(token_classes=one))


def test_the_same_word_classes_in_another_spelling_are_the_same_settings():
    spellings = {"a": "entity", "b": 3}, {"b": "function", "c": None, "a": 0}
    assert len({tg.QScore(token_classes=classes).signature for classes in spellings}) == 1
