"""Records in Parquet, streamed by batches."""

from collections.abc import Collection

from tgmetrics_gpu.files.errors import FileError, reading
from tgmetrics_gpu.files.records import Numbered, Records

_BATCH_ROWS = 128


class Parquet(Records):
    unit, skips_columns = "record", True

    def read(self, start: int = 0, columns: Collection[str] | None = None) -> Numbered:
        try:
            import pyarrow.parquet
        except ImportError:
            raise FileError(f"{self.name}: reading it needs `pip install pyarrow` (the `parquet` extra).") from None
        done = 0
        with reading(self.name), open(self.name, "rb") as stream:
            try:
                # Without a buffer, a whole row group would be loaded at once.
                file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**18, pre_buffer=False)
                names = [name for name in file.schema_arrow.names if columns is None or name in columns]
                for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                    if done + len(batch) > start:
                        yield from enumerate(batch.slice(max(start - done, 0)).to_pylist(), max(start, done) + 1)
                    done += len(batch)
            except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
                reason = str(error).partition("\n")[0].partition(". ")[0]
                raise FileError(f"{self.name} is truncated, damaged or not Parquet ({reason}).") from None
