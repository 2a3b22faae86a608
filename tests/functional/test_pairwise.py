"""`pairwise` and `self_bleu`: every cell is that pair scored alone, whatever the route and the form of the input."""

import functools
import itertools
import random
import warnings

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS, text_batch, tiny_encoder
from tests.helpers import corpus, need, pad, plain, random_rows
from tests.integrations.common import decode, run_example
from tgmetrics_gpu.functional import pairwise, self_bleu
from tgmetrics_gpu.functional._bert_score import pairs as bert_pairs
from tgmetrics_gpu.functional._pairwise import plain as plain_route
from tgmetrics_gpu.ops.cosine import best as cosine
from tgmetrics_gpu.ops.runtime import pools

WMT = "mt/wmt22.de-en.Online-A.jsonl"
CATS = [["the cat sat on the mat", "the cat is on the mat", "a dog sat on a rug"]]
TABLE = tg.NgramTable.fit(text_batch(random.Random(1), 30)[1], n_gram=5, backend="torch")
ROUGE_L = functools.partial(tg.ROUGEScore, output="rougeL_fmeasure")
METEOR = functools.partial(tg.METEORScore, stages="exact")
pytestmark = pytest.mark.filterwarnings("ignore:.* of the `references` had no token")


def text_pools(seed, sources, size):
    texts = text_batch(random.Random(seed), sources * size)[0]
    texts[1], texts[-1] = "", texts[-2]
    return [texts[at : at + size] for at in range(0, len(texts), size)]


def id_pools(seed, sources, size):
    rng = random.Random(seed)
    return [[[], *random_rows(rng, size - 1, vocabulary=3)[0]] for _ in range(sources)]


def stacked(rows, value=0):
    return pad(list(itertools.chain(*rows)), value).unflatten(0, (len(rows), -1))


def encoded(texts, before=()):
    return [[[*before, *SUBWORDS["tokenizer"].encode(text).ids, 2] for text in pool] for pool in texts]


def alone(metric, candidates, references=None):
    sources = zip(candidates, references or candidates, strict=True)
    preds, refs = zip(*(pair for source in sources for pair in itertools.product(*source)), strict=True)
    scores = metric(list(preds), list(refs), reduction="none")
    if references is None and not metric.higher_is_better:  # A text scores 1 against an empty candidate.
        scores = torch.where(torch.tensor([not ref for ref in refs], device=scores.device), scores.sign(), scores)
    return scores.view(len(candidates), len(candidates[0]), -1)


@pytest.mark.interpreted
def test_worked_values(engine):
    metrics = (kind(backend=engine.backend).to(engine.device) for kind in (tg.CHRFScore, tg.BLEUScore))
    chrf, bleu = (pairwise(metric, CATS)[0] for metric in metrics)
    with torch.device(engine.device):
        diversity = self_bleu(CATS, backend=engine.backend)
    wanted = [[100, 64.5779, 22.6909], [61.9252, 100, 9.9985], [19.0025, 8.8084, 100]]
    np.testing.assert_allclose(100 * chrf.cpu(), wanted, atol=1e-4)
    wanted = [[100, 37.9918, 16.2334], [37.9918, 100, 8.1167], [16.2334, 8.1167, 100]]
    np.testing.assert_allclose(100 * bleu.cpu(), wanted, atol=1e-4)
    np.testing.assert_allclose(100 * diversity.cpu(), [[42.7287, 37.9918, 16.2334]], atol=1e-4)


@pytest.mark.interpreted
def test_an_empty_candidate_does_not_win(engine):
    class OwnUpdate(tg.WordErrorRate):
        def update(self, preds, target):
            super().update(preds, target)

    pool = [["a b c d", "a b c x", "a b y d", " "]]
    wanted = [[0, 0.25, 0.25, 1], [0.25, 0, 0.5, 1], [0.25, 0.5, 0, 1], [1, 1, 1, 0]]
    for kind in (tg.WordErrorRate, OwnUpdate, tg.CharErrorRate):
        metric = kind(backend=engine.backend).to(engine.device)
        scores = pairwise(metric, pool)[0]
        assert scores.mean(-1).argmin() == 0
        assert scores[:, 3].tolist() == [1, 1, 1, 0]
        if kind is not tg.CharErrorRate:
            assert scores.tolist() == wanted
            assert pairwise(metric, pool, [[""]]).flatten().tolist() == [4, 4, 4, 0], "a reference of silence"
    metric = tg.WordErrorRate(eos_id=2, keep_eos=True, backend=engine.backend).to(engine.device)
    assert pairwise(metric, [[[3, 4, 5, 2], [3, 4, 6, 2], [2]]])[0, :, 2].tolist() == [1, 1, 0]


