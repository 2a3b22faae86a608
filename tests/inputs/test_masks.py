"""An additive mask of integers is refused, by every kernel that reads a mask."""

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS
from tests.helpers import plain

IDS, MASK = torch.arange(3, 15).view(3, 4), torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]])
VECTORS = torch.arange(240.0).view(3, 4, 20).cos()


def computed(metric, *batch, update="update", **options):
    getattr(metric, update)(*batch, **options)
    return metric.compute()


def on_ids(kind, name, width=4, **settings):
    def score(mask, backend):
        ids, mask = (torch.nn.functional.pad(part.to(mask.device), (0, width - 4)) for part in (IDS, mask))
        mask = mask[:, 2] if name == "sample_mask" else mask
        return computed(kind(pad_id=0, backend=backend, **settings), ids, ids.flip(1), **{name: mask})

    return score


def on_logits(kind, name, **settings):
    def score(mask, backend):
        batch, mask = (VECTORS.to(mask.device), IDS.to(mask.device)), mask[:, 2] if name == "sample_mask" else mask
        return computed(kind(shift=True, backend=backend, **settings), *batch, **{name: mask})

    return score


def on_log_probs(as_given):
    return lambda mask, backend: computed(
        tg.Perplexity(shift=False, backend=backend),
        as_given(-IDS.float().to(mask.device)),
        update="update_from_log_probs",
        mask=mask,
    )


def on_embeddings(name):
    def score(mask, backend):
        vectors, mask = VECTORS.to(mask.device), mask[:, 2] if name == "sample_mask" else mask
        return tg.functional.bert_score_from_embeddings(vectors, vectors.flip(1), backend=backend, **{name: mask})

    return score


TEXT_MASKS = ("pred_mask", "target_mask", "sample_mask")
SCORES = {
    **{f"short BLEU, {name}": on_ids(tg.BLEUScore, name, n_gram=1) for name in TEXT_MASKS},
    **{f"long BLEU, {name}": on_ids(tg.BLEUScore, name, 130, n_gram=1) for name in TEXT_MASKS},
    **{f"WER, {name}": on_ids(tg.WordErrorRate, name) for name in TEXT_MASKS},
    **{f"embeddings, {name}": on_embeddings(name) for name in TEXT_MASKS},
    **{f"perplexity, {name}": on_logits(tg.Perplexity, name) for name in ("attention_mask", "sample_mask")},
    "CIDEr": on_ids(tg.CIDErScore, "sample_mask"),
    "words of ids": on_ids(tg.ROUGEScore, "pred_mask", tokenizer=SUBWORDS["tokenizer"]),
    "bits per byte": on_logits(tg.BitsPerByte, "attention_mask", tokenizer=SUBWORDS["tokenizer"]),
    "log-probabilities": on_log_probs(lambda values: values),
    "rows of log-probabilities": on_log_probs(list),
}


@pytest.mark.filterwarnings("ignore::tgmetrics_gpu.ScoreWarning")
@pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)
@pytest.mark.interpreted
def test_an_additive_mask_of_integers_is_refused(engine, score):
    mask = MASK.to(engine.device)
    wanted = plain(score(mask.bool(), engine.backend))
    for same in (mask, (255 * mask).to(torch.uint8)):
        assert plain(score(same, engine.backend)) == wanted
    for additive in ((1 - mask) * -10000, (mask - 1).to(torch.int8)):
        with pytest.raises(tg.ScoreError, match="negative number.*`mask == 0`"):
            score(additive, engine.backend)
