"""Converting the outputs of a trainer's `prediction_step` into the arguments of a metric's `update`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.integrations import sequences, thoughts
from tgmetrics_gpu.integrations.models import base_model, is_causal_lm, is_encoder_decoder, virtual_tokens
from tgmetrics_gpu.integrations.texts import Arguments, IdSettings, Text, Texts


def _tensors(outputs: Any) -> list[Tensor]:
    parts = outputs.values() if isinstance(outputs, Mapping) else outputs if isinstance(outputs, list | tuple) else []
    return [part for part in [outputs, *parts] if isinstance(part, Tensor)]


def find_logits(outputs: Any) -> Tensor | None:
    """Models put their logits before any hidden states, but after scalars such as a router's loss."""
    return next((part for part in _tensors(outputs) if part.is_floating_point() and part.ndim == 3), None)


def find_ids(outputs: Any) -> Tensor | None:
    return next((part for part in _tensors(outputs) if not part.is_floating_point() and part.ndim == 2), None)


def check_labels(inputs: Mapping[str, Any], labels: Any, model: Any, shift: bool) -> None:
    """Refuse a causal model's labels unless `shift` pairs each with the logits of the token before it."""
    ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
    if not (is_causal_lm(model) and isinstance(ids, Tensor) and isinstance(labels, Tensor) and ids.ndim == 2):
        return
    if ids.shape == labels.shape:
        labels = labels.to(ids)
        is_real = (mask.to(ids) if isinstance(mask, Tensor) and mask.shape == ids.shape else torch.ones_like(ids)) != 0

        def fits(shift: bool) -> bool:
            """Whether most labels match the inputs. Some may not, since a collator may replace inputs or join rows."""
            given, read = (slice(None), slice(None)) if shift else (slice(-1), slice(1, None))
            counts = (labels[:, given] >= 0) & is_real[:, given] & is_real[:, read]
            return bool(2 * (counts & (labels[:, given] != ids[:, read])).sum() <= counts.sum())

        if fits(shift):
            return
        if fits(not shift):
            raise ScoreError(
                f"The `labels` of this decoder-only model are its `input_ids`{', shifted by one' if shift else ''}, "
                f"so `shift={shift}` would pair each with the wrong logits. Give the metric `shift={not shift}`."
            )
    raise ScoreError(
        "The `labels` of this decoder-only model are not its `input_ids`, so perplexity, like `eval_loss`, would pair "
        "the prompt's logits with the reference. Put prompt and reference in `input_ids`, and the same in `labels` "
        "with -100 for the prompt. For text metrics on such rows, pass `generate=` to `TrainerMetrics`."
    )


def check_prompts(inputs: Mapping[str, Any], model: Any) -> None:
    """Refuse rows that hold their own references, where the trainer gives them to a causal model's `generate`."""
    ids, labels = inputs.get("input_ids"), inputs.get("labels")
    if is_encoder_decoder(model) or not (isinstance(ids, Tensor) and isinstance(labels, Tensor)):
        return
    if ids.shape == labels.shape and (labels >= 0).any() and ((labels == ids.to(labels)) | (labels < 0)).all():
        raise ScoreError(
            "`input_ids` hold the labels, so the model would be prompted with its references. Turn "
            "`predict_with_generate` off and pass `generate=` to `TrainerMetrics`, or put only the prompt in "
            "`input_ids`."
        )


def counted_positions(inputs: Mapping[str, Any], labels: Tensor, model: Any, unique: Tensor | None) -> Tensor | None:
    """Where `labels` are neither padding nor of a duplicate row. None if that is everywhere."""
    mask = inputs.get("decoder_attention_mask" if is_encoder_decoder(model) else "attention_mask")
    if not (isinstance(mask, Tensor) and mask.shape == labels.shape):
        return unique
    return mask.to(labels.device) if unique is None else (mask.to(labels.device) != 0) & unique


def with_starts(labels: Tensor, inputs: Mapping[str, Any], tokenizer: Any) -> Tensor:
    """Packed labels with each sequence's BOS put back. Bits per byte skips it, but must see that a new text starts."""
    ids, bos = inputs.get("input_ids"), getattr(tokenizer, "bos_token_id", None)
    if bos is None or not sequences.may_be_packed(inputs) or not isinstance(ids, Tensor) or ids.shape != labels.shape:
        return labels
    return labels.masked_fill((ids.to(labels.device) == bos) & (labels < 0), bos)


def from_logits(logits: Tensor, labels: Tensor, mask: Tensor | None, model: Any, shift: bool) -> Arguments:
    labels, mask = labels.to(logits.device), None if mask is None else mask.to(logits.device)
    if virtual_tokens(model) and (extra := logits.shape[1] - labels.shape[1]) > 0:
        logits = logits[:, extra - shift :]
        if shift:  # The last virtual token predicts the first label. Its own label is never read.
            labels, mask = pad(labels, (1, 0)), None if mask is None else pad(mask, (1, 0), value=1)
    return {"preds": logits, "target": labels, "attention_mask": mask}


