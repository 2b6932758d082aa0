"""Convert ROOT, HDF5, parquet, npz or text files of any size to one event file."""

import argparse
import logging

from jaxunfold import command


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m jaxunfold.convert", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add(
        "inputs",
        metavar="INPUT",
        nargs="*",
        help="files, globs, a name such as energyflow:Pythia26, or a TOML file of these settings",
    )
    for level, kind in (("part", "particle"), ("reco", "detector")):
        add(
            f"--{level}", metavar="FILE", nargs="+", action="extend", help=f"the {kind} level alone"
        )
    add("--output", metavar="FILE", required=True, help="the event file to write")
    add("--observables", action="store_true", help="add the 18 standard jet observables")
    add("--radius", metavar="R", help="the jet radius; default: the format's, or 0.4")
    add("--unit", help="of momenta and masses: GeV (default), MeV, keV or TeV")
    add(
        "--column",
        metavar="KEY=NAME",
        action="append",
        default=[],
        help="an entry of the column map, such as reco/features/m=jet_mass; repeat for more",
    )
    add("--components", metavar="NAMES", help="of an npy array's last axis, such as pt,eta,phi")
    add("--tree", metavar="NAME", help="of a ROOT file; PART,RECO for a tree a level")
    add("--jets", metavar="NAME", help="FatJet in NanoAOD; PART,RECO branches in Delphes")
    add(
        "--no-constituents",
        dest="constituents",
        action="store_false",
        default=None,
        help="take the stored jets of Delphes or PFNano instead",
    )
    add("--pair", metavar="RULE", help="row, id, index or delta_r; default: what the input suits")
    add("--max-delta-r", metavar="DR", help="for pairing by ΔR; default: half the radius")
    add("--leading", metavar="N", help="keep the first N jets of each event; default: all")
    add("--missing", metavar="VALUE", help="fills the row of a missing jet; default: -7 or NaN")
    return parser


def main() -> None:
    parser = _parser()
    settings = vars(parser.parse_intermixed_args())
    inputs, output, columns = settings.pop("inputs"), settings.pop("output"), {}
    if not (inputs or settings["part"] or settings["reco"]):
        parser.error("name an INPUT, or --part FILE --reco FILE")
    for entry in settings.pop("column"):
        key, equals, names = entry.partition("=")
        if not equals:
            parser.error(f"--column {entry}: write KEY=NAME, such as reco/features/m=jet_mass")
        columns[key.strip()] = [name.strip() for name in names.split(",") if name.strip()]

    from jaxunfold.data.conversion import convert

    record = convert(inputs or None, output, columns=columns, **settings)
    log, census = logging.getLogger("jaxunfold"), record["events"]
    log.info("Wrote %d rows to %s, with R = %g", sum(census.values()), output, record["radius"])
    if {"part/passed", "reco/passed"} <= set(record["columns"]):
        log.info(", ".join(f"{count} {kind}" for kind, count in census.items()))
    log.info("Columns: %s", " ".join(record["columns"]))


if __name__ == "__main__":
    command.run(main)
