"""Loading a Hugging Face encoder, and cutting one down to its first layers without changing it."""

import copy
import functools
from typing import Any

import torch
from torch import nn


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise ImportError(
            "BERTScore needs transformers: `pip install transformers` (the `bertscore` extra)."
        ) from error
    return transformers


def _pretrained(kind: str, name: str, option: str, **options: Any) -> Any:
    transformers = _transformers()
    try:
        return getattr(transformers, kind).from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise OSError(
            f"{name!r} cannot be loaded as an {kind} ({str(error).partition(chr(10))[0]}). Pass the name of a model "
            f"on the Hugging Face hub or a folder as `model_name_or_path`, or a loaded one as `{option}`."
        ) from error


def load_config(name: str) -> Any:
    return _pretrained("AutoConfig", name, "model")


def load_tokenizer(name: str) -> Any:
    return _pretrained("AutoTokenizer", name, "model_tokenizer")


@functools.lru_cache(maxsize=2)
def load_model(name: str, layers: int, dtype: torch.dtype, stamp: Any) -> tuple[nn.Module, bool]:
    """Cached, so that a function can be called at every step. `stamp` changes with the files of a folder."""
    logging = _transformers().logging
    level = logging.get_verbosity()
    # It would report the heads that are left out, and a pooler that is never used.
    logging.set_verbosity_error()
    try:
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            model, found = _pretrained("AutoModel", name, "model", dtype=dtype, output_loading_info=True)
    finally:
        logging.set_verbosity(level)
    if missing := sorted(key for key in found["missing_keys"] if not key.startswith(("pooler.", "decoder."))):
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
    wraps_encoder = hasattr(model, "encoder") and (hasattr(model, "decoder") or hasattr(model.encoder, "block"))
    return model.encoder if wraps_encoder else model


def _shallow_copy(module: nn.Module) -> nn.Module:
    """New modules in evaluation mode around the same parameters."""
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
    """An encoder that stops after `layers`, and True. If they are not one plain list, a whole one, and False."""
    clone = _shallow_copy(encoder)
    stacks = [
        part
        for part in clone.modules()
        if isinstance(part, nn.ModuleList) and len(part) == encoder.config.num_hidden_layers
    ]
    # A layer may have a list of the same length inside it, as T5's do.
    inner = {id(part) for stack in stacks for layer in stack for part in layer.modules()}
    stacks = [stack for stack in stacks if id(stack) not in inner]
    if len(stacks) != 1 or not layers or encoder.config.model_type == "albert":
        return clone, False
    del stacks[0][layers:]
    return clone, True
