"""Apply a trained generative model to a file of detector-level jets, of any size."""

import argparse
from pathlib import Path

from jaxunfold import command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxunfold.unfold", description=__doc__)
    parser.add_argument("--workdir", required=True, type=Path, help="where the model was trained")
    parser.add_argument("--data", required=True, type=Path, help="an event file with reco/")
    parser.add_argument("--output", required=True, type=Path, help="the result file to write")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--samples", type=int, default=1, help="jets drawn per event; default: 1")
    arguments = parser.parse_args()

    from jaxunfold.generative.model import load

    model = load(arguments.workdir)
    model.unfold_file(arguments.data, arguments.output, arguments.seed, arguments.samples)


if __name__ == "__main__":
    command.run(main)
