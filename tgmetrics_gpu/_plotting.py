"""What all plots share."""

from typing import Any


def pyplot() -> Any:
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: `pip install matplotlib` (the `plot` extra).") from error
    return matplotlib.pyplot


def literal(text: str) -> str:
    """A label that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")
