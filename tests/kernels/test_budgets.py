"""What each call asks of a GPU. Meta tensors refuse every wait, and the count refuses every upload."""

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need_wordnet
from tests.kernels.checks.compiler import launches
from tests.kernels.checks.events import count, count_calls, empty, events
from tests.routes import META, ROUTES, as_in_training
from tgmetrics_gpu.ops.runtime import transfers


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "every-option"])
@pytest.mark.parametrize("name", ROUTES)
def test_events_are_within_the_budget(name, extras):
    route = ROUTES[name]
    if route.metric is tg.METEORScore:
        need_wordnet()
    batch, options = as_in_training(route, *route.batch()) if extras else (route.batch(), {})
    for call, counted in count_calls(route, *batch, **options).items():
        assert 0 < events(counted) <= route.budget[call != "`update`"], call
        assert counted["waits"] == route.waits, call


@pytest.mark.parametrize("name", [name for name, route in ROUTES.items() if not route.takes_logits])
def test_finding_the_answer_adds_no_event(name):
    route = ROUTES[name]
    if route.metric is tg.METEORScore:
        need_wordnet()
    options = route.options()
    cutting = route._replace(options=lambda: options | {"answer_after": "</think>" if "tokenizer" in options else 9})
    found, wanted = (
        [(events(counted), counted["waits"]) for counted in count_calls(each, *route.batch()).values()]
        for each in (cutting, route)
    )
    assert found == wanted


@pytest.mark.parametrize("shift", [False, True])
def test_flat_logits_are_within_the_budget(shift):
    route = ROUTES["Perplexity, 32x128"]._replace(options=lambda: {"shift": shift})
    for call, counted in count_calls(route, *(part[0] for part in route.batch())).items():
        assert events(counted) <= route.budget[call != "`update`"], call


@pytest.mark.parametrize(("name", "most"), [("Perplexity, 32x128", 2), ("Bits per byte, 32x128", 3)])
def test_log_probs_take_launches_alone(name, most):
    route = ROUTES[name]
    metric, labels = route.metric(backend="triton", **route.options()), route.batch()[1]
    log_probs = torch.empty(labels.shape, device=META)
    found = count(lambda: metric.update_from_log_probs(log_probs, labels, mask=labels))
    assert events(found) == found["Triton launches"] == most


@pytest.mark.parametrize(("shape", "waits"), [((256, 128), 0), ((257, 128), 1), ((1, 1024), 0), ((1, 1025), 1)])
def test_only_a_batch_past_the_worst_case_bound_waits_and_only_once(shape, waits):
    route = ROUTES["ROUGE with a byte-fallback tokenizer, 32x128"]._replace(shape=shape)
    metric = route.metric(backend="triton", **route.options())
    assert metric.scorer.reader.vocabulary().table(META).longest == 128
    assert count(lambda: metric(*route.batch()))["waits"] == waits


def test_references_as_strings_need_no_wait():
    route = ROUTES["BLEU with a byte-level tokenizer, 32x128"]
    with launches() as seen:
        route.metric(backend="triton", **route.options())(route.batch()[0], ["a cat"] * 32)
    assert len(seen) <= route.budget[1]


def test_a_capture_that_would_wait_is_refused(monkeypatch):
    route = ROUTES["BLEU with a byte-level tokenizer, 32x128"]._replace(shape=(4096, 128))
    monkeypatch.setattr(transfers, "capturing", lambda device: True)
    with launches(), pytest.raises(RuntimeError, match="which a CUDA graph cannot"):
        route.metric(backend="triton", **route.options()).update(*route.batch())


@pytest.mark.parametrize("name", [name for name, route in ROUTES.items() if route.waits])
def test_a_capture_that_would_look_for_new_words_is_refused(monkeypatch, name):
    need_wordnet()
    monkeypatch.setattr(transfers, "capturing", lambda device: True)
    with launches(), pytest.raises(RuntimeError, match="needs no stems or word classes"):
        ROUTES[name].metric(backend="triton", **ROUTES[name].options()).update(*ROUTES[name].batch())


@pytest.mark.parametrize("name", ["BLEU on ids, 32x128", "ROUGE on ids, 32x128"])
def test_bare_ids_take_launches_alone(name):
    route = ROUTES[name]
    for batch, options in ((route.batch(), {}), as_in_training(route, *route.batch())):
        found = count_calls(route, *batch, **options)["`update`"]
        assert events(found) == found["Triton launches"]


@pytest.mark.parametrize(("name", "more"), [("BLEU on ids, 32x128", 2), ("Perplexity, 32x128", 4)])
def test_the_launches_that_sample_ids_add(name, more):
    route, ids = ROUTES[name], empty(32)
    metric = route.metric(backend="triton", **route.options())
    found = count(lambda: metric.update(*route.batch(), sample_ids=ids))
    assert events(found) == found["Triton launches"] <= route.budget[0] + more
