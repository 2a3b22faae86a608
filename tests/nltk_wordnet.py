"""nltk's own WordNet reader, on whichever copy of the database this library finds."""

import atexit
import functools
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

from tgmetrics_gpu.text import wordnet


@functools.cache
def nltk_wordnet() -> Any:
    import nltk.data
    from nltk.corpus.reader import WordNetCorpusReader

    class Reader(WordNetCorpusReader):
        def map_wn(self, version: str = "wordnet") -> None:
            """It would look for nltk's own copy."""

    try:
        source = wordnet.find_wordnet(None).folder
    except FileNotFoundError:
        raise ImportError(name="WordNet") from None
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file in source.iterdir():
        if file.is_file():
            (folder / file.name).write_bytes(file.read_bytes())
    # Debian leaves out this list of topics, which METEOR does not use.
    (folder / "lexnames").write_text("".join(f"{number:02} topic{number} 0\n" for number in range(45)))
    nltk.data.path.append(str(folder))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Reader(str(folder), None)
