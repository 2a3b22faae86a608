"""The metrics that are tried on extreme inputs: how each takes its rows, and what it should give for them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tgmetrics_gpu as tg
from tests.limits import expected
from tests.limits.expected import BOOST, BREAK, VOCABULARY, Row, Sample, Samples, word
from tgmetrics_gpu import functional

# A word of the prediction, and one of the reference that is a synonym of no other here. The first has over a hundred.
SYNONYMS = (("break", "bust"), ("cat", "kat"), ("big", "grown"), ("car", "auto"))


class Subject(NamedTuple):
    metric: str
    form: str
    """`ids` (padded), `lists`, `strings`, `synonyms`, `embeddings` or `logits`."""

    def __str__(self) -> str:
        return f"{self.metric}/{self.form}"

    @property
    def padded(self) -> bool:
        return self.form in ("ids", "embeddings", "logits")

    @property
    def takes_one_reference(self) -> bool:
        return self.metric == "wer"

    @property
    def keeps_rows(self) -> bool:
        return self.metric in ("cider", "nist")


class _Metric(NamedTuple):
    function: Callable[..., Any]
    class_name: str | None
    value: Callable[..., Any]
    forms: tuple[str, ...] = ("ids", "lists", "strings")
    options: dict[str, Any] = {}  # noqa: RUF012


METRICS = {
    "bleu": _Metric(functional.bleu, "BLEUScore", expected.bleu),
    "rouge": _Metric(functional.rouge, "ROUGEScore", expected.rouge),
    "lsum": _Metric(functional.rouge, "ROUGEScore", expected.lsum, options={"rouge_keys": "rougeLsum"}),
    "cider": _Metric(functional.cider, "CIDErScore", expected.cider),
    "cider-table": _Metric(functional.cider, "CIDErScore", expected.cider, ("ids",)),
    "nist": _Metric(functional.nist, "NISTScore", expected.nist),
    "nist-table": _Metric(functional.nist, "NISTScore", expected.nist, ("ids",)),
    "meteor": _Metric(functional.meteor, "METEORScore", expected.meteor, ("ids", "lists", "strings", "synonyms")),
    "chrf": _Metric(functional.chrf, "CHRFScore", expected.chrf, ("strings",), {"n_word_order": 2}),
    "q_score": _Metric(functional.q_score, "QScore", expected.q_score, options={"output": "q_score"}),
    "wer": _Metric(functional.wer, "WordErrorRate", expected.wer),
    "squad": _Metric(functional.squad, "SQuADScore", expected.squad, options={"output": "f1"}),
    "repetition": _Metric(
        lambda preds, _, **options: functional.repetition(preds, **options), "RepetitionRate", expected.repetition
    ),
    "bertscore": _Metric(
        functional.bert_score_from_embeddings, None, expected.bert_score, ("embeddings",), {"output": "bertscore_f1"}
    ),
    "perplexity": _Metric(functional.perplexity, "Perplexity", expected.perplexity, ("logits",), {"shift": False}),
}
SUBJECTS = [Subject(name, form) for name, metric in METRICS.items() for form in metric.forms]


def has_class(subject: Subject) -> bool:
    return METRICS[subject.metric].class_name is not None


def _padded(samples: Samples, device: torch.device) -> tuple[Tensor, Tensor]:
    slots, width = max(len(refs) for _, refs, _ in samples), max(len(ref) for _, refs, _ in samples for ref in refs)
    preds = torch.zeros(len(samples), max(len(sample.pred) for sample in samples), dtype=torch.int64, device=device)
    target = preds.new_zeros(len(samples), slots, width)
    for at, (pred, refs, _) in enumerate(samples):
        preds[at, : len(pred)] = preds.new_tensor(pred)
        for slot, ref in enumerate(refs):
            target[at, slot, : len(ref)] = preds.new_tensor(ref)
    copies = preds.new_tensor([sample.copies for sample in samples])
    return preds.repeat_interleave(copies, 0), target.repeat_interleave(copies, 0)


class Trial:
    """One subject's arguments for some samples. With `disjoint`, each copy of a sample has ids of its own."""

    def __init__(
        self, subject: Subject, samples: Samples, device: torch.device, backend: str, disjoint: bool = False
    ) -> None:
        self.subject, self.samples, self.device, self.disjoint = subject, samples, device, disjoint
        self._metric = METRICS[subject.metric]
        self.options = {**self._metric.options, "backend": backend}
        self.batch = self._tensors() if subject.padded else self._lists()
        on_ids = subject.form in ("ids", "lists")
        if on_ids:
            self.options["pad_id"] = 0
        if subject.metric == "lsum" and on_ids:
            self.options["sentence_sep_ids"] = BREAK
        if subject.metric == "q_score":
            classes = [token % 4 for token in range(VOCABULARY)]
            self.options["token_classes"] = classes if on_ids else {word(at): kind for at, kind in enumerate(classes)}
        if subject == ("meteor", "strings"):
            self.options["stages"] = "exact"
        if subject.metric.endswith("-table"):
            self.options["table"] = tg.NgramTable.fit(self.batch[1], n_gram=5, pad_id=0, backend=backend)

    def _tensors(self) -> tuple[Tensor, Tensor]:
        preds, target = _padded(self.samples, self.device)
        one_hot = torch.eye(VOCABULARY, dtype=torch.bfloat16, device=self.device)
        if self.subject.form == "embeddings":
            self.options.update(pred_mask=preds != 0, target_mask=target != 0)
            return one_hot[preds], one_hot[target]
        if self.subject.form == "logits":
            labels = torch.nn.functional.pad(target[:, 0], (0, preds.shape[1] - target.shape[2]))
            return (BOOST * one_hot)[preds], labels.masked_fill((labels == 0) | (preds == 0), -100)
        if self.disjoint:
            shift = VOCABULARY * torch.cat([torch.arange(copies, device=self.device) for *_, copies in self.samples])
            return preds + shift[:, None] * (preds != 0), target + shift[:, None, None] * (target != 0)
        return preds, target

    def _lists(self) -> tuple[list, list]:
        def text(row: Row, side: int) -> Any:
            if self.subject.form == "lists":
                return list(row)
            if self.subject.form == "synonyms":
                return " ".join(SYNONYMS[token % len(SYNONYMS)][side] for token in row)
            return " ".join("\n" if token == BREAK and self.subject.metric == "lsum" else word(token) for token in row)

        preds, target = [], []
        for pred, refs, copies in self.samples:
            preds += [text(pred, 0)] * copies
            target += [[text(ref, 1) for ref in refs]] * copies
        return preds, target

    def call(self, **options: Any) -> Any:
        with self.device:
            return self._metric.function(*self.batch, **{**self.options, **options})

    def make(self) -> Any:
        return getattr(tg, str(self._metric.class_name))(**self.options).to(self.device)

    def wanted(self, times: int = 1) -> list[float]:
        """The result for the batch, given so many times."""
        samples = [sample._replace(copies=sample.copies * times) for sample in self.samples]
        if self.subject.form == "synonyms":
            samples = [Sample(_folded(pred), list(map(_folded, refs)), copies) for pred, refs, copies in samples]
        if self.subject.metric.startswith(("cider", "nist")):
            return [self._metric.value(samples, samples if self.subject.keeps_rows else self.samples, self.disjoint)]
        value = self._metric.value(samples)
        return value if isinstance(value, list) else [value]

    def check(self, result: Any, times: int = 1) -> None:
        parts = [result[key] for key in result if key.endswith("fmeasure")] if isinstance(result, dict) else [result]
        found, wanted = [part.item() for part in parts], self.wanted(times)
        # Results are float32, and each row's value is rounded to 32 fraction bits.
        if not all(abs(a - b) <= 1e-6 * b + 2**-32 for a, b in zip(found, wanted, strict=True)):
            raise AssertionError(f"got {found}, and should get {wanted}")


def _folded(row: Row) -> list[int]:
    return [token % len(SYNONYMS) for token in row]
