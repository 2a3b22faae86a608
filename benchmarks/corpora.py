"""Text and tokenizers for the benchmarks: real ones where they are at hand, and else made on the spot."""

import json
import os
from pathlib import Path
from typing import Any

from tests.made_up import for_transformers, made_up_text, train_tokenizer

DATA = Path(os.environ.get("TGMETRICS_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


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
