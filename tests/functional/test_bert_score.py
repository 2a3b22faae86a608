"""BERTScore with small models of random weights, and from ready embeddings."""

import copy
import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS, subword_batch, text_batch, tiny_encoder
from tests.functional.tiny_encoders import write_encoder
from tests.helpers import need, pad, plain, python_without, succeeds
from tests.ops.cosine import checks
from tgmetrics_gpu.core.evaluate import values_of_each_row
from tgmetrics_gpu.functional import bert_score, bert_score_baseline, bert_score_from_embeddings

PREDS, REFS = ["the cat ran home .", "who ran", "cats"], ["the cats ran away", "who isn't running", "the cat"]


def scores(*batch, **options):
    return torch.stack(list(bert_score(*batch, **{"reduction": "none", **tiny_encoder(), **options}).values()), -1)


def same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=1e-5)


def test_embeddings_without_tokens(engine):
    some = torch.ones(2, 3, 4, device=engine.device)
    options = {"baseline": (0.5, 0.5, 0.5), "reduction": "none", "output": "bertscore_f1", "backend": engine.backend}
    assert bert_score_from_embeddings(some[:, :0], some, **options).tolist() == [-1, -1]
    assert bert_score_from_embeddings(some[:0], some[:0], **options).tolist() == []
    for target in (some[:, :0], some[:, None][:, :0]):
        with pytest.warns(tg.ScoreWarning, match="2 rows"):
            assert bert_score_from_embeddings(some, target, **options).tolist() == [0, 0]


def test_embeddings_by_hand():
    preds, refs = torch.tensor([[[2.0, 0], [0, 0]], [[0, 5], [3, 4]]]), torch.tensor([[[3.0, 4], [1, 0]]])
    options = {"num_return_sequences": 2, "reduction": "none"}
    assert bert_score_from_embeddings(preds, refs, **options)["bertscore_precision"].tolist() == pytest.approx(
        [0.5, 0.9]
    )
    rescaled = bert_score_from_embeddings(preds, refs, target_weights=[[3, 1]], baseline=(0, 0.5, 0), **options)
    assert rescaled["bertscore_recall"].tolist() == pytest.approx([0.4, 0.8])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": torch.ones(2, 3, 5)}, "with one D"),
        ({"target": torch.ones(3, 3, 4)}, "2 rows, but `target` has 3"),
        ({"pred_mask": torch.ones(2, 4, dtype=torch.bool)}, "`pred_mask` must have the shape"),
        ({"target": torch.full((2, 3, 4), torch.inf)}, "2 rows had an embedding that is NaN or infinite"),
        ({"pred_weights": -torch.ones(2, 3)}, "a negative one"),
        ({"baseline": [1, 1, 1]}, "below 1"),
    ],
)
def test_wrong_embeddings(options, message):
    with pytest.raises(ValueError, match=message):
        bert_score_from_embeddings(**{"preds": torch.ones(2, 3, 4), "target": torch.ones(2, 3, 4), **options})


@pytest.mark.parametrize("layers", [0, 1, 3])
def test_equals_the_definition_at_each_layer(layers):
    model, tokenizer, _ = tiny_encoder().values()
    model = copy.deepcopy(model).eval()
    for found, *texts in zip(scores(PREDS, REFS, num_layers=layers), PREDS, REFS, strict=True):
        with torch.no_grad():
            pred, ref = (
                model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states[layers][0]
                for text in texts
            )
        weights = [torch.tensor([0, *[1] * (len(side) - 2), 0]) for side in (pred, ref)]
        same(found.double(), checks.greedy_in_float64(pred, weights[0], [ref], [weights[1]]))


def test_every_form_of_input_gives_the_same_scores():
    tokenizer, wanted = tiny_encoder()["model_tokenizer"], scores(PREDS, REFS)
    framed = [tokenizer(side, padding=True, return_tensors="pt").input_ids for side in (PREDS, REFS)]
    same(scores(*framed), wanted)
    same(scores(pad(tokenizer(PREDS, add_special_tokens=False).input_ids, -100), REFS), wanted)
    same(scores(PREDS, REFS, batch_size=1), wanted)
    same(scores(*subword_batch(random.Random(0), 5), **SUBWORDS), scores(*text_batch(random.Random(0), 5)))
    with pytest.raises(tg.ScoreError, match="Bare ids are read as the encoder's own"):
        scores(framed[0] + 100, REFS)


