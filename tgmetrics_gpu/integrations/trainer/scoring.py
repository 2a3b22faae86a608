"""Scoring a pass's answers, and the records in which people read them.

A metric's scores are one vector on the CPU, or a dict of them if it has several results: the corpus score, then each
group's, then each record's, with NaN where there is none. So arithmetic such as `100 * metric` applies to all at once.
"""

import itertools
import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torchmetrics import Metric

from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.files import fields, replacing
from tgmetrics_gpu.inputs import Reader, batch_cache
from tgmetrics_gpu.integrations.trainer import foreign, names
from tgmetrics_gpu.integrations.trainer.data import SHARD, EvaluationSet, gathered
from tgmetrics_gpu.integrations.trainer.sequences import padded
from tgmetrics_gpu.integrations.trainer.sources import Answer, Source
from tgmetrics_gpu.text.texts import cut

_ROWS_IN_AN_UPDATE = 256
_NO_REFERENCE = "no reference in `reference_column`."


def _vector(corpus: Any, *others: Any) -> Any:
    """Join a metric's results, key by key if they are dicts. None stands for one that is missing."""
    if isinstance(corpus, dict):
        return {key: _vector(corpus[key], *(each and each[key] for each in others)) for key in corpus}
    parts = (torch.as_tensor(math.nan if each is None else each).cpu() for each in (corpus, *others))
    return torch.cat([part.double().flatten() for part in parts])


