"""Whether a metric compares ids or words, and by which rule."""

from tgmetrics_gpu.inputs.options import InputOptions
from tgmetrics_gpu.text.normalizer import Normalizer
from tgmetrics_gpu.text.words import BY_SCRIPT_PREFIX, WordRule

IDS, WORDS = "ids", "words"
_THEN = " then "
_TABLE_DEFAULTS = ("ptb", "13a")  # Of CIDEr and NIST.


def describe(rule: WordRule, normalizer: Normalizer | None) -> str:
    """How a saved table names its word rule, after any `normalize` function."""
    first = "" if normalizer is None else normalizer.name + _THEN
    return f"{first}{rule.name}/{'lc' if rule.lowercase else 'mixed'}"


def choose_rule(
    options: InputOptions, default: WordRule, table_unit: str | None, normalizer: Normalizer | None
) -> WordRule:
    """A table's rule takes the place of the metric's default, and the options must agree with it."""
    tokenize, lowercase = options.get("tokenize"), options.get("lowercase")
    if table_unit in (None, IDS):
        return WordRule.choose(tokenize, lowercase, default)
    fitted_with, _, table_rule = table_unit.rpartition(_THEN)
    if fitted_with != (given := "" if normalizer is None else normalizer.name):
        raise ValueError(
            f"`table` was fitted with normalize={fitted_with or None}, but the metric got normalize={given or None}. "
            "Give both the same function."
        )
    name, _, case = table_rule.rpartition("/")
    if tokenize is None and "()" in name:
        raise ValueError(f"`table` was fitted with the callable {name}. Pass the same one as `tokenize`.")
    # A table that names a default's plain rule may have been fitted by that default, on text that needed no other.
    plain = name.removeprefix(BY_SCRIPT_PREFIX)
    fitted = WordRule(plain, case == "lc", plain != name or plain in _TABLE_DEFAULTS)
    rule = WordRule.choose(tokenize, fitted.lowercase if lowercase is None else lowercase, fitted)
    if table_unit not in (describe(rule, normalizer), describe(rule._replace(by_script=False), normalizer)):
        how = f"tokenize={name!r}" if plain == name else "the default word rules"
        raise ValueError(
            f"`table` was fitted with {how} and lowercase={case == 'lc'}, but the metric got "
            f"tokenize={rule.name!r} and lowercase={rule.lowercase}. Leave both out, or fit the table with these."
        )
    return rule


def asks_for_words(options: InputOptions, table_unit: str | None) -> str | None:
    """The first given option that cannot work on bare ids, as an error names it. None if there is none."""
    reasons = {
        "`tokenizer`": options.get("tokenizer") is not None,
        "`tokenize`": options.get("tokenize") is not None,
        "`lowercase=True`": bool(options.get("lowercase")),
        "`normalize`": options.get("normalize") is not None,
        "A string as `answer_after`": isinstance(options.get("answer_after"), str),
        "A `table` of words": table_unit not in (None, IDS),
    }
    return next((reason for reason, given in reasons.items() if given), None)
