"""`reference_column`, `group_by`, foreign metrics and the generations, in one process."""

import json
import pickle

import pytest
import torch
import torchmetrics.text

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.column_runs import bleu, with_columns
from tests.integrations.common import GPT_OSS, byte_tokenizer, decode, toy, trained, writes
from tests.integrations.sft_runs import NEW_TOKENS, chat_ids, chat_metrics, chats, example, sft
from tests.integrations.trainer_runs import conversations, make, text_metrics
from tgmetrics_gpu.integrations import TrainerMetrics


def len_of(preds, target):
    return list(map(len, preds))


def plain(folder, rows, model=None, **arguments):
    return make(folder, model or trained("decoder"), kind="Trainer", own={"eval_dataset": rows}, **arguments)


def test_a_column_keeps_what_the_tokenizer_loses(tmp_path):
    """The toy tokenizer has no `ü`. The rows hold only prompts, and one has no reference."""
    rows = [{"input_ids": row["input_ids"], "to": "The cat sees a hüsky."} for row in toy().dataset(3, seed=1)]
    rows[1]["to"] = None
    metrics = TrainerMetrics(tg.CharErrorRate(tokenizer=toy().tokenizer), generate=NEW_TOKENS, reference_column="to")
    with pytest.warns(tg.ScoreWarning, match="1 row of 3 did not count.*no reference in `reference_column`.$"):
        returned = metrics.attach(trainer := plain(tmp_path, rows)).evaluate()
    written = decode(common.generate(trained("decoder"), rows[::2], **NEW_TOKENS))
    assert returned["eval_cer"] == pytest.approx(need("jiwer").cer([rows[0]["to"]] * 2, written))
    with pytest.warns(tg.ScoreWarning, match="The predictions get no scores"):
        assert "test_cer" not in trainer.predict(conversations(1)).metrics


def test_sft_s_completions_as_references(tmp_path):
    for rows in (toy().chats(2), [{"prompt": keywords, "completion": text} for keywords, text in toy().pairs(2)]):
        metrics = TrainerMetrics(chat_metrics(), generate={"max_new_tokens": 1}, reference_column="completion")
        returned = metrics.attach(sft(tmp_path, rows)).evaluate()
        assert [each["references"] for each in metrics.generations["eval"]] == [[text] for _, text in toy().pairs(2)]
    assert returned["eval_gen_len"] == 1


def test_foreign_metrics_with_one_reference(tmp_path):
    rows, seen = toy().dataset(5, seed=1), []
    written, references = (
        decode(common.generate(trained("decoder"), rows, **NEW_TOKENS)),
        decode([r["labels"] for r in rows]),
    )
    given = {
        "theirs": torchmetrics.text.SacreBLEUScore(),
        "right": 1 - torchmetrics.text.WordErrorRate(),
        "edits": torchmetrics.text.EditDistance(reduction="none"),
        "rouge": 100 * tg.ROUGEScore(tokenizer=toy().tokenizer, rouge_keys="rougeL"),
        "judge": lambda preds, target: seen.append((preds, target)) or [None, 1, 2, 3, 6],
    }
    metrics = TrainerMetrics(given, generate=NEW_TOKENS)
    returned = metrics.attach(plain(tmp_path, conversations(5), metric_for_best_model="right")).evaluate()
    expected = {"theirs": bleu(written, [[text] for text in references]), "judge": 3}
    expected |= {"right": 1 - need("jiwer").wer(references, written)}
    expected["edits"] = torchmetrics.text.EditDistance()(written, references).item()
    expected["rougeL_fmeasure"] = 100 * common.text_scores(written, references)["rougeL"]
    common.assert_logged(returned, expected, "eval_")
    assert seen[1:] == [(written, references)], "after the trial at `attach`"
    record = metrics.generations["eval"][0]
    assert (record["judge"], record["right"]) == (None, pytest.approx(1 - need("jiwer").wer(references[0], written[0])))
    assert not given["theirs"].update_called
    for pooled in (tg.functional.bleu, need("jiwer").wer):
        with pytest.raises(ValueError, match="must return a number for each of 2 rows"):
            TrainerMetrics(pooled, generate=NEW_TOKENS).attach(plain(tmp_path, conversations(2)))