def test_wmt22_equals_fastchrf():
    _, references = corpus(WMT)
    texts = [text for row in references[:80] for text in row[:2]]
    candidates = [texts[:80], texts[80:160]]
    wanted = np.array(need("fastchrf").pairwise_chrf(candidates, [pool[:20] for pool in candidates])) / 100
    np.testing.assert_allclose(pairwise(tg.CHRFScore(), candidates)[..., :20], wanted, rtol=0, atol=1e-7)


FAST = [
    (tg.BLEUScore, {}),
    (tg.BLEUScore, {"n_gram": 2, "weights": [0.2, 0.8], "smooth_method": "add-k", "effective_order": False}),
    (tg.ROUGEScore, {"output": "rouge1_precision", "accumulate": "avg"}),
    (tg.ROUGEScore, {"output": "rouge3_recall", "rouge_keys": ["rougeL", "rouge3"]}),
    (ROUGE_L, {"beta": 1.2, "accumulate": "coco"}),
    (tg.WordErrorRate, {}),
    (tg.CharErrorRate, {}),
]
ON_TEXT = [
    (tg.CHRFScore, {}),
    (tg.CHRFScore, {"n_char_order": 3, "n_word_order": 2, "beta": 1, "lowercase": True}),
    (ROUGE_L, {"use_stemmer": True, "keep_eos": True, "eos_id": 2}),
    (ROUGE_L, {"rouge_keys": ["rougeL", "rougeLsum"], "tokenize": str.split}),
    (tg.BLEUScore, {"tokenize": str.split, "normalize": str.upper}),
    (METEOR, {}),
    (tg.CIDErScore, {"table": TABLE}),
    (tg.NISTScore, {"table": TABLE}),
    (tg.SQuADScore, {"output": "f1"}),
    (tg.QScore, {"output": "q_score"}),
]


@pytest.mark.parametrize(("kind", "options"), FAST + ON_TEXT)
def test_every_cell_of_texts(engine, kind, options):
    metric = kind(backend=engine.backend, **options).to(engine.device)
    candidates, references = text_pools(0, 2, 6), text_pools(1, 2, 3)
    for given in (None, references):
        assert torch.equal(pairwise(metric, candidates, given), alone(metric, candidates, given))
    from_ids = kind(backend=engine.backend, **SUBWORDS | options)
    found = pairwise(from_ids, stacked(encoded(candidates)).to(engine.device), references)
    assert torch.equal(found, alone(from_ids.to(engine.device), encoded(candidates), references))


ON_IDS = [
    (ROUGE_L, {"sentence_sep_ids": 3}),
    (tg.ROUGEScore, {"rouge_keys": "rougeLsum", "output": "rougeLsum_recall", "sentence_sep_ids": 3}),
    (tg.METEORScore, {}),
]


@pytest.mark.parametrize(("kind", "options"), FAST + ON_IDS)
def test_every_cell_of_ids(engine, kind, options):
    metric = kind(backend=engine.backend, pad_id=0, **options).to(engine.device)
    for seed, given in enumerate((None, id_pools(9, 3, 4))):
        candidates = id_pools(seed, 3, 7)
        found = pairwise(metric, stacked(candidates).to(engine.device), given)
        assert torch.equal(found, alone(metric, candidates, given))


@pytest.mark.parametrize("kind", [tg.BLEUScore, ROUGE_L, tg.WordErrorRate, tg.METEORScore])
@pytest.mark.parametrize("texts", [[[[], []]], [[[]], [[]]], torch.zeros(2, 3, 0).long(), torch.zeros(2, 3, 4).long()])
def test_pools_without_a_token(engine, kind, texts):
    metric, shape = kind(backend=engine.backend, pad_id=0).to(engine.device), (len(texts), len(texts[0]))
    texts = texts.to(engine.device) if torch.is_tensor(texts) else texts
    assert torch.equal(pairwise(metric, texts).cpu(), torch.zeros(*shape, shape[1]))
    others = [[[3, 4], [5]]] * len(texts)
    rows = [[[]] * shape[1]] * shape[0]
    assert torch.equal(pairwise(metric, texts, others), alone(metric, rows, others))
    assert torch.equal(pairwise(metric, others, texts), alone(metric, others, rows))


