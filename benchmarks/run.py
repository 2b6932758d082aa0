"""Time jaxunfold against its baselines, side by side. Needs `pip install ".[bench]"`."""

import argparse
import importlib
import itertools
import json
from pathlib import Path

from jaxunfold import command

# Name: (module in this folder, function that takes the data folder and returns an Outcome).
BENCHMARKS = {
    "transformer-train": ("transformer_train", "run"),
    "sample": ("sampling", "run"),
    "time-to-loss": ("time_to_loss", "run"),
    "steps": ("steps", "run"),
    "lgatr-steps": ("steps", "lgatr"),
    "interfaces": ("interfaces", "run"),
    "observables": ("observables", "run"),
    "lgatr-agreement": ("lgatr_agreement", "run"),
    "lgatr-precision": ("lgatr_precision", "run"),
    "lgatr-train": ("lgatr_speed", "train"),
    "lgatr-velocity": ("lgatr_speed", "velocity"),
    "generative-toy": ("generative_measurement", "toy"),
    "generative-variation": ("generative_measurement", "variation"),
    "generative-zjets": ("generative_measurement", "zjets"),
    "generative-zjets-medium": ("generative_measurement", "zjets_medium"),
    "generative-heavy-ion": ("generative_measurement", "heavy_ion"),
    "omnifold": ("reweighting", "speed"),
    "omnifold-accuracy": ("reweighting", "accuracy"),
    "omnifold-coverage": ("reweighting", "coverage"),
    "omnifold-replicas": ("reweighting", "replicas"),
    "omnifold-toy": ("reweighting", "measurement"),
    "ibu": ("reweighting", "ibu"),
    "read": ("reading", "run"),
    "convert-memory": ("converting", "run"),
    "chunked": ("chunked", "run"),
    "sweep": ("sweep", "run"),
}


def print_table(rows: list[dict]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(key, "") for key in columns] for row in rows]
    lines = [columns, *([f"{c:.4g}" if isinstance(c, float) else str(c) for c in r] for r in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument(
        "--data", type=Path, help="a folder with zjets.h5 and the like; default: shipped samples"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {unknown.pop()}. Choose from {', '.join(BENCHMARKS)}.")
    for name in arguments.names or BENCHMARKS:
        module, function = BENCHMARKS[name]
        outcome = getattr(importlib.import_module(module), function)(arguments.data)
        for _, rows in itertools.groupby(outcome.rows, key=list):  # New columns, new table.
            print_table(list(rows))
        print(json.dumps({"name": name, "ratio": outcome.ratio, **outcome.details}), flush=True)


if __name__ == "__main__":
    command.run(main)
