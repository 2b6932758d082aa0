"""Repeat a study of the heavy-ion paper, and write its figures and numbers."""

import argparse
import logging
from pathlib import Path

from jaxunfold import command

# Name: (what it shows, the paper's number of iterations).
_STUDIES = {
    "distributions": ("all observables at both levels, with fakes and misses", 5),
    "response": ("response matrices with fake and miss panels", 5),
    "ibu": ("IBU against OmniFold-HI in one and three dimensions", 3),
    "dimensions": ("OmniFold-HI with 3, 7, 12 and 18 observables", 5),
    "calibration": ("OmniFold-HI with and without the JES and JER calibration", 5),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m jaxunfold.study",
        description=__doc__,
        epilog="Change any setting with --config.KEY=VALUE; iterations are the paper's unless "
        "set in this way. Run again to resume.",
        allow_abbrev=False,
    )
    descriptions = "; ".join(f"{name}: {about}" for name, (about, _) in _STUDIES.items())
    parser.add_argument("name", choices=_STUDIES, metavar="NAME", help=descriptions)
    parser.add_argument("--config", default="heavy_ion", help="a config file or preset")
    parser.add_argument("--workdir", type=Path, default=Path("workdirs", "studies"))
    arguments, flags = parser.parse_known_args()

    from jaxunfold.config.loading import apply_flags, get_config
    from jaxunfold.reweighting import studies
    from jaxunfold.reweighting.arguments import settings

    iterations = f"--config.iterations={_STUDIES[arguments.name][1]}"
    config = settings(apply_flags(get_config(arguments.config), [iterations, *flags]))
    studies.run(arguments.name, config, arguments.workdir)
    logging.getLogger("jaxunfold").info(
        "Done: %s.pdf and %s.json are in %s", arguments.name, arguments.name, arguments.workdir
    )


if __name__ == "__main__":
    command.run(main)
