"""How many times the busiest program of each launch must wait for memory, added up over a call."""

import pytest
import torch
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

import tgmetrics_gpu as tg
from tests.helpers import pretrained_tokenizer
from tests.kernels.checks.replay import without_plans
from tests.kernels.checks.shortcuts import wrap

SENTENCES = "The council met on Monday, and agreed to build 14 new schools. Nobody knows who will pay for them. "


def loads_in_sequence(call):
    launches = []

    def launch(original, *args, **options):
        launches.append([])
        return original(*args, **options)

    def program(original, *args):
        launches[-1].append(0)
        return original(*args)

    def load(original, *args):
        launches[-1][-1] += 1
        return original(*args)

    with (
        without_plans(),
        wrap(GridExecutor, "__call__", launch),
        wrap(InterpreterBuilder, "set_grid_idx", program),
        wrap(InterpreterBuilder, "create_masked_load", load),
    ):
        call()
    return sum(map(max, launches))


@pytest.mark.parametrize(("thought", "answer", "most"), [(0, 128, 190), (0, 1024, 500), (8192, 64, 430)])
def test_the_work_follows_the_answer(engine, thought, answer, most):
    tokenizer = pretrained_tokenizer("openai-community/gpt2")
    ids = tokenizer.encode(SENTENCES) * 500
    preds = torch.tensor([ids[:thought] + tokenizer.encode("</think>") * bool(thought) + ids[:answer]])
    metric = tg.BLEUScore(n_gram=1, tokenizer=tokenizer, backend="triton")
    assert loads_in_sequence(lambda: metric.update(preds, [tokenizer.decode(ids[:answer])])) <= most
    assert metric.compute() == 1
