"""Runs with a data set's columns, foreign metrics and saved generations, on any number of ranks."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchmetrics.text

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.common import assert_logged, decode, perplexity_of, toy, trained
from tests.integrations.trainer_runs import Stream, conversations, make
from tgmetrics_gpu.integrations import TrainerMetrics


def bleu(hypotheses, references):
    return need("sacrebleu").corpus_bleu(hypotheses, list(zip(*references, strict=True))).score / 100


def languages_example(folder):
    need("trl")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        program = common.run_example("sft_languages")
    trainer, tokenizer, records = program["trainer"], program["tokenizer"], program["metrics"].generations["eval"]
    model, rows = toy().decoder(tokenizer), program["rows"](21, seed=1)
    model.load_state_dict(trainer.model.state_dict())
    prompts = [tokenizer.apply_chat_template(row["prompt"], tokenize=False, add_generation_prompt=True) for row in rows]
    stops = [2, tokenizer.convert_tokens_to_ids("<end>")]
    ids = common.generate(model, list(map(tokenizer, prompts)), max_new_tokens=24, eos_token_id=stops)
    written, references = tokenizer.batch_decode(ids, skip_special_tokens=True), [row["references"] for row in rows]

    expected = {"gen_len": np.mean(list(map(len, ids))), "unfinished": np.mean([row[-1] not in stops for row in ids])}
    for end, some in (("", np.s_[:]), ("_en", np.s_[::2]), ("_de", np.s_[1::2])):
        expected[f"bleu{end}"] = bleu(written[some], references[some])
        expected[f"perplexity{end}"] = perplexity_of(model, list(trainer.eval_dataset)[some])
        assert 0.05 < expected[f"bleu{end}"] < 0.99
    assert_logged(next(each for each in trainer.state.log_history[::-1] if "eval_bleu" in each), expected, "eval_")
    for at, (record, row) in enumerate(zip(records, rows, strict=True)):
        assert record == {
            "id": at,
            "prompt": row["prompt"][0]["content"],
            "prediction": written[at],
            "references": row["references"],
            "finished": ids[at][-1] in stops,
            "group": row["language"],
            "bleu": pytest.approx(need("sacrebleu").sentence_bleu(written[at], references[at]).score / 100),
            "perplexity": pytest.approx(perplexity_of(model, [trainer.eval_dataset[at]]), rel=1e-5),
        }
    if trainer.is_world_process_zero():
        assert printed.getvalue().count("  ->  ") == 10
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    path = Path("runs/sft_languages/generations/step-60/eval.jsonl")
    assert list(map(json.loads, path.read_text("utf-8").splitlines())) == records
    (entry,) = tg.sweep.score([path], metrics="bleu")
    assert entry.scores["bleu"] == pytest.approx(expected["bleu"])


def with_columns(rows):
    texts = [text for _, text in toy().pairs(len(rows), seed=1)]
    columns = [{"refs": [text.replace(" a ", " the "), "A cat."], "third": at % 3} for at, text in enumerate(texts)]
    return [row | own for row, own in zip(rows, columns, strict=True)]


def columns_and_foreign_metrics_under_seq2seq(folder):
    """The rows are shuffled by the sampler and sorted by the collator, or come from streams."""
    model, rows = trained("encoder_decoder"), with_columns(toy().dataset(10, seed=1))
    written, references = decode(common.generate(model, rows)), [row["refs"] for row in rows]

    def longer(preds, target):
        return [len(pred) - len(row[0]) for pred, row in zip(preds, target, strict=True)]

    expected = {}
    for end, some in (("", np.s_[:]), *((f"_{third}", np.s_[third::3]) for third in range(3))):
        score = bleu(written[some], references[some])
        expected |= {f"bleu{end}": 100 * score, f"longer{end}": np.mean(longer(written[some], references[some]))}
        expected[f"SacreBLEUScore{end}"] = torchmetrics.text.SacreBLEUScore()(written[some], references[some]).item()
        expected[f"perplexity{end}"] = perplexity_of(model, rows[some])
    own = [100 * tg.BLEUScore(tokenizer=toy().tokenizer), tg.Perplexity(shift=False)]
    metrics = TrainerMetrics(
        [*own, longer, torchmetrics.text.SacreBLEUScore()], reference_column="refs", group_by="third"
    )
    padded = need("transformers").DataCollatorForSeq2Seq(toy().tokenizer, padding="max_length", max_length=24)

    def by_length(rows):
        return toy().collate(sorted(rows, key=lambda row: len(row["labels"])))

    name = "train_sampling_strategy"
    shuffled = (
        {name: "group_by_length"}
        if hasattr(need("transformers").TrainingArguments, name)
        else {"group_by_length": True}
    )
    for data, collate, arguments in [
        (need("datasets").Dataset.from_list(rows), by_length, shuffled),
        (Stream(rows), padded, {}),
        (Stream(rows), by_length, {"accelerator_config": {"dispatch_batches": False}}),
    ]:
        trainer = make(folder, model, own={"data_collator": collate, "eval_dataset": data}, **arguments)
        assert_logged(metrics.attach(trainer).evaluate(), expected, "eval_")
        found = [(each["id"], each["prediction"], each["longer"]) for each in metrics.generations["eval"]]
        assert found == list(zip(range(10), written, longer(written, references), strict=True))
    if not torch.distributed.is_initialized():
        unlabelled = [{name: row[name] for name in ("input_ids", "refs", "third")} for row in rows]
        trainer.data_collator = need("transformers").DataCollatorWithPadding(toy().tokenizer)
        assert trainer.predict(unlabelled).metrics["test_bleu"] == pytest.approx(expected["bleu"])


def groups_of_joined_rows_and_of_a_stream_s_files(folder):
    model, rows = trained("decoder"), with_columns(conversations(9))
    model.config.use_cache = False
    files = need("datasets").Dataset.from_list(rows[:8]).to_iterable_dataset(num_shards=4)
    own = {"data_collator": need("transformers").DataCollatorWithFlattening()}
    trainer = make(folder, model, kind="Trainer", own=own, accelerator_config={"dispatch_batches": False})
    TrainerMetrics(tg.Perplexity(shift=True), group_by="third").attach(trainer)

    def without_mask(rows):
        return {name: value for name, value in toy().collate(rows).items() if name != "attention_mask"}

    joins = trainer.data_collator
    for data, some, collate in ((rows, rows, joins), (files, rows[:8], joins), (rows, rows, without_mask)):
        trainer.data_collator = collate
        expected = {f"perplexity_{third}": perplexity_of(model, some[third::3]) for third in range(3)}
        assert_logged(trainer.evaluate(data), expected, "eval_")


RUNS = [languages_example, columns_and_foreign_metrics_under_seq2seq, groups_of_joined_rows_and_of_a_stream_s_files]
