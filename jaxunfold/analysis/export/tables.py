"""The per-event table: observables, `weights_nominal` and a column for each replica."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import numpy as np

from jaxunfold.analysis.export import names
from jaxunfold.analysis.histograms import SQUARED_WEIGHTS
from jaxunfold.analysis.result import Result
from jaxunfold.data import eventfile
from jaxunfold.errors import InputError, located
from jaxunfold.files import PathLike, atomic
from jaxunfold.physics.jets import Jets

NOMINAL = "weights_nominal"
_COORDINATES = ("pt", "eta", "phi")
# Code written for the ATLAS Z+jets release finds these families by their names there.
_ATLAS_NAMES = {
    "data_bootstrap": "bootstrap_data",
    "simulation_bootstrap": "bootstrap_mc",
    "seed": "ensemble",
}
_RESERVED: tuple[str, ...] = (NOMINAL, "source", "constituent", "nconstituent")
_RESERVED += tuple(f"constituent_{name}" for name in _COORDINATES)
_BASKET_ROWS = 100_000


class _Weights(NamedTuple):
    """A column that is zero but for the rows of one sample: the nominal or a variation."""

    family: str
    sample: int
    values: np.ndarray


@dataclass(frozen=True)
class Table:
    columns: dict[str, np.ndarray]
    jets: Jets | None
    about: dict[str, Any]

    @classmethod
    def of(
        cls,
        result: Result,
        observables: Sequence[str] | None,
        constituents: bool,
        spell: Callable[[str], str],
    ) -> Self:
        """The rows that pass at particle level, then those of each variation."""
        wanted = names.published(result) if observables is None else [*dict.fromkeys(observables)]
        members = [member for family in result.variations.values() for member in family]
        samples = [result, *map(Result.from_events, members)]
        kept = [sample.level("part").passed for sample in samples]
        if not kept[0].any():
            raise InputError("no event passes at particle level. Loosen the cuts.")
        starts = np.cumsum([0, *map(np.count_nonzero, kept)])

        def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
            return np.concatenate([a[rows] for a, rows in zip(arrays, kept, strict=True)])

        def filled(weights: _Weights) -> np.ndarray:
            column = np.zeros(starts[-1], weights.values.dtype)
            span = slice(*starts[weights.sample : weights.sample + 2])
            column[span] = weights.values[kept[weights.sample]]
            return column

        replicas = list(_replicas(result))
        labels = [*_weight_names([each.family for each in replicas]), *wanted]
        spelt = names.distinct([*_RESERVED, *map(spell, labels)])[len(_RESERVED) :]
        replica_names, observable_names = spelt[: len(replicas)], spelt[len(replicas) :]
        tables = [result.table(wanted)]
        with located("a variation"):
            tables += [sample.table(wanted) for sample in samples[1:]]
        columns = {
            column: joined([table[name] for table in tables])
            for column, name in zip(observable_names, wanted, strict=True)
        }
        columns["source"] = joined(
            [np.arange(len(s)) if s.source is None else s.source for s in samples]
        )
        columns[NOMINAL] = filled(_Weights("", 0, result.weights))
        families: dict[str, Any] = {}
        for column, weights in zip(replica_names, replicas, strict=True):
            columns[column] = filled(weights)
            about = {"columns": [], "covariance": _recipe(result, weights.family, replicas)}
            families.setdefault(weights.family, about)["columns"].append(column)

        jets = None
        if constituents and result.level("part").jets is not None:
            jets = Jets.concatenate([s.jets("part")[k] for s, k in zip(samples, kept, strict=True)])
        described = {
            "observables": dict(zip(observable_names, wanted, strict=True)),
            "uncertainties": families,
            "nominal_rows": int(starts[1]),
        }
        return cls(columns, jets, result.provenance | described)

    def nested(self) -> dict[str, Any]:
        """Each coordinate as a list for each row."""
        import awkward as ak

        if self.jets is None:
            return {}
        return {c: ak.unflatten(getattr(self.jets, c), self.jets.counts) for c in _COORDINATES}


def _replicas(result: Result) -> Iterator[_Weights]:
    for family, replicas in result.replicas.items():
        yield from (_Weights(family, 0, values) for values in np.atleast_2d(replicas))
    members = [(family, each) for family, all_ in result.variations.items() for each in all_]
    for sample, (family, member) in enumerate(members, 1):
        yield _Weights(family, sample, member.weights)


def _weight_names(families: list[str]) -> Iterator[str]:
    for place, family in enumerate(families):
        number = f"_{families[:place].count(family)}" if families.count(family) > 1 else ""
        yield f"weights_{_ATLAS_NAMES.get(family, family)}{number}"


def _recipe(result: Result, family: str, replicas: Sequence[_Weights]) -> str:
    if family.startswith(SQUARED_WEIGHTS):
        return "diagonal: the sum of the column's squares in each bin; not part of the total"
    if family in result.systematics or sum(each.family == family for each in replicas) == 1:
        return "the mean outer product of each column's histogram minus the nominal one"
    return "the sample covariance of the columns' histograms"


def _write_hdf5(path: Path, table: Table) -> None:
    packed = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
    with h5py.File(path, "w") as file:
        file.attrs["provenance"] = json.dumps(table.about)
        events = file.create_group("events", track_order=True)
        for name, values in table.columns.items():
            events.create_dataset(name, data=values, **packed)
        if table.jets is not None:
            events.create_dataset("nconstituent", data=table.jets.counts, **packed)
            for name in _COORDINATES:
                file.create_dataset(
                    f"constituents/{name}", data=getattr(table.jets, name), **packed
                )


def _write_parquet(path: Path, table: Table) -> None:
    import awkward as ak
    import pyarrow
    from pyarrow import parquet

    lists = {
        f"constituent_{name}": ak.to_arrow(values, extensionarray=False)
        for name, values in table.nested().items()
    }
    content = pyarrow.table(table.columns | lists, metadata={"provenance": json.dumps(table.about)})
    parquet.write_table(content, path, compression="zstd", use_dictionary=False)


def _write_root(path: Path, table: Table) -> None:
    import awkward as ak
    import uproot

    columns: dict[str, Any] = dict(table.columns)
    types = {name: values.dtype for name, values in columns.items()}
    if table.jets is not None:
        columns["constituent"] = ak.zip(table.nested())
        types["constituent"] = columns["constituent"].type.content
    with path.open("w+b") as stream, uproot.recreate(stream) as file:
        file["provenance"] = json.dumps(table.about)
        tree = file.mktree("events", types)
        for start in range(0, len(columns[NOMINAL]), _BASKET_ROWS):
            tree.extend({k: values[start : start + _BASKET_ROWS] for k, values in columns.items()})


WRITERS = {
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".parquet": _write_parquet,
    ".root": _write_root,
}


def write(
    result: Result, path: PathLike, observables: Sequence[str] | None, constituents: bool
) -> None:
    writer, target = names.by_ending(path, WRITERS), Path(path).expanduser()
    if h5py.is_hdf5(target):
        with h5py.File(target) as file:
            if file.attrs.get("format") == eventfile.FORMAT:
                raise InputError(f"{path} is an event file. Write the table to another.")
    if isinstance(observables, str):
        observables = [observables]
    spell = names.identifier if writer is _write_root else str
    table = Table.of(result, observables, constituents, spell)
    with atomic(path) as scratch:
        writer(scratch, table)
