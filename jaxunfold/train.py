"""Train, unfold and report: the whole job of a config."""

import argparse
import importlib
import logging
from pathlib import Path

from jaxunfold import command
from jaxunfold.errors import InputError

# Each method's module has `SCHEMA` and `run(config, workdir, report)`.
_JOBS = {
    "generative": "jaxunfold.generative.job",
    "omnifold": "jaxunfold.reweighting.job",
    "ibu": "jaxunfold.reweighting.job",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m jaxunfold.train",
        description=__doc__,
        epilog="Change any setting with --config.KEY=VALUE. Run again to resume.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config",
        required=True,
        help="a config file or preset, with an optional size: configs/top.py, zjets:medium",
    )
    parser.add_argument("--workdir", type=Path, help="default: workdirs/NAME-SIZE[-NETWORK]")
    command.add_host_flags(parser)
    arguments, flags = parser.parse_known_args()
    command.join_hosts(arguments)

    from jaxunfold.config.loading import apply_flags, get_config, validate
    from jaxunfold.validation.report import validated_report

    settings = apply_flags(get_config(arguments.config), flags)
    if (method := settings.get("method")) not in _JOBS:
        raise InputError(f"config.method = {method!r}: choose one of {', '.join(_JOBS)}.")
    job = importlib.import_module(_JOBS[method])
    config = validate(settings, job.SCHEMA)
    words = [config.name, config.size]
    if (network := getattr(config, "network", None)) in ("lgatr", "lgatr_slim"):
        words.append(network)
    workdir = arguments.workdir or Path("workdirs", "-".join(words))

    log = logging.getLogger("jaxunfold")
    if config.size == "quick":
        log.info(
            "This is the quick size, made to finish within 10 minutes on two CPU cores. "
            "For the paper's networks and schedule use --config %s:paper.",
            arguments.config.rsplit(":", 1)[0],
        )
    job.run(config, workdir, validated_report)
    log.info("Done: unfolded.h5, metrics.json and report.pdf are in %s", workdir)


if __name__ == "__main__":
    command.run(main)
