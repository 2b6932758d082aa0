"""The peak memory of `convert` on a file of the usual size, and on one ten times as large."""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot
from numpy.lib import format as npy
from reading import JETS, energyflow, flat, ragged, repeated
from timing import Outcome

# A child's ru_maxrss starts from its parent's, so the child reads its own high-water mark.
CONVERT = """
import re, sys
from jaxunfold.data.conversion import convert
rows = sum(convert(sys.argv[1], sys.argv[2])["events"].values())
print(rows, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def writers(data: Path | None) -> dict[str, Callable[[Path, int], None]]:
    """Each writes a sample so many times over."""
    zjets = repeated(data, "zjets", JETS)

    def npz(path: Path, times: int) -> None:
        arrays = energyflow("gen", zjets.jets("part")) | energyflow("sim", zjets.jets("reco"))
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, values in arrays.items():
                shape = (times * len(values), *values.shape[1:])
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    header = npy.header_data_from_array_1_0(values) | {"shape": shape}
                    npy.write_array_header_1_0(member, header)
                    member.writelines([np.ascontiguousarray(values).data] * times)

    def parquet(path: Path, times: int) -> None:
        table = ak.to_arrow_table(ak.Array(ragged(zjets)), extensionarray=False)
        pq.write_table(pa.concat_tables([table] * times), path, use_dictionary=False)

    def root(path: Path, times: int) -> None:
        with uproot.recreate(path, compression=None) as file:
            tree = file.mktree("jets", ragged(zjets))
            for _ in range(times - 1):
                tree.extend(ragged(zjets))

    def csv(path: Path, times: int) -> None:
        header, rows = flat(repeated(data, "heavy_ion", JETS)).to_csv(index=False).split("\n", 1)
        path.write_text(f"{header}\n{rows * times}")

    return {"npz": npz, "parquet": parquet, "root": root, "csv": csv}


def run(data: Path | None) -> Outcome:
    """No ratio: nothing is timed. Needs Linux."""
    rows = []
    for suffix, write in writers(data).items():
        row: dict = {"format": suffix}
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, f"input.{suffix}"), times)
                line = [sys.executable, "-c", CONVERT, path, Path(folder, "events.h5")]
                size, kilobytes = map(int, subprocess.check_output(line).split())
            row[f"peak MB, {size} rows"] = round(kilobytes / 1024)
        rows.append(row)
    return Outcome(rows, None)
