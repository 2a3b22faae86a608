import itertools
import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tgmetrics_gpu as tg
from tests.helpers import corpus, pretrained_model, pretrained_tokenizer
from tests.ops.loss import checks
from tgmetrics_gpu.functional import perplexity
from tgmetrics_gpu.ops.runtime.probes import FLOATS, copy_to

every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def random_batch(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(*shape, generator=generator), torch.randint(shape[-1], shape[:-1], generator=generator)


def by_cross_entropy(logits, labels):
    return torch.nn.functional.cross_entropy(logits.double().flatten(0, -2), labels.flatten()).exp().item()


def test_probabilities_that_are_sure_of_each_label_are_refused():
    labels = torch.arange(12).view(3, 4)
    with pytest.raises(tg.ScoreError, match="3 rows had logits that are probabilities"):
        perplexity(torch.eye(50)[labels].mul(30).softmax(2), labels, shift=False)
    assert perplexity(torch.eye(50)[labels].log(), labels, shift=False).item() == 1  # As the error advises


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64], ids=str)
def test_probabilities_are_refused_and_logits_are_not(engine, dtype):
    for vocabulary in (3, 50, 4097, 262_144):
        checks.check_probabilities(engine, dtype, vocabulary)
        checks.check_ordinary_logits(engine, dtype, min(vocabulary + 1, 4097))


def test_only_the_rows_of_probabilities_are_counted(engine):
    logits, labels = random_batch(3, 6, 5)
    logits[1] = logits[1].softmax(1)
    assert checks.rows_of_probabilities(engine, logits, labels) == 1


@pytest.mark.parametrize("shape", [(5000, 1), (5000, 2), (5000, 3), (2000, 2, 2), (50, 100, 2)])
def test_a_few_logits_that_add_up_to_1_by_chance_are_scored(engine, shape):
    logits = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    assert ((logits.sum(-1) - 1).abs() < 0.01).any()
    assert checks.rows_of_probabilities(engine, logits, torch.zeros(shape[:-1], dtype=torch.int64)) == 0


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 1)])
def test_losses_for_logits_are_refused(shape):
    with pytest.raises(ValueError, match=r"update_from_log_probs|outside the vocabulary"):
        perplexity(torch.full(shape, 2.5), torch.arange(6).view(2, 3), shift=False)


@pytest.mark.gpu
def test_more_than_2_to_the_31_logits():
    logits = torch.zeros(2, 8400, 131_073, dtype=torch.bfloat16, device="cuda")
    labels = torch.full((2, 8400), -100, device="cuda")
    labels[1, -1], logits[1, -1, -1] = 131_072, 8.0
    assert perplexity(logits, labels, shift=False).item() == pytest.approx(1 + 131_072 / math.exp(8), rel=1e-5)


def test_shift_ignore_index_and_flat_logits():
    logits, labels = random_batch(3, 6, 9)
    assert perplexity(logits, labels, shift=True).item() == pytest.approx(
        by_cross_entropy(logits[:, :-1], labels[:, 1:])
    )
    wanted = by_cross_entropy(logits, labels.masked_fill(labels == 0, -100))
    assert perplexity(logits.numpy(), labels.tolist(), shift=False, ignore_index=0).item() == pytest.approx(wanted)
    for shift in (False, True):
        assert perplexity(logits[0], labels[0], shift=shift).equal(perplexity(logits[:1], labels[:1], shift=shift))
    by_token = perplexity(logits[0], labels[0], shift=True, reduction="none").tolist()
    wanted = [math.nan, *(by_cross_entropy(logits[0, at - 1, None], labels[0, at, None]) for at in range(1, 6))]
    assert by_token == pytest.approx(wanted, nan_ok=True)


def test_a_row_with_nothing_to_predict_is_left_out():
    logits, labels = random_batch(2, 3, 5)
    labels[1] = -100
    assert perplexity(logits, labels, shift=False).equal(perplexity(logits[:1], labels[:1], shift=False))
    assert perplexity(logits, labels, shift=False, reduction="none").isnan().tolist() == [False, True]
    with pytest.warns(tg.ScoreWarning, match="so perplexity is NaN"):
        assert perplexity(logits[:, :1], labels[:, :1], shift=True).isnan()


@pytest.mark.parametrize("masked", [-math.inf, torch.finfo(torch.float32).min, -65504.0, -1e4])
def test_an_impossible_label_makes_it_infinite(masked):
    assert perplexity(torch.tensor([[0, masked], [0, 0]]), [1, 1], shift=False).item() == math.inf