def test_only_a_foreign_metric_that_takes_several_references_gets_them(tmp_path):
    rows, text = with_columns(conversations(2)), torchmetrics.text
    sources = {row["refs"][0]: 1 for row in rows}

    def attach(metric, rows):
        return TrainerMetrics({"m": metric}, generate=NEW_TOKENS, reference_column="refs").attach(plain(tmp_path, rows))

    def equal(preds, target):
        return [pred == row for pred, row in zip(preds, target, strict=True)]

    for metric in (text.CharErrorRate(), 100 * text.WordErrorRate(), text.EditDistance(), equal):
        with pytest.raises(TypeError, match="m cannot take several references"):
            attach(metric, rows)
    with pytest.raises(TypeError, match="m cannot take several references"):
        attach(text.CharErrorRate(), None).evaluate(rows)
    for metric in (text.BLEUScore(), text.CHRFScore(), text.TranslationEditRate(), len_of):
        attach(metric, rows)
    assert attach(lambda preds, target: [sources[row[0]] for row in target], rows).evaluate()["eval_m"] == 1


def test_with_a_column_a_row_may_be_only_a_prompt(tmp_path):
    transformers, (question, answer), tokenizer = need("transformers"), chats(1)[0], example()["tokenizer"]

    def prompts(trainer):
        seen, generate = [], trainer.model.generate
        trainer.model.generate = lambda **given: seen.extend(given["input_ids"].tolist()) or generate(**given)
        metric = tg.CharErrorRate(tokenizer=trainer.processing_class)
        TrainerMetrics(metric, generate={"max_new_tokens": 1}, reference_column="to").attach(trainer).evaluate()
        return seen

    given = [[question, answer, question], [question], [question, answer]]
    expected = [chat_ids(chat, add_generation_prompt=True) for chat in (given[0], [question], [question])]
    rows, alone = [{"messages": chat, "to": "A dog."} for chat in given], {"per_device_eval_batch_size": 1}
    assert prompts(sft(tmp_path, rows, **alone)) == expected
    assert prompts(sft(tmp_path, rows[::2], assistant_only_loss=True, **alone)) == expected[::2]
    rows = [{"input_ids": chat_ids(chat), "to": "A dog."} for chat in given]
    for collate in (transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False), None):
        own = {"eval_dataset": need("datasets").Dataset.from_list(rows), "processing_class": tokenizer}
        own["data_collator"] = collate
        assert prompts(make(tmp_path, toy().decoder(tokenizer), kind="Trainer", own=own, **alone)) == expected

    assert prompts(sft(tmp_path, [{"text": "cat sees", "to": "A dog."}])) == [tokenizer.encode("cat sees")]
    with pytest.raises(tg.ScoreError, match="end in their references"):
        prompts(sft(tmp_path, [{"text": "cat sees a dog", "to": "a dog"}]))


def test_class_labels_are_their_names(tmp_path):
    datasets, label = need("datasets"), need("datasets").ClassLabel(names=["cat", "dog"])
    data = datasets.Dataset.from_list([row | {"to": [at], "kind": 1 - at} for at, row in enumerate(conversations(2))])
    data = data.cast_column("kind", label).cast_column("to", datasets.Sequence(label))
    metrics = TrainerMetrics(text_metrics(), generate={"max_new_tokens": 1}, reference_column="to", group_by="kind")
    for rows in (data, data.to_iterable_dataset()):
        assert "eval_bleu_dog" in metrics.attach(plain(tmp_path, rows)).evaluate()
        found = [(each["references"], each["group"]) for each in metrics.generations["eval"]]
        assert found == [(["cat"], "dog"), (["dog"], "cat")]