def from_fused_head(output: Any, inputs: Mapping[str, Any], mask: Tensor | None) -> Arguments:
    """The arguments of `update_from_log_probs`, from TRL's `FusedCausalLMOutput`.

    Its last column is that of the last label. It has none for the first label, and more for PEFT's virtual tokens.
    """
    is_shifted = inputs.get("shift_labels") is not None
    labels = inputs["shift_labels" if is_shifted else "labels"].to(output.log_probs.device)
    missing = labels.shape[1] - output.log_probs.shape[1]  # Padding by a negative number cuts.
    log_probs, counts = pad(output.log_probs, (missing, 0)), pad(output.label_mask, (missing, 0))
    if mask is not None:
        mask = mask.to(counts.device) != 0
        # As with logits, the token that predicts a label must count too.
        counts = counts & mask if is_shifted else counts & mask & pad(mask[:, :-1], (1, 0), value=True)
    return {"log_probs": log_probs, "target": labels, "mask": counts}


def from_generated(ids: Tensor, labels: Tensor, inputs: Mapping[str, Any], model: Any, tokenizer: Any) -> Arguments:
    """Sets `prompt_length`, since the output of `generate` begins with the prompt or the decoder's start token.

    With a `tokenizer`, a tag that opens a thought at the end of a prompt counts as part of the generated text.
    """
    group = max(len(ids) // max(len(labels), 1), 1)
    arguments = {"preds": ids, "target": labels, "num_return_sequences": group}
    if is_encoder_decoder(model):
        start = getattr(getattr(model, "generation_config", None), "decoder_start_token_id", None)
        prompts = ids.new_full((len(labels), 1), start) if isinstance(start, int) else None
    else:
        prompts = inputs.get("input_ids")
    # A subclass of the trainer may have cut the prompts off, or blanked them.
    if prompts is None or not torch.equal(ids[::group, : prompts.shape[1]], prompts := prompts.to(ids)):
        return arguments
    check_prompts(inputs, model)
    length = prompts.shape[1]
    if tokenizer is None or is_encoder_decoder(model):
        return {**arguments, "prompt_length": length}
    lengths = [length - len(thoughts.opening_ids(prompt, tokenizer)) for prompt in prompts.tolist()]
    return {**arguments, "prompt_length": ids.new_tensor(lengths).repeat_interleave(group)}


def from_frames(ids: Any, labels: Tensor, inputs: Mapping[str, Any], model: Any) -> Arguments:
    """The arguments for a CTC model, which predicts an id per frame. As in its loss, padded audio is left out."""
    if (frames := find_ids(ids)) is None:
        raise ValueError(
            "`preprocess_logits_for_metrics` must return an id for each frame, as `logits.argmax(-1)` does, "
            f"got {_checks.show(ids)}."
        )
    mask, model = inputs.get("attention_mask"), base_model(model)
    if isinstance(mask, Tensor) and mask.shape != frames.shape:
        names = ("_get_feat_extract_output_lengths", "_get_subsampling_output_length")
        if not (frames_of := next((getattr(model, name) for name in names if hasattr(model, name)), None)):
            raise ValueError(
                f"{type(model).__name__} does not tell which of its frames are padding. Give it a method "
                f"`{names[0]}`, from the inputs' lengths to their numbers of frames."
            )
        mask = torch.arange(frames.shape[1], device=frames.device) < frames_of(mask.sum(-1)).to(frames.device)[:, None]
    labels, mask = labels.to(frames.device), mask.to(frames.device) if isinstance(mask, Tensor) else None
    return {"preds": frames, "target": labels, "pred_mask": mask, "target_mask": labels >= 0}


def from_teacher_forced(
    ids: Any,
    labels: Tensor,
    inputs: Mapping[str, Any],
    model: Any,
    unique: Tensor | None,
    settings: IdSettings,
    tokenizer: Any,
) -> tuple[Texts, int]:
    """For one predicted id per position, as from `argmax`. Returns the texts, and how many sequences had no label.

    Each sequence is one text, of all its labelled positions. An EOS ends neither side: later guesses are made from
    the right tokens all the same.
    """
    found, is_causal = find_ids(ids), bool(is_causal_lm(model))
    extra = 0 if found is None or not virtual_tokens(model) else max(found.shape[1] - labels.shape[1], 0)
    if found is None or found[:, extra:].shape != labels.shape:
        raise ValueError(
            f"`preprocess_logits_for_metrics` must return ids of the labels' shape, {list(labels.shape)}, as "
            f"`logits.argmax(-1)` does, got {_checks.show(ids)}."
        )
    all_guesses, is_unique = found.numpy(force=True), None if unique is None else unique.numpy(force=True)
    texts, unlabelled = Texts([], []), 0
    for row, columns, _, target in sequences.split(inputs, labels, not is_encoder_decoder(model)):
        if is_unique is not None and not is_unique[row, columns].any():
            continue
        is_eos = np.isin(target, settings.eos)
        # Labels may be padded with the pad id, or with more of the EOS.
        is_padding = np.where(is_eos, np.append(False, is_eos[:-1]), np.isin(target, settings.pad))
        counts = (target >= 0) & ~is_padding
        if is_causal and not extra:
            counts[:1] = False  # A causal model predicts no first token.
        if not counts.any():
            unlabelled += 1
            continue
        guesses = all_guesses[row, columns[counts] + extra - is_causal]
        if settings.marker is not None or settings.cuts_known_formats:
            # Copy the labels' thought into the guesses, so that both sides are cut at the same position.
            start = thoughts.answer_start(target[counts].tolist(), settings.marker, tokenizer)
            guesses[:start] = target[counts][:start]
        for side, tokens in ((texts.preds, guesses), (texts.references, target[counts])):
            side.append(Text(tokens[~np.isin(tokens, settings.eos)].tolist(), int(tokens[-1]) in settings.eos))
    return texts, unlabelled
