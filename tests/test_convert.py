import hashlib
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from jaxunfold import InputError, read, write
from jaxunfold.data import conversion
from jaxunfold.physics.observables import observables


def test_two_tables_become_an_event_file(tmp_path, command):
    (part := tmp_path / "a.txt").write_text("pt m\n1000 2000\n-7 -7\n")
    (reco := tmp_path / "b.csv").write_text("pt,m,x\n3000,4000,2\n5000,6000,-1\n")
    line = ["--part", part, "--reco", reco, "--output", tmp_path / "c.h5", "--unit", "MeV"]
    done = command("convert", *line, "--radius", 0.2, "--column", "reco/weights=x")
    assert done.returncode == 0, done.stderr
    assert "1 matched, 1 fakes" in done.stderr
    events = read(tmp_path / "c.h5")
    np.testing.assert_array_equal(events.part.features["m"], [2, np.nan])
    assert events.reco.features["pt"].tolist() == [3, 5]
    assert (events.weights.tolist(), events.radius) == ([2, -1], 0.2)
    inputs = events.metadata["converted"]["inputs"]
    assert inputs[str(reco)] == hashlib.sha256(reco.read_bytes()).hexdigest()

    reco.write_text("pt,m\n3000,4000\n")
    done = command("convert", *line)
    assert done.returncode != 0
    assert "part has 2 rows and reco has 1" in done.stderr
    assert "Traceback" not in done.stderr
    assert read(tmp_path / "c.h5").checksum() == events.checksum()
    assert len(list(tmp_path.iterdir())) == 3


def test_observables_use_the_radius(tmp_path, zjets):
    write(tmp_path / "a.h5", zjets[:5])
    conversion.convert(tmp_path / "a.h5", tmp_path / "b.h5", observables=True, radius=0.8)
    events = read(tmp_path / "b.h5")
    np.testing.assert_array_equal(events.jets("part").pt, zjets[:5].jets("part").pt)
    expected = observables(zjets[:5].jets("part"), 0.4)
    assert set(events.part.features) == set(expected)
    np.testing.assert_allclose(events.part.features["tau1"], expected["tau1"] / 2)
    with pytest.raises(InputError, match="is an input"):
        conversion.convert(tmp_path / "*.h5", tmp_path / "a.h5")
    write(tmp_path / "a.h5", replace(events, variations={"seed": (events,)}))
    with pytest.raises(InputError, match="converting would lose"):
        conversion.convert(tmp_path / "a.h5", tmp_path / "b.h5")


@pytest.mark.parametrize("suffix", ["csv", "npz"])
def test_memory_stays_flat(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(conversion, "CHUNK_ROWS", 5000)
    peaks = []
    for size in (20_000, 20_000, 200_000):  # The first run pays for imports.
        frame, path = pd.DataFrame({"pt": np.arange(size) % 999 + 0.5}), tmp_path / f"a.{suffix}"
        frame.to_csv(path, index=False) if suffix == "csv" else np.savez(path, **frame)
        tracemalloc.start()
        assert conversion.convert(path, tmp_path / "a.h5")["events"]["fakes"] == size
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1e6  # The column alone takes 1.6 MB.