def test_no_saved_file_is_lost_or_mislabelled(tmp_path):
    """The first step is the best. The metrics' names are those of a file's fields."""
    rows, folder, scores = conversations(3), tmp_path / "generations", iter([0, 3, 2, 3, 1])
    (folder / "step-1").mkdir(parents=True)
    (folder / "step-1/eval.jsonl").write_text('"an earlier run"\n')
    given = {name: tg.BLEUScore(tokenizer=toy().tokenizer) for name in ("pred", "output", "hypothesis", "ref1")}
    given["falls"] = lambda preds, target: [next(scores)] * len(preds)
    metrics = TrainerMetrics(given, generate=NEW_TOKENS, save_generations=True)
    steps = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1, "max_steps": 2, "learning_rate": 1e-2}
    steps |= {"load_best_model_at_end": True, "metric_for_best_model": "falls"}
    trainer = make(
        tmp_path, trained("decoder"), kind="Trainer", own={"train_dataset": rows, "eval_dataset": rows}, **steps
    )
    metrics.attach(trainer).train()
    returned = trainer.evaluate()
    trainer.evaluate(rows[:1])
    saved = {path: list(map(json.loads, path.read_text().splitlines())) for path in folder.glob("*/*")}
    assert saved.pop(folder / "step-1/eval-2.jsonl") == ["an earlier run"]
    found = {
        path.relative_to(folder).as_posix(): [each["falls"] for each in records] for path, records in saved.items()
    }
    assert found == {"step-1/eval.jsonl": [3] * 3, "step-2/eval.jsonl": [2] * 3, "step-1/eval-3.jsonl": [1]}
    (entry,) = tg.sweep.score([folder / "step-1/eval.jsonl"], metrics="bleu")
    assert entry.scores["bleu"] == pytest.approx(returned["eval_pred"])


@pytest.mark.parametrize("pad", [0, 2])
def test_a_stop_string_finishes_a_row(pad, tmp_path):
    options = NEW_TOKENS | {"stop_strings": [" a"], "pad_token_id": pad}
    written = common.generate(trained("decoder"), toy().dataset(5, seed=1), tokenizer=toy().tokenizer, **options)
    returned = TrainerMetrics(text_metrics(), generate=options).attach(plain(tmp_path, conversations(5))).evaluate()
    assert (returned["eval_unfinished"], returned["eval_gen_len"]) == (0, sum(map(len, written)) / 5)


def test_seq2seq_gives_a_thought_that_the_model_opens_its_length(tmp_path):
    """The second row rambles without a thought, and is cut at the usual length of 8."""
    tokenizer = byte_tokenizer("<think></think>")
    model = writes("", tokenizer)
    model.config.pad_token_id = tokenizer.eos_token_id
    written = torch.tensor(tokenizer(["<think>" + "x" * 30 + "</think>a b</s>", "y" * 36]).input_ids)
    model.generate = lambda input_ids, max_length, **_: torch.cat([input_ids, written], 1)[:, :max_length]
    rows = [{"input_ids": tokenizer.encode("Q:\n"), "labels": tokenizer.encode("a b")}] * 2
    metrics = TrainerMetrics(tg.ROUGEScore(tokenizer=tokenizer, output="rouge1_recall"))
    trainer = make(tmp_path, model, own={"processing_class": None, "data_collator": None})
    returned = metrics.attach(trainer).evaluate(rows)
    assert (returned["eval_rouge1_recall"], returned["eval_unfinished"], returned["eval_gen_len"]) == (0.5, 0.5, 22)


@pytest.mark.parametrize("form", ["<think>{}</think>{}", GPT_OSS])
def test_saved_thoughts_score_as_in_the_trainer(form, tmp_path):
    """The model opens a thought by itself, and needs more than the default length to end it."""
    tokenizer, text = byte_tokenizer(form), form.format("Hm. " * 20, "a b")
    prompt, answer = tokenizer(["Q", "a b c d"]).input_ids
    rows = [{"input_ids": prompt + answer, "labels": [-100, *answer]}]
    own = {"processing_class": tokenizer, "eval_dataset": rows}
    given = {"recall": tg.ROUGEScore(tokenizer=tokenizer, output="rouge1_recall"), "size": lambda p, t: [len(p[0])]}
    metrics = TrainerMetrics(given, generate={}, save_generations=True)
    returned = metrics.attach(make(tmp_path, writes(text, tokenizer), kind="Trainer", own=own)).evaluate()
    assert (returned["eval_recall"], returned["eval_size"], returned["eval_unfinished"]) == (0.5, 3, 0)
    (entry,) = tg.sweep.score([tmp_path / "generations/step-0/eval.jsonl"], metrics="rouge")
    assert (entry.error, entry.scores["rouge1_recall"]) == (None, 0.5)


