"""The default encoders and layers of bert_score 0.3.13, and its rescaling baselines for those layers.

The figures here and in `layers.json` are from github.com/Tiiiger/bert_score, under the MIT licence that
`THIRD_PARTY_LICENSES.txt` holds. Its authors tuned the layers on WMT16.
"""

import json
from importlib import resources

MODELS = {
    "en": "FacebookAI/roberta-large",
    "zh": "google-bert/bert-base-chinese",
    "tr": "dbmdz/bert-base-turkish-cased",
    "en-sci": "allenai/scibert_scivocab_uncased",
}
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"

# Organisations whose models are also known by a bare name, such as "roberta-large".
_HOMES = ("FacebookAI/", "google-bert/", "distilbert/", "albert/", "google-t5/", "xlnet/")

LAYERS: dict[str, int] = json.loads(resources.files(__package__).joinpath("layers.json").read_bytes())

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


def tuned_layer(name: str) -> int | None:
    """For a name on the hub, old or new and in any case, or for one without its organisation, as a folder has."""
    name = name.lower()
    for home in (*_HOMES, "openai-community/"):
        name = name.removeprefix(home.lower())
    return next((LAYERS[known] for known in LAYERS if f"/{known}".lower().endswith(f"/{name}")), None)
