"""The arguments of a model's `generate`: the user's, else the model's own, else this library's defaults."""

import copy
import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tgmetrics_gpu.inputs.options import token_ids
from tgmetrics_gpu.integrations import thoughts
from tgmetrics_gpu.integrations.trainer import models

_FROM_ROWS = ("inputs", "input_ids", "inputs_embeds", "attention_mask", "position_ids", "labels")
# In transformers 4, and after a step of `Seq2SeqTrainer`, this is the `max_length` of a model that names none.
_UNSET_MAX_LENGTH = 20
# Extra new tokens that are allowed for a thought, if neither the user nor the model sets a limit.
_THOUGHT_TOKENS = 4096


class Text(NamedTuple):
    ids: list[int]
    is_ended: bool = False
    """Whether it came to an end of its own. The token that ended it need not be among the ids."""
    length: int = 0
    """The number of generated tokens, with that one."""


class GenerateOptions:
    """Make one for each evaluation, since a trainer changes the model's special tokens when training starts.

    Args:
        given: What the user passed as `generate`.
        ends_of_turns: The tokens with which the chat template ends an answer, if the rows are conversations.
    """

    def __init__(self, given: Mapping[str, Any], model: Any, tokenizer: Any, ends_of_turns: Iterable = ()) -> None:
        self.given, self.model, self.tokenizer = given, model, tokenizer
        eos = token_ids("eos_token_id", getattr(tokenizer, "eos_token_id", None))
        self.config = getattr(model, "generation_config", None)
        defaults = {*eos, *ends_of_turns, *token_ids("eos_token_id", getattr(self.config, "eos_token_id", None))}
        defaults |= {model.config.text_config.sep_token_id} if models.is_blip(model) else set()
        self.stop_ids = token_ids("eos_token_id", self._chosen("eos_token_id")) or tuple(sorted(defaults))
        """The tokens at which generation stops."""
        self.end_ids = frozenset(self.stop_ids)
        """The special stop tokens, which are not scored. An ordinary stop token, such as a full stop, is scored."""
        if tokenizer is not None:
            added = {*getattr(tokenizer, "added_tokens_decoder", ()), *getattr(tokenizer, "all_special_ids", ())}
            self.end_ids = (self.end_ids & added) | set(eos)
        pads = (self.setting("pad_token_id"), getattr(tokenizer, "pad_token_id", None), *self.stop_ids)
        self.pad_id = next((pad for pad in pads if pad is not None), None)
        self.positions = models.positions(model)
        is_set = self.setting("max_length") != _UNSET_MAX_LENGTH or self.given.get("max_length") is not None
        self.max_length = self.setting("max_length") if is_set else None
        self.has_limit = self.max_length is not None or self.setting("max_new_tokens") is not None

    def _chosen(self, name: str) -> Any:
        """The user's value for an option, or None."""
        value = self.given.get(name)
        return getattr(self.given.get("generation_config"), name, None) if value is None else value

    def setting(self, name: str) -> Any:
        """The user's value for an option, or else the model's, or None."""
        value = self._chosen(name)
        return getattr(self.config, name, None) if value is None else value

    def new_tokens(self, prompt_length: int, longest_reference: int, has_thought: bool) -> int:
        """How many tokens may follow a prompt. Unlike `generate`, this does not count the prompt's padding."""
        new = 2 * (longest_reference + 1) + _THOUGHT_TOKENS * has_thought
        new = self.setting("max_new_tokens") or (new if self.max_length is None else self.max_length - prompt_length)
        return min(new, (self.positions or sys.maxsize) - prompt_length)

    def until_stop(self, row: list[int], limit: int) -> Text:
        """Up to `limit` tokens of a row of `generate`, without the padding after it stopped."""
        ids = row[:limit]
        for at, token in enumerate(ids):
            if token in self.end_ids:  # After a stop string it is padding, and was not generated.
                return Text(ids[:at], True, at + (not self._has_stop_string(ids[:at])))
            if token in self.stop_ids:
                return Text(ids[: at + 1], True, at + 1)
        length = len(ids)
        while length and ids[length - 1] == self.pad_id:
            length -= 1
        # The last row that a stop string or a stopping criterion ends gets no padding.
        is_ended = length < (limit if self.given.get("stopping_criteria") else len(ids))
        return Text(ids[:length], is_ended or self._has_stop_string(ids), length)

    def _has_stop_string(self, ids: list[int]) -> bool:
        if not (strings := self.setting("stop_strings")) or self.tokenizer is None:
            return False
        text = thoughts.decode(ids, self.tokenizer)
        return any(string in text for string in ([strings] if isinstance(strings, str) else strings))

    def search(self) -> dict[str, Any]:
        """Sample only if the user asks. Many models sample by default, and scores would then depend on batching."""
        if self._chosen("do_sample"):
            return {"do_sample": True}
        # Greedy search has one sequence, however many samples the model's settings ask for.
        is_greedy = (self.setting("num_beams") or 1) == 1 and self._chosen("num_return_sequences") is None
        return {"do_sample": False} | ({"num_return_sequences": 1} if is_greedy else {})

    def arguments(self, new_tokens: int) -> dict[str, Any]:
        """All of `generate`'s arguments but the prompts."""
        arguments: dict[str, Any] = {**self.given, **self.search(), "max_new_tokens": new_tokens, "max_length": None}
        arguments |= {"eos_token_id": list(self.stop_ids) or None, "pad_token_id": self.pad_id}
        arguments["use_cache"] = self._chosen("use_cache") is not False  # Training often turns the model's off.
        if self.setting("stop_strings") is not None:
            arguments.setdefault("tokenizer", self.tokenizer)
        if (config := copy.deepcopy(arguments.pop("generation_config", None))) is None:
            return arguments
        # `generate` objects to options beside a configuration.
        return config.update(**arguments) | {"generation_config": config}

    def check(self) -> None:
        """Raise what `generate` would raise of these options."""
        model = models.base_model(self.model)
        for name in self.given.keys() & _FROM_ROWS:
            raise ValueError(f"`generate` must not hold {name!r}: the model's inputs come from the evaluation set.")
        # These are taken from the keywords by `generate` itself, or by PEFT.
        known = {"tokenizer", "assistant_tokenizer", "adapter_names", "task_ids"}
        for method in (model.generate, model.forward, model.prepare_inputs_for_generation):
            known |= inspect.signature(method).parameters.keys()
        config = copy.deepcopy(self.given.get("generation_config") or model.generation_config)
        unknown = config.update(**{**self.given, **self.search()}).keys() - known  # This validates the values too.
        if unknown and "custom_generate" not in self.given:
            raise ValueError(
                f"`generate` holds {sorted(unknown)}, which `{type(model).__name__}.generate` does not take."
            )