def test_a_failure_to_save_does_not_end_the_training(tmp_path):
    (tmp_path / "generations").write_text("a file")
    metrics = TrainerMetrics(text_metrics(), generate={"max_new_tokens": 2}, save_generations=True)
    with pytest.warns(tg.ScoreWarning, match="could not be saved"):
        returned = metrics.attach(plain(tmp_path, {"a/b": conversations(2)})).evaluate()
    assert (returned["eval_a/b_gen_len"], returned["eval_a/b_unfinished"]) == (2, 1)
    assert pickle.loads(pickle.dumps(metrics)).generations == metrics.generations != {}


def test_unusable_columns_are_refused_at_attach(tmp_path):
    rows = [row | {"gap": None, "printed": '["a", "b"]'} for row in with_columns(conversations(2))]
    data = need("datasets").Dataset.from_list(rows)
    for given, options, error, message in [
        (data, {"reference_column": "ref"}, ValueError, r"no column 'ref' in the evaluation set, which has .*'refs'"),
        ({"a": rows, "b": conversations(1)}, {"group_by": "third"}, ValueError, "in the evaluation set 'b'"),
        (data, {"group_by": "gap"}, ValueError, r"`gap\[0\]` must name the row's group"),
        (rows, {"group_by": "refs"}, ValueError, "must name the row's group"),
        (rows, {"reference_column": "labels"}, TypeError, "must be a reference as a string"),
        (rows, {"reference_column": ["refs"]}, TypeError, "must be the name of a column"),
        (rows, {"reference_column": "refs", "metrics": tg.BLEUScore(pad_id=0)}, ValueError, "Pass their `tokenizer`"),
        (rows, {"reference_column": "printed"}, ValueError, "prints a list"),
        (rows, {"group_by": "third", "metrics": {"a": len_of, "a_1": len_of}}, ValueError, "'a_1', since `group_by`"),
    ]:
        with pytest.raises(error, match=message):
            TrainerMetrics(**{"metrics": text_metrics(), "generate": {}} | options).attach(plain(tmp_path, given))
    with pytest.raises(ValueError, match="`eval_packing=False`"):
        TrainerMetrics(tg.Perplexity(shift=True), group_by="x").attach(sft(tmp_path, toy().chats(2), packing=True))
    metrics = TrainerMetrics(100 * tg.Perplexity(shift=True), group_by="third")
    metrics.attach(plain(tmp_path, rows, metric_for_best_model="perplexity_1", greater_is_better=False))
    with pytest.raises(ValueError, match="lower is better"):
        metrics.attach(plain(tmp_path, rows, metric_for_best_model="perplexity_1"))


def test_seq2seq_s_defaults_are_long_enough_and_greedy(tmp_path):
    """The model cannot stop, so each prediction is as long as its limit: twice the longest reference, and two more."""
    model, rows = trained("encoder_decoder"), [{"input_ids": [5, 2], "labels": [6] * size} for size in (3, 25, 4)]
    model.generation_config.forced_eos_token_id = None
    model.generation_config.update(max_length=None, do_sample=True, temperature=5.0, suppress_tokens=[0, 1, 2])
    expected = decode(common.generate(model, rows, max_new_tokens=52, do_sample=False))
    metrics = TrainerMetrics(text_metrics())
    for size in (1, 4):
        returned = metrics.attach(trainer := make(tmp_path, model, per_device_eval_batch_size=size)).evaluate(rows)
        assert [each["prediction"] for each in metrics.generations["eval"]] == expected
        assert (returned["eval_gen_len"], returned["eval_unfinished"]) == (52, 1)
    assert trainer.evaluate(rows, max_new_tokens=4)["eval_gen_len"] == 4