def test_no_graph_is_kept():
    logits, labels = random_batch(2, 3, 5)
    metric = tg.Perplexity(shift=True)
    assert metric(logits.requires_grad_() * 1, labels).grad_fn is None
    metric.update_from_hidden(logits, torch.eye(5, requires_grad=True), labels)
    assert metric.compute().item() == pytest.approx(by_cross_entropy(logits[:, :-1], labels[:, 1:]))


@pytest.mark.parametrize(
    ("label", "logit", "message"),
    [
        (5, 0, "1 of the labels .* outside the vocabulary"),
        (-1, 0, "outside the vocabulary"),
        (0, math.nan, "had a NaN"),
    ],
)
def test_bad_values_raise_from_compute(engine, label, logit, message):
    logits, labels = (part.to(engine.device) for part in random_batch(2, 3, 5))
    labels[1, 2], logits[1, 2, 4] = label, logit
    metric = tg.Perplexity(shift=False, backend=engine.backend)
    assert metric(logits, labels).isnan()
    for call in (metric.compute, lambda: perplexity(logits, labels, shift=False, reduction="none")):
        with pytest.raises(ValueError, match=message):
            call()
    metric.reset()
    metric.update(logits, labels, sample_mask=[True, False])
    assert metric.compute().item() == pytest.approx(by_cross_entropy(logits[0], labels[0]), rel=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": torch.zeros(2, 2, dtype=torch.int64)}, r"\[2, 3\], got \[2, 2\]. Pass both unshifted"),
        ({"target": torch.zeros(2, 3)}, "`target` must hold integers"),
        ({"preds": torch.zeros(2, 3, dtype=torch.int64)}, "`preds` must be a dense tensor of .*floats"),
        ({"preds": torch.zeros(5)}, r"`\[B, T, V\]` or `\[N, V\]`"),
        ({"preds": torch.zeros(2, 3, 5, device="meta")}, "`target` is on cpu"),
        ({"attention_mask": torch.ones(2, 4, dtype=torch.bool)}, "`attention_mask` must have the shape of `target`"),
    ],
)
def test_wrong_inputs_raise_at_once(arguments, message):
    metric = tg.Perplexity(shift=False)
    with pytest.raises((TypeError, ValueError), match=message):
        metric.update(**{**dict(zip(("preds", "target"), random_batch(2, 3, 5), strict=True)), **arguments})
    assert not metric.update_called


def test_shift_is_required():
    with pytest.raises(TypeError, match="shift"):
        tg.Perplexity()


@pytest.fixture
def small_blocks(monkeypatch):
    """Seven tokens at a time, and a few hundred entries of the vocabulary."""
    for name, value in {"_BLOCK": {}, "_LARGE_BLOCK": 7 * 500, "_LEAST_VECTORS": 1, "_MOST_TOKENS": 7}.items():
        monkeypatch.setattr(f"tgmetrics_gpu.ops.loss.hidden.{name}", value)


@every_dtype
@pytest.mark.usefixtures("small_blocks")
def test_odd_hidden_states(engine, dtype):
    checks.check_odd_hidden_states(engine, dtype, 1300)


