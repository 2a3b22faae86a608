"""Speech models under `TrainerMetrics`, against jiwer on each clip decoded alone, on any number of ranks."""

import json

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations.common import assert_logged
from tests.integrations.trainer_runs import make
from tgmetrics_gpu.integrations import TrainerMetrics

# Double letters must survive in references, and the last clip is silent.
TRANSCRIPTS = ["A BEE", "ABBA", "BE A BABE", "EBB", "A BAA", "BEE BEE", ""]


def error_rates(hypotheses, references):
    jiwer = need("jiwer")
    return {"wer": jiwer.wer(references, hypotheses), "cer": jiwer.cer(references, hypotheses)}


def ctc_frames(folder):
    """Clips of unlike lengths, whose padding has frames too. With and without `preprocess_logits_for_metrics`."""
    transformers, vocabulary = need("transformers"), ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "E"]
    folder.mkdir(exist_ok=True)
    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    (path := folder / f"vocab-{rank}.json").write_text(json.dumps({token: at for at, token in enumerate(vocabulary)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(path))
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"conv_dim": [8], "conv_kernel": [4], "conv_stride": [4], "num_conv_pos_embeddings": 2}
    torch.manual_seed(0)
    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(vocab_size=8, feat_extract_norm="layer", **sizes)
    ).eval()
    model.lm_head.bias.data[1:4] = -100
    rows = [
        {"input_values": torch.randn(60 + 12 * at), "labels": tokenizer(text).input_ids}
        for at, text in enumerate(TRANSCRIPTS)
    ]
    hypotheses = [tokenizer.decode(model(row["input_values"][None]).logits[0].argmax(-1)) for row in rows]

    def collate(rows):
        audio, labels = [row["input_values"] for row in rows], [torch.tensor(row["labels"]).long() for row in rows]
        mask = pad_sequence([torch.ones(len(clip), dtype=torch.int64) for clip in audio], True)
        labels = pad_sequence(labels, True, -100)
        return {"input_values": pad_sequence(audio, True), "attention_mask": mask, "labels": labels}

    metrics = TrainerMetrics([tg.WordErrorRate(tokenizer=tokenizer), tg.CharErrorRate(tokenizer=tokenizer)])
    for preprocess in (None, lambda logits, labels: logits.argmax(-1)):
        own = {"data_collator": collate, "processing_class": None, "preprocess_logits_for_metrics": preprocess}
        trainer = make(folder, model, kind="Trainer", own=own)
        assert_logged(metrics.attach(trainer).evaluate(rows), error_rates(hypotheses, TRANSCRIPTS), "eval_")
    for metric, message in [(tg.WordErrorRate(pad_id=0), "`ctc_blank_id`"), (tg.Perplexity(shift=False), "for frames")]:
        with pytest.raises(ValueError, match=message):
            TrainerMetrics(metric).attach(trainer)


RUNS = [ctc_frames]
