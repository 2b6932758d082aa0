"""Checkpoints: the one module that touches orbax."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as orbax

from jaxunfold.training import hosts, mesh


@contextmanager
def _checkpointer(directory: Path) -> Iterator[orbax.training.Checkpointer]:
    context = orbax.Context()
    if hosts.count() < jax.process_count():
        context.multiprocessing.active_processes = {jax.process_index()}
    with orbax.training.Checkpointer(
        directory.resolve(),
        context=context,
        preservation_policy=orbax.training.preservation_policies.LatestN(1),  # type: ignore[arg-type]
        cleanup_tmp_directories=True,
    ) as checkpointer:
        yield checkpointer


def _by_path(tree: Any) -> dict[str, Any]:
    """Leaves by their path, which keeps the stored form free of our classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def save(directory: Path, step: int, tree: Any) -> None:
    """Store `tree`. The checkpoint before it goes only once this one is complete.

    Every host must call this, with the same values.
    """
    with _checkpointer(directory) as checkpointer:
        checkpointer.save(step, mesh.replicated(_by_path(tree)), overwrite=True)


def restore(directory: Path, like: Any) -> Any | None:
    """The latest complete checkpoint in the structure and shapes of `like`, if there is one.

    It comes back on this host's first device, however many devices saved it.
    """
    if not directory.is_dir():
        return None
    sharding = mesh.replicated(np.int32(0)).sharding
    target = {
        name: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
        for name, leaf in _by_path(like).items()
    }
    with _checkpointer(directory) as checkpointer:
        if checkpointer.latest is None:
            return None
        stored = checkpointer.load(checkpointer.latest.step, target)
    leaves = [stored[name].addressable_data(0) for name in target]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)
