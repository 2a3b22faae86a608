"""`TrainerMetrics`: names, bad input, and state."""

from types import SimpleNamespace

import pytest
import torch
from torchmetrics import MeanMetric, MetricCollection

import tgmetrics_gpu as tg
from tests.helpers import need, pad, pretrained_tokenizer, python, succeeds
from tests.integrations.common import assert_logged, perplexity_of, scores_of, toy, trained
from tests.integrations.speech_runs import error_rates
from tests.integrations.trainer_runs import SizedStream, conversations, make, text_metrics
from tgmetrics_gpu.integrations import TrainerMetrics
from tgmetrics_gpu.integrations.trainer import data, places, sequences

PARTS = ("precision", "recall", "fmeasure")


def test_importing_loads_no_optional_package():
    loaded = succeeds(python("-c", "import sys, tgmetrics_gpu.integrations; print(*sys.modules)")).split()
    optional = {"transformers", "accelerate", "trl", "datasets", "lightning", "numba", "triton", "nltk", "matplotlib"}
    assert not optional & set(loaded)


def test_names():
    def rouge(**options):
        return tg.ROUGEScore(rouge_keys="rouge1", **options)

    plain = tuple(f"rouge1_{part}" for part in PARTS)
    assert TrainerMetrics(tg.BLEUScore()).names == ("bleu",)
    assert TrainerMetrics([rouge(), tg.CIDErScore()]).names == (*plain, "cider")
    assert TrainerMetrics({"r": rouge(), "f": rouge(output="rouge1_fmeasure")}).names == (*plain, "f")
    for collection in (
        MetricCollection({"a": rouge(), "b": rouge(beta=2.0)}),
        MetricCollection({"a": rouge(), "b": tg.BLEUScore()}, prefix="gen_", postfix="_dev"),
        MetricCollection([tg.BLEUScore()]),
    ):
        assert TrainerMetrics(collection).names == tuple(collection(["a b"], ["a b"]))


@pytest.mark.parametrize(
    ("metrics", "error", "message"),
    [
        (lambda: [], ValueError, "at least one"),
        (lambda: "bleu", TypeError, "got 'bleu'"),
        (lambda: tg.BLEUScore, TypeError, "must be a metric such as"),
        (lambda: {"mean": MeanMetric()}, TypeError, "MeanMetric gives no scores"),
        (lambda: {"mean": 3}, TypeError, "under 'mean'"),
        (lambda: lambda preds, target: [], ValueError, "has no name"),
        (lambda: [tg.BLEUScore(), tg.BLEUScore(n_gram=2)], ValueError, "2 of `metrics` would be logged as 'bleu'"),
        (lambda: {"loss": tg.BLEUScore()}, ValueError, "logs 'loss' itself"),
    ],
)
def test_wrong_metrics(metrics, error, message):
    with pytest.raises(error, match=message):
        TrainerMetrics(metrics())


def test_trainers_that_cannot_serve_are_refused_and_left_as_they_were(tmp_path):
    model, metrics = toy().encoder_decoder(), TrainerMetrics(text_metrics())
    with pytest.raises(TypeError, match="must be a `transformers.Trainer`"):
        metrics.attach(model)
    for arguments, message in [
        ({"kind": "Trainer"}, "bleu scores generated ids"),
        ({"predict_with_generate": False}, "predict_with_generate=True"),
        ({"prediction_loss_only": True}, "nothing to score"),
    ]:
        trainer = make(tmp_path, model, **arguments)
        with pytest.raises(ValueError, match=message):
            metrics.attach(trainer)
        assert "eval_bleu" not in trainer.evaluate(toy().dataset(2))


def test_the_worst_perplexity_is_not_kept_as_the_best(tmp_path):
    model, metrics = toy().decoder(), TrainerMetrics({"ppl": tg.Perplexity(shift=True)})
    for name in ("ppl", "eval_ppl", "eval_news_ppl"):
        with pytest.raises(ValueError, match="greater_is_better=False"):
            metrics.attach(make(tmp_path, model, kind="Trainer", metric_for_best_model=name))

    rows = conversations(6)
    arguments = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "max_steps": 2, "learning_rate": 1e-2}
    arguments |= {"metric_for_best_model": "eval_news_ppl", "greater_is_better": False}
    own = {"train_dataset": rows, "eval_dataset": {"news": rows}}
    trainer = metrics.attach(make(tmp_path, model, kind="Trainer", own=own, **arguments))
    trainer.train()
    assert trainer.state.best_global_step == 2
    assert trainer.state.best_metric == pytest.approx(perplexity_of(model, rows), rel=1e-5)


