"""Every option shows in an editor, in `help()` and to mypy."""

import contextlib
import inspect
import json
import pydoc
import re
import typing

import pytest

import tgmetrics_gpu as tg
from tests.cases import CASES, tiny_encoder
from tests.helpers import ROOT, need, python
from tgmetrics_gpu.inputs import BatchOptions
from tgmetrics_gpu.text import rules

INPUT_OPTIONS = {"pad_id", "eos_id", "keep_eos", "ignore_ids", "tokenizer", "tokenize", "lowercase", "backend"}
BATCH_OPTIONS = {"pred_mask", "target_mask", "prompt_length", "num_return_sequences", "sample_mask", "sample_ids"}
REFUSED = {
    **dict.fromkeys(["AnswerMatch", "answer_match"], ("tokenize", "lowercase", "keep_eos")),
    **dict.fromkeys(["CHRFScore", "chrf", "BERTScore", "bert_score", "bert_score_baseline"], ("tokenize", "keep_eos")),
    **dict.fromkeys(["QScore", "q_score"], ("keep_eos",)),
}
TEXT_METRICS = sorted(
    {
        (case.metric, case.function)
        for case in CASES
        if case.metric.scorer_type.options.batch is BatchOptions and case.name != "own"
    },
    key=str,
)


def public_functions():
    for module in (tg, tg.functional, tg.analysis, tg.integrations, tg.sweep):
        for value in (getattr(module, name) for name in module.__all__):
            members = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else [("", value)]
            for name, member in members:
                is_public = name in ("__init__", "") or not name.startswith("_")
                if is_public and (getattr(member, "__module__", None) or "").startswith("tgmetrics_gpu"):
                    yield member


@pytest.mark.parametrize(("metric", "function"), TEXT_METRICS, ids=lambda each: each.__name__)
def test_a_class_and_its_function_show_the_same_options(metric, function):
    own, of_function = inspect.signature(metric).parameters, inspect.signature(function).parameters
    assert {"process_group"} <= own.keys()
    assert {*BATCH_OPTIONS, "reduction"} <= of_function.keys()
    assert INPUT_OPTIONS - own.keys() == INPUT_OPTIONS - of_function.keys() == {*REFUSED.get(metric.__name__, ())}
    sides = ("preds", "target") if metric is not tg.RepetitionRate else ("preds",)
    assert of_function.keys() - own.keys() == {*sides, "reduction", *BATCH_OPTIONS}
    assert [name for name in own.keys() & of_function.keys() if own[name] != of_function[name]] == []
    assert inspect.signature(metric.forward).parameters.keys() == {
        "self",
        "preds",
        "target",
        "reduction",
        *BATCH_OPTIONS,
    }
    for shown in (metric, function):
        assert "tokenizer: Any = None" in pydoc.render_doc(shown, renderer=pydoc.plaintext)


@pytest.mark.parametrize("metric", [metric for metric, _ in TEXT_METRICS], ids=lambda each: each.__name__)
def test_an_input_option_is_shown_unless_it_is_refused(metric):
    encoder = tiny_encoder() if metric is tg.BERTScore else {"stages": "exact"} if metric is tg.METEORScore else {}
    for name, value in {"tokenize": str.split, "keep_eos": True, "lowercase": True, "normalize": str.strip}.items():
        is_shown = name in inspect.signature(metric).parameters
        with contextlib.nullcontext() if is_shown else pytest.raises(ValueError, match=f"`{name}`"):
            metric(**{name: value}, eos_id=1, **encoder)


def test_the_shown_defaults_are_the_real_ones():
    for metric in (tg.BLEUScore, tg.ROUGEScore, tg.CIDErScore, tg.CHRFScore, tg.QScore):
        bound = inspect.signature(metric).bind()
        bound.apply_defaults()
        assert metric(**bound.kwargs).signature == metric().signature


