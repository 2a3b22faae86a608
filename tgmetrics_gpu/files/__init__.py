"""Reading files as people save them, and writing files safely. `scan.py` is the way in for predictions."""

from tgmetrics_gpu.files.text import File, FileError, Path, explaining
from tgmetrics_gpu.files.writing import replacing

__all__ = ["File", "FileError", "Path", "explaining", "replacing"]