def test_the_worst_bleu_is_not_kept_as_the_best(tmp_path):
    model, metrics = toy().encoder_decoder(), TrainerMetrics(text_metrics())
    with pytest.raises(ValueError, match="higher is better"):
        metrics.attach(make(tmp_path, model, metric_for_best_model="eval_bleu", greater_is_better=False))
    for name in ("bleu", "loss"):
        metrics.attach(make(tmp_path, model, metric_for_best_model=name))


def test_a_prompt_s_logits_are_not_scored_against_the_reference(tmp_path):
    model, metrics = toy().decoder(), TrainerMetrics(tg.Perplexity(shift=True))
    rows = [{"input_ids": [5, 6, 7, 8], "labels": [9, 10, 2, -100]}]
    trainer = metrics.attach(make(tmp_path, model))
    with pytest.raises(ValueError, match="prompt's logits with the reference"):
        trainer.evaluate(rows, max_new_tokens=2)
    with pytest.raises(tg.ScoreError, match="prompt's logits with the reference"):
        metrics.attach(make(tmp_path, model, kind="Trainer")).evaluate(rows)
    whole = conversations(1)
    assert_logged(trainer.evaluate(whole, max_new_tokens=2), {"perplexity": perplexity_of(model, whole)}, "eval_")


def test_shift_must_fit_the_model_and_its_labels(tmp_path):
    model, rows = trained("decoder"), conversations(3)
    shifted = [{"input_ids": row["input_ids"][:-1], "labels": row["labels"][1:]} for row in rows]
    for shift, right, wrong in ((True, rows, shifted), (False, shifted, rows)):
        trainer = TrainerMetrics(tg.Perplexity(shift=shift)).attach(make(tmp_path, model, kind="Trainer"))
        with pytest.raises(tg.ScoreError, match=f"Give the metric `shift={not shift}`"):
            trainer.evaluate(wrong)
        assert_logged(trainer.evaluate(right), {"perplexity": perplexity_of(model, rows)}, "eval_")
    with pytest.raises(tg.ScoreError, match="Pass `shift=False`"):
        TrainerMetrics(tg.Perplexity(shift=True)).attach(make(tmp_path, toy().encoder_decoder(), kind="Trainer"))


def test_whisper_s_error_rates(tmp_path):
    """Its prompt of special tokens is in the labels, and its padding is its EOS. The last clip is silent."""
    transformers, tokenizer = need("transformers"), pretrained_tokenizer("openai/whisper-tiny")
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 4}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    ids = {"decoder_start_token_id": 50258, "pad_token_id": 50257, "eos_token_id": 50257, "begin_suppress_tokens": None}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(d_model=4, num_mel_bins=4, max_source_positions=4, init_std=1.0, **sizes, **ids)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    features = torch.randn(3, 4, 8)
    written = tokenizer.batch_decode(model.generate(features, max_length=6), skip_special_tokens=True)
    texts = [written[0].upper() + ", Sir!", "Mr. Smith is here.", ""]
    rows = [
        {"input_features": clip, "labels": tokenizer.encode(text)[1:]}
        for clip, text in zip(features, texts, strict=True)
    ]

    def collate(rows):
        labels = pad([row["labels"] for row in rows], -100)
        return {"input_features": torch.stack([row["input_features"] for row in rows]), "labels": labels}

    options = {"tokenizer": tokenizer, "normalize": tokenizer.basic_normalize}
    trainer = make(tmp_path, model, own={"data_collator": collate, "processing_class": tokenizer})
    TrainerMetrics([tg.WordErrorRate(**options), tg.CharErrorRate(**options)]).attach(trainer)
    expected = error_rates(*(list(map(tokenizer.basic_normalize, side)) for side in (written, texts)))
    assert_logged(trainer.evaluate(rows, max_length=6), expected, "eval_")


def test_a_teacher_forced_answer_after_an_eos_counts(tmp_path):
    """Every guess is right up to the question's EOS, and none in the answer."""
    question, answer = toy().tokenizer(["The cat sees a dog", "horse"]).input_ids
    guesses = torch.tensor([question[1:] + [question[1]] * len(answer) + [0]])
    own = {"preprocess_logits_for_metrics": lambda logits, labels: guesses}
    trainer = make(tmp_path, toy().decoder(), kind="Trainer", own=own)
    TrainerMetrics(tg.ROUGEScore(pad_id=0, eos_id=2, output="rouge1_recall")).attach(trainer)
    returned = trainer.evaluate([{"input_ids": question + answer, "labels": question + answer}])
    right, wrong = len(question) - 2, len(answer) - 1
    assert returned["eval_rouge1_recall"] == pytest.approx(right / (right + wrong))


