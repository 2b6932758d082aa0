"""Scan config keys, and rank the trials on validation data."""

import argparse

from jaxunfold import command


def option(text: str) -> tuple[str, str | bool]:
    name, equals, value = text.partition("=")
    return name, value if equals else True


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Change any setting with --config.KEY=VALUE. Run again to resume.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config", required=True, help="a config file or preset: configs/top.py, zjets:medium")
    add("--sweep", required=True, metavar="FILE", help="such as launch/sweeps/learning_rate.py")
    add("--workdir", required=True, metavar="DIR")
    add(
        "--slurm",
        nargs="*",
        type=option,
        metavar="OPTION=VALUE",
        help="run on Slurm with these sbatch options: partition=gpu gpus=1 time=4:00:00",
    )
    add("--jobs", type=int, metavar="N", help="at a time; default: 1, or 64 on Slurm")
    arguments, flags = parser.parse_known_args()

    from jaxunfold.config.loading import apply_flags, get_config
    from jaxunfold.sweep import scan, space, trials

    config = apply_flags(get_config(arguments.config), flags)
    sweep = space.load(arguments.sweep, trials.checked(config.to_dict()))
    slurm = None if arguments.slurm is None else dict(arguments.slurm)
    scan.scan(config, sweep, arguments.workdir, slurm, arguments.jobs)


if __name__ == "__main__":
    command.run(main)
