"""Generating an answer to each row of an evaluation set, with the work shared over the ranks."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.integrations import loaders, models, thoughts
from tgmetrics_gpu.integrations.chat import chat_format
from tgmetrics_gpu.integrations.generate_options import GenerateOptions
from tgmetrics_gpu.integrations.names import Named
from tgmetrics_gpu.integrations.prompts import Example, ExampleFinder, truncated
from tgmetrics_gpu.integrations.randomness import keeping_random_state, seed_torch
from tgmetrics_gpu.integrations.texts import IdSettings, Text, Texts

_NO_EXAMPLE = (
    "no labelled span with a prompt before it, nor an assistant's turn of the tokenizer's chat template. "
    "Label the prompt with -100: in `SFTTrainer`, use prompt-completion or conversational data."
)


class _Request(NamedTuple):
    row: int
    """Its place in the evaluation set."""
    example: Example
    new_tokens: int
    """The most tokens that the model may generate."""
    opening: list[int]
    """The prompt's last tokens, if they open a thought."""


class Generator:
    """Prompts a trainer's decoder-only model with the rows of an evaluation set.

    Args:
        given: The user's arguments for the model's `generate`.
        named: The metrics that will score the text.
    """

    def __init__(self, trainer: Any, given: Mapping[str, Any], max_rows: int | None, named: list[Named]) -> None:
        self.trainer, self.given, self.max_rows = trainer, given, max_rows
        tokenizers = [models.tokenizer_of(trainer), *(each.tokenizer for each in named)]
        self.tokenizer = next((each for each in tokenizers if each is not None), None)
        settings = [IdSettings.of(each.metric.scorer.reader) for each in named]
        self.expects_thought = any(each.marker is not None for each in settings)
        # `SFTTrainer` may render its rows with a variant of the template, and a processor has a template of its own.
        template = getattr(trainer, "chat_template", None) or getattr(trainer.processing_class, "chat_template", None)
        self.chat = chat_format(self.tokenizer, template if isinstance(template, str) else None)

    def _options(self, is_chat: bool) -> GenerateOptions:
        end_of_turn = self.chat.end_of_turn if is_chat and self.chat else None
        return GenerateOptions(self.given, self.trainer.model, self.tokenizer, end_of_turn)

    def _examples(self, loader: Any) -> Iterator[Example | None]:
        max_length, options = getattr(self.trainer.args, "max_length", None), self._options(False)
        if max_length is not None and loaders.has_lost_rows(loader, max_length, self.max_rows):
            raise truncated(max_length)
        finder = ExampleFinder(options.end_ids, self.chat, max_length, self.expects_thought, options.pad_id)
        return itertools.islice(finder.examples(loader), self.max_rows)

    def check(self) -> None:
        """Raise if the options are wrong, or if an evaluation set has no row to generate from."""
        self._options(False).check()
        with keeping_random_state(self.trainer.args.device):
            for name, loader in loaders.evaluation_loaders(self.trainer):
                rows, requests, _ = self._plan(loader)
                if rows and not requests:
                    which = "the evaluation set" if name is None else f"the evaluation set {name!r}"
                    raise ValueError(f"`generate` has nothing to score: the rows of {which} have {_NO_EXAMPLE}")

    def _plan(self, loader: Any) -> tuple[int, list[_Request], GenerateOptions]:
        """The number of rows, a request for each that has a reference, and the options. The same on every rank."""
        with keeping_random_state(self.trainer.args.device):
            rows = self._read(loader)
        examples = {at: row for at, row in enumerate(rows) if row is not None}
        options = self._options(any(example.is_turn for example in examples.values()))
        longest = max((len(example.reference) for example in examples.values()), default=0)
        requests = []
        for at, row in examples.items():
            opening = thoughts.opening_ids(row.prompt, self.tokenizer)
            new_tokens = options.new_tokens(len(row.prompt), longest, bool(opening) or self.expects_thought)
            requests.append(_Request(at, row, new_tokens, opening))
        if full := sum(request.new_tokens <= 0 for request in requests):
            raise ScoreError(
                f"In {count_rows(full)}, the prompt fills `generate`'s `max_length` or the model's positions, so the "
                "model cannot answer. Pass `max_new_tokens`, or shorten the prompts."
            )
        return len(rows), requests, options

    def run(self, loader: Any, expects_labels: bool) -> Iterator[Texts]:
        """This rank's batches. Every rank must read them all, and gets equally many, though some may be empty."""
        trainer, device = self.trainer, self.trainer.args.device
        copies = models.ranks_per_batch(trainer)
        (rank, copy), ranks = divmod(trainer.accelerator.process_index, copies), trainer.accelerator.num_processes
        rows, requests, options = self._plan(loader)
        if expects_labels and not rows:
            warn("The evaluation set gave no rows to generate from. A stream must give its rows each time it is read.")
        if (requests or expects_labels) and (missing := rows - len(requests)):
            warn(f"{count_rows(missing)} of {rows:,} did not count towards the text metrics, having {_NO_EXAMPLE}")

        batches = self._batches(requests, options.positions)
        for first in range(0, len(batches), ranks // copies):
            # A sharded model needs every rank in every call, so a rank without a batch repeats one and discards it.
            index = min(first + rank, len(batches) - 1)
            with keeping_random_state(device):
                # Each batch has its own seed, so samples are the same on any number of ranks and at every evaluation.
                seed_torch(trainer.args.seed + index, device)
                generated = self._generate(batches[index], options)
            yield generated if index == first + rank and copy == 0 else Texts([], [], generated.group, [])

    def _read(self, loader: Any) -> list[Example | None]:
        """The first `max_rows` of the whole set, the same on every rank. Bad rows raise on every rank."""
        from accelerate.utils import gather_object

        rank, copy = divmod(self.trainer.accelerator.process_index, models.ranks_per_batch(self.trainer))
        is_reader = copy == 0 and (rank == 0 or loaders.is_own_shard(loader))
        own: list[Example | None] | ValueError
        try:
            own = list(self._examples(loader)) if is_reader else []
        except ValueError as error:
            own = error
        parts = gather_object([own])
        for part in parts:
            if isinstance(part, ValueError):
                raise part
        return list(itertools.chain(*parts))[: self.max_rows]

    def _batches(self, requests: list[_Request], positions: int | None) -> list[list[_Request]]:
        """Batch prompts of similar length. The longest come first, so that a lack of memory shows at once."""
        # PEFT puts virtual tokens before the padding, which would then change what the model writes.
        can_pad = not models.virtual_tokens(self.trainer.model)

        def fits(batch: list[_Request], request: _Request) -> bool:
            width = len(batch[0].example.prompt)
            return (
                len(batch) < self.trainer.args.per_device_eval_batch_size
                and (can_pad or len(request.example.prompt) == width)
                and (positions is None or width + request.new_tokens <= positions)
            )

        batches: list[list[_Request]] = []
        for request in sorted(requests, key=lambda request: -len(request.example.prompt)):
            if not (batches and fits(batches[-1], request)):
                batches.append([])
            batches[-1].append(request)
        return batches

    def _generate(self, batch: list[_Request], options: GenerateOptions) -> Texts:
        model, accelerator, device = self.trainer.model, self.trainer.accelerator, self.trainer.args.device
        prompts = [request.example.prompt for request in batch]
        width = max(map(len, prompts))
        # Each row is padded with its own first token, since a repetition penalty counts the padding too.
        ids = torch.tensor([prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=device)
        arguments = options.arguments(max(request.new_tokens for request in batch))
        if accelerator.num_processes > 1 and models.is_sharded(model):
            arguments.setdefault("synced_gpus", True)
        # Accelerate's autocast wraps the outermost `forward`, which PEFT's `generate` does not call.
        with torch.no_grad(), accelerator.autocast(), _root_parameters(model):
            output = model.generate(input_ids=ids, attention_mask=mask, **arguments)
        written = (output if isinstance(output, Tensor) else output.sequences)[:, width:].tolist()

        group = len(written) // len(batch)
        preds = [_until_stop(row, batch[at // group], options) for at, row in enumerate(written)]
        references = [Text(request.example.reference, request.example.is_ended) for request in batch]
        return Texts(preds, references, group, [request.row for request in batch])


def _until_stop(ids: list[int], request: _Request, options: GenerateOptions) -> Text:
    """One row of `generate`, without the padding after it stopped."""
    ids = ids[: request.new_tokens]
    for at, token in enumerate(ids):
        if token in options.end_ids or token in options.stop_ids:
            return Text(ids[: at + (token not in options.end_ids)], True, request.opening)
    length = len(ids)
    while length and ids[length - 1] == options.pad_id:  # A stop string or a stopping criterion ended it.
        length -= 1
    return Text(ids[:length], length < len(ids), request.opening)


@contextlib.contextmanager
def _root_parameters(model: Any) -> Iterator[None]:
    """Gathers the parameters that FSDP gathers in the outermost `forward`, which `generate` may never call."""
    if hasattr(model, "summon_full_params"):
        with model.summon_full_params(model, recurse=False, writeback=False):
            yield
    elif hasattr(model, "unshard"):
        model.unshard()
        try:
            yield
        finally:
            model.reshard()
    else:
        yield
