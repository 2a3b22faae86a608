"""Predictions that are CTC frames: repeats are merged, and then blanks are dropped."""

import pickle
import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need, pad, plain, pretrained_tokenizer
from tests.ops.rowwise.checks import check_ctc
from tgmetrics_gpu.functional import bleu, rouge

RIGHT, WRONG = "WE WILL MEET AT THE GREEN DOOR", "WE WIL MET AT THE GREN DOR"


@pytest.fixture(scope="module")
def wav2vec2():
    return pretrained_tokenizer("facebook/wav2vec2-base-960h")


def frames_of(tokenizer, text, device="cpu"):
    """Each letter for two frames, and then a blank."""
    return pad([[frame for id in tokenizer(text).input_ids for frame in (id, id, tokenizer.pad_token_id)]], 0, device)


@pytest.mark.parametrize("text", [RIGHT, WRONG])
def test_double_letters_survive_on_both_sides(wav2vec2, engine, text):
    wanted = need("sacrebleu").corpus_bleu([text], [[RIGHT]]).score / 100
    assert round(wanted, 3) == (1 if text == RIGHT else 0.145)
    for target in ([RIGHT], pad([wav2vec2(RIGHT).input_ids], device=engine.device)):
        found = bleu(frames_of(wav2vec2, text, engine.device), target, tokenizer=wav2vec2, backend=engine.backend)
        assert found.item() == pytest.approx(wanted)


def test_random_frames_score_as_batch_decode_gives_them(wav2vec2, engine):
    rng = random.Random(0)
    frames = [rng.choices([0, 4, 5, 6], k=40) for _ in range(100)]
    target, options = ["E T ET TE EE TT"] * 100, {"reduction": "none", "backend": engine.backend}
    found = rouge(pad(frames, device=engine.device), target, tokenizer=wav2vec2, **options)
    assert plain(found) == plain(rouge(wav2vec2.batch_decode(frames), target, reduction="none"))


def test_the_tokenizers_blank_can_be_turned_off(wav2vec2):
    labels = [wav2vec2(RIGHT).input_ids]
    assert bleu(labels, [RIGHT], tokenizer=wav2vec2, ctc_blank_id=None).item() == 1
    assert bleu(labels, [WRONG], tokenizer=wav2vec2).item() == 1


def test_frames_of_bare_ids(engine):
    check_ctc(engine, 24, 40)
    check_ctc(engine, 700, 4)


def test_a_masked_frame_does_not_part_its_neighbours():
    mask = torch.tensor([[1, 0, 1, 1, 1]])
    assert bleu(torch.tensor([[5, 6, 5, 0, 5]]), [[5, 5]], pred_mask=mask, ctc_blank_id=0, n_gram=2).item() == 1


@pytest.mark.parametrize("name", ["CIDErScore", "NISTScore", "METEORScore", "CHRFScore"])
def test_every_metric(name, wav2vec2):
    options = {"stages": ["exact"]} if name == "METEORScore" else {}
    texts, target = [WRONG, "A RED DOOR"], [RIGHT, "THE RED DOOR"]
    frames = pad([frames_of(wav2vec2, text)[0].tolist() for text in texts])
    metric = pickle.loads(pickle.dumps(getattr(tg, name)(tokenizer=wav2vec2, **options)))
    assert plain(metric(frames, target)) == plain(getattr(tg, name)(**options)(texts, target)) > 0


def test_the_blank_is_part_of_the_state():
    with pytest.raises(ValueError, match="settings"):
        tg.BLEUScore(pad_id=0, ctc_blank_id=0).merge_state(tg.BLEUScore(pad_id=0))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"ctc_blank_id": -1}, ValueError, "ctc_blank_id"),
        ({"ctc_blank_id": "<pad>"}, TypeError, "ctc_blank_id"),
        ({"ctc_blank_id": 2, "eos_id": 2}, ValueError, "an EOS too"),
    ],
)
def test_a_bad_blank(options, error, message):
    with pytest.raises(error, match=message):
        tg.BLEUScore(**options)
