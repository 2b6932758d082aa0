"""What every command shares: progress on stderr, mistakes reported in one line, and hosts."""

import argparse
import logging
import os
import re
import signal
import sys
from collections.abc import Callable

from jaxunfold.errors import DivergenceError, InputError


def _terminated(number: int, _: object) -> None:
    print("terminated: run the same command again to go on", file=sys.stderr)
    sys.exit(128 + number)  # Unlike the signal's default, this removes partial outputs.


def run(main: Callable[[], None]) -> None:
    log = logging.getLogger("jaxunfold")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    signal.signal(signal.SIGTERM, _terminated)
    try:
        main()
    except (InputError, DivergenceError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts", "Start the same command on each.")
    group.add_argument(
        "--distributed", action="store_true", help="find the others through Slurm, MPI or the TPU"
    )
    group.add_argument("--coordinator", metavar="ADDRESS:PORT", help="or: host 0's address")
    group.add_argument("--hosts", type=int, metavar="N", help="with --coordinator: how many")
    group.add_argument("--host", type=int, metavar="I", help="with --coordinator: 0 to N-1")


def join_hosts(arguments: argparse.Namespace) -> None:
    """Connect as the host flags say, before anything else uses JAX. Only host 0 shows progress."""
    address, count, index = explicit = arguments.coordinator, arguments.hosts, arguments.host
    if explicit == (None, None, None):
        if not arguments.distributed:
            return
    elif None in explicit or not 0 <= index < count or not re.fullmatch(r".+:\d+", address):
        raise InputError(
            "give --coordinator ADDRESS:PORT, --hosts N and --host I together, with I from 0 to "
            "N-1; or --distributed alone."
        )
    from jaxunfold.training import hosts

    try:
        hosts.join(*explicit)
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}) Give --coordinator, --hosts and --host."
        ) from None
    if not hosts.is_first():
        logging.getLogger("jaxunfold").setLevel(logging.WARNING)
        os.environ["TQDM_DISABLE"] = "1"
