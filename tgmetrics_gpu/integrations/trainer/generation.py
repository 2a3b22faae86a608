"""Generating an answer to each row of an evaluation set, with the work shared over the ranks."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.integrations.trainer import media, models
from tgmetrics_gpu.integrations.trainer.data import EvaluationSet, gathered, keeping_random_state
from tgmetrics_gpu.integrations.trainer.generate_options import GenerateOptions, Text
from tgmetrics_gpu.integrations.trainer.prompts import Example, ExampleFinder
from tgmetrics_gpu.integrations.trainer.sources import Answer, Source
from tgmetrics_gpu.integrations.trainer.tokens import Tokens

Limits = dict[int, int]
"""The most tokens that the model may generate, by the index of each example that it is to answer."""


class OwnGeneration(Source):
    """Prompts a trainer's decoder-only model after its pass. `given` are the user's arguments for `generate`."""

    is_generated = True
    without_answer = (
        "no labelled span with a prompt before it, nor an assistant's turn of the tokenizer's chat template. "
        "Label the prompt with -100: in `SFTTrainer`, use prompt-completion or conversational data."
    )

    def __init__(self, trainer: Any, tokens: Tokens, given: Mapping[str, Any], max_rows: int | None) -> None:
        super().__init__(trainer, tokens)
        self.given, self.max_rows, strategy = given, max_rows, getattr(trainer.args, "packing_strategy", "wrapped")
        if not models.is_causal_lm(trainer.model):
            raise ValueError(
                f"`generate` needs a decoder-only language model, got {type(trainer.model).__name__}. "
                "For an encoder-decoder, leave it out, and use `Seq2SeqTrainer` with `predict_with_generate=True`."
            )
        if getattr(trainer.args, "predict_with_generate", False):
            raise ValueError("With `generate` and `predict_with_generate=True`, each row is answered twice. Use one.")
        if models.packs(trainer) and (strategy not in ("bfd", "ffd") or max_rows is not None):
            harm = f"`packing_strategy={strategy!r}` cuts evaluation rows into pieces, so answers lose their prompts."
            if strategy in ("bfd", "ffd"):
                harm = "Packing has reordered the evaluation set, so `max_rows` would take its longest rows."
            raise ValueError(f"{harm} Pass `eval_packing=False`; training can stay packed.")
        GenerateOptions(given, trainer.model, tokens.tokenizer).check()

    def check(self, data: EvaluationSet) -> None:
        if not self._plan(data) and self.examples:
            raise ValueError(f"`generate` has nothing to score: the rows of {data.title} have {self.without_answer}")

    def _plan(self, data: EvaluationSet) -> Limits:
        """Find the examples and the options, which are the same on every rank."""
        model, tokens = self.trainer.model, self.tokens
        finder = ExampleFinder(data, tokens, GenerateOptions(self.given, model, tokens.tokenizer))
        self.examples = data.read_once(lambda: itertools.islice(finder.examples(self.max_rows), self.max_rows))
        del self.examples[self.max_rows or len(self.examples) :]
        finder.check_prompts(self.examples)
        ends_of_turns = {example.end_of_turn for example in self.examples} - {None}
        self.options = GenerateOptions(self.given, model, tokens.tokenizer, ends_of_turns)
        lengths = [len(example.reference.ids) for example in self.examples]
        self.longest = 0 if self.options.has_limit else tokens.longest(lengths, data.references)
        prompts = {at: example.prompt for at, example in enumerate(self.examples) if example.prompt}
        limits = {at: self._limit(at, tokens.think(prompt)) for at, prompt in prompts.items()}
        if full := sum(limit <= 0 for limit in limits.values()):
            raise ScoreError(
                f"In {count_rows(full)}, the prompt fills `generate`'s `max_length` or the model's positions, so the "
                "model cannot answer. Pass `max_new_tokens`, or shorten the prompts."
            )
        return limits

    def _limit(self, at: int, has_thought: bool) -> int:
        return self.options.new_tokens(len(self.examples[at].prompt), self.longest, has_thought)

    def answers(self) -> list[Answer]:
        limits = self._plan(self.data)
        preds = self._answer(limits)
        # A model may open a thought by itself. If the default length cut it off, it gets the length for thinking.
        cut_off = ((at, text.ids) for at in limits for text in preds[at] if not text.is_ended)
        thinkers = [at for at, ids in cut_off if self.tokens.open_thought(ids)]
        preds |= self._answer({at: limit for at in thinkers if (limit := self._limit(at, True)) > limits[at]})
        return [Answer(row.place, row.prompt, row.reference, preds.get(at, [])) for at, row in enumerate(self.examples)]

    def _answer(self, limits: Limits) -> dict[int, list[Text]]:
        ranks = self.trainer.accelerator.num_processes // models.ranks_per_batch(self.trainer)
        batches, own = self._batches(limits), []
        for index in range(self.data.rank, -(-len(batches) // ranks) * ranks, ranks):
            # Each batch has its own seed, so samples are the same on any number of ranks and at every evaluation.
            with keeping_random_state(self.trainer.args.device, self.trainer.args.seed + index):
                # A sharded model needs every rank in every call, so a rank without a batch repeats one.
                generated = self._generate({at: limits[at] for at in batches[min(index, len(batches) - 1)]})
            own += generated if index < len(batches) and not self.data.copy else []
        return dict(gathered(lambda: own))

    def _batches(self, limits: Limits) -> list[list[int]]:
        """Batch prompts of similar length. The longest come first, so that a lack of memory shows at once."""
        model, positions = self.trainer.model, self.options.positions

        def fits(batch: list[int], at: int) -> bool:
            first, example = self.examples[batch[0]], self.examples[at]
            # Padding changes what a model writes if it puts virtual tokens or an image before the row.
            can_pad = not models.virtual_tokens(model) and (not first.shapes or models.placeholders(model))
            return (
                len(batch) < self.trainer.args.per_device_eval_batch_size
                and first.shapes == example.shapes
                and bool(can_pad or len(example.prompt) == len(first.prompt))
                and (positions is None or len(first.prompt) + limits[at] <= positions)
            )

        batches: list[list[int]] = []
        for at in sorted(limits, key=lambda at: (self.examples[at].shapes, -len(self.examples[at].prompt))):
            if not (batches and fits(batches[-1], at)):
                batches.append([])
            batches[-1].append(at)
        return batches

    def _inputs(self, examples: list[Example]) -> dict[str, Any]:
        width, placeholders = len(examples[0].prompt), models.placeholders(self.trainer.model)
        ids, mask = [], []
        for prompt in (example.prompt for example in examples):
            # Each row is padded with one of its own tokens, since a repetition penalty counts the padding too.
            filler = next((id for id in prompt if id not in placeholders), self.options.pad_id)
            ids.append([filler] * (width - len(prompt)) + prompt)
            mask.append([0] * (width - len(prompt)) + [1] * len(prompt))
        inputs = {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(mask)}
        if examples[0].shapes:
            rows = (self.data.rows[each.place] if each.row is None else each.row for each in examples)
            lengths = [len(example.prompt) for example in examples]
            inputs |= media.joined(list(map(self.data.collated, rows)), lengths, self.trainer.model)
        return self.trainer._prepare_inputs(inputs)

    def _generate(self, limits: Limits) -> list[tuple[int, list[Text]]]:
        model, accelerator = self.trainer.model, self.trainer.accelerator
        arguments = self._inputs([self.examples[at] for at in limits]) | self.options.arguments(max(limits.values()))
        width = arguments["input_ids"].shape[1]
        if accelerator.num_processes > 1 and models.is_sharded(model):
            arguments.setdefault("synced_gpus", True)
        if models.is_blip(model):  # Its `generate` sets the special tokens itself, and drops the prompt's last token.
            for name in ("eos_token_id", "pad_token_id"):
                arguments.pop(name, None)
            arguments |= {name: pad(arguments[name], (0, 1)) for name in ("input_ids", "attention_mask")}
        # Accelerate's autocast wraps the outermost `forward`, which PEFT's `generate` does not call.
        with torch.no_grad(), accelerator.autocast(), _root_parameters(model):
            output = model.generate(**arguments)
        written = (output if isinstance(output, Tensor) else output.sequences)[:, width:]
        rows = zip(limits.items(), written.unflatten(0, (len(limits), -1)).tolist(), strict=True)
        return [(at, [self.options.until_stop(ids, limit) for ids in group]) for (at, limit), group in rows]


@contextlib.contextmanager
def _root_parameters(model: Any) -> Iterator[None]:
    """Gathers the parameters that FSDP gathers in the outermost `forward`, which `generate` may never call."""
    with contextlib.ExitStack() as stack:
        if hasattr(model, "summon_full_params"):
            stack.enter_context(model.summon_full_params(model, recurse=False, writeback=False))
        elif hasattr(model, "unshard"):
            model.unshard()
            stack.callback(model.reshard)
        yield
