"""Runs of Hugging Face's trainers that check themselves, on any number of ranks.

With batches of 4, neither 21, 10 nor 3 rows fill the last step, alone or on two ranks.
"""

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.common import assert_logged, decode, perplexity_of, scores_of, toy, trained
from tgmetrics_gpu.integrations import TrainerMetrics


def text_metrics(**options):
    options.setdefault("tokenizer", toy().tokenizer)
    return {"bleu": tg.BLEUScore(**options), "rougeL": tg.ROUGEScore(output="rougeL_fmeasure", **options)}


def make(folder, model, *, kind="Seq2SeqTrainer", own=None, **arguments):
    """`own` are the trainer's options, and the rest its arguments'."""
    transformers, _ = need("transformers"), need("accelerate")
    usual = {"per_device_eval_batch_size": 4, "use_cpu": True, "disable_tqdm": True}
    if kind == "Trainer":
        args = transformers.TrainingArguments(str(folder), **usual | arguments)
    else:
        args = transformers.Seq2SeqTrainingArguments(str(folder), **usual | {"predict_with_generate": True} | arguments)
    own = {"data_collator": toy().collate, "processing_class": toy().tokenizer} | (own or {})
    return (getattr(transformers, kind) if isinstance(kind, str) else kind)(model=model, args=args, **own)


def conversations(count):
    """Rows for a causal model, whose prompts are not to be predicted."""
    return [
        {"input_ids": row["input_ids"] + row["labels"], "labels": [-100] * len(row["input_ids"]) + row["labels"]}
        for row in toy().dataset(count, seed=1)
    ]


def several_sets(folder):
    model = trained("encoder_decoder")
    sets = {"large": toy().dataset(21, seed=1), "small": toy().dataset(3, seed=3), "even": toy().dataset(8, seed=4)}
    expected = {name: scores_of(model, rows) for name, rows in sets.items()}
    for batched in (False, True):
        trainer = make(folder, model, batch_eval_metrics=batched, own={"eval_dataset": sets})
        # Advice for `compute_metrics` is to turn sync off. That must not give one rank's score here.
        TrainerMetrics(text_metrics(sync_on_compute=not batched)).attach(trainer)
        returned = trainer.evaluate()
        logged = {key: value for entry in trainer.state.log_history for key, value in entry.items()}
        predicted = trainer.predict(sets["large"])
        for name, scores in expected.items():
            assert_logged(returned, scores, f"eval_{name}_")
            assert_logged(logged, scores, f"eval_{name}_")
        assert_logged(predicted.metrics, expected["large"], "test_")
        assert len(predicted.predictions) >= 21


def beside_compute_metrics(folder):
    model, rows = trained("encoder_decoder"), toy().dataset(10, seed=1)
    expected = scores_of(model, rows)
    for batched in (False, True):
        seen = []

        def compute_metrics(prediction, compute_result=True, seen=seen):
            seen.append(len(prediction.predictions))
            return {"rows": sum(seen)}

        trainer = make(folder, model, batch_eval_metrics=batched, own={"compute_metrics": compute_metrics})
        returned = TrainerMetrics(text_metrics()).attach(trainer).evaluate(rows)
        assert_logged(returned, expected, "eval_")
        assert returned["eval_rows"] == (10 if trainer.args.world_size == 1 else 16)


def bare_ids_and_beams(folder):
    """T5 starts from a token of its own here, which is no part of what it writes. CIDEr needs all the references."""
    transformers, rows = need("transformers"), toy().dataset(10, seed=1)
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "dropout_rate": 0.0}
    config = transformers.T5Config(vocab_size=len(toy().tokenizer), decoder_start_token_id=1, **sizes, **toy().IDS)
    model = toy().pretrained(transformers.T5ForConditionalGeneration(config), steps=30)
    beams = {"num_beams": 2, "num_return_sequences": 2, "max_length": 24}

    def words(ids):
        return " ".join(str(token) for token in ids if token not in (0, 2))

    ids = {"pad_id": 0, "eos_id": 2}
    trainer = TrainerMetrics([tg.BLEUScore(**ids), tg.CIDErScore(**ids)]).attach(make(folder, model))
    references = [words(row["labels"]) for row in rows]
    hypotheses = [words(row) for row in common.generate(model, rows, max_length=24)]
    by_row = ({at: [text] for at, text in enumerate(texts)} for texts in (references, hypotheses))
    cider, _ = need("pycocoevalcap.cider.cider").Cider().compute_score(*by_row)
    expected = {"bleu": common.bleu(hypotheses, references), "cider": cider}
    assert_logged(trainer.evaluate(rows, max_length=24), expected, "eval_")

    hypotheses = [words(row) for row in common.generate(model, rows, **beams)]
    expected = {"bleu": common.bleu(hypotheses, [text for text in references for _ in range(2)])}
    assert_logged(trainer.evaluate(rows, **beams), expected, "eval_")


