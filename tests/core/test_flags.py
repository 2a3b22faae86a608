"""Input whose values show that the score would be wrong is refused by every way of asking for one."""

import functools
import math

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need, pad, plain, pretrained_tokenizer
from tests.made_up import for_transformers, train_tokenizer

QUESTIONS = ["What is the capital of France?", "Who wrote it?", "Is it raining?"]
ANSWERS = ["It is Paris, I think.", "She wrote it last year.", "No, it is not raining."]
# Each one's special tokens, and its template. The first adds a system message, and the second has no text of its own.
TEMPLATES = {
    "qwen": (
        ["<|im_start|>", "<|im_end|>"],
        "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{{ '<|im_start|>assistant\n' }}",
    ),
    "mistral": (
        ["[INST]", "[/INST]"],
        "<s>{% for m in messages if m.role == 'user' %}[INST] {{ m.content }}[/INST]{% endfor %}",
    ),
}
BLEU = tg.BLEUScore, tg.functional.bleu
WER = tg.WordErrorRate, tg.functional.wer
CIDER = tg.CIDErScore, tg.functional.cider
TEXT_METRICS = {
    "bleu": BLEU,
    "rouge": (tg.ROUGEScore, tg.functional.rouge),
    "chrf": (tg.CHRFScore, tg.functional.chrf),
    "wer": WER,
    "squad": (tg.SQuADScore, tg.functional.squad),
    "cider": CIDER,
    "nist": (tg.NISTScore, tg.functional.nist),
}
each_text_metric = pytest.mark.parametrize("kind", TEXT_METRICS.values(), ids=TEXT_METRICS)
some_text_metrics = pytest.mark.parametrize("kind", [BLEU, WER, CIDER], ids=["bleu", "wer", "cider"])
pytestmark = pytest.mark.filterwarnings("ignore:Per-sample")


@pytest.fixture(autouse=True)
def _on_the_device(request):
    with torch.device(request.getfixturevalue("engine").device if "engine" in request.fixturenames else "cpu"):
        yield


def values(result):
    return torch.stack(list(result.values())) if isinstance(result, dict) else result


def state_of(metric):
    metric.persistent(True)
    return plain(metric.state_dict())


def assert_refused(kind, message, options, *sides, **batch):
    make, function = kind
    for reduction in ("corpus", "none"):
        with pytest.raises(tg.ScoreError, match=message):
            function(*sides, **options, **batch, reduction=reduction)
        if reduction == "corpus" or "sample_ids" not in batch:
            assert values(make(**options)(*sides, **batch, reduction=reduction)).isnan().all()
    metric = make(**options)
    metric.update(*sides, **batch)
    before = state_of(metric)
    for method in (metric.compute, metric.details):
        with pytest.raises(tg.ScoreError, match=message):
            method()
    assert state_of(metric) == before


@functools.cache
def chat_tokenizer(name):
    need("jinja2")
    tokenizer = for_transformers(train_tokenizer("byte-level", QUESTIONS + ANSWERS, 300))
    tokens, tokenizer.chat_template = TEMPLATES[name]
    tokenizer.add_tokens(tokens, special_tokens=True)
    return tokenizer


def generated(tokenizer, device="cpu", system=()):
    """What `generate` returns for the right answers, and the width of its prompts, which are padded on the left."""
    chats = [[*system, {"role": "user", "content": text}] for text in QUESTIONS]
    prompts = tokenizer(tokenizer.apply_chat_template(chats, tokenize=False)).input_ids
    prompts = pad([row[::-1] for row in prompts], device=device).flip(1)
    answers = pad([[*row, tokenizer.eos_token_id] for row in tokenizer(ANSWERS).input_ids], device=device)
    return torch.cat([prompts, answers], 1), prompts.shape[1]