def test_pieces_change_nothing(monkeypatch):
    batch = text_batch(random.Random(0), 12)
    wanted = scores(*batch)
    monkeypatch.setattr("tgmetrics_gpu.functional._bert_score.scorer._TOKENS_AT_ONCE", 20)
    same(scores(*batch), wanted)


def test_only_the_needed_layers_run_and_each_text_once():
    options, calls = copy.deepcopy(tiny_encoder()), []
    for at, layer in enumerate(options["model"].encoder.layer):
        layer.register_forward_hook(lambda module, args, result, at=at: calls.append((at, len(args[0]))))
    bert_score(["cat", "cats", "who", "cat"], ["the cat", ["the cat", "who"]], num_return_sequences=2, **options)
    assert calls == [(0, 4), (1, 4)]


def test_a_users_model_is_left_alone():
    options = copy.deepcopy(tiny_encoder())
    model, parent = options["model"].train(), torch.nn.Linear(1, 1)
    parent.metric = tg.BERTScore(**options)
    before = plain(parent.metric(PREDS, REFS))
    parent.eval().half()
    assert list(parent.state_dict()) == [name for name, _ in parent.named_parameters()] == ["weight", "bias"]
    bert_score(PREDS, REFS, **{**options, "num_layers": 0})
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert (len(model.encoder.layer), model.dtype) == (3, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        assert plain(parent.metric(PREDS, REFS)) == before  # No dropout, and no mixed precision.


def test_a_folder_a_task_head_and_half_precision(tmp_path):
    model, tokenizer, _ = tiny_encoder().values()
    with_head = need("transformers").BertForMaskedLM(model.config)
    with_head.bert.load_state_dict(model.state_dict(), strict=False)
    with_head.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    saved = {"model": None, "model_tokenizer": None, "model_name_or_path": tmp_path}
    same(scores(PREDS, REFS, model=with_head), scores(PREDS, REFS))
    same(scores(PREDS, REFS, **saved), scores(PREDS, REFS))
    for source in ({}, saved):
        error = (scores(PREDS, REFS, model_dtype=torch.bfloat16, **source) - scores(PREDS, REFS)).abs().max()
        assert 0 < error < 0.02


def test_empty_and_long_texts():
    assert scores(["", " \ud800"], ["cat", "cat"])[0].tolist() == [0, 0, 0]
    with pytest.warns(tg.ScoreWarning, match="2 rows had a text past the encoder's `max_length`"):
        cut = scores(["the cat ran home", "cat", "who"], ["cat", ["who ran away"], "the cat"], max_length=4)
    same(cut, scores(["the cat", "cat", "who"], ["cat", "who ran", "the cat"]))
    with pytest.warns(tg.ScoreWarning, match="1 row had a text past"):
        assert scores(["cat " * 600], ["cat"]).isfinite().all()


def test_idf_from_given_texts_equals_idf_from_the_references():
    with pytest.warns(tg.ScoreWarning, match="depends on the other rows"):
        fitted = scores(PREDS, REFS, idf=True)
    same(torch.cat([scores([pred], [ref], idf=REFS) for pred, ref in zip(PREDS, REFS, strict=True)]), fitted)
    assert not fitted.allclose(scores(PREDS, REFS))


@pytest.mark.parametrize("texts", [["cat"], ["the cat", "the cat"]])
def test_idf_that_leaves_no_weight_is_refused(texts):
    for idf in (True, texts):
        with pytest.raises(tg.ScoreError, match="idf needs at least two different references"):
            bert_score(texts, texts, idf=idf, **tiny_encoder())
    metric = tg.BERTScore(idf=True, output="bertscore_f1", **tiny_encoder())
    assert metric(texts, texts).isnan()
    metric.update(["who ran"], ["who ran"])
    assert metric.compute().item() == pytest.approx(1)


def test_a_baseline_maps_random_pairs_to_zero(tmp_path, capsys):
    path, texts = tmp_path / "baseline.csv", ["the cat ran", "who isn't home"]
    baseline = torch.tensor(bert_score_baseline(texts, pairs=50, path=path, verbose=True, **tiny_encoder()))
    assert "BERTScore: 100%" in capsys.readouterr().err
    same(baseline[2], scores(texts[:1], texts[1:])[0, 2])
    same(scores(PREDS, REFS, baseline_path=path), (scores(PREDS, REFS) - baseline) / (1 - baseline))
    same(scores([""], ["cat"], baseline_path=path)[0], -baseline / (1 - baseline))
    with pytest.raises(ValueError, match="has no baseline for layer 1"):
        scores(PREDS, REFS, baseline_path=path, num_layers=1)

    path.write_text("\ufeffBaselines\r\n\r\nlayer;p;r;f\r\n2;0,5;0,5;0,5\r\n", encoding="utf-8")
    same(scores(PREDS, REFS, baseline_path=path), 2 * scores(PREDS, REFS) - 1)
    path.write_text("LAYER,P,R,F\n2,0.5,x,0.5\n")
    with pytest.raises(ValueError, match="line 2: 'x' is not a number"):
        scores(PREDS, REFS, baseline_path=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_layers": 4}, "`num_layers` must be an integer from 0 to 3, got 4"),
        ({"num_layers": None}, "has no default layer. Pass `num_layers`"),
        ({"model_tokenizer": None}, "pass its tokenizer as `model_tokenizer`"),
        ({"model": "bert-base-uncased"}, "A name goes in `model_name_or_path`"),
        ({"model": None, "model_name_or_path": "./no/such/folder"}, "cannot be loaded.*`model_name_or_path`"),
        ({"rescale_with_baseline": True}, "no built-in baseline.*`baseline_path`"),
        ({"max_length": 513}, "from 3 to 512"),
        ({"model_dtype": torch.int8}, "`model_dtype` must be"),
        ({"idf": "the cat"}, r"pass `\[idf\]`"),
        ({"tokenize": "13a"}, "takes no `tokenize`"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        tg.BERTScore(**{**tiny_encoder(), **options})


def test_without_transformers(tmp_path):
    program = (
        "import tgmetrics_gpu as tg\ntry: tg.functional.bert_score(['a'], ['a'])\nexcept ImportError as e: print(e)"
    )
    assert "pip install transformers" in succeeds(python_without(["transformers"], tmp_path, "-c", program))


def test_the_plot_marks_the_greedy_matches():
    need("matplotlib").use("agg")
    figure, axes = tg.BERTScore(**{**tiny_encoder(), "num_layers": 0}).plot_pair("the cat", "the cat ran")
    assert [label.get_text() for label in axes.get_yticklabels()] == ["[CLS]", "the", "cat", "[SEP]"]
    assert axes.collections[0].get_offsets().tolist() == [[1, 1], [2, 2]]
    assert len(axes.collections[1].get_offsets()) == 3
    need("matplotlib.pyplot").close(figure)


def test_the_function_loads_nothing_a_second_time(tmp_path, monkeypatch):
    options = {"model_name_or_path": write_encoder("bert", tmp_path), "num_layers": 1, "output": "bertscore_f1"}
    first = bert_score(PREDS, REFS, **options)
    monkeypatch.setattr("tgmetrics_gpu.functional._bert_score.encoders.models._pretrained", None)
    assert bert_score(PREDS, REFS, **options) == first


@pytest.mark.parametrize(("most_bytes", "texts"), [(2**31, [3, 3, 3]), (0, [6, 6])])
def test_remembered_references_are_embedded_once_within_the_bound(monkeypatch, most_bytes, texts):
    wanted, scorer = (
        [scores(preds, REFS) for preds in (PREDS, PREDS[::-1])],
        tg.BERTScore(**tiny_encoder()).scorer.remembering(),
    )
    embed, embedded = scorer.encoder.embed, []
    monkeypatch.setattr("tgmetrics_gpu.functional._bert_score.scorer._REMEMBERED_BYTES", most_bytes)
    monkeypatch.setattr(
        scorer.encoder, "embed", lambda rows, *rest: embedded.append(len(rows.lengths)) or embed(rows, *rest)
    )
    for preds, values in zip((PREDS, PREDS[::-1]), wanted, strict=True):
        same(values_of_each_row(scorer, preds, REFS, torch.device("cpu"))[0].T, values)
    assert embedded == texts
