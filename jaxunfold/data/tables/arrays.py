"""Tables whose columns are separate arrays: HDF5, npz and npy files, and arrays in memory."""

import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import awkward as ak
import h5py
import numpy as np
from numpy.lib import format as npy

from jaxunfold.data.tables.base import Chunk, Table, reading_as
from jaxunfold.errors import InputError, located
from jaxunfold.physics.jets import checked_counts

_NO_PICKLES = (
    "holds pickled Python objects, which are never loaded because they can run code. "
    "Save padded or flat arrays of numbers."
)


class Arrays(Table):
    """Anything with a length and slices is a column."""

    def __init__(self, columns: Mapping[str, Any], kind: str) -> None:
        self.columns, self.kind, self.names = columns, kind, list(columns)

    def empty(self) -> Chunk:
        # The depth of lists in cells shows only in a cell.
        with reading_as(self.kind):
            return {
                name: column[: int(getattr(column, "dtype", None) == object)]  # noqa: E721
                for name, column in self.columns.items()
            }

    def chunks(
        self, names: Sequence[str], rows: int | None, counted: Mapping[str, str]
    ) -> Iterator[Chunk]:
        flat = {name: 0 for name in names if name in counted and _is_flat(self.columns[name])}
        first, *others = [name for name in names if name not in flat]
        size = len(self.columns[first])
        for name in others:
            if len(self.columns[name]) != size:
                raise InputError(
                    f"{name!r} has {len(self.columns[name])} rows and {first!r} has {size}. Give "
                    "one row for each event, or map `counts` if these are flat constituents."
                )
        for start in range(0, size, rows or size or 1):
            stop = min(start + (rows or size), size)
            with reading_as(self.kind):
                chunk = {name: self.columns[name][start:stop] for name in (first, *others)}
                for name, done in flat.items():
                    with located(repr(counted[name])):
                        counts = checked_counts(chunk[counted[name]])
                    flat[name], stored = done + int(counts.sum()), len(self.columns[name])
                    if flat[name] > stored or (stop == size and flat[name] < stored):
                        raise InputError(
                            f"{counted[name]!r} adds up to {flat[name]} by row {stop - 1}, but "
                            f"{name!r} has {stored} values. Give the counts of these constituents."
                        )
                    chunk[name] = ak.unflatten(self.columns[name][done : flat[name]], counts)
            yield chunk


def _is_flat(column: Any) -> bool:
    return column.ndim == 1 and getattr(column, "dtype", None) != object  # noqa: E721


class _View:
    """A stored array that is read slice by slice."""

    def __init__(self, read: Callable[[slice], np.ndarray], shape: tuple[int, ...], dtype: Any):
        self.read, self.shape, self.ndim, self.dtype = read, shape, len(shape), dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read(rows)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Arrays]:
    columns: dict[str, Any] = {}

    def add(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or not item.shape:
            return
        if item.dtype.names is None and not h5py.check_string_dtype(item.dtype):
            columns[name] = item
        for field in item.dtype.names or ():
            shape, dtype = item.shape + item.dtype[field].shape, item.dtype[field].base
            columns[f"{name}.{field}"] = _View(item.fields(field).__getitem__, shape, dtype)

    with reading_as("HDF5"):
        file = h5py.File(path)
        file.visititems(add)
    with file:
        yield Arrays(columns, "HDF5")


@contextmanager
def open_npz(path: Path) -> Iterator[Arrays]:
    with reading_as("npz"):
        archive = zipfile.ZipFile(path)
    with archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        if not members:
            raise InputError("is a zip file without NumPy arrays. Save a spreadsheet as CSV.")
        with reading_as("npz"):
            views = {name.removesuffix(".npy"): _member(archive, name) for name in members}
        columns: dict[str, Any] = {}
        for name, view in views.items():
            columns |= _fields(name, view) if view.shape else {}
        yield Arrays(columns, "npz")


def _member(archive: zipfile.ZipFile, name: str) -> _View:
    """NumPy loads a member whole; this inflates only the rows that are asked for."""
    stream = archive.open(name)
    shape, by_column, dtype = _header(stream)
    start, row_bytes = stream.tell(), int(np.prod(shape[1:])) * dtype.itemsize
    whole: list[np.ndarray] = []

    def read(rows: slice) -> np.ndarray:
        if dtype.hasobject:
            raise InputError(f"{name} {_NO_PICKLES}")
        first, last, _ = rows.indices(shape[0])
        if by_column and last > first:
            whole[:] = whole or [npy.read_array(archive.open(name))]
            return whole[0][rows]
        stream.seek(start + first * row_bytes)
        data = stream.read((last - first) * row_bytes)
        return np.frombuffer(data, dtype).reshape(last - first, *shape[1:])

    return _View(read, shape, dtype)


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)


