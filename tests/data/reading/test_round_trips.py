"""Any events, written by each format's own library, read back the same."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxunfold import Events, Jets, Level

quickly = settings(max_examples=6, deadline=None, derandomize=True, database=None)


@st.composite
def events(draw, constituents=True):
    size = draw(st.integers(1, 7))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))

    def level():
        counts = np.array(draw(st.lists(st.integers(0, 4), min_size=size, max_size=size)))
        counts[rng.integers(size)] += 1
        pt, eta, phi = rng.uniform((0.1, -5, -3), (500, 5, 3), (counts.sum(), 3)).T.copy()
        features = {"m": rng.uniform(0, 90, size), "tau21": rng.random(size)}
        return Level(Jets(counts, pt, eta, phi) if constituents else None, features, counts > 0)

    return Events(level(), level(), rng.normal(size=size), 0.8)


def stored(sample, shape, scale=1):
    """Columns under names that only a map can explain, and that map."""
    named = {"weights": sample.weights}
    for name, level in sample.levels().items():
        jets = level.jets
        named[f"{name}/features/m"] = level.features["m"] * scale
        named[f"{name}/features/tau21"] = level.features["tau21"]
        momentum = {"pt": jets.pt * scale, "eta": jets.eta, "phi": jets.phi}
        if shape == "cartesian":
            factors = {"px": np.cos(jets.phi), "py": np.sin(jets.phi), "pz": np.sinh(jets.eta)}
            momentum = {key: jets.pt * scale * factor for key, factor in factors.items()}
        for key, values in momentum.items():
            lists = ak.unflatten(values, jets.counts)
            if shape == "padded":
                lists = ak.to_numpy(ak.fill_none(ak.pad_none(lists, 6, clip=True), -999.0))
            named[f"{name}/{key}"] = values if shape == "flat" else lists
        if shape == "flat":
            named[f"{name}/counts"] = jets.counts
    columns = {f"c{number}": values for number, values in enumerate(named.values())}
    return columns, dict(zip(named, columns, strict=True))


def as_root(kind):
    def write(folder, columns):
        with uproot.recreate(folder / "a.root") as file:
            getattr(file, kind)("jets", columns)
        return folder / "a.root"

    return write


def as_hdf5(folder, columns):
    with h5py.File(folder / "a.h5", "w") as file:
        for name, values in columns.items():
            if isinstance(values, ak.Array):
                lists = file.create_dataset(name, len(values), h5py.vlen_dtype(float))
                for row, cell in enumerate(values.tolist()):
                    lists[row] = cell
            else:
                file[name] = values
    return folder / "a.h5"


def as_parquet(folder, columns):
    ak.to_parquet(ak.Array(columns), folder / "a.parquet", row_group_size=2)
    return folder / "a.parquet"


def as_npz(folder, columns):
    np.savez_compressed(folder / "a.npz", **{k: np.asfortranarray(v) for k, v in columns.items()})
    return folder / "a.npz"


def as_frame(folder, columns):
    return pd.DataFrame({name: ak.to_list(values) for name, values in columns.items()})


def as_frame_parquet(folder, columns):
    as_frame(folder, columns).to_parquet(folder / "a.parquet")
    return folder / "a.parquet"


CASES = {
    "TTree": (as_root("mktree"), "ragged"),
    "TTree, padded": (as_root("mktree"), "padded"),
    "RNTuple": (as_root("mkrntuple"), "cartesian"),
    "HDF5, lists": (as_hdf5, "ragged"),
    "HDF5, flat": (as_hdf5, "flat"),
    "HDF5, padded": (as_hdf5, "padded"),
    "parquet": (as_parquet, "ragged"),
    "parquet, padded": (as_parquet, "padded"),
    "parquet of pandas": (as_frame_parquet, "cartesian"),
    "npz, flat": (as_npz, "flat"),
    "npz, padded": (as_npz, "padded"),
    "dict": (lambda _, columns: columns, "flat"),
    "Awkward": (lambda _, columns: ak.Array(columns), "cartesian"),
    "pandas": (as_frame, "ragged"),
}


@pytest.mark.parametrize("case", CASES)
@quickly
@given(sample=events(), unit=st.sampled_from([("GeV", 1), ("MeV", 1000)]))
def test_mapped_columns(tmp_path_factory, read_both_ways, same, case, sample, unit):
    write, shape = CASES[case]
    columns, names = stored(sample, shape, unit[1])
    source = write(tmp_path_factory.mktemp("table"), columns)
    same(read_both_ways(source, columns=names, radius=0.8, unit=unit[0]), sample)


@settings(quickly, max_examples=25)
@given(
    sample=events(constituents=False),
    delimiter=st.sampled_from(",;\t| "),
    ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    missing=st.sampled_from(["", "nan", "-999"]),
)
def test_text(tmp_path_factory, read_both_ways, same, sample, delimiter, ending, encoding, missing):
    missing = missing or ("nan" if delimiter == " " else "")
    frame = pd.DataFrame(
        {f"{k}_{n}": v for k, level in sample.levels().items() for n, v in level.features.items()}
    ).assign(weight=sample.weights)
    path = tmp_path_factory.mktemp("table") / "a.txt"
    frame.to_csv(
        path, sep=delimiter, na_rep=missing, lineterminator=ending, encoding=encoding, index=False
    )
    same(read_both_ways(path, radius=0.8, missing=-999 if missing == "-999" else None), sample)
