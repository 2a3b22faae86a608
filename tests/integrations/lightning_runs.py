"""Runs of Lightning that check themselves, on any number of ranks."""

import csv
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torchmetrics import MetricCollection

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.common import assert_logged, decode, toy, trained

WORLD = int(os.environ.get("WORLD_SIZE", 1))


def make(folder, **options):
    quiet = {
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
        "logger": False,
    }
    return need("lightning").Trainer(default_root_dir=folder, accelerator="cpu", devices=WORLD, **quiet | options)


def loader(rows):
    return DataLoader(rows, batch_size=4, collate_fn=toy().collate)


def from_all_ranks(mapping):
    parts = [mapping] * WORLD
    if WORLD > 1:
        dist.all_gather_object(parts, mapping)
    return {key: value for part in parts for key, value in part.items()}


def recording_module():
    """It logs in every way that Lightning has, and keeps the texts, which depend on the precision."""

    class Recording(need("lightning").LightningModule):
        def __init__(self):
            super().__init__()
            words = {"tokenizer": toy().tokenizer}
            self.model, self.texts, self.steps = trained("encoder_decoder").train(), {}, []
            self.stepwise, self.bleu = tg.BLEUScore(**words), tg.BLEUScore(**words)
            # The two have the same settings, so the collection updates only the first.
            rouge = {"recall": "rougeL_recall", "rougeL": "rougeL_fmeasure"}
            self.group = MetricCollection({name: tg.ROUGEScore(output=key, **words) for name, key in rouge.items()})
            self.stepwise_group = self.group.clone(prefix="train_")

        def write(self, batch):
            generated = self.model.generate(batch["input_ids"], attention_mask=batch["attention_mask"])
            return generated, list(zip(decode(generated), decode(batch["labels"].clamp(min=0)), strict=True))

        def training_step(self, batch):
            generated, texts = self.write(batch)
            self.steps.append(texts)
            self.stepwise(generated, batch["labels"])
            self.log("train_bleu", self.stepwise, on_step=True, on_epoch=True)
            self.stepwise_group(generated, batch["labels"])
            self.log_dict(self.stepwise_group, on_step=True, on_epoch=True)
            return self.model(batch["input_ids"], batch["attention_mask"], labels=batch["labels"]).loss

        def on_validation_start(self):
            self.texts = {}

        def validation_step(self, batch):
            generated, texts = self.write(batch)
            self.texts.update(zip(batch["index"].tolist(), texts, strict=True))
            for metric in (self.bleu, self.group):
                metric.update(generated, batch["labels"], sample_ids=batch["index"])
            self.log("bleu", self.bleu)
            self.log_dict(self.group)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=3e-3)

    return Recording()


def columns(pairs):
    return [list(column) for column in zip(*pairs, strict=True)]


def training_scores(pairs, suffix):
    return {f"{name}_{suffix}": score for name, score in common.text_scores(*columns(pairs)).items()}


def logging_in_each_precision(folder):
    """Two epochs after a sanity check: what is logged at the end is of the last epoch alone."""
    for precision in ("32-true", "bf16-mixed", "bf16-true"):
        module = recording_module()
        logger = need("lightning.pytorch.loggers").CSVLogger(folder, precision, version=0)
        trainer = make(folder, precision=precision, max_epochs=2, logger=logger, log_every_n_steps=1)
        trainer.fit(module, loader(toy().dataset(8 * WORLD, seed=5)), loader(toy().dataset(11, seed=1)))

        texts = from_all_ranks(module.texts)
        assert sorted(texts) == list(range(11))
        assert_logged(trainer.callback_metrics, common.text_scores(*columns(texts.values())), "")
        last_epoch = from_all_ranks({trainer.global_rank: module.steps[2] + module.steps[3]})
        last_pairs = [pair for pairs in last_epoch.values() for pair in pairs]
        assert_logged(trainer.callback_metrics, training_scores(last_pairs, "epoch"), "train_")
        if trainer.is_global_zero:
            with Path(logger.log_dir, "metrics.csv").open() as lines:
                steps = [line for line in csv.DictReader(lines) if line["train_bleu_step"]]
            for line, pairs in zip(steps, module.steps, strict=True):
                assert_logged(line, training_scores(pairs, "step"), "train_")


def resuming(folder):
    """A checkpoint loads with or without metric state, and brings no rows of its own into the next scores."""
    data = loader(toy().dataset(8, seed=5)), loader(toy().dataset(11, seed=1))
    for persistent in (False, True):
        module, trainer, path = recording_module(), make(folder, max_epochs=1), Path(folder, f"{persistent}.ckpt")
        module.bleu.persistent(persistent)
        trainer.fit(module, *data)
        trainer.save_checkpoint(path)
        saved = torch.load(path, weights_only=True)["state_dict"]
        assert sum(not key.startswith("model.") for key in saved) == 2 * persistent

        module, trainer = recording_module(), make(folder, max_epochs=2)
        trainer.fit(module, *data, ckpt_path=path)
        assert len(module.steps) == 2 // WORLD
        assert_logged(trainer.callback_metrics, common.text_scores(*columns(from_all_ranks(module.texts).values())), "")


def two_loaders(folder):
    """A clone for each loader gives each its own score. Lightning does not reset a shared one between loaders."""

    class Validating(need("lightning").LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.shared = trained("encoder_decoder"), tg.BLEUScore(tokenizer=toy().tokenizer)
            self.own = torch.nn.ModuleList([self.shared.clone(), self.shared.clone()])

        def validation_step(self, batch, batch_idx, dataloader_idx):
            generated = self.model.generate(batch["input_ids"], attention_mask=batch["attention_mask"])
            for name, metric in (("own", self.own[dataloader_idx]), ("shared", self.shared)):
                metric.update(generated, batch["labels"], sample_ids=batch["index"] + 100 * dataloader_idx)
                self.log(f"{name}{dataloader_idx}", metric, add_dataloader_idx=False)

    module, trainer, sets = Validating(), make(folder), [toy().dataset(7, seed=1), toy().dataset(3, seed=3)]
    trainer.validate(module, [loader(rows) for rows in sets], verbose=False)
    rows = {"own0": sets[0], "own1": sets[1], "shared0": sets[0], "shared1": sets[0] + sets[1]}
    expected = {name: common.scores_of(module.model, each)["bleu"] for name, each in rows.items()}
    assert_logged(trainer.callback_metrics, expected, "")


def lightning_example(folder):
    need("lightning")
    program = common.run_example("lightning_module")
    expected = common.scores_of(program["module"].model, program["validation"].dataset)
    assert_logged(program["scores"], expected, "val_")
    assert_logged({"bleu": program["best"].best_model_score}, {"bleu": expected["bleu"]}, "")


RUNS = [logging_in_each_precision, resuming, two_loaders, lightning_example]
