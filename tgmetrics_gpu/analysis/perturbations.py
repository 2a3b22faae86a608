"""Damaging questions in the four ways of Nema and Khapra (2018), to see which damage a metric notices."""

import dataclasses
import random
import re
from collections.abc import Sequence

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._printing import table_lines
from tgmetrics_gpu.analysis.scoring import Metrics, sample_scores
from tgmetrics_gpu.text import word_classes as wc

_TARGETS = {
    "drop_function_words": wc.FUNCTION,
    "drop_entities": wc.ENTITY,
    "drop_content_words": wc.CONTENT,
    "change_question_type": wc.QUESTION,
}
PERTURBATIONS = tuple(_TARGETS)
_WORD = re.compile(r"\w+(?:(?:['\u2019&-]|(?<=\d)[.,](?=\d))\w+)*")


def _perturb_one(question: str, kind: int, rate: float, rng: random.Random) -> str:
    words = list(_WORD.finditer(question))
    traits = torch.tensor([wc.traits_of(word[0]) for word in words], dtype=torch.int64, device="cpu")
    classes = wc.classify(traits, torch.arange(len(words), device="cpu") == 0).tolist()
    candidates = [word for word, own in zip(words, classes, strict=True) if own == kind]
    if not candidates:
        return question
    chosen = candidates[:1] if kind == wc.QUESTION else rng.sample(candidates, max(round(rate * len(candidates)), 1))
    for word in sorted(chosen, key=re.Match.start, reverse=True):
        before, after = question[: word.start()], question[word.end() :]
        if kind == wc.QUESTION:
            other = rng.choice([other for other in wc.QUESTION_WORDS if other != word[0].lower()])
            question = before + (other.capitalize() if word[0][0].isupper() else other) + after
        else:
            question = before.removesuffix(" ") + after
    return question.strip()


def perturb(questions: Sequence[str], kind: str, *, seed: int = 0, rate: float = 0.5) -> list[str]:
    """The questions, damaged. One that has no word of the kind stays as it is.

    Args:
        kind: One of `PERTURBATIONS`. Words are classed as by `QScore`.
        seed: The random seed. A question's result depends on it and on its own text, not on the other questions.
        rate: The fraction of that kind's words to drop, at least one. Only the first question word is ever changed.

    Example:
        >>> perturb(["Who directed Titanic?"], "drop_entities")
        ['Who directed?']
    """
    if isinstance(questions, str) or not all(isinstance(question, str) for question in questions):
        raise TypeError(f"`questions` must be a list of strings, got {_checks.show(questions)}.")
    target = _TARGETS[_checks.choice("kind", kind, PERTURBATIONS)]
    seed, rate = _checks.integer("seed", seed, least=0), _checks.real("rate", rate, positive=True, most=1)
    return [_perturb_one(text, target, rate, random.Random(f"{seed} {text!a}")) for text in questions]


@dataclasses.dataclass(frozen=True)
class PerturbationReport:
    """Print it for a table."""

    falls: dict[str, dict[str, float]]
    """By perturbation and metric: the mean score of the intact questions, minus that of the damaged ones."""
    changed: dict[str, int]
    """How many questions each perturbation changed. The means are over those."""

    def __str__(self) -> str:
        names = list(next(iter(self.falls.values()), {}))
        rows = [
            [kind, str(count), *(f"{fall:.3f}" for fall in self.falls.get(kind, {}).values())]
            for kind, count in self.changed.items()
        ]
        header = ["fall in score", "questions", *names]
        return "\n".join(table_lines(header, rows, colalign=["left"] + ["right"] * (len(header) - 1)))


def perturbation_report(
    questions: Sequence[str],
    metrics: Metrics = ("bleu1", "bleu", "rougeL", "q_bleu1"),
    *,
    seed: int = 0,
    rate: float = 0.5,
) -> PerturbationReport:
    """How far each metric falls when questions are damaged and scored against themselves.

    `metrics` is as in `sample_scores`, and the rest as in `perturb`.
    """
    damaged = {kind: perturb(questions, kind, seed=seed, rate=rate) for kind in PERTURBATIONS}
    questions = list(questions)
    intact = sample_scores(questions, questions, metrics)
    falls, changed = {}, {}
    for kind, texts in damaged.items():
        rows = [i for i, text in enumerate(texts) if text != questions[i]]
        changed[kind] = len(rows)
        if rows:
            scores = sample_scores(texts, questions, metrics)
            falls[kind] = {name: float((intact[name] - values)[rows].mean()) for name, values in scores.items()}
    return PerturbationReport(falls, changed)