@pytest.mark.parametrize(("texts", "shape"), [([], (0, 0)), ([[], []], (2, 0)), (torch.zeros(0, 3, 5).long(), (0, 3))])
def test_no_candidates(texts, shape):
    assert pairwise(tg.BLEUScore(), texts).shape == (*shape, shape[1])
    assert self_bleu(texts).shape == shape


ROUTES = pytest.mark.parametrize("kind", [ROUGE_L, METEOR], ids=["fast", "plain"])


@ROUTES
def test_forms_of_ids(kind, monkeypatch):
    monkeypatch.setattr(plain_route, "_BATCH_SIZE", 70)
    rows = id_pools(0, 2, 4)
    ids, wanted = stacked(rows), alone(kind(), rows)
    mask, junk = ids > 0, ids.masked_fill(ids == 0, 3)
    arrays = [[torch.tensor(row, dtype=torch.int32) for row in pool] for pool in rows]
    calls = [
        (kind(), (rows,), {}),
        (kind(), (arrays,), {}),
        (kind(pad_id=0), (ids.numpy(), ids.transpose(0, 1).contiguous().transpose(0, 1)), {}),
        (kind(pad_id=0), ([pad(pool) for pool in rows],), {}),
        (kind(), (junk,), {"pred_mask": mask.float()}),
        (kind(), (junk,), {"pred_mask": mask, "target_mask": mask}),
        (kind(), (junk,), {"pred_mask": mask, "target_mask": mask.tolist()}),
        (kind(), (junk.tolist(), junk), {"pred_mask": mask.tolist(), "target_mask": mask.long()}),
    ]
    for metric, arguments, options in calls:
        assert torch.equal(pairwise(metric, *arguments, **options), wanted)


@ROUTES
def test_prompts_leave_both_sides(kind):
    rows, metric = id_pools(0, 2, 3), kind(pad_id=2, eos_id=2)
    wanted = alone(metric, rows)
    for lengths in (2, torch.tensor(2), [1, 3], torch.tensor([1, 3]), np.array([[0, 1, 2], [3, 0, 1]])):
        each = np.broadcast_to(np.reshape(np.asarray(lengths), (2, -1)) if np.ndim(lengths) else 2, (2, 3))
        prompted = [[[3] * each[s, k] + rows[s][k] + [2] for k in range(3)] for s in range(2)]
        for candidates, references in itertools.product((prompted, stacked(prompted, 2)), (None, rows)):
            assert torch.equal(pairwise(metric, candidates, references, prompt_length=lengths), wanted)


@ROUTES
def test_thoughts_and_ctc_repeats_leave_both_sides(kind):
    def marked(text):  # It makes the marker, and twice would differ from once.
        return text.lower().replace("cat", "cat cat")

    texts, rows = text_pools(0, 2, 3), id_pools(0, 2, 3)
    thoughts = [[f"The cat </think> ran</THINK>{text}" for text in pool] for pool in texts]
    wanted, options = alone(kind(normalize=marked), texts), {"answer_after": "</think>", "normalize": marked}
    for references in (None, texts):
        assert torch.equal(pairwise(kind(**options), thoughts, references), wanted)
        assert torch.equal(pairwise(kind(**options, **SUBWORDS), stacked(encoded(thoughts)), references), wanted)
    assert torch.equal(self_bleu(thoughts, **options), self_bleu(texts, normalize=marked))

    answers = [[[3, 9, *row] for row in pool] for pool in rows]
    assert torch.equal(pairwise(kind(answer_after=9), answers), alone(kind(), rows))
    frames = [[[frame for id in row for frame in (id, id, 0)] for row in pool] for pool in rows]
    assert torch.equal(pairwise(kind(ctc_blank_id=0), stacked(frames)), alone(kind(), rows))


@pytest.mark.parametrize("kind", [tg.BLEUScore, tg.CHRFScore, ROUGE_L, tg.WordErrorRate])
def test_each_text_is_read_once(kind):
    seen = []
    metric = kind(normalize=lambda text: seen.append(text) or text)
    seen.clear()
    pairwise(metric, CATS)
    assert seen == CATS[0]


@pytest.mark.parametrize("kind", [tg.BLEUScore, tg.CHRFScore])
def test_slices_change_nothing(kind, monkeypatch):
    monkeypatch.setattr(pools, "_SLICE_PAIRS", 25)
    metric, texts = kind(backend="torch"), text_pools(0, 2, 5)
    assert torch.equal(pairwise(metric, texts), alone(metric, texts))


@ROUTES
def test_the_state_is_not_touched(kind):
    metric = kind()
    metric.update([[1, 2]], [[1, 3]], sample_ids=[7])
    before = plain(metric.compute())
    pairwise(metric, CATS)
    assert (plain(metric.compute()), metric.update_count) == (before, 1)