@each_text_metric
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_prompt_in_the_predictions_is_refused_without_its_length(engine, kind, template):
    options = {"tokenizer": chat_tokenizer(template), "backend": engine.backend}
    ids, width = generated(options["tokenizer"], engine.device)
    assert_refused(kind, "3 rows.*chat template.*`prompt_length", options, ids, ANSWERS)
    assert plain(kind[1](ids, ANSWERS, prompt_length=width, **options)) == plain(kind[1](ANSWERS, ANSWERS, **options))


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_prompt_is_found_with_a_system_message_in_references_and_beside_ids(engine, template):
    options = {"tokenizer": (tokenizer := chat_tokenizer(template)), "backend": engine.backend}
    ids, width = generated(tokenizer, engine.device, [{"role": "system", "content": "Be brief."}])
    for sides in ((ids, ANSWERS), (ids, ids[:, width:]), (ids[:, width:], ids)):
        assert_refused(BLEU, "chat template", options, *sides)
    mask = (torch.arange(ids.shape[1]) >= width).expand_as(ids)
    assert tg.functional.bleu(ids, ids, pred_mask=mask, target_mask=mask, **options).item() == 1


def test_the_length_of_the_predictions_prompts_does_not_excuse_those_in_references(engine):
    options = {"tokenizer": chat_tokenizer("qwen"), "backend": engine.backend}
    ids, width = generated(options["tokenizer"], engine.device)
    assert_refused(BLEU, "chat template", options, ids, ids, prompt_length=width)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_completion_may_begin_as_a_prompt_does(engine, template):
    options = {"tokenizer": (tokenizer := chat_tokenizer(template)), "backend": engine.backend}
    ids, _ = generated(tokenizer, engine.device)
    metric = tg.ROUGEScore(output="rouge1_recall", **options)
    assert metric(ids, ANSWERS, prompt_length=0).item() == metric.compute().item() == 1
    reward = tg.integrations.reward_function(metric, reference_column="answer")
    completions = tokenizer.batch_decode(ids, skip_special_tokens=True)
    assert reward(completions=completions, completion_ids=ids.tolist(), answer=ANSWERS) == [1, 1, 1]


@pytest.mark.parametrize("text", ["system of a down", "users like it", "user interface"])
def test_an_answer_that_shares_a_word_with_the_template_is_scored(text):
    tokenizer = chat_tokenizer("qwen")
    texts = [text, *ANSWERS[:1]]
    assert tg.functional.wer(tokenizer(texts).input_ids, texts, tokenizer=tokenizer).item() == 0


def test_a_few_texts_that_begin_as_a_prompt_does_are_scored_with_a_warning():
    tokenizer, texts = chat_tokenizer("qwen"), ["system\nof a down", *ANSWERS[:1]]
    with pytest.warns(tg.ScoreWarning, match="1 row had a text that begins as the tokenizer's chat template"):
        assert tg.functional.wer(tokenizer(texts).input_ids, texts, tokenizer=tokenizer).item() == 0


@some_text_metrics
@pytest.mark.parametrize("length", [-1, 6])
def test_a_prompt_length_outside_one_row_is_refused(engine, kind, length):
    ids, options = torch.arange(3, 18).view(3, 5), {"pad_id": 0, "backend": engine.backend}
    assert_refused(kind, "1 row had a `prompt_length`", options, ids, ids, prompt_length=torch.tensor([0, length, 5]))
    assert not kind[1](ids, ids, prompt_length=torch.tensor([0, 1, 5]), **options).isnan()
    metric = kind[0](**options)
    with pytest.raises(ValueError, match="prompt_length"):  # The host knows this one.
        metric.update(ids, ids, prompt_length=length)
    assert not metric.update_count


def test_lower_case_labels_that_wav2vec2_lacks_are_refused(engine):
    options = {"tokenizer": pretrained_tokenizer("facebook/wav2vec2-base-960h"), "backend": engine.backend}
    blank_frames, labels = torch.zeros(3, 8, dtype=torch.int64), ["a cat", "sat down", "here"]
    lower, upper = (pad(options["tokenizer"](text).input_ids, -100, engine.device) for text in (labels, ["A CAT"] * 3))
    for kind in (WER, (tg.CharErrorRate, tg.functional.cer)):
        assert_refused(kind, "3 rows of `target`.*unknown token", options, blank_frames, lower)
        assert kind[1](blank_frames, upper, **options).item() == kind[1](blank_frames, labels, **options).item() == 1


