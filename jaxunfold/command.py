"""What every command shares: progress on stderr, and mistakes reported in one line."""

import logging
import sys
from collections.abc import Callable

from jaxunfold.errors import DivergenceError, InputError


def run(main: Callable[[], None]) -> None:
    log = logging.getLogger("jaxunfold")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        main()
    except (InputError, DivergenceError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
