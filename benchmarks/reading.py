"""Reading each format as checked events, against the library call that only loads its columns."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import uproot
from timing import Outcome, load, median_seconds

import jaxunfold
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.physics.jets import Jets, ranks_within
from jaxunfold.physics.kinematics import jet_momenta, wrap

JETS = 100_000  # As in one EnergyFlow file.
COORDINATES = ("pt", "eta", "phi")
Case = tuple[str, dict[str, Any], Callable[[], Any]]  # Format, our keywords, the bare call.


def repeated(data: Path | None, name: str, size: int) -> Events:
    """A smaller sample repeats. The noise keeps compression and dictionaries from seeing it."""
    events = load(data, name)
    events = events[np.arange(size) % len(events)]
    rng = np.random.default_rng(0)
    for key, values in events.columns().items():
        if values.dtype == np.float32 and not key.endswith(("/n", "/n_rsd")):
            values *= 1 - rng.uniform(0, 1e-4, len(values)).astype(np.float32)
    return events


def ragged(events: Events) -> dict[str, ak.Array]:
    return {
        f"{level}_{name}": ak.unflatten(
            getattr(events.jets(level), name), events.jets(level).counts
        )
        for level in LEVELS
        for name in COORDINATES
    }


def flat(events: Events) -> pd.DataFrame:
    levels = events.levels().items()
    return pd.DataFrame({f"{k}_{n}": v for k, level in levels for n, v in level.features.items()})


def energyflow(prefix: str, jets: Jets) -> dict[str, np.ndarray]:
    axes = jet_momenta(jets)
    offsets = jets.eta - jets.spread(axes.eta), wrap(jets.phi - jets.spread(axes.phi))
    particles = np.zeros((len(jets), jets.counts.max(), 4), np.float32)
    slots = jets.spread(np.arange(len(jets))), ranks_within(jets.counts)
    particles[*slots, :3] = np.stack([jets.pt / 100, *offsets], axis=1)
    arrays = {"jets": np.stack(axes, axis=1), "particles": particles, "mults": jets.counts}
    return {f"{prefix}_{name}": values for name, values in arrays.items()}


def top(jets: Jets) -> ak.Array:
    columns = np.stack([jets.pt, jets.phi, jets.eta, 0 * jets.pt], axis=1).astype(np.float64)
    return ak.unflatten(ak.from_regular(columns), jets.counts)


def bare_hdf5(path: Path) -> list:
    arrays: list = []
    with h5py.File(path) as file:
        file.visititems(lambda _, x: arrays.append(x[()]) if isinstance(x, h5py.Dataset) else None)
    return arrays


def bare_root(path: Path, tree: str, names: list[str] | None = None) -> Any:
    with uproot.open(path) as file:
        return file[tree].arrays(filter_name=names) if names else file[tree].arrays()


def written(folder: Path, data: Path | None) -> Iterator[Case]:
    """Each file has its writer's default compression, but for HDF5, which has none by default."""
    zjets, tops = repeated(data, "zjets", JETS), repeated(data, "top", JETS // 5)
    ions = repeated(data, "heavy_ion", 2 * JETS)

    jaxunfold.write(path := folder / "events.h5", zjets)
    yield "event file", {"source": path}, partial(bare_hdf5, path)
    arrays = energyflow("gen", zjets.jets("part")) | energyflow("sim", zjets.jets("reco"))
    np.savez_compressed(path := folder / "zjets.npz", **arrays)
    yield "EnergyFlow npz", {"source": path}, lambda: dict(np.load(path))
    table = {"gen_particles": top(tops.jets("part")), "rec_particles": top(tops.jets("reco"))}
    ak.to_parquet(ak.Array(table), path := folder / "top.parquet")
    yield "top parquet", {"source": path}, partial(pq.read_table, path)

    texts = {level: folder / f"{level}.out" for level in LEVELS}
    for level, path in texts.items():
        features = ions[: JETS // 2].level(level).features
        rows = np.nan_to_num(np.stack(list(features.values()), axis=1), nan=-7)
        np.savetxt(path, rows, "%.7g", header=", ".join(features))
    parse = partial(pd.read_csv, sep=r"\s+", comment="#", header=None)
    yield "OmniFold-HI text", texts, lambda: [parse(path) for path in texts.values()]
    flat(ions[: JETS // 2]).to_csv(path := folder / "flat.csv", index=False)
    yield "CSV", {"source": path}, partial(pd.read_csv, path)
    flat(ions).to_parquet(path := folder / "flat.parquet")
    yield "flat parquet", {"source": path}, partial(pd.read_parquet, path)
    with h5py.File(path := folder / "flat.h5", "w") as file:
        for name, column in flat(ions).items():
            file.create_dataset(name, data=column, compression="gzip")
    yield "flat HDF5", {"source": path}, partial(bare_hdf5, path)

    for kind in ("TTree", "RNTuple"):
        with uproot.recreate(path := folder / f"{kind}.root") as file:
            (file.mktree if kind == "TTree" else file.mkrntuple)("jets", ragged(zjets))
        yield f"jagged {kind}", {"source": path}, partial(bare_root, path, "jets")


def found(data: Path | None) -> Iterator[Case]:
    """uproot cannot write real Delphes files, so these come from `formats` beside the data."""
    kinematics = ["/(Gen)?Jet_(pt|eta|phi|mass|genJetIdx)$/", "genWeight"]
    links = ["/(JetPF|GenJet)Cands_.*Idx$/", "/(PF|Gen)Cands_(pt|eta|phi)$/"]
    objects = "/(Particle|EFlow[A-Za-z]+)[.](fUniqueID|PT|ET|Eta|Phi)$/"
    for name, pattern, tree, branches in (
        ("NanoAOD", "nanoAOD*.root", "Events", kinematics),
        ("PFNano", "pfnano.root", "Events", kinematics + links),
        ("Delphes", "delphes.root", "Delphes", [objects, "/(Gen)?Jet[.](Eta|Phi|Constituents)$/"]),
    ):
        for path in (data.absolute().parent / "formats").glob(pattern) if data else ():
            yield name, {"source": path}, partial(bare_root, path, tree, branches)


def run(data: Path | None) -> Outcome:
    """The ratio is the bare call's time over ours for the format where that is lowest."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for cases in (written(Path(folder), data), found(data)):
            for name, keywords, bare in cases:
                ours = partial(jaxunfold.read, **keywords)
                seconds = median_seconds({"bare": bare, "ours": ours}, repeats=5)
                times = {"bare, s": seconds["bare"], "ours, s": seconds["ours"]}
                slower = seconds["ours"] / seconds["bare"]
                rows.append({"format": name, "rows": len(ours()), **times, "ours / bare": slower})
    return Outcome(rows, 1 / max(row["ours / bare"] for row in rows))
