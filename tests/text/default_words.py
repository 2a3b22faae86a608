"""The default word rules by their definitions, with the reference tools, and seeded comparisons on any back end."""

import random
import string
import unicodedata

import regex
import torch

import tgmetrics_gpu as tg
from tests import textbook
from tests.helpers import pad, pad_references
from tests.text.word_properties import UNSPACED, reference_words, small_tokenizer

# For rows of ASCII letters, of other letters, of Han, and of other scripts without spaces.
DEFAULTS = {
    tg.BLEUScore: ("13a", "13a", "zh", "char"),
    tg.ROUGEScore: ("rouge", "unicode", "unicode", "unicode"),
    tg.WordErrorRate: ("none", "none", "letters", "letters"),
    tg.CharErrorRate: ("char+space", "char+space", "char", "char"),
    tg.SQuADScore: ("squad", "squad of any script", "unicode answers", "unicode answers"),
}


def script(texts):
    letters = regex.findall(r"[\p{L}\p{M}]", "".join(texts))
    unspaced = regex.findall(f"[{UNSPACED}]", "".join(letters))
    if len(unspaced) * 20 > len(letters):
        return 2 if regex.fullmatch(r"\p{Han}+", "".join(unspaced)) else 3
    return int(sum(not letter.isascii() for letter in letters) * 12 > len(letters))


def _squad_words(text, any_script):
    punctuation = regex.escape(string.punctuation) + r"\p{P}" * any_script
    in_number = r"(?<![\p{L}\p{N}])-(?=\d)|(?<=\d)[./](?=\d)"
    kept = regex.sub(f"({in_number})|[{punctuation}]", lambda match: match[1] or "", text)
    return regex.sub(r"(?<![\p{L}\p{N}])(a|an|the)(?![\p{L}\p{N}])", " ", kept).split()


def words(rule, text):
    if rule == "letters":
        return regex.sub(f"(?V1)[[{UNSPACED}]&&[\\p{{L}}\\p{{M}}]]", r" \g<0> ", text).split()
    if rule == "char+space":
        return list(text.strip())
    if rule.startswith("squad"):
        return _squad_words(text.lower(), rule != "squad") or words("unicode answers", text)
    if rule == "unicode answers":
        spaced = f"[[\\p{{L}}\\p{{M}}\\p{{N}}]--[[{UNSPACED}]&&[\\p{{L}}\\p{{M}}]]]"
        word = rf"(?:(?<!{spaced}|-)-(?=\d))?{spaced}+(?:(?<=\d)[./]\d{spaced}*)*"
        return regex.findall(rf"(?V1){word}|[\p{{L}}\p{{M}}]", text.lower()) or text.lower().split()
    return reference_words(rule, text, rule in ("rouge", "unicode"))


_COMMON = [*"  ..--//,12!'", "a", "The", "an", "cat", "bed", "\u0663", "\u2019", "\u0964", "\u3002"]
_LETTERS = ["", "\u00e9\u0416\u0301", "\u4e2d\u6587\U00020000", "\u4e2d\u3042\u30fc", "\u0e01\u0e31", "\ud55c"]


def random_rows(count, longest, references):
    """Many rows lie near the shares of letters at which the rule changes."""
    rng = random.Random(longest)

    def text():
        pieces = rng.choices(_COMMON, k=rng.randint(0, longest))
        if letters := rng.choice(_LETTERS):
            pieces += rng.choices(letters, k=rng.choice([0, 1, len(pieces) // 12, len(pieces) // 2]))
        return unicodedata.normalize("NFC", "".join(rng.sample(pieces, len(pieces))))

    return [text() for _ in range(2 * count)], [[text() for _ in range(references)] for _ in range(count)]


def check_default_words(engine, metric_type, count, longest, forms=("strings", "ids", "ids without a wait")):
    """Two predictions share each row of references."""
    preds, refs = random_rows(count, longest, 1 if "Error" in metric_type.__name__ else 2)
    rules = [DEFAULTS[metric_type][script(row)] for row in refs for _ in range(2)]
    wanted_preds = [words(rule, text) for rule, text in zip(rules, preds, strict=True)]
    wanted_refs = [words(rule, text) for at, rule in enumerate(rules) for text in refs[at // 2]]
    assert len(set(rules)) > 1
    tokenizer = small_tokenizer("byte-level")

    def encode(texts):
        return tokenizer(texts, add_special_tokens=False).input_ids

    ids = pad(encode(preds), -100, engine.device), pad_references(list(map(encode, refs)), -100, engine.device)
    for form in forms:
        options = {} if form == "strings" else {"tokenizer": tokenizer}
        reader = metric_type(backend=engine.backend, **options).scorer.reader
        sides = (preds, refs) if form == "strings" else ids
        batch = reader.read(*sides, {"num_return_sequences": 2}, torch.device(engine.device))
        found = (batch.with_loose_widths() if form == "ids without a wait" else batch).tokens()
        for (rows, _), wanted in zip(found, (wanted_preds, wanted_refs), strict=True):
            assert rows.lengths.flatten().tolist() == list(map(len, wanted)), form
            assert rows.compact().tokens.tolist() == [textbook.word_id(word) for row in wanted for word in row], form
            assert rows.lengths.max() <= rows.width
