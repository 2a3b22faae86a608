"""What all plots share."""

from typing import Any

from tgmetrics_gpu._printing import printable


def pyplot() -> Any:
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: `pip install matplotlib` (the `plot` extra).") from error
    return matplotlib.pyplot


def literal(text: str) -> str:
    """A label that matplotlib shows as it is: not as mathematics, nor left out of a legend for its first `_`."""
    return "\u200b" * text.startswith("_") + printable(text).replace("$", r"\$")


def with_literal_keys(result: Any) -> Any:
    """A result, or a list of them, whose keys are labels. They may be the names of a user's groups."""
    if isinstance(result, dict):
        return {literal(str(key)): value for key, value in result.items()}
    return list(map(with_literal_keys, result)) if isinstance(result, list | tuple) else result
