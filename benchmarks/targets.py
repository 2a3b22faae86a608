"""The speed that the project aims at, and how a run measures up."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks.calls import FROM_THE_END, ONE_CALL, PYTHON, RAPIDFUZZ
from benchmarks.contest import OURS
from benchmarks.steps import COPY


class Target(NamedTuple):
    work: str
    peer: str
    goal: float
    unit: str = "x"
    """`x` for a lead over the peer; `ms` for our own time; `%` for a share of the bandwidth of the peer, a copy."""
    size: str = ""
    """What the sizes that count begin with."""

    def figure(self, result: dict[str, Any]) -> float:
        ours = result["tools"][OURS]["seconds"]["p50"]
        if self.unit == "ms":
            return ours * 1000
        lead = result["tools"][self.peer]["seconds"]["p50"] / ours
        return lead if self.unit == "x" else 50 * lead  # A copy moves each byte twice.

    def is_met(self, result: dict[str, Any]) -> bool:
        return self.figure(result) < self.goal if self.unit == "ms" else self.figure(result) >= self.goal


CPU = [
    Target("BLEU on ids", "bleuscore", 10),
    Target("ROUGE-1, 2 and L on ids", "rouge-score-rs", 2.5),
    Target("CIDEr-D on ids", "pycocoevalcap", 120),
    Target("BLEU on strings", "bleuscore", 2),
    Target("BLEU from GPT-2 ids", "decode + bleuscore", 5),
    Target("ROUGE-Lsum", "rouge-score-rs", 2, size="400 texts"),
    Target("chrF", "sacrebleu", 20),
    Target("chrF++", "sacrebleu", 40),
    Target("All pairs of chrF", "fastchrf", 30, size="4x"),
    Target("All pairs of ROUGE-L", "rapidfuzz", 1, size="4x"),
    Target("All pairs of WER", "rapidfuzz", 1, size="4x"),
    Target("Self-BLEU", "our BLEU with the others as references", 20),
    Target("METEOR", "nltk", 10),
    Target("NIST", "nltk", 25),
    Target("WER", "jiwer", 15),
    Target("WER", "rapidfuzz in a loop", 1),
    Target("CER", "jiwer", 20),
    Target("CER", "rapidfuzz in a loop", 1),
    Target("TER", "sacrebleu", 150),
    Target("Perplexity", "torchmetrics", 2, size="1024x"),
    Target("A sweep with BLEU and chrF, as a command", "sacrebleu", 10),
]
ONE_THREAD = [
    Target("BLEU reward of 1", "bleuscore", 1),
    Target("BLEU reward of 8", "bleuscore", 3),
    Target("ROUGE-L reward of 64", "rouge-score-rs", 2),
    *(Target(f"{name} reward of 64", PYTHON, 2) for name in ("SQuAD", "Answer match", "Repetition")),
    Target("Reward with `extract`", FROM_THE_END, 0.7),
    Target("CER of Russian", RAPIDFUZZ, 1.5),
    Target("CER of Chinese", RAPIDFUZZ, 1),
    Target("WER of Russian", RAPIDFUZZ, 2),
    Target("CER of a transcript", "rapidfuzz with `score_hint`", 1),
    *(Target(f"{name} of lists of ints", RAPIDFUZZ, 1) for name in ("WER", "ROUGE-L")),
    Target("Stemmed ROUGE", "rouge-score-rs", 1),
    Target("ROUGE-Lsum", "rouge-score-rs", 2),
    Target("Perplexity of float16", "cross_entropy", 1.2),
    Target("BERTScore in a sweep", ONE_CALL, 0.7),
]
# The works that the README shows. Where one has several peers, it shows the fastest.
HEADLINE = (
    *("BLEU on ids", "ROUGE-1, 2 and L on ids", "CIDEr-D on ids", "BLEU from GPT-2 ids", "chrF", "All pairs of chrF"),
    *("WER", "CER", "Perplexity", "A sweep with BLEU and chrF, as a command"),
)
GPU = [
    Target("BLEU on ids", "bleuscore", 0.4, "ms", "256x1024"),
    Target("ROUGE-L on ids", "rouge-score-rs", 0.3, "ms", "256x1024"),
    Target("CIDEr-D on ids", f"{OURS} (torch)", 1, "ms", "256x1024"),
    Target("One update of BLEU", "to strings + bleuscore", 0.05, "ms"),
    Target("One update of ROUGE-1, 2 and L", "to strings + rouge-score-rs", 0.05, "ms"),
    Target("One update of BLEU with a tokenizer", "decode + bleuscore", 0.2, "ms"),
    Target("One update of ROUGE-1, 2 and L with a tokenizer", "decode + rouge-score-rs", 0.2, "ms"),
    Target("One update of perplexity", COPY, 90, "%"),
    Target("BERTScore matching", "bmm + max", 3),
]


def measured(run: dict[str, Any]) -> Iterator[tuple[Target, dict[str, Any]]]:
    """Each target with each result that it applies to."""
    for target in GPU if run["machine"]["gpu"] else ONE_THREAD if run.get("one_thread") else CPU:
        for result in run["results"]:
            if result["work"] == target.work and result["size"].startswith(target.size):
                yield target, result
