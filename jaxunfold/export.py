"""Publish a result: a per-event table, ROOT histograms with covariances, a HEPData submission."""

import argparse
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jaxunfold import command
from jaxunfold.errors import InputError
from jaxunfold.files import atomic


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m jaxunfold.export", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("result", metavar="RESULT", type=Path, help="a result file, or a workdir that holds one")
    add("--table", metavar="FILE", type=Path, help="write the events: .h5, .parquet or .root")
    add("--histograms", metavar="FILE", type=Path, help="write histograms: .root")
    add("--hepdata", metavar="FILE", type=Path, help="write a submission: .zip or .tar.gz")
    add("--cut", metavar="CUT", default=[], help="particle-level cuts: 'pt>300'", **many)
    add = parser.add_argument_group("the table").add_argument
    add("--observables", metavar="NAME", help="its columns; default: all", **many)
    add("--no-constituents", action="store_true", help="leave the constituents out")
    add = parser.add_argument_group("histograms and HEPData").add_argument
    add(
        "--bins",
        metavar="NAME[=BINS]",
        default=[],
        help="a histogram each: pt=250,300,800 or m=10 or tau2; default: all observables",
        **many,
    )
    add(
        "--joint",
        metavar="NAME[=BINS]",
        nargs="+",
        action="append",
        default=[],
        help="one histogram with an axis each",
    )
    add("--normalised", action="store_true", help="make the bins add up to 1")
    add("--density", action="store_true", help="divide by the bin width")
    add("--luminosity", metavar="PER_PB", type=float, help="give cross sections in pb")
    add("--abstract", metavar="TEXT", default="", help="for HEPData")
    add("--keyword", metavar="KEY=VALUE", default=[], help="for HEPData: cmenergies=5020", **many)
    return parser


def _binning(text: str, known: Sequence[str]) -> tuple[str, Any]:
    if text in known or "=" not in text:
        return text, None
    name, _, bins = text.rpartition("=")
    try:
        edges = bins.strip("[]() ").split(",")
        return name if name in known else name.strip(), (
            int(bins) if len(edges) == 1 else [float(edge) for edge in edges]
        )
    except ValueError:
        raise InputError(
            f"cannot read the bins {text!r}. Write pt=250,300,800 for edges or pt=10 for a number."
        ) from None


def _binnings(arguments: argparse.Namespace, known: Sequence[str]) -> dict[Any, Any] | None:
    pairs: list[Any] = [_binning(text, known) for text in arguments.bins]
    for axes in arguments.joint:
        pairs.append(tuple(zip(*(_binning(text, known) for text in axes), strict=True)))
    if len(dict(pairs)) < len(pairs):
        raise InputError("--bins or --joint names a histogram twice. Give each one set of bins.")
    return dict(pairs) or None


def main() -> None:
    arguments = _parser().parse_args()
    outputs = {
        kind: path.expanduser()
        for kind in ("table", "histograms", "hepdata")
        if (path := getattr(arguments, kind))
    }
    if not outputs:
        raise InputError("there is nothing to write. Give --table, --histograms or --hepdata.")
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise InputError("two outputs have the same name. Give each a file of its own.")

    from jaxunfold.analysis.cuts import cut
    from jaxunfold.analysis.export import hepdata, hists, names, tables
    from jaxunfold.analysis.result import Result

    endings: dict[str, Any] = {
        "table": tables.WRITERS,
        "histograms": hists.ENDINGS,
        "hepdata": hepdata.ARCHIVES,
    }
    for kind, path in outputs.items():
        names.by_ending(path, endings[kind])
    result = cut(Result.read(arguments.result), *arguments.cut)
    bins = _binnings(arguments, result.names())
    units = {key: getattr(arguments, key) for key in ("normalised", "density", "luminosity")}
    keywords: dict[str, list[str]] = {}
    for key, _, value in (text.partition("=") for text in arguments.keyword):
        keywords.setdefault(key, []).append(value)
    # The table comes last and these two wait for it, so that a mistake leaves none of the three.
    with ExitStack() as pending:
        if path := outputs.get("histograms"):
            result.write_histograms(pending.enter_context(atomic(path)), bins, **units)
        if path := outputs.get("hepdata"):
            scratch = pending.enter_context(atomic(path))
            result.write_hepdata(
                scratch, bins, abstract=arguments.abstract, keywords=keywords, **units
            )
        if path := outputs.get("table"):
            result.write_table(
                path, arguments.observables, constituents=not arguments.no_constituents
            )
    logging.getLogger("jaxunfold").info("Done: %s", ", ".join(map(str, outputs.values())))


if __name__ == "__main__":
    command.run(main)
