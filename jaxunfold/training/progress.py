"""Progress bars with an ETA."""

import sys

from tqdm.auto import tqdm


def progress_bar(name: str, unit: str, total: int | None, initial: int = 0) -> tqdm:
    # A batch system's log file should not grow by ten lines a second.
    interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
    return tqdm(
        desc=name, unit=unit, total=total, initial=initial, mininterval=interval, maxinterval=60
    )