@some_text_metrics
def test_czech_labels_that_t5_lacks_are_refused_if_they_are_most(engine, kind):
    options = {"tokenizer": pretrained_tokenizer("google-t5/t5-small"), "backend": engine.backend}
    texts = ["Příliš žluťoučký kůň tu byl.", "Děti šly večer k řece.", *ANSWERS[:2]]
    ids = pad(options["tokenizer"](texts).input_ids, device=engine.device)
    assert_refused(kind, "2 rows of `target`.*unknown token", options, ids[:3], ids[:3])
    metric = kind[0](**options)
    metric.update(ids[:3], ids[:3])
    metric.update(ids[3:], ids[3:])
    with pytest.warns(tg.ScoreWarning, match="part of a reference was lost"):
        assert not metric.compute().isnan()
    assert not kind[1](ids, texts, **options).isnan()


@each_text_metric
def test_one_id_for_different_references_is_refused(engine, kind):
    options = {"backend": engine.backend}
    assert_refused(kind, "1 row.*other references", options, ANSWERS, ANSWERS, sample_ids=[0, 1, 0])
    metric = kind[0](**options)
    for texts in (ANSWERS, ANSWERS[::-1]):
        assert not values(metric(texts, texts, sample_ids=[0, 1, 2])).isnan().any()
    for method in (metric.compute, metric.per_sample, metric.interval):
        with pytest.raises(tg.ScoreError, match="other references"):
            method()


def test_one_id_for_different_references_leaves_each_rows_own_score_right(engine):
    metric = tg.ROUGEScore(output="rouge1_recall", backend=engine.backend)
    assert metric(ANSWERS, ANSWERS, sample_ids=[0, 1, 0], reduction="none").tolist() == [1, 1, 1]
    with pytest.raises(tg.ScoreError, match="other references"):
        metric.compute()


@some_text_metrics
def test_one_id_for_different_references_is_refused_among_ids(engine, kind):
    ids, options = torch.arange(3, 18).view(3, 5), {"pad_id": 0, "backend": engine.backend}
    assert_refused(kind, "other references", options, ids, ids, sample_ids=[0, 1, 0])
    grouped = {"sample_ids": [0, 1, 0], "num_return_sequences": 2}
    assert_refused(kind, "other references", options, ids.repeat_interleave(2, 0), ids, **grouped)


@each_text_metric
def test_one_id_for_different_predictions_counts_one_of_them(engine, kind):
    """The repeat has its references in other padding, and as ids."""
    options = {"tokenizer": (tokenizer := chat_tokenizer("qwen")), "backend": engine.backend}
    metric, other = kind[0](**options), "It is Lyon, I think."
    metric.update(ANSWERS, ANSWERS, sample_ids=[0, 1, 2])
    metric.update([other], pad([tokenizer.encode(ANSWERS[0]) + [0] * 9], device=engine.device), sample_ids=[0])
    with pytest.warns(tg.ScoreWarning, match="only one row of each id counted"):
        found = plain(metric.compute())
    assert found in [plain(kind[1]([first, *ANSWERS[1:]], ANSWERS, **options)) for first in (ANSWERS[0], other)]


def test_one_id_for_different_labels_is_refused_in_perplexity(engine):
    kind, options = (tg.Perplexity, tg.functional.perplexity), {"shift": False, "backend": engine.backend}
    logits, labels = torch.zeros(2, 3, 8), torch.tensor([[2, 3, 4], [2, 3, 5]])
    assert_refused(kind, "other references", options, logits, labels, sample_ids=[7, 7])
    metric = tg.Perplexity(**options)
    metric.update(logits[:1], labels[:1], sample_ids=[7])
    metric.update(torch.zeros(1, 4, 9), torch.tensor([[2, 3, 4, -100]]), sample_ids=[7])
    with pytest.warns(tg.ScoreWarning, match="only one row of each id counted"):
        assert round(metric.compute().item(), 4) in (8, 9)


@pytest.mark.parametrize("name", ["WordErrorRate", "CharErrorRate", "RepetitionRate"])
def test_a_rate_of_no_rows_is_not_a_perfect_one(engine, name):
    metric = getattr(tg, name)(backend=engine.backend)
    function = getattr(tg.functional, metric.signature.partition("|")[0])
    sides = 1 if name == "RepetitionRate" else 2
    assert metric(*[[]] * sides).isnan()
    assert metric(*[ANSWERS] * sides, sample_mask=[False] * 3).isnan()
    for score in (metric.compute, metric.clone().compute, lambda: function(*[[]] * sides, backend=engine.backend)):
        with pytest.warns(tg.ScoreWarning, match="no data to score.*NaN"):
            assert math.isnan(score())