class Generations:
    """The answers that can be scored, and a record for each of their predictions. Every rank has all."""

    def __init__(self, data: EvaluationSet, source: Source, answers: list[Answer]) -> None:
        self.data, self.source, self.accelerator = data, source, data.trainer.accelerator
        places = [answer.place for answer in answers]
        # Packed rows share a place, and a stream's shards have no common index.
        ids = places if len(set(places)) == len(places) and max(places, default=0) < SHARD else range(len(places))
        self.answers: dict[int, Answer] = {}
        self.left_out = Counter[str]()
        """The number of rows that cannot be scored, by what they lack."""
        for id, answer in zip(ids, answers, strict=True):
            if data.references is not None and data.references[answer.place] is None:
                self.left_out[_NO_REFERENCE] += 1
            elif not answer.preds:
                self.left_out[source.without_answer] += 1
            else:
                self.answers[id] = answer
        self.groups = list(dict.fromkeys((data.groups or {}).values()))
        self.records: list[dict[str, Any]] = []
        tokens, kept = source.tokens, self.answers.values()
        rows = [source.ids(answer, tokens.reader) for answer in kept]
        predictions = iter(tokens.decode([pred for row in rows for pred in row[1:]], are_predictions=True))
        prompts, labels = tokens.decode([answer.prompt for answer in kept]), tokens.decode([row[0] for row in rows])
        for (id, answer), prompt, label in zip(self.answers.items(), prompts, labels, strict=True):
            references = [label] if data.references is None else data.references[answer.place]
            group = {} if data.groups is None else {"group": data.groups[answer.place]}
            for text in answer.preds:
                record = {"id": id, "prompt": prompt, "prediction": next(predictions), "references": references}
                self.records.append(record | {"finished": text.is_ended} | group)

    def _own_share(self, rows: list[Any]) -> list[Any]:
        rank, ranks = self.accelerator.process_index, self.accelerator.num_processes
        return rows[len(rows) * rank // ranks : len(rows) * (rank + 1) // ranks]

    def update(self, metrics: list[Any]) -> None:
        """Give this rank's share of the ids to this library's text metrics, on the trainer's device."""
        own = self._own_share(list(self.answers))
        for first in range(0, len(own), _ROWS_IN_AN_UPDATE):
            ids, last = own[first : first + _ROWS_IN_AN_UPDATE], None
            with batch_cache({}):
                for metric in metrics:
                    reader = metric.scorer.reader if isinstance(metric.scorer.reader, Reader) else Reader({})
                    rows = [self.source.ids(self.answers[id], reader) for id in ids]
                    if rows != last:  # Metrics that get the same tensors parse them once.
                        last, arguments = rows, self._arguments(ids, rows)
                    metric.update(**arguments)

    def _arguments(self, ids: list[int], rows: list[list[list[int]]]) -> dict[str, Any]:
        device, column = self.data.trainer.args.device, self.data.references
        preds = padded([pred for row in rows for pred in row[1:]], device)
        # A `prompt_length` says that no prompt is left, even in a text that begins like one.
        arguments = {"preds": preds, "pred_mask": preds >= 0, "prompt_length": 0}
        arguments |= {"num_return_sequences": len(rows[0]) - 1, "sample_ids": torch.tensor(ids, device=device)}
        if column is not None:
            return arguments | {"target": [column[self.answers[id].place] for id in ids]}
        target = padded([row[0] for row in rows], device)
        return arguments | {"target": target, "target_mask": target >= 0}

    def of_own(self, metric: Any, places: dict[int, int] | None) -> Any:
        """For one of this library's metrics. `places` maps its sample ids to places, unless they are the records'."""
        corpus, groups = metric.compute(), {}
        if self.data.groups is not None:
            by_id = places or {id: answer.place for id, answer in self.answers.items()}
            groups = metric.by_group({id: self.data.groups[place] for id, place in by_id.items()})
        rows: list[Any] = [None] * len(self.records)
        if self.records and not overrides(metric, "update", "compute"):
            ids, values = metric.per_sample()
            rows = [values if places is None else self._of_records(values.cpu(), [places[id] for id in ids.tolist()])]
        return _vector(corpus, *map(groups.get, self.groups), *rows)

    def _of_records(self, values: torch.Tensor, places: list[int]) -> torch.Tensor:
        """From a value for each sequence. Only a row that is one sequence has a loss of its own."""
        uses, by_place = Counter(places), dict(zip(places, values.tolist(), strict=True))
        wanted = (self.answers[record["id"]].place for record in self.records)
        return torch.tensor([by_place[place] if uses[place] == 1 else math.nan for place in wanted])

    def of_foreign(self, metric: Any) -> Any:
        """For a metric of strings. It gets the answers without thoughts, and lists only if a row has several."""
        search, members = self.source.tokens.reader.search, {name: list[int]() for name in self.groups}

        def answers(texts: list[str], side: str) -> list[str]:
            return [text.strip() for text in cut(texts, search(side))[0]]

        preds = answers([record["prediction"] for record in self.records], "preds")
        target: list[Any] = [answers(record["references"], "target") for record in self.records]
        target = target if max(map(len, target)) > 1 else [row[0] for row in target]
        for at, record in enumerate(self.records if members else ()):
            members[record["group"]].append(at)

        def score(rows: list[int]) -> Any:
            how = foreign.of_class if isinstance(metric, Metric) else foreign.of_function
            return how(metric, [preds[at] for at in rows], [target[at] for at in rows])

        def means(rows: torch.Tensor) -> torch.Tensor:
            return _vector(rows.nanmean(), *(rows[some].nanmean() for some in members.values()), rows)

        own = self._own_share(every := list(range(len(preds))))
        if not isinstance(metric, Metric):
            return means(torch.tensor(gathered(lambda: score(own)), dtype=torch.float64))
        result = score(every)
        if (next(iter(result.values())) if isinstance(result, dict) else result).shape == (len(preds),):
            return {key: means(rows) for key, rows in result.items()} if isinstance(result, dict) else means(result)
        groups = (score(some) if some else None for some in members.values())
        return _vector(result, *groups, *gathered(lambda: [score([at]) for at in own]))

    def log(self, key: str, name: str, vector: torch.Tensor) -> dict[str, float]:
        """Put the rows' scores into the records under `name`, and return the others for the trainer's logs."""
        corpus, *values = vector.tolist()
        for record, value in zip(self.records, values[len(self.groups) :], strict=True):
            record[name] = value if math.isfinite(value) else None
        groups = zip(self.groups, values, strict=False)
        return {key: corpus} | {f"{key}_{group}": value for group, value in groups if not math.isnan(value)}

    def lengths(self) -> dict[str, float]:
        texts = [text for answer in self.answers.values() for text in answer.preds]
        unfinished, tokens = sum(not text.is_ended for text in texts), sum(text.length for text in texts)
        return {"gen_len": tokens / len(texts), "unfinished": unfinished / len(texts)}

    def save(self, stem: str, displaces: bool) -> None:
        """Write `<stem>.jsonl`. If that holds other records, the new ones go to `<stem>-2.jsonl`, and so on.

        With `displaces`, the old file goes there instead: an earlier run's must not pass for this run's.
        """
        keys = {key: _in_file(key) for key in self.records[0]}
        records = ({keys[key]: value for key, value in record.items()} for record in self.records)
        text = "".join(json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records)
        content, first = text.encode("utf-8", "backslashreplace"), Path(f"{stem}.jsonl")
        paths = itertools.chain([first], (Path(f"{stem}-{number}.jsonl") for number in itertools.count(2)))
        try:
            first.parent.mkdir(parents=True, exist_ok=True)
            path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
            if displaces and path != first:
                first.replace(path)
            with replacing(str(first if displaces else path)) as file:
                file.write(content)
        except OSError as error:
            warn(f"The generations could not be saved: {error}. They are still in `TrainerMetrics.generations`.")


def _in_file(key: str) -> str:
    """A score is renamed if `tgmetrics score` would take its name for that of a text or an id."""
    is_misread = fields.Request({}).is_field(key) or fields.is_id_field(key) or key.lower() in fields.INPUT_FIELDS
    return f"{key} score" if is_misread and key not in names.RECORD_FIELDS else key
