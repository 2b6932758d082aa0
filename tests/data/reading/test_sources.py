import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import uproot

from jaxunfold import Events, InputError, Level, read, write
from jaxunfold.data import checks, reading

FRAME = pd.DataFrame({"pt": np.arange(1.0, 2001), "m": np.random.default_rng(0).random(2000)})


def test_lists_and_globs_of_mixed_formats(tmp_path, read_both_ways):
    FRAME[:2].to_csv(tmp_path / "a9.csv")
    FRAME[2:7].to_parquet(tmp_path / "a10.parquet")
    write(tmp_path / "b[1].h5", read(FRAME[7:9]))
    names = [tmp_path / "a*", tmp_path / "b[1].h5"]
    for source in (names, ",".join(map(str, names))):
        assert read_both_ways(source, rows=4).reco.features["pt"].tolist() == [*range(1, 10)]

    FRAME[["pt"]].to_csv(tmp_path / "c.csv")
    for source, message in (
        ([*names, tmp_path / "c.csv"], "c.csv and .*a9.csv differ in reco/features/m"),
        ([*names, tmp_path / "a9.csv"], "named twice"),
        (tmp_path / "d*", "no such file"),
        (tmp_path, "is a folder"),
    ):
        with pytest.raises(InputError, match=message):
            read(source)


def test_a_toml_file_is_a_source(tmp_path):
    (folder := tmp_path / "run [1]").mkdir()
    with h5py.File(folder / "x.h5", "w") as file:
        file["jets/all"] = np.array([(2e5, 3e3, 1), (-999, 0, 0)], "f4,f4,i1")
        file["w"] = [[1, 2], [3, 4]]
    (folder / "mc.toml").write_text(
        'files = "*.h5"\nunit = "MeV"\nradius = 1.0\n[columns]\nweights = "w[1]"\n'
        'reco.passed = "jets/all.f2"\nreco.features = {pt = "jets/all.f0", x = "jets/all.f1"}\n'
    )
    events = read(folder / "mc.toml")
    assert [values[0] for values in events.reco.features.values()] == pytest.approx([200, 3000])
    assert (events.reco.passed.tolist(), events.weights.tolist()) == ([True, False], [2, 4])
    assert (events.radius, read(folder / "mc.toml", radius=0.2).radius) == (1, 0.2)
    assert reading.files(folder / "mc.toml") == [folder / "mc.toml", folder / "x.h5"]


def save_root(path):
    with uproot.recreate(path) as file:
        file.mktree("t", dict(FRAME.items()))


SAVE = {
    "a.root": save_root,
    "a.parquet": FRAME.to_parquet,
    "a.npz": lambda path: np.savez_compressed(path, **FRAME),
    "a.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
    "a.h5": lambda path: write(path, read(FRAME)),
    "a.csv.gz": FRAME.to_csv,
}


@pytest.mark.parametrize("name", SAVE)
def test_truncated_files(tmp_path, name):
    SAVE[name](path := tmp_path / name)
    assert len(read(path)) == len(FRAME)
    whole = path.read_bytes()
    for size in (0, 30, len(whole) // 2):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"{name}: (cannot be read|there are no rows)"):
            read(path)


def test_nothing_is_unpickled(tmp_path):
    lists = np.array([[1.0], [2.0, 3.0]], object)
    np.savez(tmp_path / "a.npz", pt=lists, eta=lists, phi=lists)
    np.save(tmp_path / "a.npy", lists)
    (tmp_path / "a.dat").write_bytes(pickle.dumps(FRAME))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="never loaded"):
            read(path)


def test_units_of_data_and_simulation(tmp_path, zjets, same):
    level = zjets.level("reco")[:20]
    in_mev = Level(
        type(level.jets)(level.jets.counts, level.jets.pt * 1000, level.jets.eta, level.jets.phi)
    )
    checks.same_units(zjets.level("reco"), level)
    with pytest.raises(InputError, match=r"median pt .* Give both in GeV"):
        checks.same_units(zjets.level("reco"), in_mev)
    write(tmp_path / "a.h5", Events(reco=in_mev))
    same(read(tmp_path / "a.h5", unit="MeV"), Events(reco=level))
