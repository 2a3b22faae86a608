"""What kind of model a trainer holds, and how it runs it."""

import sys
from typing import Any


def base_model(model: Any) -> Any:
    """The model inside a PEFT wrapper."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def is_encoder_decoder(model: Any) -> bool:
    return bool(getattr(getattr(model, "config", None), "is_encoder_decoder", False))


def has_head(model: Any, suffix: str) -> bool:
    return any(kind.__name__.endswith(suffix) for kind in type(base_model(model)).__mro__)


def is_ctc(model: Any) -> bool:
    return has_head(model, "ForCTC")


def is_blip(model: Any) -> bool:
    return has_head(model, "BlipForConditionalGeneration")


def is_causal_lm(model: Any) -> bool | None:
    """Whether the logits at a position are for the label after it. None if the model has no `can_generate`."""
    if not hasattr(model, "can_generate"):
        return None
    return model.can_generate() and not is_encoder_decoder(model) and not is_ctc(model)


def virtual_tokens(model: Any) -> int:
    """How many learned tokens PEFT puts before each row."""
    config = getattr(model, "active_peft_config", None)
    return getattr(config, "num_virtual_tokens", 0) if getattr(config, "is_prompt_learning", False) else 0


def positions(model: Any) -> int | None:
    """How many tokens a row can have, if the model says so."""
    config = model.config.get_text_config() if hasattr(getattr(model, "config", None), "get_text_config") else None
    names = ("max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings")
    limit = next((getattr(config, name) for name in names if hasattr(config, name)), None)
    return limit - virtual_tokens(model) if isinstance(limit, int) and limit > 0 else None


def placeholders(model: Any) -> set[int]:
    """The ids that stand for a part of an image, a video or a sound."""
    names = (f"{kind}_token_{end}" for kind in ("image", "video", "audio") for end in ("id", "index"))
    return {id for name in names if isinstance(id := getattr(model.config, name, None), int)}


def frames(model: Any, lengths: Any) -> Any:
    """How many frames a CTC model makes of inputs of these lengths."""
    names, model = ("_get_feat_extract_output_lengths", "_get_subsampling_output_length"), base_model(model)
    for name in (name for name in names if hasattr(model, name)):
        return getattr(model, name)(lengths)
    raise ValueError(
        f"{type(model).__name__} does not tell which of its frames are padding. Give it a method `{names[0]}`, from "
        "the inputs' lengths to their numbers of frames."
    )


def is_sharded(model: Any) -> bool:
    """Whether FSDP or ZeRO-3 gathers its parameters, so that all ranks must make equally many forward passes."""
    from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module

    return is_deepspeed_zero3_enabled() or any(map(is_fsdp_managed_module, model.modules()))


def tokenizer_of(trainer: Any) -> Any:
    """The trainer's tokenizer, or that of its processor. None if it has neither."""
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    return tokenizer if hasattr(tokenizer, "added_tokens_decoder") else None


def ranks_per_batch(trainer: Any) -> int:
    """How many consecutive ranks work on the same rows, under tensor parallelism."""
    return trainer.get_tp_size() if hasattr(trainer, "get_tp_size") else 1


def packs(trainer: Any) -> bool:
    """Whether `SFTTrainer` packs the evaluation sets."""
    packing = getattr(trainer.args, "eval_packing", None)
    return getattr(trainer.args, "packing", False) if packing is None else packing


def has_own_step(trainer: Any) -> bool:
    return not getattr(type(trainer).prediction_step, "__module__", "").startswith(("transformers.", "trl."))


def may_generate(trainer: Any) -> bool:
    """Whether the trainer's `prediction_step` may return ids. A user's own step is assumed to."""
    is_seq2seq = hasattr(trainer, "load_generation_config")
    return has_own_step(trainer) or (is_seq2seq and getattr(trainer.args, "predict_with_generate", False))


def has_fused_head(trainer: Any) -> bool:
    """Whether it is an `SFTTrainer` of a TRL whose models give log-probabilities in place of logits."""
    module = sys.modules.get("trl.trainer.sft_trainer")
    return module is not None and hasattr(module, "add_fused_lm_head") and isinstance(trainer, module.SFTTrainer)
