"""The HTML page of a report. It is given plain figures and texts, and knows no sweep."""

import re
from importlib import resources
from typing import Any

import regex

from tgmetrics_gpu._version import __version__

# What UTF-8 or HTML cannot hold, and what would reorder the text around it. Joiners are part of many scripts' spelling.
_HIDDEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST = 2000


def _visible(value: Any) -> Any:
    """Every string passes through this before it is escaped. The template's own markup has a subclass of `str`."""
    if type(value) is not str:
        return value
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], value[:_LONGEST]) + "\u2026" * (len(value) > _LONGEST)


def _direction(pieces: list[tuple[str, str]]) -> str:
    """That of most letters. Browsers go by the first, which in an Arabic text may be a Latin name's."""
    letters = "".join(filter(str.isalpha, "".join(text for text, _ in pieces)))
    return "rtl" if 2 * len(regex.findall(r"[\p{bc=R}\p{bc=AL}]", letters)) > len(letters) else "ltr"


def render(**contents: Any) -> bytes:
    """`page.html` says what the contents are."""
    import jinja2

    style: Any = {"trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    environment = jinja2.Environment(autoescape=True, finalize=_visible, **style)
    environment.filters |= {"direction": _direction, "count_of": "{:,}".format}
    template = environment.from_string(resources.files(__name__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(version=__version__, **contents).encode()
