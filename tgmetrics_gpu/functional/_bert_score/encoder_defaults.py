"""The default encoders and layers of bert_score 0.3.13, and its rescaling baselines for those layers.

The figures are from github.com/Tiiiger/bert_score (MIT licence; copyright 2019 Tianyi Zhang, Varsha Kishore,
Felix Wu, Kilian Q. Weinberger and Yoav Artzi). Its authors tuned the layers on WMT16.
"""

MODELS = {
    "en": "FacebookAI/roberta-large",
    "zh": "google-bert/bert-base-chinese",
    "tr": "dbmdz/bert-base-turkish-cased",
    "en-sci": "allenai/scibert_scivocab_uncased",
}
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"

# These publish the models that are known without an organisation too.
_HOMES = ("FacebookAI/", "google-bert/", "distilbert/", "albert/", "google-t5/", "xlnet/")

LAYERS = {
    "albert-base-v2": 9,
    "albert-large-v2": 14,
    "allenai/longformer-base-4096": 7,
    "allenai/longformer-large-4096": 14,
    "allenai/scibert_scivocab_cased": 9,
    "allenai/scibert_scivocab_uncased": 8,
    "bert-base-chinese": 8,
    "bert-base-multilingual-cased": 9,
    "bert-base-uncased": 9,
    "bert-large-uncased": 18,
    "dbmdz/bert-base-turkish-cased": 10,
    "distilbert-base-multilingual-cased": 5,
    "distilbert-base-uncased": 5,
    "distilroberta-base": 5,
    "facebook/bart-base": 6,
    "facebook/bart-large": 10,
    "facebook/bart-large-cnn": 10,
    "facebook/bart-large-mnli": 11,
    "google/mt5-base": 11,
    "google/mt5-large": 19,
    "google/mt5-small": 8,
    "microsoft/deberta-base-mnli": 9,
    "microsoft/deberta-large-mnli": 18,
    "microsoft/deberta-xlarge-mnli": 40,
    "microsoft/mpnet-base": 8,
    "roberta-base": 10,
    "roberta-large": 17,
    "roberta-large-mnli": 19,
    "t5-base": 11,
    "t5-large": 23,
    "t5-small": 6,
    "xlm-roberta-base": 9,
    "xlm-roberta-large": 17,
    "xlnet-base-cased": 5,
    "xlnet-large-cased": 7,
}

BASELINES = {
    ("en", "bert-base-multilingual-cased", 9): (0.6320527, 0.6320019, 0.63146895),
    ("en", "bert-base-uncased", 9): (0.35375935, 0.3537393, 0.35219112),
    ("en", "distilbert-base-uncased", 5): (0.6666034, 0.66660464, 0.66620487),
    ("en", "roberta-base", 10): (0.8146725, 0.8146619, 0.814463),
    ("en", "roberta-large", 17): (0.83150584, 0.8314941, 0.83122575),
    ("zh", "bert-base-chinese", 8): (0.54804957, 0.5480091, 0.54755783),
    ("zh", "bert-base-multilingual-cased", 9): (0.62840384, 0.62833464, 0.62803453),
}


def short_name(name: str) -> str:
    return name.partition("/")[2] if name.startswith(_HOMES) else name
