"""Whatever the class of a tokenizer, the text that is scored is what its `decode` gives."""

import inspect
import random
from unittest import mock

import pytest

import tgmetrics_gpu as tg
from tests.helpers import need, pad, pretrained_tokenizer
from tests.text import word_properties
from tests.text.tokenizer_classes import Builder, all_classes, tekken
from tgmetrics_gpu.functional import bleu, chrf, rouge
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.text.tokenizers import listed_specials

ON_HOST = "ignore:.*decoded on the host:tgmetrics_gpu.BackendWarning"
# They need packages that the tests do not install, such as a Chinese segmenter.
NOT_BUILT = {"CpmTokenizer", "CpmAntTokenizer", "FastSpeech2ConformerTokenizer", "RoFormerTokenizer"}
# Its `decode` always merges repeats, so references would lose their double letters. transformers 5 removed it.
REFUSED = {"Wav2Vec2Tokenizer"}


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("vocabularies"))


def decode(tokenizer, ids):
    """Repeats are kept, as they must be in references."""
    is_ctc = (
        "group_tokens" in inspect.signature(tokenizer._decode).parameters if hasattr(tokenizer, "_decode") else False
    )
    options = {"group_tokens": False} if is_ctc else {}
    return tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False, **options) if ids else ""


def scored_text(tokenizer, rows, backend="auto"):
    ids, reader = pad(rows, -100), Reader({"tokenizer": tokenizer, "eos_id": None, "pad_id": None, "backend": backend})
    return reader.read(["a"] * len(rows), ids, {}, ids.device).text("target").strings()


def decodable_ids(tokenizer):
    """`len` and `get_vocab` may both know fewer ids than `decode`."""
    ids = []
    for id in range(min(len(tokenizer), 2000) + 200):
        try:
            decode(tokenizer, [id])
        except Exception:
            continue
        ids.append(id)
    return ids


def check_random_rows(tokenizer):
    rng, ids = random.Random(0), decodable_ids(tokenizer)
    pools = [ids, ids[:-200] or ids, sorted(set(ids) & set(listed_specials(tokenizer))) or ids]
    rows = [[rng.choice(pool) for pool in rng.choices(pools, [2, 6, 1], k=rng.randint(0, 8))] for _ in range(150)]
    rows += [ids[at : at + 16] for at in range(0, len(ids), 16)] + [row[:1] * 2 + row for row in rows[:20]]
    wanted = [decode(tokenizer, row) for row in rows]
    assert len(set(wanted)) > 50
    assert scored_text(tokenizer, rows) == wanted


@pytest.mark.filterwarnings(ON_HOST)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_random_ids_of_every_class_equal_decode(builder):
    classes, faults = all_classes(), {}
    for name in (name for name in classes if name.removesuffix("Fast") not in NOT_BUILT):
        try:
            tokenizer = builder.build(classes[name])
            assert tokenizer is not None, "it cannot be built"
            if name in REFUSED:
                with pytest.raises(TypeError, match="merges repeated ids, even in references"):
                    tg.BLEUScore(tokenizer=tokenizer)
            else:
                check_random_rows(tokenizer)
        except Exception as error:
            faults[name] = repr(error)[:300]
    assert not faults
    assert len(classes) > 80


def test_a_target_vocabulary_of_its_own(builder):
    specials, words = ["<s>", "<pad>", "</s>", "<unk>"], ["the", "cat", "sat", "on", "a", "mat"]
    source = builder.numbered("de.json", [*specials, "die</w>", "Katze</w>", "sa\u00df</w>"])
    target = builder.numbered("en.json", [*specials, *(f"{word}</w>" for word in words)])
    need("sacremoses")
    tokenizer = need("transformers").FSMTTokenizer(["de", "en"], source, target, builder.write("none.txt", ""))
    with pytest.warns(tg.BackendWarning, match="decoded on the host") as caught:
        scores = rouge([[4, 5, 6, 7, 8, 9, 2]], [" ".join(words)], tokenizer=tokenizer)
    assert scores["rouge1_recall"].item() == 1
    assert "same" not in str(caught[0].message)


@pytest.mark.filterwarnings(ON_HOST)
def test_ids_for_parts_of_characters_that_get_vocab_lacks():
    tokenizer, texts = (
        tekken(),
        ["\u9f8d\u9a70\u864e\u9aa4\uff0c\u9b51\u9b45\u9b4d\u9b49\u3002", "\u9b31\u9676\u3057\u3044\u9744"],
    )
    rows = [tokenizer.encode(text) for text in texts]
    assert {id for row in rows for id in row} - set(tokenizer.get_vocab().values())
    assert chrf(rows, texts, tokenizer=tokenizer, reduction="none").tolist() == [1, 1]


@pytest.fixture(scope="module")
def whisper():
    return pretrained_tokenizer("openai/whisper-tiny")


def test_whisper_needs_no_decode(whisper, engine):
    text = "We will meet at the green door."
    ids, metric = (
        pad([whisper.encode(text)], device=engine.device),
        tg.BLEUScore(tokenizer=whisper, backend=engine.backend),
    )
    with mock.patch.object(whisper, "decode", side_effect=AssertionError):
        assert metric.to(engine.device)(ids, [text]).item() == 1


def test_whisper_drops_prompts_and_timestamps(whisper, engine):
    word_properties.check_whisper(engine, whisper, 300)


def test_a_new_language_of_a_multilingual_tokenizer_is_seen(builder):
    letters = {"eng": "ab", "deu": "ba"}
    specials = ["<pad>", "<s>", "</s>", "<unk>", "|"]
    vocab = {lang: {token: id for id, token in enumerate([*specials, *own])} for lang, own in letters.items()}
    tokenizer = need("transformers").Wav2Vec2CTCTokenizer(builder.write("mms.json", vocab), target_lang="eng")
    metric = tg.BLEUScore(tokenizer=tokenizer, n_gram=1)
    assert metric([[5, 6]], ["ab"]).item() == 1
    tokenizer.set_target_lang("deu")
    assert metric([[5, 6]], ["ba"]).item() == 1


def test_a_new_decoder_is_seen():
    tokenizer = need("tests.made_up").train_tokenizer("wordpiece", ["the ferry left"], 30)
    ids = [[tokenizer.token_to_id(token) for token in ("f", "##e")]]
    assert bleu(ids, ["fe"], tokenizer=tokenizer, n_gram=1).item() == 1
    tokenizer.decoder = None
    assert bleu(ids, ["f ##e"], tokenizer=tokenizer, n_gram=1).item() == 1
