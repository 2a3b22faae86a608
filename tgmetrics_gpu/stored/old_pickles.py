"""Opening a metric that a release up to 0.1 pickled, with its scorer, its reader and their parts.

The options are read from the attributes of those objects, never through their methods, and the metric is made anew.
"""

from collections.abc import Mapping
from typing import Any

import torch

from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.signature import signature_of
from tgmetrics_gpu.stored.states import earlier_digests

VERSION = 0
"""Of the dict that `convert` gives. In all else it is what `metrics/pickled.py` packs."""

_ADVICE = "Open it with the release that wrote it, and save its `state_dict()` after `persistent(True)`."
_INTERNAL = [
    "scorer",
    "_state",
    "_unsynced",
    "_share",
    "_site",
    "_leader",
    "_saves_total",
    "_steps",
    "_in_step",
    "_step_rows",
]
# Each scorer's default word rule, and its own options: `option`, or `option=attribute` where the names differ.
_SCORERS = {
    "BertScorer": ("13a", "batch_size verbose"),
    "BitsPerByteScorer": ("", "shift ignore_index tokenizer"),
    "BleuScorer": ("13a", "n_gram weights smooth_method smooth_value effective_order"),
    "CharErrorScorer": ("char+space", ""),
    "ChrfScorer": ("char", "n_char_order=char_order n_word_order=word_order beta"),
    "CiderScorer": ("ptb", "variant n_gram sigma table"),
    "MeteorScorer": ("13a", "alpha beta gamma stages wordnet"),
    "NistScorer": ("13a", "n_gram table"),
    "PerplexityScorer": ("", "shift ignore_index"),
    "QScorer": ("", "base=base_name weights delta variant"),
    "RepetitionScorer": ("13a", "n_gram"),
    "RougeScorer": ("rouge", "rouge_keys use_stemmer beta accumulate sentence_split sentence_sep_ids=separators"),
    "SquadScorer": ("squad", ""),
    "WordErrorScorer": ("none", ""),
}


def convert(old: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """From an old metric's attributes: those that stay as they are, and the packed options and state."""
    kind, state = type(old["scorer"]).__name__, _state(old["_state"])
    if kind not in _SCORERS:
        raise ValueError(f"This pickle has a scorer of its own, {kind}, whose options are not known. {_ADVICE}")
    options = _options(kind, vars(old["scorer"]))
    if kind == "SquadScorer" and state["unit"] == "words":
        options.setdefault("tokenize", "squad")  # Today's default would have scored its rows differently.
    packed = {
        "version": VERSION,
        "options": options,
        "digest": old["_names"][0].rpartition("_")[2],
        "share": tuple(old.get("_share", (0, 0))),
        "state": state,
        "unsynced": old["_unsynced"] and _state(old["_unsynced"]),
    }
    # An empty state named `with_<id>` kept the metric out of compute groups.
    dropped = {*_INTERNAL, *(name for name in old["_defaults"] if name.startswith("with_") and name[5:].isdigit())}
    kept = {name: value for name, value in old.items() if name not in dropped}
    for table in ("_defaults", "_persistent", "_reductions"):
        kept[table] = {name: value for name, value in old[table].items() if name not in dropped}
    return kept, packed


def check_rebuilt(scorer: Scorer, stored_digest: str) -> None:
    """Raise unless the new scorer has the settings that the old one had."""
    if stored_digest not in earlier_digests(scorer):
        raise ValueError(f"This pickle has other settings than the {signature_of(scorer)} made from it. {_ADVICE}")


def _state(state: Any) -> dict[str, Any]:
    old = vars(state)
    share, fingerprint, merged = old.get("loaded", ((0, 0), 0, False))
    rows = {name: old[name] for name in ("sums", "records", "unit")}
    # Those releases did not record a `reset()`, and took every empty state for one.
    return rows | {"origin": [*share, fingerprint, merged], "is_reset": True}


def _options(kind: str, scorer: Mapping[str, Any]) -> dict[str, Any]:
    default_rule, own = _SCORERS[kind]
    options = {name.partition("=")[0]: scorer[name.rpartition("=")[2]] for name in own.split()}
    options["backend"] = scorer["backend"]
    if kind == "QScorer":
        return options | _q_score_options(scorer)
    if "reader" not in scorer:
        return options
    reader = vars(scorer["reader"])
    if options.get("table") is not None:
        default_rule = next(iter(reader["rule"]))  # The table's own.
    if kind == "MeteorScorer" and len(options["stages"]) == 3 and not str(reader["needs_text"]).startswith("The stage"):
        del options["stages"]  # Naming them would rule out bare ids.
    return options | _input_options(reader, default_rule) | (_bert_options(scorer) if kind == "BertScorer" else {})


def _input_options(reader: Mapping[str, Any], default_rule: Any) -> dict[str, Any]:
    options = {"tokenizer": reader["tokenizer"], "eos_id": reader["eos"], "ignore_ids": reader["ignore"]}
    options |= {"keep_eos": reader["keep_eos"], "answer_after": reader.get("answer_after")}
    if reader["padding_stated"]:
        options["pad_id"] = next(iter(reader["pad"]), None)
    if reader.get("normalizer") is not None:
        options["normalize"] = vars(reader["normalizer"])["function"]
    if reader.get("blank") and "ctc" not in reader["released_settings"]:  # The tokenizer gave the blank.
        if not reader["eos"] and "eos" in reader["released_settings"]:
            del options["eos_id"]
    elif "blank" in reader:
        options["ctc_blank_id"] = next(iter(reader["blank"]), None)
    # `needs_text` names the first option that ruled out bare ids, as `tokenize` and `lowercase=True` do.
    tokenize, lowercase, *_ = reader["rule"]
    if callable(tokenize) or tokenize != default_rule or reader["needs_text"] == "`tokenize`":
        options["tokenize"] = tokenize
    if reader["needs_text"] or not lowercase:
        options["lowercase"] = lowercase
    return options


def _q_score_options(scorer: Mapping[str, Any]) -> dict[str, Any]:
    """The reader of its base metric got the user's input options."""
    base = scorer["base"]
    options = _input_options(vars(vars(base)["reader"]), _SCORERS[type(base).__name__][0])
    options["lowercase"] = None if scorer["_lowercase"] else False
    if scorer["_tables"]:
        return options | {"token_classes": next(iter(scorer["_tables"].values()))}
    rule = next(iter(vars(scorer["reader"])["rule"]))
    if scorer["released"]:
        options.pop("tokenize", None)
    elif rule != "unicode":
        options["tokenize"] = rule
    return options | {"token_classes": None if scorer["_tagger"] is None else scorer["opaque"]}


def _bert_options(scorer: Mapping[str, Any]) -> dict[str, Any]:
    encoder = vars(scorer["encoder"])
    model = encoder["_loaded"][0] if encoder["held"] is None else encoder["held"]
    if isinstance(model, torch.nn.Module):
        source = {"model": model, "model_name_or_path": encoder["name"]}
    else:  # A model class of the library's own, which came as a bag.
        source = {"model_name_or_path": vars(model)["config"].name_or_path}
    is_fitted = scorer["_idf"] and not scorer["needs_corpus"]
    return source | {
        "model_tokenizer": encoder["tokenizer"],
        "num_layers": encoder["layers"],
        "max_length": encoder["max_length"],
        "model_dtype": encoder["dtype"],
        "idf": next(iter(scorer["_weights"].values())) if is_fitted else scorer["needs_corpus"],
        "rescale_with_baseline": scorer["baseline"] or False,
    }
