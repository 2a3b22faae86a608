import functools
import random
import re
import zipfile

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tests.functional.corpora import PREDS, REFS, qgeval_misses
from tests.helpers import corpus, ids_of, need, need_wordnet, random_rows, synonym_ids
from tests.nltk_wordnet import nltk_wordnet
from tgmetrics_gpu.functional import meteor
from tgmetrics_gpu.text import wordnet


@pytest.mark.parametrize("name", ["captions/coco-val2014.fakecap.jsonl", "mt/wmt22.de-en.Online-A.jsonl"])
def test_equals_nltk_on_real_text(name):
    batch, split = corpus(name), need("sacrebleu").BLEU().tokenizer
    wanted = peers.meteor(*batch, lambda text: split(text.lower()).split())
    assert meteor(*batch, reduction="none").tolist() == pytest.approx(wanted, abs=1e-6)


def test_qgevals_published_values():
    need_wordnet()
    assert qgeval_misses("METEOR", functools.partial(meteor, tokenize="none", reduction="none")) == [
        "572882242ca10214002da423"
    ]


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.5, "beta": 1, "gamma": 1}])
def test_equals_nltk_on_words_that_compete(engine, settings):
    rng, words = (
        random.Random(0),
        [
            "run",
            "ran",
            "runs",
            "running",
            "go",
            "went",
            "goes",
            "get",
            "got",
            "take",
            "hold",
            "keep",
            "have",
            "had",
            "big",
            "large",
            "the",
        ],
    )

    def text(shortest):
        return " ".join(rng.choices(words, k=rng.randint(shortest, rng.choice([4, 30]))))

    preds, refs = [text(0) for _ in range(300)], [[text(1) for _ in range(rng.randint(1, 3))] for _ in range(300)]
    wanted = peers.meteor(preds, refs, **settings)
    with torch.device(engine.device):
        assert meteor(preds, refs, reduction="none", backend=engine.backend, **settings).tolist() == pytest.approx(
            wanted, abs=1e-6
        )


def test_ids_have_the_exact_stage_alone(engine):
    preds, refs = random_rows(random.Random(0), 100)
    with torch.device(engine.device):
        ours = meteor(preds, refs, pad_id=0, reduction="none", backend=engine.backend)
    assert ours.tolist() == pytest.approx(peers.meteor(preds, refs, lambda row: [f"x{id}" for id in row]), abs=1e-6)
    assert "|stages:exact|" in tg.METEORScore(pad_id=0).signature
    with pytest.raises(ValueError, match="The stage 'stem' needs text"):
        meteor(preds, refs, stages=("exact", "stem"))


def test_worked_examples_and_stages():
    need_wordnet()
    assert meteor(PREDS, REFS, reduction="none").tolist() == pytest.approx([0.806667, 0.908467, 0.965392], abs=1e-6)
    batch = ["cats", "ran", "run", "big", ""], ["cat", "run", "ran", "large", "a"]
    for stages, wanted in [
        (None, [0.5, 0.5, 0, 0, 0]),
        (["exact", "stem"], [0.5, 0, 0, 0, 0]),
        ("synonym", [0.5, 0.5, 0, 0.5, 0]),
    ]:
        assert meteor(*batch, stages=stages, reduction="none").tolist() == wanted
    assert "|stages:exact,stem,synonym|" in tg.METEORScore().signature
    # The EOS is a word without synonyms.
    assert meteor(["ran"], ["run"], eos_id=2, keep_eos=True).item() == 1 - 0.5 / 8


def test_a_one_letter_word_finds_no_synonym_in_another_row():
    need_wordnet()
    assert not meteor([","] * 64, ["."] * 64, reduction="none").any()


def test_synonyms_equal_nltks():
    ours = need_wordnet()
    words = sorted(set(re.findall(r"[a-z]+", " ".join(corpus("mt/wmt22.de-en.LT22.jsonl")[0]))))
    for word, found in synonym_ids(ours, words).items():
        names = {lemma.name() for synset in nltk_wordnet().synsets(word) for lemma in synset.lemmas()}
        assert found == ids_of({word, *(name for name in names if "_" not in name)}), word


def test_wordnet_from_nltks_archive_and_from_a_damaged_folder(tmp_path):
    source = need_wordnet().folder
    (tmp_path / "corpora").mkdir(), (tmp_path / "cut").mkdir()
    with zipfile.ZipFile(tmp_path / "corpora" / "wordnet.zip", "w") as archive:
        for name in wordnet._FILES:
            archive.writestr(f"wordnet/{name}", (source / name).read_bytes())
            (tmp_path / "cut" / name).write_bytes((source / name).read_bytes()[: 100_000 if "data" in name else None])
    assert meteor(["ran"], ["run"], wordnet=tmp_path).item() == 0.5
    with pytest.raises(ValueError, match="is damaged"):
        tg.METEORScore(wordnet=tmp_path / "cut")


def test_missing_wordnet_is_reported_when_the_metric_is_made(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=f"is not in {tmp_path}.*`python -m nltk.downloader wordnet`"):
        tg.METEORScore(wordnet=tmp_path)
    monkeypatch.setattr(wordnet, "_usual_places", lambda: [])
    with pytest.raises(FileNotFoundError, match="was not found"):
        tg.METEORScore()
    assert tg.METEORScore(stages="exact")(["a"], ["a"]).item() == tg.METEORScore(pad_id=0)([[1]], [[1]]).item() == 0.5
    with pytest.raises(FileNotFoundError, match="was not found"):
        tg.METEORScore(pad_id=0).update(["a"], ["a"])


@pytest.mark.parametrize("options", [{"stages": ("stem", "exact")}, {"stages": ()}, {"alpha": 2}, {"wordnet": 3}])
def test_wrong_options(options):
    with pytest.raises((TypeError, ValueError), match=f"`{next(iter(options))}` must be"):
        tg.METEORScore(**options)
