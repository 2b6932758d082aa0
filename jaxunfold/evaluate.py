"""Compare unfolded results with the truth: write metrics.json and report.pdf."""

import argparse
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from jaxunfold import command
from jaxunfold.errors import InputError
from jaxunfold.files import WORKDIR_RESULT


def labels(paths: Sequence[Path]) -> list[str]:
    """Short names that tell the files apart; a workdir's result goes by its folder."""
    places = [Path(os.path.normpath(path.absolute())) for path in paths]
    places = [p.parent if p.name == WORKDIR_RESULT else p.with_suffix("") for p in places]
    for depth in range(1, max(len(place.parts) for place in places)):
        names = ["/".join(place.parts[1:][-depth:]) for place in places]
        if len(set(names)) == len(names):
            return names
    return [f"{place.name} ({number})" for number, place in enumerate(places, 1)]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m jaxunfold.evaluate", description=__doc__, allow_abbrev=False
    )
    parser.add_argument(
        "results",
        metavar="RESULT",
        type=Path,
        nargs="+",
        help="a result file, or a workdir that holds one; several are overlaid",
    )
    parser.add_argument(
        "--truth", metavar="FILE", type=Path, help="the event file that was unfolded, with part/"
    )
    parser.add_argument("--output", metavar="DIR", type=Path, required=True)
    arguments = parser.parse_args()

    from jaxunfold.analysis.report import checked_folder, write_report
    from jaxunfold.analysis.result import Result
    from jaxunfold.data.reading import read

    output = checked_folder(arguments.output)
    paths = [path / WORKDIR_RESULT if path.is_dir() else path for path in arguments.results]
    results = [Result.read(path) for path in paths]
    for path, result in zip(paths, results, strict=True):
        if result.part is None:
            raise InputError(f"{path} has no part/ level. Give the result of train or unfold.")
    truth = None if arguments.truth is None else read(arguments.truth)
    metrics = write_report(dict(zip(labels(paths), results, strict=True)), truth, output)

    log = logging.getLogger("jaxunfold")
    for label, summary in {metrics["label"]: metrics, **metrics["others"]}.items():
        for note in summary["notes"]:
            log.info("%s: %s", label, note)
    log.info("Done: metrics.json and report.pdf are in %s", output)


if __name__ == "__main__":
    command.run(main)
