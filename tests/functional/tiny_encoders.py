"""A tiny model of each architecture in bert_score's table, as a folder in the layout of the Hugging Face hub.

The tokenizers' files are written by hand and the weights are seeded by their names, so a folder is the same under
every release of PyTorch and transformers.
"""

import json
import string
import zlib

import numpy as np
import torch

from tests.helpers import need

LAYERS, MAX_LENGTH = 3, 48
_WORDS = ["the", "cat", "rain", "Rain", "is", "in", "ing", "com", "Expect", "on", "at", "19", "caf", "9,", "19,"]
_LETTERS = [*string.ascii_letters, *string.digits, *".,'\"`<>/[]é"]


def _word_pieces(*specials):
    def write(folder, name="vocab.txt"):
        tokens = [*specials, *(mark + part for part in (*_WORDS, *_LETTERS) for mark in ("", "##"))]
        (folder / name).write_text("\n".join(tokens) + "\n", encoding="utf-8")

    return write


def _merges(words, start=(), end=""):
    """Pairs that join each word from the left, with the marks of a word's start or end."""
    spelled = ([*start, *word[:-1], word[-1] + end] for word in words)
    return list(dict.fromkeys(("".join(parts[:at]), parts[at]) for parts in spelled for at in range(1, len(parts))))


def _write_bpe(folder, tokens, merges):
    vocabulary = {token: id for id, token in enumerate(dict.fromkeys(tokens))}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    lines = ["#version: 0.2", *map(" ".join, merges)]
    (folder / "merges.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _byte_pairs(*specials):
    def write(folder):
        merges = _merges(_WORDS, "Ġ") + _merges(_WORDS)
        alphabet = sorted(need("tokenizers").pre_tokenizers.ByteLevel.alphabet())
        _write_bpe(folder, [*specials, *alphabet, *map("".join, merges), "<mask>"], merges)

    return write


def _whole_tokenizer(folder):
    """ModernBERT has only a tokenizer.json."""
    tokenizers = need("tokenizers")
    _byte_pairs("[PAD]", "[CLS]", "[SEP]", "[UNK]")(folder)
    tokenizer = tokenizers.ByteLevelBPETokenizer(str(folder / "vocab.json"), str(folder / "merges.txt"))
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(folder / "tokenizer.json"))


def _xlm_pairs(folder):
    merges = _merges(_WORDS, end="</w>")
    letters = [letter + end for letter in _LETTERS for end in ("", "</w>")]
    specials = ["<s>", "</s>", "<pad>", "<unk>", *(f"<special{at}>" for at in range(10))]
    _write_bpe(folder, [*specials, *letters, *map("".join, merges)], merges)


def _continued_pairs(folder):
    """Pieces that do not end a word are marked with @@."""
    tokens = [part + end for part in (*_WORDS, *_LETTERS) for end in ("", "@@")]
    merges = _merges(_WORDS, end="</w>")
    _write_bpe(folder, ["__null__", "__start__", "__end__", "__unk__", *tokens], merges)
    (folder / "vocab.txt").write_text("".join(f"{token} 1\n" for token in tokens), encoding="utf-8")
    (folder / "bpe.codes").write_text("".join(f"{first} {second} 1\n" for first, second in merges))


def _sentence_pieces(name, *specials, byte_fallback=False):
    def write(folder):
        sentencepiece, model = need("sentencepiece"), need("sentencepiece.sentencepiece_model_pb2").ModelProto()
        normalizer = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_normalizer_spec()
        model.normalizer_spec.ParseFromString(normalizer)
        spec = model.normalizer_spec
        spec.add_dummy_prefix = spec.remove_extra_whitespaces = spec.escape_whitespaces = True
        kinds = model.SentencePiece
        for id, piece in enumerate(specials):
            model.pieces.add(piece=piece, type=kinds.UNKNOWN if "unk" in piece.lower() else kinds.CONTROL)
            if "unk" in piece.lower():
                model.trainer_spec.unk_id, model.trainer_spec.unk_piece = id, piece
        model.trainer_spec.byte_fallback = byte_fallback
        for byte in range(256 * byte_fallback):
            model.pieces.add(piece=f"<0x{byte:02X}>", type=kinds.BYTE)
        for at, piece in enumerate(["▁", *(mark + word for word in _WORDS for mark in ("▁", "")), *_LETTERS]):
            model.pieces.add(piece=piece, score=-3 - at / 64)
        (folder / name).write_bytes(model.SerializeToString())

    return write


