"""The time and memory of every command and public call, as the sample grows tenfold."""

import os
import sys
import tempfile
import time
from pathlib import Path

import psutil
from reading import repeated
from timing import Outcome

import jaxunfold

COMMANDS = ("train", "unfold", "evaluate", "convert", "simulate", "export", "study")
SIZES = (1000, 10_000, 100_000)
MODEL_EVENTS = 5000
# The steps are few and fixed, so what grows with the sample is the work around them.
SHORT = [
    *(f"--config.{name}.schedule.steps=50" for name in ("multiplicity", "jet", "constituents")),
    *("--config.prior.most_events=5000", "--config.split.most_test_events=200"),
    "--config.validation.enabled=false",
]
LOAD = "import jaxunfold as j; events = j.read('events.h5');"
LINES = {
    "read": ["-c", LOAD],
    "convert": ["-m", "jaxunfold.convert", "events.h5", "--output", "converted.h5"],
    "observables": ["-c", f"{LOAD} r = j.Result.from_events(events); r.table(r.names()[:18])"],
    "train": [
        *("-m", "jaxunfold.train", "--config=zjets", "--config.data.simulation=events.h5"),
        *("--workdir=trained", *SHORT),
    ],
    "unfold": [
        *("-m", "jaxunfold.unfold", "--workdir=../model/trained"),
        *("--data=events.h5", "--output=result.h5"),
    ],
    "histogram": ["-c", "import jaxunfold as j; j.Result.read('result.h5').histogram('m').errors"],
    "evaluate": ["-m", "jaxunfold.evaluate", "result.h5", "--truth=events.h5", "--output=report"],
    "export": [
        *("-m", "jaxunfold.export", "result.h5", "--table=table.parquet"),
        *("--histograms=histograms.root", "--hepdata=submission.zip"),
    ],
}


def measured(line: list[str], folder: Path, cache: Path) -> tuple[float, int]:
    """Seconds in a fresh process, imports included, and that process's peak memory in MB."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            [sys.executable, *line], cwd=folder, env=environment, stdout=log, stderr=log
        )
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        log.seek(0)
        assert process.returncode == 0, log.read()
    return time.perf_counter() - start, round(peak / 2**20)


def run(data: Path | None) -> Outcome:
    """No ratio: there is no baseline. The compilation cache is watched as on Linux."""
    with tempfile.TemporaryDirectory() as name:
        root, cache = Path(name), Path(name, "cache")

        def folder(label: object, size: int) -> Path:
            (place := root / str(label)).mkdir()
            jaxunfold.write(place / "events.h5", repeated(data, "zjets", size))
            return place

        starts = {"import jaxunfold": ["-c", "import jaxunfold"]}
        starts |= {f"{each} --help": ["-m", f"jaxunfold.{each}", "--help"] for each in COMMANDS}
        rows = [{"start": k, "s": measured(line, root, cache)[0]} for k, line in starts.items()]
        programs = [0]
        for label in ("model", "again"):
            seconds, _ = measured(LINES["train"], folder(label, MODEL_EVENTS), cache)
            programs.append(len(list(cache.rglob("*-cache"))))
            rows.append({"train": label, "s": seconds, "compiled": programs[-1] - programs[-2]})
        table = {task: {"task": task} for task in LINES}
        for size in SIZES:
            place = folder(size, size)
            for task, line in LINES.items():
                seconds, peak = measured(line, place, cache)
                table[task] |= {f"s, {size}": seconds, f"MB, {size}": peak}
    return Outcome([*rows, *table.values()], None)
