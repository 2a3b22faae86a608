"""Word rules against their reference tools, from strings and from the ids of any small tokenizer."""

import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tgmetrics_gpu as tg
from tests.fuzz.strategies import CODE_POINTS, ENCODABLE, joined, more
from tests.helpers import need, pad
from tests.peers import PARTS
from tests.text.word_properties import RULES, found_words, reference_words
from tgmetrics_gpu.inputs import Reader

PIECES = [
    *"a1. ,-\n\r\t\0\x1c\x7f\x85\xa0\xad\u2028\u3000\u200b\ufeff\"'(&;<",
    *"\u03a3\u0130\u0131\u212a\u1e9e\u01c5\u0301\u0345\u02b0\u2019\u00bd\u0663\u2160\u24b6\u4e2d\u3002\u3005\uff11",
    *"\ud800\udc00\ufffd\uffff\U00010400\U0001f600\U00020000\U0010ffff",
    *("Ab", "...", "-\n", "<skipped>", "<skip", "ped>", "&amp;", "&quot;", "&lt;", "&gt;", "&AMP;", "amp;", "&#39;"),
    *("n't", "'s", "'ll", "can", "not", "running", "cats"),
]
TEXT = joined(PIECES, CODE_POINTS, 12)
TEXTS = st.lists(TEXT, min_size=1, max_size=4)
# So that each side has a word by any rule, and the two have some in common.
PAIRS = st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=3).map(
    lambda rows: ([f"{a} x{shared}" for a, _, shared in rows], [f"{b} x{shared}" for _, b, shared in rows])
)


@given(TEXTS)
def test_every_rule_equals_its_tool(engine, texts):
    for rule in RULES:
        for lowercase in (True,) if rule in ("rouge", "unicode") else (False, True):
            wanted = [reference_words(rule, text, lowercase) for text in texts]
            assert found_words(engine, texts, tokenize=rule, lowercase=lowercase) == wanted, (rule, lowercase)


@given(TEXTS)
def test_ptb_is_the_same_alone_and_in_a_batch_on_every_back_end(engine, texts):
    twin = engine._replace(backend="torch", device="cpu")
    alone = [found_words(twin, [text], tokenize="ptb")[0] for text in texts]
    assert found_words(engine, texts, tokenize="ptb") == alone


@given(PAIRS, st.booleans())
def test_chrf_plus_plus_equals_sacrebleu(engine, pairs, lowercase):
    tool = need("sacrebleu").CHRF(word_order=2, lowercase=lowercase)
    wanted = [tool.sentence_score(pred, [ref]).score / 100 for pred, ref in zip(*pairs, strict=True)]
    with torch.device(engine.device):
        found = tg.functional.chrf(
            *pairs, n_word_order=2, lowercase=lowercase, reduction="none", backend=engine.backend
        )
    assert found.tolist() == pytest.approx(wanted, abs=1e-6)


@pytest.mark.filterwarnings("ignore::tgmetrics_gpu.ScoreWarning")
@given(PAIRS)
def test_stems_and_sentences_equal_rouge_scores(engine, pairs):
    keys = ("rouge1", "rougeLsum")
    tool = need("rouge_score.rouge_scorer").RougeScorer(keys, use_stemmer=True)
    wanted = [tool.score(ref, pred) for pred, ref in zip(*pairs, strict=True)]
    with torch.device(engine.device):
        found = tg.functional.rouge(
            *pairs, rouge_keys=keys, tokenize="rouge", use_stemmer=True, reduction="none", backend=engine.backend
        )
    for key in keys:
        for part in PARTS:
            assert found[f"{key}_{part}"].tolist() == pytest.approx(
                [getattr(row[key], part) for row in wanted], abs=1e-6
            )


TOKENS = joined(
    [*"a1. '\n\u2581\u0120\u010a\u00c3\u00a9\u00e4\u00b8\u0143", "##", "n't", "do not", "</w>"], ENCODABLE, 3
)
BYTES = [f"<0x{byte}>" for byte in ("00", "0A", "20", "41", "C3", "A9", "a9", "E2", "96", "81", "ED", "FF", "+A", "4")]
STEPS = {
    "ByteLevel": (),
    "Metaspace": (),
    "WordPiece": (),
    "Replace": ("\u2581", " "),
    "ByteFallback": (),
    "Fuse": (),
    "Strip": (" ", 1, 0),
    "BPEDecoder": (),
}
DECODERS = st.one_of(
    st.sampled_from([["ByteLevel"], ["Metaspace"], ["WordPiece"], ["Replace", "ByteFallback", "Fuse", "Strip"]]),
    st.lists(st.sampled_from(list(STEPS)), max_size=4),
)


@more(0.5)
@given(st.lists(TOKENS | st.sampled_from(BYTES), min_size=1, max_size=10, unique=True), DECODERS, st.data())
def test_ids_spell_what_the_tokenizer_decodes(engine, tokens, steps, data):
    library = need("tokenizers")
    # With many tokens beside them, the library's own sample of rows seldom puts the odd ones together.
    others = [f"w{number}" for number in range(200)]
    tokenizer = library.Tokenizer(library.models.BPE({token: id for id, token in enumerate(tokens + others)}, []))
    if steps:
        tokenizer.decoder = library.decoders.Sequence([getattr(library.decoders, name)(*STEPS[name]) for name in steps])
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens(["two w\u00f6rds"])
    size = len(tokens) + len(others)
    row = st.lists(st.sampled_from([*range(len(tokens) + 1), size, size + 1, size + 2]), min_size=1, max_size=6)
    rows = data.draw(st.lists(row, min_size=1, max_size=6))

    ids, options = pad(rows, -100, engine.device), {"tokenizer": tokenizer, "backend": engine.backend}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*decoded on the host", tg.BackendWarning)
        batch = Reader(options).read(ids, ids, {}, ids.device)
    decoded = list(map(tokenizer.decode, rows))
    assert batch.text("preds").strings() == decoded
    assert found_words(engine, ids, **options) == [reference_words("13a", text, False) for text in decoded]