def test_a_subclass_scores_in_its_own_way():
    class FirstWords(tg.BLEUScore):
        def update(self, preds, target):
            super().update([" ".join(text.split()[:4]) for text in preds], target)

    found = pairwise(FirstWords(), CATS)
    assert torch.equal(found, pairwise(tg.BLEUScore(), [["the cat sat on", "the cat is on", "a dog sat on"]], CATS))


@pytest.mark.parametrize("small_blocks", [False, True])
def test_bert_score(small_blocks, monkeypatch, tmp_path):
    options = {"output": "bertscore_f1"}
    if small_blocks:
        monkeypatch.setattr(cosine, "_BLOCK", 200)
        monkeypatch.setattr(bert_pairs, "_CHUNK_TOKENS", 10)
        (tmp_path / "baseline.csv").write_text("LAYER,P,R,F\n" + "".join(f"{at},0.1,0.2,0.3\n" for at in range(4)))
        options = {"output": "bertscore_recall", "idf": CATS[0], "baseline_path": tmp_path / "baseline.csv"}
    metric, candidates = tg.BERTScore(**tiny_encoder(), **options), [*text_pools(0, 2, 5), [""] * 5]
    for references in (None, text_pools(1, 3, 2)):
        found = pairwise(metric, candidates, references)
        torch.testing.assert_close(found, alone(metric, candidates, references), rtol=0, atol=1e-5)


def test_bert_score_embeds_each_distinct_text_once():
    rows, metric = [], tg.BERTScore(**tiny_encoder(), output="bertscore_f1")
    with tiny_encoder()["model"].embeddings.register_forward_hook(lambda _, __, out: rows.append(len(out))):
        pairwise(metric, [["the cat", "who ran", "the cat", ""]], [["who ran", "home"]])
    assert sum(rows) == 3


@pytest.mark.filterwarnings("ignore:.* had no reference")
@pytest.mark.parametrize("options", [{}, {"n_gram": 2, "smooth_method": "floor", "effective_order": False}])
def test_self_bleu_equals_bleu_against_the_others(engine, options):
    for seed in range(12):
        rows = id_pools(seed, 3, 2 + seed)
        others = [pool[:at] + pool[at + 1 :] for pool in rows for at in range(len(pool))]
        wanted = tg.functional.bleu(list(itertools.chain(*rows)), others, reduction="none", **options)
        ids = torch.nn.functional.pad(stacked(rows), (2, 0), value=3).to(engine.device)
        found = self_bleu(ids, pred_mask=ids > 0, prompt_length=2, backend=engine.backend, **options)
        torch.testing.assert_close(found.cpu(), wanted.view(3, -1), rtol=0, atol=1e-7)


def test_self_bleu_equals_sacrebleu():
    texts, bleu = list(itertools.chain(*corpus(WMT)[1][:6])), need("sacrebleu").sentence_bleu
    wanted = [bleu(text, texts[:at] + texts[at + 1 :]).score / 100 for at, text in enumerate(texts)]
    np.testing.assert_allclose(self_bleu([texts])[0], wanted, rtol=0, atol=1e-7)


IDS = torch.ones(2, 3, 4, dtype=torch.int64)


