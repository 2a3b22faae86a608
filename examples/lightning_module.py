"""A Lightning module that logs metrics as they are, and keeps the checkpoint with the best BLEU.

python examples/lightning_module.py
torchrun --standalone --nproc-per-node 2 examples/lightning_module.py
"""

import os

import lightning
import torch
import toy
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import tgmetrics_gpu as tg


class Writer(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = toy.encoder_decoder()
        self.perplexity = tg.Perplexity(shift=False)
        self.scores = tg.MetricCollection(
            {
                "bleu": tg.BLEUScore(tokenizer=toy.tokenizer),
                "rougeL": tg.ROUGEScore(tokenizer=toy.tokenizer, output="rougeL_fmeasure"),
            },
            prefix="val_",
        )

    def training_step(self, batch: dict) -> torch.Tensor:
        output = self.model(batch["input_ids"], batch["attention_mask"], labels=batch["labels"])
        self.perplexity(output.logits, batch["labels"])
        self.log("train_perplexity", self.perplexity, on_step=True, on_epoch=True)
        return output.loss

    def validation_step(self, batch: dict) -> None:
        generated = self.model.generate(batch["input_ids"], attention_mask=batch["attention_mask"])
        # Under DDP, Lightning's sampler repeats rows to even out the ranks.
        self.scores.update(generated, batch["labels"], sample_ids=batch["index"])
        self.log_dict(self.scores)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


module = Writer()
best = ModelCheckpoint(monitor="val_bleu", mode="max")
trainer = lightning.Trainer(
    default_root_dir="runs/lightning",
    devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
    max_epochs=3,
    log_every_n_steps=5,
    callbacks=[best],
    enable_progress_bar=False,
)
training = DataLoader(toy.dataset(320), batch_size=8, shuffle=True, collate_fn=toy.collate)
validation = DataLoader(toy.dataset(21, seed=1), batch_size=8, collate_fn=toy.collate)
trainer.fit(module, training, validation)
(scores,) = trainer.validate(module, validation, ckpt_path="best")
