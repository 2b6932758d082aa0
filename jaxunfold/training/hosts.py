"""Several hosts. All run the same program on a shared workdir, and the first writes the outputs."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental import multihost_utils

_alone = False


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Connect to the other hosts. Without a `coordinator`, JAX asks Slurm, MPI or the TPU VM."""
    # JAX would take SIGTERM for itself, and `termination` would never see it.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method=None if coordinator is None else "deactivate",
        coordinator_bind_address=coordinator,
    )


def count() -> int:
    return 1 if _alone else jax.process_count()


def is_first() -> bool:
    return jax.process_index() == 0


@contextmanager
def alone() -> Iterator[None]:
    """For work that only the first host does, such as the report: it keeps to its own devices."""
    global _alone
    before, _alone = _alone, True
    try:
        yield
    finally:
        _alone = before


def anywhere(flag: bool) -> bool:
    """Whether `flag` is set on any host. Every host must ask, and waits for the others."""
    return bool(multihost_utils.process_allgather(np.bool_(flag)).any()) if count() > 1 else flag


def wait() -> None:
    anywhere(False)
