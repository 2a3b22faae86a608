"""Loading a Hugging Face encoder, and cutting one down to its first layers without changing it."""

import copy
import functools
from typing import Any

import torch
from torch import nn

from tgmetrics_gpu.inputs.distributed import is_dtensor
from tgmetrics_gpu.kernels.constants import MAX_WIDTH

# A convolution, a pooling or a Fourier transform lets padding change these models' other tokens, whatever the mask.
_SEE_PADDING = ("canine", "convbert", "fnet", "funnel", "mobilebert", "nystromformer", "yoso")
_SHARDED = (
    "`model` is sharded, as by FSDP2 or tensor parallelism, and each rank needs the whole encoder for its own texts. "
    "Pass a copy that is not sharded, or its name or folder as `model_name_or_path`."
)


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            "BERTScore needs transformers: `pip install transformers` (the `bertscore` extra)."
        ) from error
    return transformers


def _pretrained(kind: Any, name: str, option: str, **options: Any) -> Any:
    try:
        return kind.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        if "`xlm-prophetnet`" in str(error):
            raise OSError(f"transformers 5 has no XLM-ProphetNet. For {name!r}, install transformers 4.57.") from error
        raise OSError(
            f"{name!r} cannot be loaded by {kind.__name__} ({str(error).partition(chr(10))[0]}). Pass the name of a "
            f"model on the Hugging Face hub or a folder as `model_name_or_path`, or a loaded one as `{option}`."
        ) from error


# What is loaded is cached, so that a function can be called at every step. `stamp` changes with the files of a folder.
@functools.lru_cache(maxsize=2)
def load_config(name: str, stamp: Any) -> Any:
    return _pretrained(_transformers().AutoConfig, name, "model")


@functools.lru_cache(maxsize=2)
def load_tokenizer(name: str, stamp: Any) -> Any:
    return _pretrained(_transformers().AutoTokenizer, name, "model_tokenizer")


def _has_relative_keys(config: Any) -> bool:
    return getattr(config, "position_embedding_type", None) in ("relative_key", "relative_key_query")


def _model_class(config: Any) -> Any:
    if config.model_type == "bert" and _has_relative_keys(config) and not _transformers().__version__.startswith("4."):
        from tgmetrics_gpu.functional._bert_score.encoders.relative_bert import RelativeBert

        return RelativeBert
    return _transformers().AutoModel


@functools.lru_cache(maxsize=2)
def load_model(name: str, layers: int, dtype: torch.dtype, stamp: Any) -> tuple[nn.Module, bool]:
    logging, kind = _transformers().logging, _model_class(load_config(name, stamp))
    level = logging.get_verbosity()
    # It would report the heads that are left out, and a pooler that is never used.
    logging.set_verbosity_error()
    try:
        # On the CPU, even if the module that holds the metric is being made on the meta device.
        with torch.device("cpu"), torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            model, found = _pretrained(kind, name, "model", dtype=dtype, output_loading_info=True)
    finally:
        logging.set_verbosity(level)
    # Sinusoidal positions, as Pegasus has, are computed and need not be saved.
    computed = [f"{key}." for key, part in model.named_modules() if "Sinusoidal" in type(part).__name__]
    if missing := sorted(
        key for key in found["missing_keys"] if not key.startswith(("pooler.", "decoder.", *computed))
    ):
        raise OSError(f"{name!r} has no weights for {missing[0]} and {len(missing) - 1} more. Pass a whole model.")
    return first_layers(encoder_of(model), layers)


def encoder_of(model: Any) -> Any:
    """The encoder inside wrappers for DDP or `torch.compile`, task heads, or an encoder-decoder."""
    while isinstance(inner := getattr(model, "_orig_mod", getattr(model, "module", None)), nn.Module):
        model = inner
    if not (isinstance(model, nn.Module) and hasattr(getattr(model, "config", None), "num_hidden_layers")):
        raise TypeError(
            f"`model` must be a transformers model, got a {type(model).__name__}. A name goes in `model_name_or_path`."
        )
    if hasattr(model, "get_base_model"):
        model = model.get_base_model()  # type: ignore[operator]
    model = getattr(model, "base_model", model)
    if _has_relative_keys(model.config) and not any("distance_embedding" in key for key, _ in model.named_modules()):
        raise ValueError(
            "transformers 5 loaded this model without its relative positions, so its scores would be wrong. "
            "Install transformers 4.57 or, for a BERT, pass the original checkpoint as `model_name_or_path`."
        )
    wraps_encoder = hasattr(model, "encoder") and (hasattr(model, "decoder") or hasattr(model.encoder, "block"))
    return model.encoder if wraps_encoder else model


