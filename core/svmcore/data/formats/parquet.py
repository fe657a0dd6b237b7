"""Parquet, through pyarrow, a batch at a time."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from svmcore.base.messages import shown
from svmcore.data.chunks import Cells, Chunk, rows_per_chunk, trimmed
from svmcore.data.source import library_errors
from svmcore.errors import DataFileError

_PANDAS_INDEX = "__index_level_"


def parquet_chunks(source: str, file: IO[bytes]) -> Iterator[Chunk]:
    from pyarrow.parquet import ParquetFile

    with library_errors(source, "Parquet"), ParquetFile(file, buffer_size=2**16, pre_buffer=False) as table:
        names, first = table.schema_arrow.names, 1
        size = rows_per_chunk(source, len(names))
        if len({name.strip() for name in names}) < len(names):
            repeated = next(name for name in names if [one.strip() for one in names].count(name.strip()) > 1)
            raise DataFileError(
                source, None, f"two columns are named {shown(repeated)}", "give each its own name"
            )
        for batch in table.iter_batches(size, use_threads=False):
            columns = {
                name.strip(): _cells(column)
                for name, column in zip(names, batch.columns, strict=True)
                if not name.startswith(_PANDAS_INDEX)
            }
            yield Chunk(columns=columns, lines=np.arange(first, first + batch.num_rows))
            first += batch.num_rows


def _cells(column: Any) -> Cells:
    import pyarrow as pa

    kind = column.type
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and not column.null_count):
        return np.array(column.to_numpy(zero_copy_only=False))
    # Python's times stop at microseconds.
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("us", kind.tz), safe=False)
    elif pa.types.is_time64(kind):
        column = column.cast(pa.time64("us"), safe=False)
    return trimmed(column.to_pylist())
