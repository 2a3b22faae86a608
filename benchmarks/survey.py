"""Every text metric, through each way of calling it, beside its fastest peer on one thread. See `--help`.

The ways are the class, a call, the function, a reward and a collection. Inputs have 1, 8, 64 and 10,000 rows, of one
sentence (short) or eight (long), in English, Czech, Russian and Chinese. `pairwise` takes pools of 8 and 64, and the
command one file. A time is the least of several. A peer is timed on up to 64 rows, on which the values must agree, and
a slow one's time is scaled from those to more. The results are the three worst for each number of rows.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import tgmetrics_gpu as tg
from benchmarks import calls, corpora, ids, overlap, pairwise, report
from benchmarks.calls import PYTHON, RAPIDFUZZ, mean_by
from benchmarks.ids import Call
from benchmarks.run import machine, use_one_thread
from tgmetrics_gpu.integrations import reward_function

WAYS = ("class", "call", "function", "reward", "collection", "pairwise", "command")
LANGUAGES = ("English", "Czech", "Russian", "Chinese")
_LONG_SENTENCES, _PEER_ROWS, _WORST_KEPT = 8, 64, 3
_SLOW_SECONDS = 0.2
_HAN = "\u3005\u3007\u3400-\u9fff"
_LETTERS = re.compile(rf"[{_HAN}]|[^\W_{_HAN}]+").findall
_SPACED = re.compile(rf"[{_HAN}]|[^\s{_HAN}]+").findall


class Peer(NamedTuple):
    name: str
    prepare: Callable[[list[str], list[str]], Call]


class Subject(NamedTuple):
    metric: Any
    function: Callable[..., Any]
    options: dict[str, Any]
    peer: Peer
    row_peer: Peer | None = None
    """For rewards, if the mean of the rows' scores is not the corpus's."""


def _on_lists(peer: Callable[[list[str], list[list[str]]], Call]) -> Callable[[list[str], list[str]], Call]:
    return lambda preds, refs: peer(preds, [[ref] for ref in refs])


def _on_texts(peer: Callable[..., Call], *arguments: Any) -> Callable[[list[str], list[str]], Call]:
    return _on_lists(lambda *texts: peer(texts, *arguments))


def _fastchrf() -> calls.RowScore:
    from fastchrf import pairwise_chrf

    return lambda pred, ref: pairwise_chrf([[pred]], [[ref]])[0][0][0] / 100


def _row_rate(split: Callable[[str], Any]) -> calls.RowScore:
    from rapidfuzz.distance.Levenshtein import distance

    return lambda pred, ref: distance(split(pred), words := split(ref)) / len(words)


def subjects(language: str) -> Iterator[tuple[str, Subject]]:
    """Each metric that has a peer for this language."""
    f, is_chinese = tg.functional, language == "Chinese"

    def rowwise(name: str, peer: Callable[..., calls.RowScore], *arguments: Any, **options: Any) -> Peer:
        return Peer(name, partial(mean_by, partial(peer, *arguments, **options)))

    chrf = Peer("sacrebleu", _on_texts(overlap.sacrebleu_chrf, 0))
    yield "chrF", Subject(tg.CHRFScore, f.chrf, {}, chrf, rowwise("fastchrf", _fastchrf))
    for name, metric, function, split in (
        ("WER", tg.WordErrorRate, f.wer, _SPACED if is_chinese else str.split),
        ("CER", tg.CharErrorRate, f.cer, calls.without_spaces if is_chinese else str.strip),
    ):
        peers = Peer(RAPIDFUZZ, partial(calls.rapidfuzz_rate, split)), rowwise(RAPIDFUZZ, _row_rate, split)
        yield name, Subject(metric, function, {}, *peers)
    peer = rowwise(RAPIDFUZZ, calls.rapidfuzz_rouge_l, lambda text: _LETTERS(text.lower()))
    options: dict[str, Any] = {"rouge_keys": "rougeL", "output": "rougeL_fmeasure"}
    if language == "English":
        peer, options["tokenize"] = rowwise("rouge-score-rs", calls.rouge_score_rs, "rougeL"), "rouge"
    elif language == "Czech":
        options["tokenize"] = "unicode"  # Some of its rows have few accents, and would take the rule for English.
    yield "ROUGE-L", Subject(tg.ROUGEScore, f.rouge, options, peer)
    yield "Answer match", Subject(tg.AnswerMatch, f.answer_match, {}, rowwise(PYTHON, calls.plain_answer_match))
    if is_chinese:
        peer = Peer("sacrebleu", _on_lists(partial(ids.sacrebleu_bleu, tokenize="zh")))
        yield "BLEU", Subject(tg.BLEUScore, f.bleu, {}, peer, Peer("", peer.prepare))
        return
    peers = Peer("bleuscore", _on_lists(ids.bleuscore_bleu)), rowwise("bleuscore", calls.bleuscore)
    yield "BLEU", Subject(tg.BLEUScore, f.bleu, calls.UNSMOOTHED, *peers)
    squad = {"output": "f1", "tokenize": "squad"}
    yield "SQuAD", Subject(tg.SQuADScore, f.squad, squad, rowwise(PYTHON, calls.plain_squad))
    repetition = tg.RepetitionRate, lambda preds, _, **options: f.repetition(preds, **options), {"tokenize": "none"}
    yield "Repetition", Subject(*repetition, rowwise(PYTHON, calls.plain_repetition))
    yield "NIST", Subject(tg.NISTScore, f.nist, {}, Peer("nltk", _on_texts(overlap.nltk_nist)))
    cider = Peer("pycocoevalcap", _on_lists(ids.pycocoevalcap_cider))
    yield "CIDEr-D", Subject(tg.CIDErScore, f.cider, {"tokenize": "none", "lowercase": False}, cider)
    if language == "English":
        stemmed = rowwise("rouge-score-rs", calls.rouge_score_rs, "rougeL", use_stemmer=True)
        yield "Stemmed ROUGE-L", Subject(tg.ROUGEScore, f.rouge, options | {"use_stemmer": True}, stemmed)
        options = options | {"rouge_keys": "rougeLsum", "output": "rougeLsum_fmeasure"}
        yield (
            "ROUGE-Lsum",
            Subject(tg.ROUGEScore, f.rouge, options, rowwise("rouge-score-rs", calls.rouge_score_rs, "rougeLsum")),
        )
        yield "METEOR", Subject(tg.METEORScore, f.meteor, {}, Peer("nltk", _on_texts(overlap.nltk_meteor)))


def _ours(way: str, subject: Subject, preds: list[str], refs: list[str]) -> Call | None:
    metric = subject.metric(**subject.options)
    if way == "reward":
        reward = None if metric.scorer.corpus else reward_function(metric, reference_column="answer")
        return reward and (lambda: abs(sum(reward(completions=preds, answer=refs))) / len(preds))  # type: ignore[arg-type]
    collection = tg.MetricCollection({"score": metric})
    return {
        "class": ids.ours(metric, preds, refs),
        "call": lambda: float(metric(preds, refs)),
        "function": lambda: float(subject.function(preds, refs, **subject.options)),
        "collection": lambda: float(collection(preds, refs)["score"]),
    }.get(way)


def _timed(call: Callable[[], Any], seconds: float) -> tuple[float, Any]:
    """The least time of the calls that fit in `seconds`, of which there is at least one; and the value."""
    times: list[float] = []
    while not times or sum(times) < seconds:
        start, value = time.process_time(), call()
        times.append(time.process_time() - start)
    return min(times), value


def _texts(name: str, language: str, rows: int, sentences: int, quick: bool) -> tuple[list[str], list[str]]:
    """From the end of each corpus backwards, which no other benchmark begins with."""
    preds, refs = (side[::-1] for side in corpora.in_language(language, quick)[1:])
    if name == "Answer match":
        return calls.responses(preds, rows, sentences)
    gap = "\n" if name == "ROUGE-Lsum" else " "
    preds, refs = (
        [gap.join(itertools.islice(each, sentences)) for _ in range(rows)]
        for each in map(itertools.cycle, (preds, refs))
    )
    return preds, refs


def _compare(ways: list[str], subject: Subject, preds: list[str], refs: list[str], seconds: float) -> Iterator[tuple]:
    """Each way's name, its peer's name, and both times."""
    sample, measured = (preds[:_PEER_ROWS], refs[:_PEER_ROWS]), {}
    for way in ways:
        peer = subject.row_peer if way == "reward" and subject.row_peer else subject.peer
        if not (peer.name and (checked := _ours(way, subject, *sample))):
            continue
        if peer not in measured:
            peer.prepare(preds[:1], refs[:1])()  # Its first call may load something.
            theirs, value = _timed(peer.prepare(*sample), seconds)
            theirs *= len(preds) / len(sample[0])
            is_quick = len(preds) > _PEER_ROWS and theirs < _SLOW_SECONDS
            measured[peer] = _timed(peer.prepare(preds, refs), seconds)[0] if is_quick else theirs, value
        theirs, value = measured[peer]
        if abs((own := checked()) - value) > 1e-5 * max(value, 1):
            raise AssertionError(f"{peer.name} gives {value} for {subject}, and we give {own}")
        yield way, peer.name, _timed(_ours(way, subject, preds, refs), seconds)[0], theirs  # type: ignore[arg-type]


def _all_pairs(name: str, subject: Subject, pool: list[str], seconds: float) -> Iterator[tuple]:
    if found := pairwise.PEERS.get(name):
        ours, theirs = pairwise.our_pairs(subject.metric(**subject.options), [pool]), found[1]([pool])
        torch.testing.assert_close(ours(), theirs(), rtol=0, atol=1e-6, check_dtype=False)
        yield "pairwise", found[0], _timed(ours, seconds)[0], _timed(theirs, seconds)[0]


def _commands(preds: list[str], refs: list[str]) -> tuple:
    """BLEU of one file, start-up included."""
    with tempfile.TemporaryDirectory() as folder:
        files, times = [Path(folder, name) for name in ("system.txt", "reference.txt")], []
        for path, texts in zip(files, (preds, refs), strict=True):
            path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
        for command in (
            ["tgmetrics_gpu", "score", files[0], "--ref", files[1]],
            ["sacrebleu", files[1], "-i", files[0]],
        ):
            start = time.perf_counter()
            subprocess.run([sys.executable, "-m", *map(str, command)], check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return "command", "sacrebleu", *times


def survey(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    seconds = 0 if arguments.quick else 0.004
    for language, length, rows in itertools.product(arguments.languages, arguments.lengths, arguments.rows):
        for name, subject in subjects(language):
            if not re.search(arguments.metrics, name):
                continue
            texts = _texts(name, language, rows, _LONG_SENTENCES if length == "long" else 1, arguments.quick)
            try:
                found = list(_compare(arguments.ways, subject, *texts, seconds))
                if "pairwise" in arguments.ways and language == "English" and 1 < rows <= _PEER_ROWS:
                    found += _all_pairs(name, subject, texts[0], seconds)
            except (ImportError, FileNotFoundError) as error:
                print(f"skipped: {name}: {error}", file=sys.stderr)
                continue
            if "command" in arguments.ways and (name, language, length) == ("BLEU", "English", "short") and rows >= 64:
                found.append(_commands(*texts))
            for way, peer, ours, theirs in found:
                case = {"work": f"{name}, {way}", "size": f"{rows:,} {length}, {language}"}
                yield case | {"ours, ms": ours * 1000, "peer": peer, report.LEAD: theirs / ours}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time each metric, way and size. The worst ratios are printed first.")
    parser.add_argument("--metrics", default="", metavar="REGEX", help="such as 'BLEU|CER' (default: all)")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 8, 64, 10_000])
    parser.add_argument("--lengths", nargs="+", choices=["short", "long"], default=["short", "long"])
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, default=LANGUAGES)
    parser.add_argument("--out", type=Path, help="write the worst results, and a summary, to this JSON file")
    parser.add_argument("--quick", action="store_true", help="made-up text and one call each, to see that it runs")
    arguments = parser.parse_args()
    use_one_thread()
    warnings.simplefilter("ignore", tg.ScoreWarning)
    results = sorted(survey(arguments), key=lambda result: result[report.LEAD])
    by_size: dict[str, list[float]] = {}
    for result in results:
        by_size.setdefault(result["size"].split()[0], []).append(result[report.LEAD])
    summary = [
        {"rows": rows, "cases": len(ratios), "where the peer is faster": sum(ratio < 1 for ratio in ratios)}
        | {"worst speed-up": ratios[0], "median speed-up": ratios[len(ratios) // 2]}
        for rows, ratios in sorted(by_size.items(), key=lambda item: (len(item[0]), item[0]))
    ]
    print(*report.tables([results, summary]), sep="\n")
    if arguments.out:
        # Of each number of rows, the worst few.
        worst = [
            each
            for rows in by_size
            for each in [one for one in results if one["size"].split()[0] == rows][:_WORST_KEPT]
        ]
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        saved = {"machine": machine(torch.device("cpu")), "tables": [worst, summary]}
        arguments.out.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
