"""BERTScore with each architecture in bert_score's table, against bert_score 0.3.13 under transformers 4.57."""

import functools
import json
import pickle
import re
import shutil
import sys

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import tiny_encoder
from tests.functional.bert_score_reference import PREDS, REFS, SAMPLE, reference_scores, settings
from tests.functional.tiny_encoders import ARCHITECTURES, write_encoder
from tests.helpers import need
from tgmetrics_gpu.core.signature import scorer_digest
from tgmetrics_gpu.functional import bert_score
from tgmetrics_gpu.functional._bert_score.encoders.defaults import LAYERS, tuned_layer
from tgmetrics_gpu.stored.states import earlier_digests

WANTED = {name: torch.tensor(scores) for name, scores in json.loads(SAMPLE.read_text()).items()}
pytestmark = [
    pytest.mark.filterwarnings("ignore:Per-sample bertscore:tgmetrics_gpu.ScoreWarning"),
    pytest.mark.filterwarnings("ignore:.* past the encoder's `max_length`:tgmetrics_gpu.ScoreWarning"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Gives the folder of an architecture."""
    return functools.cache(functools.partial(write_encoder, parent=tmp_path_factory.mktemp("encoders")))


def scores(*batch, **options):
    found = bert_score(*batch or (PREDS, REFS), **{"num_layers": 2, "reduction": "none", **options})
    return torch.stack(list(found.values()), 1)


def same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=1e-5)


def loaded(path):
    transformers = need("transformers")
    model, tokenizer = transformers.AutoModel.from_pretrained(path), transformers.AutoTokenizer.from_pretrained(path)
    return {"model": model, "model_tokenizer": tokenizer}


def has_transformers_4():
    return need("transformers").__version__.startswith("4.")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_equals_bert_score(folder, name):
    first, *others = ({"num_layers": layers, "idf": idf} for layers, idf in settings(name))
    by_name = {"model_name_or_path": folder(name)}
    held = by_name if "relative" in name and not has_transformers_4() else loaded(folder(name))
    same(torch.stack([scores(**by_name, **first), *(scores(**held, **each) for each in others)]), WANTED[name])
    if has_transformers_4():
        same(reference_scores(folder(name)), WANTED[name])


@pytest.mark.parametrize("name", ["xlnet", "xlm", "mbart", "mbart-50", "prophetnet", "t5", "bert-cased"])
def test_the_encoders_own_ids_give_the_same_scores(folder, name):
    options = loaded(folder(name))
    ids = options["model_tokenizer"](PREDS[::4], padding=True, return_tensors="pt").input_ids
    same(scores(ids, REFS[::4], **options), WANTED[name][0, ::4])


@pytest.mark.parametrize("name", ["bart", "roberta", "albert"])
def test_saving_a_model_again_changes_no_score(folder, name, tmp_path):
    for part in loaded(folder(name)).values():
        part.save_pretrained(tmp_path)
    same(scores(PREDS[:2], REFS[:2], model_name_or_path=tmp_path), WANTED[name][0, :2])


def test_without_sentencepiece_ordinary_text_has_the_same_scores(folder, monkeypatch):
    options = loaded(folder("xlnet"))
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    same(scores(PREDS[:2], REFS[:2], **options), WANTED["xlnet"][0, :2])


@pytest.mark.parametrize("name", ["albert", "big_bird", "blenderbot", "bert-relative-key"])
def test_a_used_metric_can_be_pickled_and_draws_no_random_numbers(folder, name):
    metric = tg.BERTScore(model_name_or_path=folder(name), num_layers=2, output="bertscore_f1")
    before = torch.get_rng_state()
    metric.update(PREDS[:1], REFS[:1])
    assert torch.get_rng_state().equal(before)
    same(pickle.loads(pickle.dumps(metric))(PREDS, REFS, reduction="none"), WANTED[name][0, :, 2])


def test_debertas_embeddings_can_be_compared(folder):
    same(scores(REFS, REFS, model_name_or_path=folder("deberta-v3"), num_layers=0), torch.ones(len(REFS), 3))


def test_unlike_bert_score_a_text_of_one_token_is_not_taken_for_empty(folder):
    found = scores(["cat", ""], ["cat", "cat"], model_name_or_path=folder("t5"))
    same(found, torch.tensor([[1.0] * 3, [0.0] * 3]))


def test_what_transformers_5_cannot_run_is_refused(folder, tmp_path):
    if has_transformers_4():
        pytest.skip("transformers 4 runs both")
    with pytest.raises(ValueError, match="without its relative positions"):
        scores(**loaded(folder("bert-relative-key")))
    (tmp_path / "config.json").write_text('{"model_type": "xlm-prophetnet"}')
    with pytest.raises(OSError, match=r"install transformers 4\.57"):
        scores(model_name_or_path=tmp_path)


def test_a_tokenizer_with_more_tokens_than_embeddings(folder, tmp_path):
    """As in facebook/bart-large-cnn, the last token, <mask>, has no embedding."""
    last = json.loads((folder("bart") / "vocab.json").read_text())["<mask>"]
    options = {"model_name_or_path": write_encoder("bart", tmp_path, vocab_size=last)}
    same(scores(PREDS[:3], REFS[:3], **options), WANTED["bart"][0, :3])
    same(scores(["cat cat<mask>"], ["cat cat"], max_length=4, **options), torch.ones(1, 3))
    with pytest.raises(ValueError, match=rf"`preds` has the token '<mask>' \(id {last}\).* only {last} ids"):
        scores(**options)
    with pytest.raises(ValueError, match=f"`target` has the id {last}, but"):
        scores(["cat"], torch.tensor([[5, last]]), **options)
    with pytest.raises(ValueError, match="has the token '<mask>'"):
        tg.BERTScore(num_layers=2, **options).plot_pair("cat", "<mask>")


def test_an_added_padding_token_needs_no_embedding(folder):
    options = loaded(folder("gpt2"))
    options["model_tokenizer"].add_tokens([f"<{at}>" for at in range(200)])
    options["model_tokenizer"].add_special_tokens({"pad_token": "<padding>", "sep_token": "<separator>"})
    same(scores(**options), WANTED["gpt2"][0])


def test_another_models_tokenizer_is_refused(folder):
    with pytest.raises(ValueError, match="so it is not that model's"):
        scores(model=tiny_encoder()["model"], model_tokenizer=loaded(folder("mbart"))["model_tokenizer"])


def test_a_metric_made_on_the_meta_device_loads_its_encoder(folder, tmp_path):
    options = {"num_layers": 2, "idf": REFS}
    with torch.device("meta"):
        metric = tg.BERTScore(model_name_or_path=shutil.copytree(folder("bert"), tmp_path / "new"), **options)
    found = metric.to_empty(device="cpu")(PREDS, REFS, reduction="none")
    same(torch.stack(list(found.values()), 1), scores(model_name_or_path=folder("bert"), **options))


def test_a_model_whose_layers_are_compiled_one_by_one(folder):
    options = loaded(folder("bert"))
    wanted, layers = scores(**options), options["model"].train().encoder.layer
    for at, layer in enumerate(layers):
        layers[at] = torch.compile(layer, backend="eager")
    same(scores(**options), wanted)
    assert all(layer._orig_mod.training for layer in layers)


def test_a_model_without_weights_is_refused_until_it_has_them(folder):
    options = loaded(folder("bert"))
    wanted, weights = scores(**options), options["model"].embeddings.word_embeddings.state_dict()
    options["model"].embeddings.word_embeddings.to("meta")
    metric = tg.BERTScore(num_layers=2, **options)
    with pytest.raises(ValueError, match="`model` is on the meta device.*`model_name_or_path`"):
        metric.update(PREDS, REFS)
    options["model"].embeddings.word_embeddings.load_state_dict(weights, assign=True)
    same(metric(PREDS, REFS, reduction="none")["bertscore_f1"], wanted[:, 2])


def test_the_compiler_traces_nothing_of_a_baseline():
    with pytest.raises(RuntimeError, match="Return the ids or logits from the compiled function"):
        torch.compile(lambda: tg.functional.bert_score_baseline(PREDS), backend="eager", fullgraph=True)()


def test_tuned_layers_under_every_name():
    for name, layer in LAYERS.items():
        assert tuned_layer(name) == tuned_layer(name.upper()) == tuned_layer(name.rpartition("/")[2]) == layer
    renamed = {
        "openai-community/roberta-large-openai-detector": 15,
        "FacebookAI/xlm-mlm-100-1280": 10,
        "google-bert/bert-base-cased-finetuned-mrpc": 9,
        "distilbert/distilroberta-base": 5,
        "albert/albert-xxlarge-v2": 8,
        "google-t5/t5-large": 23,
        "xlnet/xlnet-large-cased": 7,
        "someone/roberta-large": None,
        "large": None,
    }
    assert {name: tuned_layer(name) for name in renamed} == renamed


def test_a_folder_has_the_tuned_layer_of_its_name(tmp_path):
    path = write_encoder("bort", tmp_path)
    same(scores(model_name_or_path=path, num_layers=None), WANTED["bort"][2])


def test_the_advice_for_an_unknown_model_can_be_followed(folder):
    with pytest.raises(ValueError, match=r"no default layer\. Pass `num_layers`, from 0 to 3") as error:
        scores(model_name_or_path=folder("prophetnet"), num_layers=None)
    layers = int(re.search(r"`num_layers=(\d+)`", str(error.value))[1])
    same(scores(model_name_or_path=folder("prophetnet"), num_layers=layers), WANTED["prophetnet"][0])


@pytest.mark.parametrize(
    ("name", "digest"), [("bart", "03e498de6438"), ("xlm", "9d33a36189ab"), ("deberta-v3", "ffee87b20679")]
)
def test_state_keeps_the_name_that_the_first_release_gave_it(folder, name, digest):
    """That release put a space before BART's texts, and had lower limits for XLM and DeBERTa."""
    metric = tg.BERTScore(model_name_or_path=folder(name), num_layers=2, idf=REFS[:1] + PREDS[::4])
    assert earlier_digests(metric.scorer)[0] == digest != scorer_digest(metric.scorer)


# For these models, the stored scores of PREDS are today's, but for a literal <mask>. None is split by sentencepiece,
# which changed the tokens of rare characters.
_UNCHANGED = {"bert", "bort", "roberta", "bertweet", "distilbert", "electra", "squeezebert", "mpnet", "prophetnet"}
_UNCHANGED |= {"bart-with-robertas-tokenizer", "blenderbot-small"}
_CHANGED_AT_LAYER_0_ALONE = {"byt5", "gpt2"}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_revision_marks_what_the_first_release_scored_differently(folder, name):
    for layers in (0, 2) if name in {"bert", *_CHANGED_AT_LAYER_0_ALONE} else (2,):
        unchanged = name in _UNCHANGED or (layers and name in _CHANGED_AT_LAYER_0_ALONE)
        assert tg.BERTScore(model_name_or_path=folder(name), num_layers=layers).scorer.revision == int(not unchanged)
