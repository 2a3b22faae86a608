"""Perplexity from logits, greedy matching of embeddings, and BERTScore end to end.

Logits and embeddings are random. Perplexity must agree within 1e-4, and bfloat16 matching, which the peer rounds,
within 5e-3. `bmm + max` normalises, multiplies, masks and reduces. torchmetrics' BERTScore gives other values.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

import tgmetrics_gpu as tg
from benchmarks import corpora
from benchmarks.contest import OURS, Contest
from benchmarks.ids import Call, ours

_ENCODER = "distilbert-base-uncased"


def _torchmetrics_perplexity(logits: Tensor, labels: Tensor) -> Call:
    from torchmetrics.text import Perplexity

    metric = Perplexity().to(logits.device)
    # It needs float32: in half precision its sum is wrong.
    return lambda: ours(metric, logits.float(), labels)()


def _cross_entropy(logits: Tensor, labels: Tensor) -> Call:
    return lambda: float(cross_entropy(logits.flatten(0, 1).float(), labels.flatten()).exp())


def our_matching(preds: Tensor, refs: Tensor, mask: Tensor) -> Call:
    score = partial(tg.functional.bert_score_from_embeddings, pred_mask=mask, target_mask=mask, output="bertscore_f1")
    return lambda: float(score(preds, refs))


def bmm_and_max(preds: Tensor, refs: Tensor, mask: Tensor) -> Call:
    def call() -> float:
        cosines = torch.bmm(normalize(preds, dim=2), normalize(refs, dim=2).mT)
        cosines.masked_fill_(~(mask[:, :, None] & mask[:, None]), -1)
        precision, recall = ((cosines.amax(axis).float() * mask).sum(1) / mask.sum(1) for axis in (2, 1))
        return float((2 * precision * recall / (precision + recall)).mean())

    return call


def _bert_score(preds: list[str], refs: list[str], device: torch.device) -> Call:
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type=_ENCODER, device=str(device))
    return lambda: float(scorer.score(preds, refs)[2].mean())


def _torchmetrics_bert_score(preds: list[str], refs: list[str], device: torch.device) -> Call:
    from torchmetrics.functional.text import bert_score
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(_ENCODER).to(device), AutoTokenizer.from_pretrained(_ENCODER)
    options = {"model": model, "user_tokenizer": tokenizer, "num_layers": 5, "max_length": 128, "device": device}
    return lambda: float(bert_score(preds, refs, **options)["f1"].mean())


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    generator = torch.Generator(device).manual_seed(0)
    randn = partial(torch.randn, generator=generator, device=device)
    half = [torch.bfloat16] if device.type == "cuda" else []
    sizes = (
        [(8, torch.float32)]
        if quick
        else [(1024, torch.float32), (4096, torch.float32), *((16_384, dtype) for dtype in half)]
    )
    for tokens, dtype in sizes:
        batch = (
            randn(4, tokens // 4, 50_257, dtype=dtype),
            torch.randint(50_257, (4, tokens // 4), generator=generator, device=device),
        )
        entries = {
            OURS: partial(ours, tg.Perplexity(shift=False), *batch),
            "torchmetrics": partial(_torchmetrics_perplexity, *batch),
            "cross_entropy": partial(_cross_entropy, *batch),
        }
        yield Contest("Perplexity", f"{tokens}x50,257 {str(dtype)[6:]}", dict(entries), 1e-4)
        del batch, entries

    rows, length = (2, 8) if quick else (512, 512) if half else (64, 256)
    for dtype in [torch.float32, *half]:
        mask = torch.arange(length, device=device) <= torch.linspace(length / 2, length, rows, device=device)[:, None]
        texts = *(randn(rows, length, 1024, dtype=dtype) + 1 for _ in range(2)), mask
        entries = {OURS: partial(our_matching, *texts), "bmm + max": partial(bmm_and_max, *texts)}
        yield Contest(
            "BERTScore matching",
            f"{rows}x{length}x1024 {str(dtype)[6:]}",
            entries,
            1e-5 if dtype == torch.float32 else 5e-3,
        )

    name, preds, refs = corpora.translations(quick)
    if not name.startswith("WMT"):
        print("skipped: BERTScore end to end, which needs the WMT22 files and a model", flush=True)
        return
    texts = preds[:256], [row[0] for row in refs[:256]]
    entries = {
        OURS: lambda: ours(tg.BERTScore(model_name_or_path=_ENCODER).to(device), *texts),
        "bert_score": partial(_bert_score, *texts, device),
        "torchmetrics": partial(_torchmetrics_bert_score, *texts, device),
    }
    yield Contest("BERTScore, DistilBERT", f"256 pairs of {name}", entries, 1e-5, other_values=("torchmetrics",))
