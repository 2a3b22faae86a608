"""`reference_column`, `group_by`, foreign metrics and the generations, in one process."""

import pickle

import pytest
import torchmetrics.text

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.column_runs import bleu, with_columns
from tests.integrations.common import decode, toy, trained
from tests.integrations.sft_runs import NEW_TOKENS, chat_metrics, sft
from tests.integrations.test_generation import GPT_OSS, byte_tokenizer, writes
from tests.integrations.trainer_runs import conversations, make, text_metrics
from tgmetrics_gpu.integrations import TrainerMetrics


def plain(folder, rows, model=None, **arguments):
    return make(folder, model or trained("decoder"), kind="Trainer", own={"eval_dataset": rows}, **arguments)


def test_a_column_keeps_what_the_tokenizer_loses(tmp_path):
    """The toy tokenizer has no `ü`. The rows hold only prompts, and one has no reference."""
    rows = [{"input_ids": row["input_ids"], "to": "The cat sees a hüsky."} for row in toy().dataset(3, seed=1)]
    rows[1]["to"] = None
    metrics = TrainerMetrics(tg.CharErrorRate(tokenizer=toy().tokenizer), generate=NEW_TOKENS, reference_column="to")
    with pytest.warns(tg.ScoreWarning, match="1 row of 3 did not count.*no reference"):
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
        "rouge": 100 * tg.ROUGEScore(tokenizer=toy().tokenizer, rouge_keys="rougeL"),
        "judge": lambda preds, target: seen.append((preds, target)) or [None, 1, 2, 3, 6],
    }
    metrics = TrainerMetrics(given, generate=NEW_TOKENS)
    returned = metrics.attach(plain(tmp_path, conversations(5), metric_for_best_model="right")).evaluate()
    expected = {"theirs": bleu(written, [[text] for text in references]), "judge": 3}
    expected |= {"right": 1 - need("jiwer").wer(references, written)}
    expected["rougeL_fmeasure"] = 100 * common.text_scores(written, references)["rougeL"]
    common.assert_logged(returned, expected, "eval_")
    assert seen == [(written, references)]
    record = metrics.generations["eval"][0]
    assert (record["judge"], record["right"]) == (None, pytest.approx(1 - need("jiwer").wer(references[0], written[0])))
    assert not given["theirs"].update_called
    with pytest.raises(ValueError, match="must return a number for each of 2 rows"):
        TrainerMetrics(tg.functional.bleu, generate=NEW_TOKENS).attach(plain(tmp_path, conversations(2))).evaluate()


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
    rows = [row | {"gap": None} for row in with_columns(conversations(2))]
    data = need("datasets").Dataset.from_list(rows)
    for given, options, error, message in [
        (data, {"reference_column": "ref"}, ValueError, r"no column 'ref' in the evaluation set, which has .*'refs'"),
        ({"a": rows, "b": conversations(1)}, {"group_by": "third"}, ValueError, "in the evaluation set 'b'"),
        (data, {"group_by": "gap"}, ValueError, r"`gap\[0\]` must name the row's group"),
        (rows, {"group_by": "refs"}, ValueError, "must name the row's group"),
        (rows, {"reference_column": "labels"}, TypeError, "must be a reference as a string"),
        (rows, {"reference_column": ["refs"]}, TypeError, "must be the name of a column"),
        (rows, {"reference_column": "refs", "metrics": tg.BLEUScore(pad_id=0)}, ValueError, "Pass their `tokenizer`"),
        (
            rows,
            {"reference_column": "refs", "metrics": torchmetrics.text.WordErrorRate()},
            TypeError,
            "gives no scores",
        ),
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
