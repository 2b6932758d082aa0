"""Apply a trained generative model to a file of detector-level events, of any size."""

import argparse
from pathlib import Path

from jaxunfold import command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxunfold.unfold", description=__doc__)
    parser.add_argument("--workdir", required=True, type=Path, help="where the model was trained")
    parser.add_argument("--data", required=True, nargs="+", help="files with reco/")
    parser.add_argument("--output", required=True, type=Path, help="the result file to write")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--samples", type=int, default=1, help="drawn per event; default: 1")
    parser.add_argument(
        "--iterations",
        type=int,
        help="of prior removal, 0 for none; default: the config's, or else chosen from the data",
    )
    parser.add_argument(
        "--background",
        nargs="+",
        help="files of the background in these data, or 'none'; default: the config's",
    )
    command.add_host_flags(parser)
    arguments = parser.parse_args()
    command.join_hosts(arguments)

    from jaxunfold.generative.model import load

    model = load(arguments.workdir)
    if (background := arguments.background) is not None:
        model = model.with_background(None if background == ["none"] else background)
    model.unfold_file(
        arguments.data, arguments.output, arguments.seed, arguments.samples, arguments.iterations
    )


if __name__ == "__main__":
    command.run(main)