class _Reads(TorchDispatchMode):
    """Lists the rows of `weight` that each operation reads, and finds the largest new tensor."""

    def __init__(self, weight):
        super().__init__()
        self.weight, self.rows, self.largest = weight, [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            for arg in args:
                if torch.is_tensor(arg) and arg.untyped_storage() is self.weight.untyped_storage():
                    first, size = arg.storage_offset(), self.weight.shape[1]
                    self.rows.append(range(first // size, (first + arg.numel()) // size))
            self.largest = max(self.largest, result.nbytes if torch.is_tensor(result) else 0)
        return result


@pytest.mark.parametrize("dtypes", list(itertools.product(FLOATS[::2], repeat=2)), ids=str)
@pytest.mark.parametrize(
    ("device", "tokens", "vocabulary", "size", "mebibytes"),
    [("cpu", 600, 20_000, 32, 8), ("meta", 8192, 128_256, 4096, 128)],
)
def test_the_weight_is_read_once_in_bounded_memory(dtypes, device, tokens, vocabulary, size, mebibytes):
    hidden = torch.zeros(tokens, size, dtype=dtypes[0], device=device)
    weight = torch.zeros(vocabulary, size, dtype=dtypes[1], device=device)
    labels, metric = torch.zeros(tokens, dtype=torch.int64, device=device), tg.Perplexity(shift=True, backend="torch")
    with _Reads(weight) as reads:
        metric.update_from_hidden(hidden, weight, labels, softcap=30.0)
    assert list(itertools.chain(*reads.rows)) == list(range(vocabulary))
    assert reads.largest <= mebibytes * 2**20


def test_hidden_states_and_weights_of_any_layout(engine):
    hidden, labels, weight, bias = copy_to(engine.device, checks.hidden_batch(FLOATS[1:], 10, 200, 16))
    wanted = by_cross_entropy(hidden.double() @ weight.double().T + bias.double(), labels)
    for states, matrix in itertools.product((hidden, hidden.mT.contiguous().mT), (weight, weight.T.contiguous().T)):
        metric = tg.Perplexity(shift=False, backend=engine.backend)
        metric.update_from_hidden(states, matrix, labels, bias=bias.repeat_interleave(2)[::2])
        metric.update_from_hidden(states, matrix, torch.full_like(labels, -100))
        assert metric.compute().item() == pytest.approx(wanted, rel=1e-5)


@every_dtype
@pytest.mark.usefixtures("small_blocks")
def test_from_hidden_states(engine, dtype):
    generator = torch.Generator().manual_seed(0)
    hidden, weight, bias = (
        torch.randn(shape, generator=generator).to(dtype) for shape in [(3, 9, 32), (2501, 32), (2501,)]
    )
    labels = torch.randint(2501, (3, 9), generator=generator)
    labels[1, :4] = -100
    logits = (hidden.double() @ weight.double().T + bias.double()) * 0.5
    wanted = by_cross_entropy(6 * (logits / 6).tanh()[:, :-1], labels[:, 1:])

    metric = tg.Perplexity(shift=True, backend=engine.backend)
    hidden, weight, labels, bias = (part.to(engine.device) for part in (hidden, weight, labels, bias))
    with torch.autocast(engine.device, torch.bfloat16):
        metric.update_from_hidden(hidden, weight, labels, bias=bias, logit_scale=0.5, softcap=6)
    assert metric.compute().item() == pytest.approx(wanted, rel=1e-5)
    with pytest.raises(ValueError, match=r"`weight` must be the output matrix, `\[V, 32\]`, got \[32, 2501\]"):
        metric.update_from_hidden(hidden, weight.T, labels)


@every_dtype
def test_the_batch_size_moves_only_the_last_digits_from_hidden_states(engine, dtype):
    generator = torch.Generator().manual_seed(0)
    hidden, weight = (torch.randn(shape, generator=generator).to(dtype) for shape in [(8, 3, 768), (1000, 768)])
    hidden, weight = hidden.to(engine.device), weight.to(engine.device) / 8
    labels = torch.randint(1000, (8, 3), generator=generator).to(engine.device)
    logits, values = hidden.float() @ weight.float().T, []
    for size in (1, 3, 8):
        from_hidden, from_logits = (tg.Perplexity(shift=True, backend=engine.backend) for _ in range(2))
        for rows in torch.arange(8).split(size):
            from_hidden.update_from_hidden(hidden[rows], weight, labels[rows])
            from_logits.update(logits[rows], labels[rows])
        values.append((from_hidden.compute().item(), from_logits.compute().item()))
    from_hidden, from_logits = zip(*values, strict=True)
    assert max(from_hidden) / min(from_hidden) - 1 < 1e-5  # The bound that `update_from_hidden` states
    assert len(set(from_logits)) == 1


def test_gpt2_on_wikitext():
    lines = "".join(corpus("perplexity/wikitext2-raw.test.jsonl")[0][:2]).splitlines(keepends=True)
    text = "\n\n".join(line if line.strip() else "" for line in lines)
    tokenizer, outputs = pretrained_tokenizer("openai-community/gpt2"), []
    windows = tokenizer(text, return_tensors="pt").input_ids[0, :4096].view(4, 1, 1024)
    model = pretrained_model("AutoModelForCausalLM", "openai-community/gpt2")
    from_hidden = tg.Perplexity(shift=True)

    def check(head, hidden, logits):
        ids = windows[len(outputs)]
        outputs.append(tg.Perplexity(shift=True)(logits, ids).item())
        assert outputs[-1] == pytest.approx(by_cross_entropy(logits[:, :-1], ids[:, 1:]), rel=5e-7)
        from_hidden.update_from_hidden(hidden[0], head.weight, ids)

    with model.lm_head.register_forward_hook(check):
        found = tg.integrations.model_perplexity(
            model, tokenizer, tokenizer.decode(windows.flatten()), stride=1024, batch_size=1
        )
    assert (len(outputs), found["tokens"]) == (4, 4 * 1023)
    # That figure came from float32 `cross_entropy`, whose losses are about 1e-5 below float64's.
    assert [found["perplexity"], from_hidden.compute().item()] == pytest.approx([28.2155] * 2, rel=1e-5)
