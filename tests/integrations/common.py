"""Tiny trained models, and their scores by the reference tools, one row at a time."""

import copy
import functools
import importlib
import math
import re
import runpy
import sys

import pytest
import torch

from tests.helpers import ROOT, bert_tokenizer, need

EXAMPLES = ROOT / "examples"


@functools.cache
def toy():
    need("transformers")
    sys.path.append(str(EXAMPLES))
    return importlib.import_module("toy")


def run_example(name):
    """Run it as a program in this process, and return its variables."""
    toy()
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@functools.cache
def _trained(kind):
    return toy().pretrained(getattr(toy(), kind)())


def trained(kind):
    return copy.deepcopy(_trained(kind))


def decode(rows):
    return toy().tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def generate(model, rows, **options):
    """What the model writes for each row alone, with no padding, and without what it started from."""
    written = []
    for row in rows:
        ids = torch.tensor([row["input_ids"]], device=model.device)
        output = model.eval().generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
        written += output[:, 1 if model.config.is_encoder_decoder else ids.shape[1] :].tolist()
    return written


def bleu(hypotheses, references):
    score = need("sacrebleu").corpus_bleu(hypotheses, [references]).score / 100
    assert 0.05 < score < 0.99, "a score at either end would hide rows that count twice"
    return score


def rouge_l(hypothesis, reference):
    return need("rouge_score.rouge_scorer").RougeScorer(["rougeL"]).score(reference, hypothesis)["rougeL"].fmeasure


def text_scores(hypotheses, references):
    each = [rouge_l(*pair) for pair in zip(hypotheses, references, strict=True)]
    return {"bleu": bleu(hypotheses, references), "rougeL": sum(each) / len(each)}


def saved_encoder(folder):
    """The folder of a random BERT that knows the task's words."""
    transformers = need("transformers")
    words = {word for _, text in toy().pairs(200) for word in re.findall(r"\w+|\S", text.lower())}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(folder)
    ranks = torch.distributed.is_initialized()
    if not ranks or torch.distributed.get_rank() == 0:
        bert_tokenizer(tokens, model_max_length=128).save_pretrained(folder)
    if ranks:
        torch.distributed.barrier()
    return str(folder)


def bert_f1(encoder, hypotheses, references, **options):
    options |= {"model_type": encoder, "num_layers": 2, "nthreads": 0, "device": "cpu"}
    return need("bert_score").score(hypotheses, references, **options)[2].tolist()


def scores_of(model, rows, **options):
    return text_scores(decode(generate(model, rows, **options)), decode([row["labels"] for row in rows]))


@torch.no_grad()
def perplexity_of(model, rows):
    """From the model's own loss on each row alone."""
    loss = tokens = 0
    for row in rows:
        ids, labels = (torch.tensor([row[name]], device=model.device) for name in ("input_ids", "labels"))
        count = (labels[:, 0 if model.config.is_encoder_decoder else 1 :] != -100).sum().item()
        loss, tokens = loss + model.eval()(input_ids=ids, labels=labels).loss.item() * count, tokens + count
    return math.exp(loss / tokens)


def assert_logged(logged, expected, prefix):
    """Equal to float32's precision. Perplexity also passes through the model's own arithmetic on other shapes."""
    for name, value in expected.items():
        assert float(logged[prefix + name]) == pytest.approx(value, rel=1e-5 if "perplexity" in name else 1e-6), (
            name,
            logged,
            expected,
        )


GPT_OSS = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}"


def byte_tokenizer(template):
    """It has the template's markers as special tokens, and merges newlines as real ones do."""
    tokenizers = need("tokenizers")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = [("Ċ", "Ċ"), ("Ġ", "W"), ("Ġ", "G")]
    vocabulary = {token: at for at, token in enumerate([*alphabet, *map("".join, merges)])}
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    bpe.add_special_tokens(sorted(set(re.findall(r"<[^<>\s'\"{}\\]+>|\[/?[A-Z_]+\]", template))))
    return need("transformers").PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def writes(text, tokenizer):
    """A model that writes this text after any prompt, as far as it may."""
    config = need("transformers").GPT2Config(
        vocab_size=len(tokenizer), n_embd=4, n_layer=1, n_head=1, eos_token_id=None
    )
    model, written = need("transformers").GPT2LMHeadModel(config), torch.tensor([tokenizer.encode(text + "</s>")])

    def generate(input_ids, max_new_tokens=None, **options):
        return torch.cat([input_ids, written[:, :max_new_tokens].expand(len(input_ids), -1)], 1)

    model.generate = generate
    return model
