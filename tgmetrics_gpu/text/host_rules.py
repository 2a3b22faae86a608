"""Named word rules that run on the host: those that call sacrebleu, and what they share with TER's."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

SacrebleuRuleName = Literal["ja-mecab", "ko-mecab", "flores101", "flores200"]
_PACKAGES = {"ja-mecab": "'sacrebleu[ja]'", "ko-mecab": "'sacrebleu[ko]'"}


@dataclasses.dataclass(frozen=True)
class HostRule:
    """A callable `tokenize` that signatures and tables know by its name alone."""

    name: str
    split: Callable[[str], str]
    splits_references_twice: bool = False

    def __call__(self, text: str) -> str:
        return self.split(text)


@functools.cache
def _sacrebleu_tokenizer(name: str) -> Callable[[str], str]:
    try:
        from sacrebleu import BLEU

        return BLEU(tokenize=name).tokenizer
    except (ImportError, RuntimeError) as error:  # sacrebleu raises the latter without MeCab.
        packages = _PACKAGES.get(name, "sacrebleu sentencepiece")
        raise ImportError(f"`tokenize={name!r}` needs `pip install {packages}`.") from error
    except (OSError, SystemExit) as error:  # It exits if a download meets an SSL error.
        raise OSError(
            f"`tokenize={name!r}` needs a model that sacrebleu could not download or read. Use the rule once with a "
            "network, or copy `models/` of sacrebleu's folder (~/.sacrebleu, or SACREBLEU) from a machine that has it."
        ) from error


def _split_by_sacrebleu(name: str, text: str) -> str:
    return _sacrebleu_tokenizer(name)(text.rstrip())


def sacrebleu_rule(name: str) -> HostRule:
    """Raises if sacrebleu lacks what the rule needs. The rule holds only the name, since MeCab cannot be pickled."""
    _sacrebleu_tokenizer(name)
    return HostRule(name, functools.partial(_split_by_sacrebleu, name))
