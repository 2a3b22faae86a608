"""Text and tokenizers for the benchmarks: real ones where they are at hand, and else made on the spot.

Text is the WMT22 German-English test set with two references, and the output of Online-A. Where that is absent, it is
made up, and a tokenizer is trained on it.
"""

import functools
import json
import os
from pathlib import Path
from typing import Any

from tests.made_up import for_transformers, made_up_text, train_tokenizer

DATA = Path(os.environ.get("TGMETRICS_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
# Each language's file, and the first letter of its script.
_LANGUAGES = {
    "English": ("de-en.Online-A", ord("a")),
    "Czech": ("en-cs.Online-B", ord("a")),
    "Russian": ("en-ru.Online-B", 0x430),
    "Chinese": ("en-zh.Online-B", 0x4E00),
}


def translations(quick: bool) -> tuple[str, list[str], list[list[str]]]:
    """A name, hypotheses, and two references for each."""
    path = DATA / "mt" / "wmt22.de-en.Online-A.jsonl"
    if quick or not path.exists():
        rows = 16 if quick else 2000
        return f"{rows} made-up sentences", *made_up_text(rows)
    with path.open(encoding="utf-8") as lines:
        items = [json.loads(line) for line in lines]
    return "WMT22 de-en", [item["hypothesis"] for item in items], [item["references"] for item in items]


def subword_tokenizer(texts: list[str], real: bool) -> tuple[str, Any]:
    """GPT-2's if it is wanted and can be loaded, or else one of its kind."""
    from transformers import AutoTokenizer

    if real:
        try:
            return "GPT-2", AutoTokenizer.from_pretrained("openai-community/gpt2", pad_token="<|endoftext|>")
        except OSError:
            pass
    return "byte-level BPE", for_transformers(train_tokenizer("byte-level", texts, 8000))


@functools.cache
def in_language(language: str, quick: bool = False) -> tuple[str, list[str], list[str]]:
    """A name, hypotheses, and a reference for each. Without WMT22, made-up words are spelled in that script."""
    pair, first_letter = _LANGUAGES[language]
    path = DATA / "mt" / f"wmt22.{pair}.jsonl"
    if quick or not path.exists():
        preds, refs = made_up_text(16 if quick else 2000, references=1)
        letters = {ord("a") + at: first_letter + at for at in range(26)} | {
            ord(" "): None if first_letter > 0x3000 else " "
        }
        preds, firsts = (
            [text.lower().translate(letters) for text in side] for side in (preds, (row[0] for row in refs))
        )
        return f"made-up {language}", preds, firsts
    with path.open(encoding="utf-8") as lines:
        rows = [(item["hypothesis"], item["references"][0]) for item in map(json.loads, lines)]
    # A peer applies one word rule to all rows, so those in another script are left out.
    rows = [row for row in rows if _is_in_script(row[1], first_letter)]
    return f"WMT22 {pair.partition('.')[0]}", [pred for pred, _ in rows], [ref for _, ref in rows]


def _is_in_script(text: str, first_letter: int) -> bool:
    letters = list(filter(str.isalpha, text))
    return 2 * sum(ord(letter) >= first_letter - 32 for letter in letters) > len(letters)
