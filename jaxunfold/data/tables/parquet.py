"""Parquet files, through pyarrow."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from jaxunfold.data.tables.base import Chunk, Table, leaves, reading_as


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
                    columns = _columns(field.name, pa.array([], _storage(field.type)))
                    self._empty |= columns
                    self._fields |= dict.fromkeys(columns, field.name)
        self.names = list(self._fields)

    def empty(self) -> Chunk:
        return self._empty

    def chunks(
        self, names: Sequence[str], rows: int | None, counted: Mapping[str, str]
    ) -> Iterator[Chunk]:
        fields = list(dict.fromkeys(self._fields[name] for name in names))
        with reading_as(self.kind):
            for batch in self.file.iter_batches(rows or 1 << 20, columns=fields):
                chunk: Chunk = {}
                for field in fields:
                    chunk |= _columns(field, batch[field])
                yield chunk


def _storage(kind: Any) -> Any:
    return getattr(kind, "storage_type", kind)


def _columns(name: str, array: Any) -> Chunk:
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return {name: array.to_numpy(zero_copy_only=False)}
    return leaves(ak.from_arrow(array), f"{name}.")
