"""Reading text, JSON Lines and tables in common encodings, and writing files atomically. Nothing here needs torch."""

from tgmetrics_gpu.files.atomic import replacing
from tgmetrics_gpu.files.errors import FileError
from tgmetrics_gpu.files.lines import read_lines
from tgmetrics_gpu.files.records import read_records

__all__ = ["FileError", "read_lines", "read_records", "replacing"]
