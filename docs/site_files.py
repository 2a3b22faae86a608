"""A MkDocs hook that lays the site out like the repository, so that the same relative links work in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
_PAGES = "*.md", "docs/**/*.md", "docs/**/*.png", "benchmarks/results/*.md"
_LINKED_SOURCES = "examples/*.py", "benchmarks/*.py"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    names = [path.relative_to(ROOT).as_posix() for each in (*_PAGES, *_LINKED_SOURCES) for path in ROOT.glob(each)]
    return Files([*of_theme, *(File(name, str(ROOT), config.site_dir, config.use_directory_urls) for name in names)])
