"""The word rules that call sacrebleu."""

import pickle

import pytest

import tgmetrics_gpu as tg
from tests.helpers import corpus, need
from tgmetrics_gpu.text import host_rules


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    """An empty folder for sacrebleu's models, into which nothing can be downloaded."""

    def offline(url, path):
        raise OSError("no network")

    module = need("sacrebleu.tokenizers.tokenizer_spm")
    monkeypatch.setattr(module, "SACREBLEU_DIR", str(tmp_path))
    monkeypatch.setattr(module, "download_file", offline)
    (tmp_path / "models").mkdir()
    host_rules._sacrebleu_tokenizer.cache_clear()
    yield tmp_path / "models"
    host_rules._sacrebleu_tokenizer.cache_clear()


def check(name, preds, refs, lowercase=False):
    wanted = need("sacrebleu").corpus_bleu(preds, [refs], tokenize=name, lowercase=lowercase).score / 100
    metric = pickle.loads(pickle.dumps(tg.BLEUScore(tokenize=name, lowercase=lowercase)))
    assert 0 < metric(preds, refs).item() == pytest.approx(wanted)
    assert f"|tok:{name}|" in metric.signature


def test_japanese(tmp_path):
    need("MeCab")
    preds, refs = corpus("mt/wmt22.en-ja.Online-B.jsonl")
    preds, refs = preds[:100], [row[0] for row in refs[:100]]
    check("ja-mecab", preds, refs)
    tg.NgramTable.fit(refs, tokenize="ja-mecab").save(tmp_path / "table.npz")
    by_table = tg.functional.cider(preds, refs, table=tg.NgramTable.load(tmp_path / "table.npz"))
    assert by_table == tg.functional.cider(preds, refs, tokenize="ja-mecab")
    with pytest.raises(ValueError, match="makes words"):
        tg.CharErrorRate(tokenize="ja-mecab")


def test_korean():
    pytest.importorskip("mecab_ko")
    check("ko-mecab", ["나는 오늘 학교에 갔습니다."], ["나는 어제 학교에 갔습니다."])


@pytest.mark.parametrize(
    ("name", "file"), [("flores101", "sacrebleu_tokenizer_spm.model"), ("flores200", "flores200sacrebleuspm")]
)
def test_flores_with_a_small_model_in_the_real_ones_place(models, name, file):
    with pytest.raises(OSError, match=f"`tokenize='{name}'` needs a model"):
        tg.BLEUScore(tokenize=name)
    texts = ["The cats sat on the mats. ", "the cat sits on a mat", "A dog ran", "the dogs ran away"]
    with (models / file).open("wb") as writer:
        options = {"vocab_size": 30, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
        need("sentencepiece").SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=writer, **options)
    check(name, texts[::2], texts[1::2], lowercase=name == "flores200")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setattr(need("sacrebleu.tokenizers.tokenizer_ko_mecab"), "MeCab", None)
    with pytest.raises(ImportError, match=r"pip install 'sacrebleu\[ko\]'"):
        tg.BLEUScore(tokenize="ko-mecab")