def bert_score_with_idf(folder):
    """The weights come from all ranks' references, each once."""
    model, rows = trained("encoder_decoder"), toy().dataset(10, seed=1)
    trainer = make(folder, model)
    encoder = common.saved_encoder(folder / "encoder")
    metric = tg.BERTScore(model_name_or_path=encoder, num_layers=2, idf=True, tokenizer=toy().tokenizer)
    texts = decode(common.generate(model, rows)), decode([row["labels"] for row in rows])
    each = common.bert_f1(encoder, *texts, idf=True)
    assert 0.1 < min(each) < 0.9
    logged = TrainerMetrics(metric).attach(trainer).evaluate(rows)["eval_bertscore_f1"]
    assert logged == pytest.approx(sum(each) / 10, abs=1e-5)


def left_padded_prompts(rows):
    """The trainer also takes the model's loss, for which labels must be as wide as the prompts."""
    width = max(len(row[name]) for row in rows for name in ("input_ids", "labels"))
    ids = torch.tensor([[0] * (width - len(row["input_ids"])) + row["input_ids"] for row in rows])
    labels = torch.tensor([row["labels"] + [-100] * (width - len(row["labels"])) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


def prompts_are_not_scored(folder):
    class CutsPrompts(need("transformers").Seq2SeqTrainer):
        def prediction_step(self, model, inputs, prediction_loss_only, ignore_keys=None):
            labels = inputs.pop("labels")
            _, generated, _ = super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)
            return None, generated[:, inputs["input_ids"].shape[1] :].contiguous(), labels

    model, rows = trained("decoder"), toy().dataset(10, seed=1)
    expected = scores_of(model, rows, max_new_tokens=20)
    for kind in ("Seq2SeqTrainer", CutsPrompts):
        trainer = make(folder, model, kind=kind, own={"data_collator": left_padded_prompts})
        assert_logged(
            TrainerMetrics(text_metrics()).attach(trainer).evaluate(rows, max_new_tokens=20), expected, "eval_"
        )


def causal_perplexity(folder):
    model, rows = trained("decoder"), conversations(21)
    expected = {"perplexity": perplexity_of(model, rows)}
    for batched in (False, True):
        trainer = make(folder, model, kind="Trainer", batch_eval_metrics=batched)
        TrainerMetrics(tg.Perplexity(shift=True)).attach(trainer)
        gathered, gather = [], trainer.gather_function

        def watched(tensor, gathered=gathered, gather=gather):
            gathered.append(tensor.ndim)
            return gather(tensor)

        trainer.gather_function = watched
        assert_logged(trainer.evaluate(rows), expected, "eval_")
        assert set(gathered) == {1}, "only losses are gathered"

    # One rank alone reads the bad rows, and every rank raises.
    with pytest.raises(tg.ScoreError, match="prompt's logits with the reference"):
        trainer.evaluate([*rows[:4], *[{"input_ids": [5, 6, 7], "labels": [8, 9, 2]}] * 4])

    # Labels that copy the padding: only the attention mask tells it from text.
    def copied_labels(rows):
        batch = toy().tokenizer.pad([{"input_ids": row["input_ids"]} for row in rows], return_tensors="pt")
        return {**batch, "labels": batch["input_ids"]}

    trainer = make(folder, model, kind="Trainer", own={"data_collator": copied_labels})
    expected = {"perplexity": perplexity_of(model, [{**row, "labels": row["input_ids"]} for row in rows])}
    assert_logged(TrainerMetrics(tg.Perplexity(shift=True)).attach(trainer).evaluate(rows), expected, "eval_")


def perplexity_beside_generation(folder):
    model, rows = trained("encoder_decoder"), toy().dataset(10, seed=1)
    expected = {"perplexity": perplexity_of(model, rows)}
    trainer = TrainerMetrics(tg.Perplexity(shift=False)).attach(make(folder, model, predict_with_generate=False))
    assert_logged(trainer.evaluate(rows), expected, "eval_")
    trainer = TrainerMetrics({**text_metrics(), "perplexity": tg.Perplexity(shift=False)}).attach(make(folder, model))
    assert_logged(trainer.evaluate(rows), expected | scores_of(model, rows), "eval_")


def collators_that_change_the_number_of_rows(folder):
    """One joins a batch into a single row, and one makes two rows of each. Nothing is dropped from 8 rows."""
    model, rows = trained("decoder"), conversations(9)
    flatten = need("transformers").DataCollatorWithFlattening()
    model.config.use_cache = False  # With a cache, transformers lets the sequences of a row attend to each other.

    def with_halves(rows):
        return [*rows, *({name: row[name][:-3] for name in ("input_ids", "labels")} for row in rows)]

    for collate, scored, arguments in [
        (flatten, rows, {}),
        (lambda rows: toy().collate(with_halves(rows)), with_halves(rows), {}),
        (flatten, rows[:8], {"dataloader_drop_last": True}),
    ]:
        trainer = make(folder, model, kind="Trainer", own={"data_collator": collate}, **arguments)
        returned = TrainerMetrics(tg.Perplexity(shift=True)).attach(trainer).evaluate(rows[: len(scored)])
        assert_logged(returned, {"perplexity": perplexity_of(model, scored)}, "eval_")


def teacher_forced(folder):
    """Each row has two labelled spans, and each of those ends in an EOS. Padding-free rows are split."""
    model, single = trained("decoder"), conversations(10)
    model.config.use_cache = False
    rows = [{name: single[at][name] + single[at - 1][name] for name in ("input_ids", "labels")} for at in range(9)]
    hypotheses, references = [], []
    for row in rows:
        labels, guesses = torch.tensor(row["labels"][1:]), model(torch.tensor([row["input_ids"]])).logits[0, :-1]
        hypotheses += decode([guesses.argmax(-1)[labels >= 0]])
        references += decode([labels[labels >= 0]])
    rows.insert(3, {"input_ids": [5, 6], "labels": [-100, -100]})
    for collate in (toy().collate, need("transformers").DataCollatorWithFlattening()):
        own = {"preprocess_logits_for_metrics": lambda logits, labels: logits.argmax(-1), "data_collator": collate}
        trainer = TrainerMetrics(text_metrics()).attach(make(folder, model, kind="Trainer", own=own))
        with pytest.warns(tg.ScoreWarning, match="1 row of 10 did not count.*no labelled span"):
            assert_logged(trainer.evaluate(rows), common.text_scores(hypotheses, references), "eval_")


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class SizedStream(Stream):
    def __len__(self):
        return len(self.rows)


def streams_and_loaders(folder):
    model, rows = trained("encoder_decoder"), toy().dataset(11, seed=1)
    expected = scores_of(model, rows)
    # Batches that one rank hands out must have one width.
    collate = need("transformers").DataCollatorForSeq2Seq(toy().tokenizer, padding="max_length", max_length=24)

    def evaluate(data, **arguments):
        trainer = make(folder, model, own={"data_collator": collate}, **arguments)
        return TrainerMetrics(text_metrics()).attach(trainer).evaluate(data)

    assert_logged(evaluate(Stream(rows)), expected, "eval_")
    assert_logged(evaluate(SizedStream(rows), accelerator_config={"dispatch_batches": False}), expected, "eval_")
    assert_logged(evaluate(rows, accelerator_config={"split_batches": True}), expected, "eval_")
    with pytest.raises(tg.ScoreError, match="`dataloader_drop_last=True` leaves 3 of the 11 rows out"):
        evaluate(rows, dataloader_drop_last=True)

    # A stream without a length is read again to count its rows.
    assert_logged(evaluate(Stream(rows), accelerator_config={"dispatch_batches": False}), expected, "eval_")
    if torch.distributed.is_initialized():
        with pytest.raises(tg.ScoreError, match="some may count twice"):
            evaluate(Stream(iter(rows)), accelerator_config={"dispatch_batches": False})


def seq2seq_example(folder):
    """The best checkpoint is the one with the best BLEU, and it scores what was logged for it."""
    need("accelerate")
    program = common.run_example("seq2seq_trainer")
    trainer = program["trainer"]
    rows, state = trainer.eval_dataset, trainer.state
    history = [entry for entry in state.log_history if "eval_bleu" in entry][:-1]
    best = max(history, key=lambda entry: entry["eval_bleu"])
    assert len({entry["eval_bleu"] for entry in history}) == 3
    assert (state.best_metric, state.best_global_step) == (best["eval_bleu"], best["step"])
    expected = {**scores_of(trainer.model, rows), "perplexity": perplexity_of(trainer.model, rows)}
    assert_logged(best, expected, "eval_")
    assert_logged(program["scores"], expected, "eval_")


RUNS = [
    several_sets,
    beside_compute_metrics,
    bare_ids_and_beams,
    bert_score_with_idf,
    prompts_are_not_scored,
    causal_perplexity,
    perplexity_beside_generation,
    collators_that_change_the_number_of_rows,
    teacher_forced,
    streams_and_loaders,
    seq2seq_example,
]