def test_references_in_the_prompt_are_refused(tmp_path):
    trainer = TrainerMetrics(text_metrics()).attach(make(tmp_path, trained("decoder")))
    with pytest.raises(tg.ScoreError, match="prompted with its references"):
        trainer.evaluate(conversations(1), max_new_tokens=3)


def test_teacher_forced_ids_must_line_up_with_the_labels(tmp_path):
    own = {"preprocess_logits_for_metrics": lambda logits, labels: logits.argmax(-1)[:, :-1]}
    trainer = TrainerMetrics(text_metrics()).attach(make(tmp_path, toy().decoder(), kind="Trainer", own=own))
    with pytest.raises(ValueError, match="must return ids of the labels' shape"):
        trainer.evaluate(conversations(2))


def test_rows_without_labels(tmp_path):
    rows = [{"input_ids": row["input_ids"]} for row in toy().dataset(3)]
    trainer = make(tmp_path, trained("encoder_decoder"), own={"data_collator": None})
    predicted = TrainerMetrics(text_metrics()).attach(trainer).predict(rows)
    assert len(predicted.predictions) == 3
    assert "test_bleu" not in predicted.metrics
    with pytest.warns(tg.ScoreWarning, match="no batch with labels"):
        assert "eval_bleu" not in trainer.evaluate(rows)


def test_no_state_is_shared_or_left_behind(tmp_path):
    model, rows, metrics = trained("encoder_decoder"), toy().dataset(6, seed=1), text_metrics()
    expected = scores_of(model, rows)
    metrics["rougeL"].update(["a b"], ["a c"])
    trainer = TrainerMetrics(metrics).attach(make(tmp_path, model))
    with pytest.raises(IndexError):  # The second batch has an id that the model lacks.
        trainer.evaluate([*toy().dataset(4, seed=7), {"input_ids": [10**6], "labels": [2]}])
    trainer.prediction_step(model, {name: torch.tensor([rows[0][name]]) for name in ("input_ids", "labels")}, False)
    assert_logged(trainer.evaluate(rows), expected, "eval_")
    assert metrics["rougeL"].compute() == 0.5

    TrainerMetrics(metrics).attach(trainer)
    with pytest.warns(tg.ScoreWarning, match="is replaced"):
        assert_logged(trainer.evaluate(rows), expected, "eval_")


@pytest.mark.parametrize("source", ["rows", "stream", "sampler"])
@pytest.mark.parametrize(("world", "copies", "split"), [(2, 1, False), (3, 1, False), (3, 1, True), (4, 2, False)])
def test_deduplication_counts_each_row_once(world, copies, split, source, monkeypatch):
    """Accelerate's own loaders for each rank in turn. With `copies`, as it makes them for tensor parallelism."""

    def collate(rows):
        return {"labels": torch.tensor(rows[::-1])[:, None]}  # Repeats do not stay last.

    accelerate = need("accelerate")
    for count in range(1, 21):
        counted = []
        rows = {"rows": range(count), "stream": SizedStream(range(count)), "sampler": range(50)}[source]
        sampler = range(count) if source == "sampler" else None
        loaders = [
            accelerate.data_loader.prepare_data_loader(
                torch.utils.data.DataLoader(rows, batch_size=3, sampler=sampler, collate_fn=collate),
                num_processes=world // copies,
                process_index=rank // copies,
                split_batches=split,
                dispatch_batches=False,
            )
            for rank in range(world)
        ]
        monkeypatch.setattr(places, "gathered", lambda _, each=loaders: [list(one.batch_sampler) for one in each])
        for rank, loader in enumerate(loaders):
            trainer = SimpleNamespace(
                accelerator=SimpleNamespace(process_index=rank, num_processes=world),
                args=SimpleNamespace(device=torch.device("cpu"), dataloader_drop_last=False),
                get_tp_size=lambda: copies,
            )
            follower = places.Places(data.EvaluationSet(trainer, loader, None, None), True, True)
            for found in (sequences.split(batch, None) for batch in loader):
                counted += [
                    (at, each.labels[0]) for at, each in zip(follower.of(found), found, strict=True) if at is not None
                ]
            follower.check()
        assert sorted(label for _, label in counted) == list(range(count))
        assert source == "stream" or all(place == label for place, label in counted)