_BERT = _word_pieces("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_ROBERTA = _byte_pairs("<s>", "<pad>", "</s>", "<unk>")
_FAIRSEQ = _sentence_pieces("sentencepiece.bpe.model", "<unk>", "<s>", "</s>")
_T5 = _sentence_pieces("spiece.model", "<pad>", "</s>", "<unk>")
_DEBERTA = ("spm.model", "[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")

_SIZES = {"hidden_size": 16, "num_hidden_layers": LAYERS, "num_attention_heads": 2, "intermediate_size": 16}
_ENCODER = _SIZES | {"max_position_embeddings": MAX_LENGTH}
_OFFSET = _SIZES | {"max_position_embeddings": MAX_LENGTH + 2}
_RELATIVE = _ENCODER | {"relative_attention": True, "position_biased_input": False, "pos_att_type": ["c2p", "p2c"]}
_BUCKETS = _RELATIVE | {"position_buckets": 8, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
_SEQ2SEQ = {"d_model": 16, "encoder_layers": LAYERS, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
_SEQ2SEQ |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
_BART = _SEQ2SEQ | {"max_position_embeddings": MAX_LENGTH}
_T5_SIZES = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": LAYERS, "num_decoder_layers": 1, "num_heads": 2}
_GATED = _T5_SIZES | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
_PROPHETNET = {"hidden_size": 16, "num_encoder_layers": LAYERS, "num_decoder_layers": 1, "encoder_ffn_dim": 16}
_PROPHETNET |= {"decoder_ffn_dim": 16, "max_position_embeddings": MAX_LENGTH}
_NO_LIMIT = {"model_max_length": int(1e30)}

# For each name: the model's type, its configuration, what writes the tokenizer's files, and the tokenizer's options.
ARCHITECTURES = {
    "bert": ("bert", _ENCODER, _BERT, {}),
    "bert-cased": ("bert", _ENCODER, _BERT, {"do_lower_case": False, "truncation_side": "left"}),
    "bert-relative-key": ("bert", _ENCODER | {"position_embedding_type": "relative_key"}, _BERT, {}),
    "bert-relative-key-query": ("bert", _ENCODER | {"position_embedding_type": "relative_key_query"}, _BERT, {}),
    "bort": ("bert", _ENCODER | {"tokenizer_class": "RobertaTokenizer"}, _ROBERTA, {}),
    "roberta": ("roberta", _OFFSET, _ROBERTA, {}),
    "bertweet": ("roberta", _OFFSET, _continued_pairs, {"tokenizer_class": "BertweetTokenizer"}),
    "xlm-roberta": ("xlm-roberta", _OFFSET, _FAIRSEQ, {}),
    "xlnet": (
        "xlnet",
        {"d_model": 16, "n_layer": LAYERS, "n_head": 2, "d_inner": 16},
        _sentence_pieces("spiece.model", "<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"),
        _NO_LIMIT,
    ),
    "xlm": ("xlm", {"emb_dim": 16, "n_layers": LAYERS, "n_heads": 2, "max_position_embeddings": 48}, _xlm_pairs, {}),
    "albert": (
        "albert",
        _ENCODER | {"embedding_size": 8},
        _sentence_pieces("spiece.model", "<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"),
        {},
    ),
    "distilbert": ("distilbert", {"dim": 16, "n_layers": LAYERS, "n_heads": 2, "hidden_dim": 16}, _BERT, {}),
    "electra": ("electra", _ENCODER | {"embedding_size": 8}, _BERT, {}),
    "convbert": ("convbert", _ENCODER | {"embedding_size": 8}, _BERT, {}),
    "squeezebert": ("squeezebert", _ENCODER | {"embedding_size": 16}, _BERT, {}),
    "mpnet": ("mpnet", _OFFSET, _word_pieces("<s>", "<pad>", "</s>", "[UNK]", "<mask>"), {}),
    "deberta": ("deberta", _RELATIVE, _byte_pairs("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"), {}),
    "deberta-v2": ("deberta-v2", _BUCKETS | {"conv_kernel_size": 3}, _sentence_pieces(*_DEBERTA), {}),
    "deberta-v3": ("deberta-v2", _BUCKETS, _sentence_pieces(*_DEBERTA, byte_fallback=True), _NO_LIMIT),
    "longformer": ("longformer", _OFFSET | {"attention_window": [8] * LAYERS}, _ROBERTA, {}),
    "big_bird": (
        "big_bird",
        _ENCODER | {"block_size": 4, "num_random_blocks": 1},  # Sparse attention begins at 29 tokens.
        _sentence_pieces("spiece.model", "<pad>", "</s>", "<s>", "[CLS]", "[SEP]", "[MASK]", "<unk>"),
        {},
    ),
    "bart": ("bart", _BART, _ROBERTA, {}),
    "bart-with-robertas-tokenizer": ("bart", _BART, _ROBERTA, {"tokenizer_class": "RobertaTokenizer"}),
    "led": ("led", _SEQ2SEQ | {"attention_window": 8, "max_encoder_position_embeddings": 48}, _ROBERTA, {}),
    "mbart": ("mbart", _BART, _FAIRSEQ, {}),
    "mbart-50": ("mbart", _BART, _FAIRSEQ, {"tokenizer_class": "MBart50Tokenizer"}),
    "pegasus": ("pegasus", _BART, _T5, {}),
    "blenderbot": ("blenderbot", _BART, _ROBERTA, {"add_prefix_space": True}),
    "blenderbot-small": ("blenderbot-small", _BART, _continued_pairs, {}),
    "prophetnet": ("prophetnet", _PROPHETNET, lambda folder: _BERT(folder, "prophetnet.tokenizer"), {}),
    "t5": ("t5", _T5_SIZES, _T5, {}),
    "mt5": ("mt5", _GATED, _T5, {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, **_NO_LIMIT}),
    "byt5": ("t5", _GATED, lambda folder: None, {"tokenizer_class": "ByT5Tokenizer"}),
    "gpt2": ("gpt2", {"n_embd": 16, "n_layer": LAYERS, "n_head": 2}, _byte_pairs("<|endoftext|>"), {}),
    "modernbert": (
        "modernbert",
        _ENCODER | {"local_attention": 8, "pad_token_id": 0, "reference_compile": False},
        _whole_tokenizer,
        {"tokenizer_class": "PreTrainedTokenizerFast"}
        | {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "cls", "sep", "unk")},
    ),
}


def write_encoder(name, parent, **changes):
    """Make the folder `name` in `parent`. `changes` go into the model's configuration."""
    transformers, folder = need("transformers"), parent / name
    model_type, config, write_tokenizer, options = ARCHITECTURES[name]
    folder.mkdir()
    write_tokenizer(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": MAX_LENGTH, **options}))
    config = {"model_type": model_type, "vocab_size": 512, **config, **changes}
    (folder / "config.json").write_text(json.dumps(config))

    model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(folder))
    shapes = {key: value.shape for key, value in model.named_parameters(remove_duplicate=False) if value.requires_grad}
    if "position_embedding_type" in config:  # transformers 5 makes no such weights.
        keys = (f"encoder.layer.{at}.attention.self.distance_embedding.weight" for at in range(LAYERS))
        shapes |= dict.fromkeys(keys, (2 * MAX_LENGTH - 1, 8))
    weights = {}
    for key, shape in shapes.items():
        # An encoder and a decoder share their token embeddings, under several names.
        seed = 0 if shape[0] == config["vocab_size"] else zlib.crc32(key.encode())
        values = np.random.RandomState(seed).normal(0, 0.3, shape) + (len(shape) == 1 and key.endswith("weight"))
        weights[key] = torch.from_numpy(values).float()
    need("safetensors.torch").save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder
