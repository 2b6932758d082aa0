"""Parquet files, through pyarrow."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxunfold.data.nested import Nested
from jaxunfold.data.tables.base import Chunk, Table, reading_as

_LISTS = pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray
_NUMBERS = pa.lib.IntegerArray | pa.lib.FloatingPointArray | pa.BooleanArray


class Parquet(Table):
    kind = "parquet"

    def __init__(self, path: Path) -> None:
        with reading_as(self.kind):
            # With a buffer, a large row group is not held whole.
            self.file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
            self._empty: Chunk = {}
            self._fields: dict[str, str] = {}  # The top-level field that holds each column.
            for field in self.file.schema_arrow:
                if not field.name.startswith("__index_level_"):
                    columns = _columns(field.name, pa.nulls(0, field.type))
                    self._empty |= columns
                    self._fields |= dict.fromkeys(columns, field.name)
        self.names = list(self._fields)

    def empty(self) -> Chunk:
        return self._empty

    def chunks(
        self, names: Sequence[str], rows: int | None, counted: Mapping[str, str]
    ) -> Iterator[Chunk]:
        fields = list(dict.fromkeys(self._fields[name] for name in names))
        with reading_as(self.kind), ThreadPoolExecutor(pa.cpu_count()) as threads:
            for batch in self.file.iter_batches(rows or 1 << 18, columns=fields):
                chunk: Chunk = {}
                for columns in threads.map(_columns, fields, map(batch.column, fields)):
                    chunk |= columns
                yield {name: chunk[name] for name in names}


def _columns(
    name: str, array: pa.Array, counts: tuple[np.ndarray, ...] = (), padded: bool = False
) -> Chunk:
    """The numbers in an array, with the fields of records under dotted names."""
    if isinstance(array, pa.ExtensionArray):
        return _columns(name, array.storage, counts, padded)
    if isinstance(array, pa.StructArray):
        columns: Chunk = {}
        for field, values in zip(array.type, array.flatten(), strict=True):
            columns |= _columns(f"{name}.{field.name}", values, counts, padded)
        return columns
    if isinstance(array, _LISTS):
        padded = isinstance(array, pa.FixedSizeListArray)
        lengths = array.value_lengths()
        lengths = (lengths.fill_null(0) if lengths.null_count else lengths).to_numpy()
        return _columns(name, array.flatten(), (*counts, lengths), padded)
    if not isinstance(array, _NUMBERS):
        return {}
    if array.null_count and isinstance(array, pa.BooleanArray):
        array = array.fill_null(False)
    values = array.to_numpy(zero_copy_only=False)
    return {name: Nested(values, counts, padded or array.null_count > 0) if counts else values}
