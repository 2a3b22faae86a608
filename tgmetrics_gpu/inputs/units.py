"""Whether a metric compares ids or words, and by which rule."""

from tgmetrics_gpu.inputs.options import InputOptions
from tgmetrics_gpu.text.words import WordRule

IDS, WORDS = "ids", "words"


def describe(rule: WordRule) -> str:
    """How a saved table names its word rule."""
    return f"{rule.name}/{'lc' if rule.lowercase else 'mixed'}"


def choose_rule(options: InputOptions, default: WordRule, table_unit: str | None) -> WordRule:
    """A table's rule takes the place of the metric's default, and the options must agree with it."""
    tokenize, lowercase = options.get("tokenize"), options.get("lowercase")
    if table_unit in (None, IDS):
        return WordRule.choose(tokenize, lowercase, default)
    name, _, case = table_unit.rpartition("/")
    if tokenize is None and "()" in name:
        raise ValueError(f"`table` was fitted with the callable {name}. Pass the same one as `tokenize`.")
    rule = WordRule.choose(
        name if tokenize is None else tokenize, case == "lc" if lowercase is None else lowercase, default
    )
    if describe(rule) != table_unit:
        raise ValueError(
            f"`table` was fitted with tokenize={name!r} and lowercase={case == 'lc'}, but the metric got "
            f"tokenize={rule.name!r} and lowercase={rule.lowercase}. Leave both out, or fit the table with these."
        )
    return rule


def asks_for_words(options: InputOptions, table_unit: str | None) -> str | None:
    """The first of the options that makes no sense on bare ids."""
    reasons = {
        "`tokenizer`": options.get("tokenizer") is not None,
        "`tokenize`": options.get("tokenize") is not None,
        "`lowercase=True`": bool(options.get("lowercase")),
        "A `table` of words": table_unit not in (None, IDS),
    }
    return next((reason for reason, given in reasons.items() if given), None)