def _fields(name: str, view: _View) -> dict[str, _View]:
    if view.dtype.names is None:
        return {name: view}
    kept: dict[tuple[int, int], np.ndarray] = {}  # So that the fields share one pass.

    def read(field: str, rows: slice) -> np.ndarray:
        if (rows.start, rows.stop) not in kept:
            kept.clear()
            kept[rows.start, rows.stop] = view[rows]
        return kept[rows.start, rows.stop][field]

    return {
        f"{name}.{field}": _View(partial(read, field), view.shape, view.dtype[field])
        for field in view.dtype.names
    }


def open_npy(path: Path, components: Sequence[str]) -> Arrays:
    with reading_as("npy"):
        with path.open("rb") as stream:
            if _header(stream)[2].hasobject:
                raise InputError(_NO_PICKLES)
        array = np.load(path, mmap_mode="r")
    return in_memory(array, components)


def in_memory(data: Any, components: Sequence[str]) -> Arrays:
    """From a dict, a DataFrame, or a NumPy, Awkward or `vector` array."""
    return Arrays(_columns(data, "", components), "arrays")


def _columns(data: Any, name: str, components: Sequence[str]) -> dict[str, Any]:
    parts: Mapping[Any, Any]
    if hasattr(type(data), "deltaphi"):  # `vector`, in any of its coordinates.
        with np.errstate(all="ignore"):
            wanted = {"pt": "rho", "eta": "eta", "phi": "phi", "m": "tau"}
            parts = {k: getattr(data, v) for k, v in wanted.items() if hasattr(type(data), v)}
    elif isinstance(data, Mapping):
        parts = data
    elif hasattr(type(data), "columns") and hasattr(type(data), "iloc"):
        if data.columns.has_duplicates:
            twice = data.columns[data.columns.duplicated()][0]
            raise InputError(f"two columns are called {twice!r}. Rename one.")
        parts = {key: data[key].to_numpy() for key in data.columns}
    else:
        array = _array(data, name)
        fields = array.fields if isinstance(array, ak.Array) else array.dtype.names
        if fields:
            parts = {field: array[field] for field in fields}
        elif name:
            return {name: array}
        else:
            parts = _by_component(array, components)
    columns: dict[str, Any] = {}
    for key, part in parts.items():
        columns |= _columns(part, f"{name}.{key}" if name else str(key), ())
    return columns


def _array(data: Any, name: str) -> Any:
    with reading_as("an array"):
        if isinstance(data, list | tuple):
            return ak.from_iter(data)
        array = data if isinstance(data, ak.Array) else np.asanyarray(data)
    if array.ndim == 0:
        raise InputError(
            f"{name or 'the source'} is a {type(data).__name__}. Give a file name, an array, a "
            "DataFrame or a dict of arrays."
        )
    return array


def _by_component(array: Any, components: Sequence[str]) -> dict[str, Any]:
    is_numpy = isinstance(array, np.ndarray)
    if is_numpy and array.ndim == 1 and len(components) == 1:
        return {components[0]: array}
    fits = array.ndim > 1 and (
        array.shape[-1] == len(components)
        if is_numpy
        else ak.all(ak.num(array, axis=-1) == len(components))
    )
    if not fits:
        raise InputError(
            f"the array of shape {array.shape if is_numpy else array.type} needs a name for each "
            "entry of its last axis, such as components = 'pt,eta,phi' or 'e,px,py,pz'."
        )
    return {name: array[..., index] for index, name in enumerate(components)}
