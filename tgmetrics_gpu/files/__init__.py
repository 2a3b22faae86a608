"""Reading text and records as people save them, and writing files atomically. Nothing here needs torch."""

from tgmetrics_gpu.files.atomic import replacing
from tgmetrics_gpu.files.errors import FileError
from tgmetrics_gpu.files.lines import read_lines

__all__ = ["FileError", "read_lines", "replacing"]