@pytest.mark.parametrize(
    ("metric", "arguments", "options", "message"),
    [
        (tg.BLEUScore(), [[["a", "b"], ["c"]]], {}, r"the first, 2, but `candidates\[1\]` has 1. Pass pools of one"),
        (tg.BLEUScore(), [CATS * 2, [["a"], ["b", "c"]]], {}, r"`references\[1\]` has 2"),
        (tg.BLEUScore(), [CATS * 2, CATS], {}, "`candidates` has 2 sources, but `references` has 1"),
        (tg.BLEUScore(), CATS, {}, r"For a single source, pass `\[candidates\]`"),
        (tg.BLEUScore(), [[[1, 2], [3, 4]]], {}, r"For a single source, pass `\[candidates\]`"),
        (tg.BLEUScore(), [[[None, "a"]]], {}, r'`candidates\[0\]\[0\]` must be .* pass ""'),
        (tg.BLEUScore(), [[[["a", "cat"]]]], {}, r"`candidates\[0\]\[0\]` must be one string"),
        (tg.BLEUScore(), [IDS[0]], {}, r"pass `candidates.reshape\(-1, K, 4\)`"),
        (tg.BLEUScore(pad_id=0), [IDS, IDS[:, 0]], {}, r"pass `references\[:, None\]`"),
        (tg.BLEUScore(), [CATS, ["a"]], {}, r"pass `\[\[text\] for text in references\]`"),
        (tg.BLEUScore(), [IDS], {}, "`candidates` holds ids whose padding is not stated"),
        (tg.BLEUScore(), [[IDS[0], IDS[1, :, :2]]], {}, "`candidates` holds ids whose padding is not stated"),
        (METEOR(), [[list(IDS[0])]], {}, "padding is not stated"),
        (tg.BLEUScore(), [IDS, IDS], {"pred_mask": IDS}, "`references` holds ids .* or `target_mask`"),
        (tg.BLEUScore(), [IDS], {"pred_mask": IDS.view(3, 2, 4)}, r"the \[2, 3\] rows of `candidates`, got \[3, 2\]"),
        (METEOR(), [IDS], {"pred_mask": IDS / 2}, "`pred_mask` must hold booleans"),
        (tg.BLEUScore(pad_id=0), [IDS], {"prompt_length": [1, 2, 3]}, r"one for each source, \[2\]"),
        (tg.BLEUScore(pad_id=0), [IDS], {"prompt_length": 1, "target_mask": IDS}, "Pass both, or only `pred_mask`"),
        (METEOR(), [CATS], {"prompt_length": 1}, "`prompt_length` counts token ids"),
        (tg.ROUGEScore(), [CATS], {}, "such as with `output='rougeL_fmeasure'`"),
        (tg.CIDErScore(), [CATS], {}, "pass .*table"),
        (tg.NISTScore(), [CATS], {}, "pass .*table"),
        (tg.CHRFScore, [CATS], {}, "must be a text metric's object"),
        (tg.RepetitionRate(), [CATS], {}, "takes no references"),
        (tg.Perplexity(shift=True), [CATS], {}, "must be a text metric's object"),
        (tg.functional.chrf, [CATS], {}, "must be a text metric's object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(metric, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pairwise(metric, *arguments, **options)


def test_bad_input_of_self_bleu():
    with pytest.raises(ValueError, match="at least two `candidates`"):
        self_bleu([["a"], ["b"]])
    with pytest.raises(TypeError, match="n_gram"):
        self_bleu(CATS, ngram=2)


@pytest.mark.parametrize("kind", [tg.BLEUScore, tg.CHRFScore, ROUGE_L, tg.WordErrorRate, METEOR])
def test_too_many_pairs_are_refused_before_a_text_is_read(kind):
    seen = []
    metric = kind(normalize=lambda text: seen.append(text) or text)
    seen.clear()
    with pytest.raises(ValueError, match=r"1 x 30,000 x 30,000 would take .* limit is 4 GiB. Pass one source, and"):
        pairwise(metric, [["a"] * 30_000])
    with pytest.raises(ValueError, match=r"Pass at most \d+ of the sources at a time"):
        pairwise(metric, [["a"] * 6000] * 16)
    assert not seen


def test_too_many_embeddings_are_refused(monkeypatch):
    monkeypatch.setattr(pools, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="only a part of its texts"):
        pairwise(tg.BERTScore(**tiny_encoder(), output="bertscore_f1"), CATS)


@pytest.mark.parametrize("kind", [tg.BLEUScore, METEOR], ids=["fast", "plain"])
@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, [CATS, [["a", "", " "]]], "2 of the `references` had no token"),
        ({}, [[["a", ""]]], None),
        ({"eos_id": 2}, [[[[3, 2, 4], [3]]]], "of `preds` had real tokens after the EOS"),
        ({}, [[["<think>a</think> b"]], CATS], None),
        ({}, [[["<think>a</think> b"]], [["<think>a</think> c"]]], None),
        ({}, [[["<think>a</think> b", "b"]]], None),
        ({"answer_after": "</think>"}, [[["a</think> b", "b"]]], "has no answer"),
        ({}, [[["\u4eca\u5929\u5929\u6c14\u5f88\u597d" * 4] * 2]], None),
    ],
)
def test_warnings(kind, options, arguments, message):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        pairwise(kind(**options), *arguments)
    assert [message in str(each.message) for each in seen] == [True] * bool(message)


def test_the_example_picks_what_fastchrf_picks():
    example = run_example("mbr")
    texts = [decode(pool[:, 1:]) for pool in example["samples"].cpu()]
    risks = np.mean(need("fastchrf").pairwise_chrf(texts, texts), -1)
    np.testing.assert_allclose(risks[np.arange(len(texts)), example["best"].cpu()], risks.max(-1), atol=1e-4)
    assert example["reranked"] > example["sampled"]
