"""Put WordNet where METEOR finds it, unless it is there: `python tests/get_wordnet.py`. Needs no root."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tgmetrics_gpu.text.wordnet import find_wordnet


def from_debian(scratch):
    (scratch / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch / 'lists'}", f"-oDir::Cache={scratch}"]
    for command in ([*apt, "update"], [*apt, "download", "wordnet-base"]):
        subprocess.run(command, cwd=scratch, check=True)
    subprocess.run(["dpkg-deb", "-x", *scratch.glob("*.deb"), scratch / "files"], check=True)
    shutil.copytree(scratch / "files/usr/share/wordnet", Path(sys.prefix, "share", "wordnet"), dirs_exist_ok=True)


def main():
    try:
        find_wordnet(None)
    except FileNotFoundError:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                from_debian(Path(scratch))
        except (OSError, subprocess.CalledProcessError):
            import nltk

            nltk.download("wordnet", Path(sys.prefix, "nltk_data"), quiet=True, raise_on_error=True)
    print(f"WordNet {find_wordnet(None).version} is in place.")


if __name__ == "__main__":
    main()
