"""Simulate paired jets with Pythia, Delphes and FastJet."""

import argparse
from pathlib import Path

from jaxunfold import command
from jaxunfold.simulation.processes import PROCESSES


def _settings_in(path: Path) -> list[str]:
    """As Pythia reads a card: a line that starts with no letter or digit is a comment."""
    lines = path.expanduser().read_text("utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()[:1].isalnum()]


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m jaxunfold.simulate",
        description=__doc__,
        epilog="Run again to resume. docs/simulation.md gives the processes and selections.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("process", choices=PROCESSES)
    add("--events", type=int, metavar="N", help="events to write, after the selection")
    add("--output", required=True, metavar="FILE", help="the event file to write")
    add("--seed", type=int, default=0, metavar="N")
    add("--pythia", action="append", default=[], metavar="'KEY = VALUE'", help="may be repeated")
    add("--pythia-card", type=Path, metavar="FILE", help="Pythia settings, one a line")
    add(
        "--input",
        dest="inputs",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="LHE or HepMC events, in place of Pythia's process; without --events, all of them",
    )
    add("--cut-truth", action="store_true", help="make fakes of truth jets outside the cuts")
    add("--matched-only", action="store_true", help="only events in the cuts at both levels")
    add("--jet-cuts-only", action="store_true", help="top: no lepton or b-tag cuts")
    add("--whole-background", action="store_true", help="heavy_ion: not only around hard jets")
    add("--delphes", metavar="DIR", help="where it is installed; default: DELPHES_DIR, then PATH")
    add("--card", metavar="FILE", help="a Delphes card; default: its CMS card")
    add("--cores", type=int, metavar="N", help="default: all")
    arguments = vars(parser.parse_args())
    if card := arguments.pop("pythia_card"):
        arguments["pythia"] = [*_settings_in(card), *arguments["pythia"]]

    from jaxunfold.simulation.sample import simulate

    simulate(**arguments)


if __name__ == "__main__":
    command.run(main)
