"""Where perplexity's and bits per byte's losses come from: the step's logits, or TRL's fused head."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.integrations.trainer import models, sequences
from tgmetrics_gpu.integrations.trainer.data import EvaluationSet
from tgmetrics_gpu.integrations.trainer.sequences import Step
from tgmetrics_gpu.ops.runtime.transfers import to_device


class Logits:
    """Updates `metrics` in each step. With `is_wanted`, `places` has the place of each sample id of this rank."""

    def __init__(self, trainer: Any, metrics: list[Any], is_wanted: bool) -> None:
        self.trainer, self.metrics, self.is_wanted = trainer, metrics, is_wanted

    def check(self, data: EvaluationSet) -> None:
        self._check_labels(data.first_batch())

    def start(self, data: EvaluationSet) -> None:
        self.places: dict[int, int] = {}

    def during(self, model: Any) -> contextlib.AbstractContextManager:
        """The context in which the trainer's step runs."""
        return contextlib.nullcontext()

    def read(self, step: Step) -> None:
        model = self.trainer.model
        if step.logits() is None:
            from transformers import Trainer

            # A step that generates keeps no logits. Nor does the chunked loss of an older TRL, if it is given labels.
            inputs = dict(step.batch)
            if step.predictions is not None and step.ids() is None and models.is_causal_lm(model):
                inputs = {name: value for name, value in inputs.items() if "labels" not in name} | {"use_cache": False}
            _, predictions, _ = Trainer.prediction_step(self.trainer, step.model, inputs, False)
            step = step._replace(predictions=predictions, labels=step.batch.get("labels", step.labels))
        if (logits := step.logits()) is None:
            raise ValueError(
                f"Perplexity needs `[B, T, V]` logits, but the model gave {_checks.show(step.predictions)}. "
                "If its loss keeps none, pass each label's log-probability to `update_from_log_probs` yourself."
            )
        labels, extra = step.labels.to(logits.device), step.extra_positions(logits.shape[1])
        if sequences.are_alike(labels, step.batch.get("labels")):  # A subclass may have cut both sides.
            self._check_labels(step.batch)
        for window, mask, rows in self._windows(step, labels):
            is_after_virtual = extra and models.virtual_tokens(model) and labels[window].shape == labels.shape
            for metric in self.metrics:
                preds, target, counts = logits[:, extra:][window], labels[window], mask[window]
                if metric.scorer.reader.shift and is_after_virtual:
                    # The last virtual token predicts the first label. Its own label is never read.
                    preds, target, counts = logits[:, extra - 1 :], pad(target, (1, 0)), pad(counts, (1, 0), value=1)
                metric.update(preds, target, attention_mask=counts, **rows)

    def _windows(self, step: Step, labels: Tensor) -> Iterator[tuple[Any, Tensor, dict[str, Any]]]:
        """Parts of the batch with one sequence in each row, the mask of all that counts, and each part's options."""
        found, counts, accelerator = step.sequences(labels), np.zeros(labels.shape, bool), self.trainer.accelerator
        for _, sequence in found:
            counts[sequence.row, sequence.columns] = True
        windows: list[Any] = [(np.s_[:, :], found)]
        if len({sequence.row for _, sequence in found}) < len(found):
            windows = [
                (np.s_[one.row : one.row + 1, one.columns[0] : one.columns[-1] + 1], [(place, one._replace(row=0))])
                for place, one in found
            ]
        mask = to_device(counts, labels.device)
        for window, inside in windows:
            ids = np.full(len(counts[window]), -1)
            for place, sequence in inside:
                ids[sequence.row] = id = len(self.places) * accelerator.num_processes + accelerator.process_index
                self.places[id] = place
            yield window, mask, {"sample_mask": ids >= 0, "sample_ids": ids.clip(0) if self.is_wanted else None}

    def _check_labels(self, batch: Any) -> None:
        """Refuse a causal model's labels unless `shift` pairs each with the logits of the token before it."""
        ids, labels, mask = (batch.get(name) for name in ("input_ids", "labels", "attention_mask"))
        if not (models.is_causal_lm(self.trainer.model) and torch.is_tensor(ids) and torch.is_tensor(labels)):
            return

        def fits(shift: bool) -> bool:
            """Whether most labels match the inputs. Some may not, since a collator may replace inputs or join rows."""
            given, read = (np.s_[..., :], np.s_[..., :]) if shift else (np.s_[..., :-1], np.s_[..., 1:])
            is_real = (mask.to(ids) if sequences.are_alike(mask, ids) else torch.ones_like(ids)) != 0
            counts = (labels.to(ids)[given] >= 0) & is_real[given] & is_real[read]
            return bool(2 * (counts & (labels.to(ids)[given] != ids[read])).sum() <= counts.sum())

        for shift in {metric.scorer.reader.shift for metric in self.metrics}:
            if ids.shape == labels.shape and fits(shift):
                continue
            if ids.shape == labels.shape and fits(not shift):
                raise ScoreError(
                    f"The `labels` of this decoder-only model are its `input_ids`{', shifted by one' * shift}, so "
                    f"`shift={shift}` would pair each with the wrong logits. Give the metric `shift={not shift}`."
                )
            raise ScoreError(
                "The `labels` of this decoder-only model are not its `input_ids`, so perplexity, like `eval_loss`, "
                "would pair the prompt's logits with the reference. Put prompt and reference in `input_ids`, and the "
                "same in `labels` with -100 for the prompt. For text metrics on such rows, pass `generate=`."
            )


class FusedHead(Logits):
    """`SFTTrainer`'s model gives each label's log-probability. The trainer keeps only the loss, so a hook notes it."""

    def check(self, data: EvaluationSet) -> None:
        """Its labels are shifted rightly whatever the metric's `shift`."""

    def during(self, model: Any) -> contextlib.AbstractContextManager:
        self.outputs: list[Any] = []
        return model.register_forward_hook(lambda module, arguments, output: self.outputs.append(output))

    def read(self, step: Step) -> None:
        outputs = [output for output in self.outputs if getattr(output, "label_mask", None) is not None]
        self.outputs = []
        if len(outputs) != 1:  # A subclass's loss ran the fused head never or several times, so run it once here.
            with torch.no_grad(), self.trainer.compute_loss_context_manager():
                outputs = [step.model(**self.trainer._prepare_inputs(dict(step.batch)), fused_lm_head=True)]
        is_shifted, output = step.batch.get("shift_labels") is not None, outputs[0]
        labels = step.batch["shift_labels" if is_shifted else "labels"].to(output.log_probs.device)
        # The last column is the last label's. There is none for the first, and more for virtual tokens or an image.
        missing = labels.shape[1] - output.log_probs.shape[1]  # Padding by a negative number cuts.
        log_probs, counts = pad(output.log_probs, (missing, 0)), pad(output.label_mask, (missing, 0))
        for window, mask, rows in self._windows(step, labels):
            # As with logits, the token that predicts a label must count too.
            mask = counts & mask if is_shifted else counts & mask & pad(mask[:, :-1], (1, 0), value=True)
            for metric in self.metrics:
                metric.update_from_log_probs(log_probs[window], labels[window], mask=mask[window], **rows)