def device_of(encoder: nn.Module) -> torch.device:
    """Where a user's encoder takes its inputs. Raises unless this process holds all its weights."""
    weights = list(encoder.parameters())
    if any(map(is_dtensor, weights)):
        raise ValueError(_SHARDED)
    if weights[0].is_meta:
        raise ValueError(
            "`model` is on the meta device, as one that is offloaded or not yet loaded is. Pass one that holds its "
            "weights, or its name or folder as `model_name_or_path`."
        )
    return weights[0].device


def depth(config: Any) -> int:
    """The number of layers in the encoder. ProphetNet's `num_hidden_layers` can include the decoder's."""
    return getattr(config, "num_encoder_layers", None) or config.num_hidden_layers


def most_positions(encoder: Any) -> int:
    """The most tokens that the encoder can take, special ones included."""
    config, embeddings = encoder.config, getattr(encoder, "embeddings", None)
    positions = getattr(config, "max_encoder_position_embeddings", getattr(config, "max_position_embeddings", -1))
    if positions <= 0 or not getattr(config, "position_biased_input", True):  # DeBERTa's positions are all relative.
        return MAX_WIDTH
    # RoBERTa and its like number their positions from after the id of padding. XLM's `embeddings` are a plain table.
    offset = None if isinstance(embeddings, nn.Embedding) else getattr(embeddings, "padding_idx", None)
    return positions if offset is None else positions - offset - 1


def most_padded(config: Any) -> int:
    """The widest batch in which padding has no effect on the other tokens."""
    if config.model_type == "big_bird" and config.attention_type == "block_sparse":
        # Past this width the attention is sparse, and every token attends to the batch's last block.
        return (5 + 2 * config.num_random_blocks) * config.block_size
    return 0 if config.model_type in _SEE_PADDING else MAX_WIDTH


def runs_as_first_released(encoder: Any, layers: int) -> bool:
    """Whether the first release got the same vectors from this encoder.

    That release padded batches for all models, lost relative positions, and left out the final norm at layer 0.
    """
    has_final_norm = any(hasattr(encoder, name) for name in ("final_layer_norm", "final_norm", "layer_norm", "ln_f"))
    config = encoder.config
    sees_padding = config.model_type in (*_SEE_PADDING, "big_bird")
    return not (sees_padding or _has_relative_keys(config) or (has_final_norm and not layers))


def choose_attention(encoder: Any, width: int) -> None:
    """Left alone, BigBird changes to full attention at its first short batch, and keeps that for all later ones."""
    if encoder.config.model_type == "big_bird":
        with torch.random.fork_rng(devices=[]):  # It makes new layers with random weights, and discards those.
            encoder.set_attention_type("block_sparse" if width > most_padded(encoder.config) else "original_full")


def _shallow_copy(module: nn.Module) -> nn.Module:
    """New modules in evaluation mode around the same parameters."""
    if hasattr(type(module), "unshard"):  # `fully_shard` was applied to it.
        raise ValueError(_SHARDED)
    module = getattr(module, "_orig_mod", module)  # A layer that was compiled by itself
    clone = copy.copy(module)
    # These would lead back into the original.
    for name in ("forward", "_compiled_call_impl"):
        clone.__dict__.pop(name, None)
    # transformers adds hooks of its own when it is asked for hidden states.
    clone.__dict__.update({name: copy.copy(value) for name, value in vars(module).items() if "hooks" in name})
    children = {name: None if child is None else _shallow_copy(child) for name, child in module._modules.items()}
    clone.__dict__.update(training=False, _modules=children)
    return clone


def first_layers(encoder: Any, layers: int) -> tuple[nn.Module, bool]:
    """An encoder that stops after `layers`, and True. If it cannot be cut, a whole one, and False.

    As in bert_score, a norm that follows the last layer (T5, mBART, Pegasus, ModernBERT) follows the cut too.
    """
    config = encoder.config
    clone: Any = _shallow_copy(encoder)
    if config.model_type == "albert":  # It repeats one layer.
        clone.encoder.config = copy.copy(config)
        clone.encoder.config.num_hidden_layers = layers
        return clone, True
    if config.model_type in ("xlm", "flaubert"):  # Each part of a layer is in a list of its own.
        clone.n_layers = layers
        return clone, True
    stacks = [part for part in clone.modules() if isinstance(part, nn.ModuleList) and len(part) == depth(config)]
    # A layer may have a list of the same length inside it, as T5's do.
    inner = {id(part) for stack in stacks for layer in stack for part in layer.modules()}
    stacks = [stack for stack in stacks if id(stack) not in inner]
    if len(stacks) != 1 or (config.model_type == "deberta-v2" and not layers):  # That one fails without a layer.
        return clone, False
    del stacks[0][layers:]
    return clone, True