def test_type_hints_resolve_and_no_private_argument_shows():
    functions = list(public_functions())
    assert len(functions) > 100
    for function in functions:
        typing.get_type_hints(function)
        assert [name for name in inspect.signature(function).parameters if name.startswith("_")] == [], function
    for name in tg.functional.__all__:
        assert typing.get_type_hints(getattr(tg.functional, name))["return"] is not typing.Any
    assert set(typing.get_args(rules.RuleName)) <= set(rules.RULES)


PROGRAM = """\
import torch
from typing_extensions import assert_type
import tgmetrics_gpu as tg
from tgmetrics_gpu import functional as F

ids = torch.ones(1, 2, dtype=torch.int64)
bleu = tg.BLEUScore(tokenizer=None, pad_id=0, smooth_method="floor", tokenize="zh", sync_on_compute=False)
assert_type(bleu(ids, [["a", "b"]], reduction="none", prompt_length=1), torch.Tensor)
assert_type(bleu.compute(), torch.Tensor)
assert_type(tg.ROUGEScore(eos_id=[1, 2]).compute(), dict[str, torch.Tensor])
assert_type(tg.ROUGEScore(output="rougeL_recall")(ids.numpy(), ["a"]), torch.Tensor)
assert_type(tg.BERTScore(lang="en").compute(), dict[str, torch.Tensor])
assert_type(tg.Perplexity(shift=True)(ids, ids, attention_mask=ids), torch.Tensor)
assert_type(F.chrf(["a"], ["b"], lowercase=True, sample_ids=range(1)), torch.Tensor)
assert_type(F.rouge(ids, ids, pad_id=0), dict[str, torch.Tensor])
assert_type(F.q_score(ids, ids, output="q_score"), torch.Tensor)
tg.BLEUScore(tokeniser=None)  # wrong
tg.BLEUScore(smooth_method="expo")  # wrong
tg.ROUGEScore(accumulate="mean")  # wrong
tg.CIDErScore(sample_ids=[0])  # wrong
tg.Perplexity()  # wrong
bleu(ids, ids, reduction="mean")  # wrong
bleu.update(ids, ids, pad_id=0)  # wrong
F.bleu(ids, ids, tokenize="13b")  # wrong
F.rouge(ids, ids, tokeniser=None)  # wrong
"""


def test_mypy_sees_the_options_and_the_results(tmp_path):
    need("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    output = python("-m", "mypy", "--config-file", ROOT / "pyproject.toml", tmp_path / "program.py").stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program\.py:(\d+): error", output))) == wrong, output


def public_callables():
    """Each public function, class and method, with its parameters."""
    found = {}
    for module in (tg, tg.functional, tg.analysis, tg.integrations, tg.sweep):
        for name in module.__all__:
            value, prefix = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, Exception)):
                found[prefix] = value
            for method in ("update", "update_from_hidden", "plot_pair", "fit", "save", "load", "attach"):
                if inspect.isclass(value) and hasattr(value, method):
                    found[f"{prefix}.{method}"] = getattr(value, method)
    del found["tgmetrics_gpu.NgramTable"]  # Made by `fit` and `load`.
    return {
        name: [
            f"{parameter.kind.name.lower()} {parameter.replace(annotation=parameter.empty)}"
            for parameter in inspect.signature(value).parameters.values()
        ]
        for name, value in found.items()
    }


def test_released_names_and_parameters_remain():
    now = public_callables()
    for name, parameters in json.loads((ROOT / "tests" / "samples" / "interface.json").read_text()).items():
        # BERTScore tells an unset language from English, so that it can refuse other scripts.
        parameters = [each.replace("lang='en'", "lang=None") for each in parameters]
        refused = REFUSED.get(name.removesuffix(".__init__").rpartition(".")[2], ())
        parameters = [each for each in parameters if re.split("[ =]", each)[1] not in refused]
        # One that was required may have gained a default.
        found = [required if (required := each.partition("=")[0]) in parameters else each for each in now[name]]
        assert [parameter for parameter in found if parameter in parameters] == parameters, name
        assert all("=" in parameter for parameter in found if parameter not in parameters), name
