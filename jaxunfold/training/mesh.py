"""Work divided among all devices of all hosts: the one place that knows shardings.

Weights are replicated and batches divided, so the devices exchange nothing but the gradient.
With one device, every function here leaves the program as it is.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from jaxunfold.training import hosts
from jaxunfold.training.steps import Loss, Params

_AXIS = "devices"
_BATCH = "batch"  # The same axis, while the devices work on parts of one training batch.


def devices() -> list[jax.Device]:
    return jax.devices() if hosts.count() > 1 else jax.local_devices()


def size() -> int:
    return len(devices())


def describe() -> str:
    kind = devices()[0].device_kind
    where = f" on {hosts.count()} hosts" if hosts.count() > 1 else ""
    return kind if size() == 1 else f"{size()} × {kind}{where}"


def _mesh(axis: str = _AXIS) -> Mesh:
    return Mesh(np.array(devices()), (axis,))


def _placed(tree: Any, spec: PartitionSpec) -> Any:
    if size() == 1:
        return jax.device_put(tree, devices()[0])
    sharding = NamedSharding(_mesh(), spec)
    return jax.tree.map(
        lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), fetched(tree)
    )


def replicated(tree: Any) -> Any:
    """Arrays that all hosts have alike, whole on every device."""
    return _placed(tree, PartitionSpec())


def divided(tree: Any) -> Any:
    """Arrays that all hosts have alike, with their first axis, a multiple of `size`, divided."""
    return _placed(tree, PartitionSpec(_AXIS))


def fetched(tree: Any) -> Any:
    """NumPy arrays, whole on every host. Every host must ask."""

    def fetch(x: Any) -> np.ndarray:
        if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
            return multihost_utils.process_allgather(x, tiled=True)
        return np.asarray(x)

    return jax.tree.map(fetch, tree)


def mapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`function(common, items)` with `replicated` and `divided` arguments. Each device gets its
    part of the items and returns its part of every output, without a word to the others."""
    if size() == 1:
        return function
    whole, part = PartitionSpec(), PartitionSpec(_AXIS)
    return jax.shard_map(
        function, mesh=_mesh(), in_specs=(whole, part), out_specs=part, check_vma=False
    )


def per_host(data: Any) -> Any:
    """The data of a `shared` loss: each device gets all of its own host's, which may differ from
    other hosts' in their values. The copies are stacked along a new first axis."""
    if size() == 1:
        return replicated(data)
    sharding = NamedSharding(_mesh(), PartitionSpec(_AXIS))

    def copies(x: np.ndarray) -> Array:
        return jax.make_array_from_callback((size(), *x.shape), sharding, lambda _: x[None])

    return jax.tree.map(copies, fetched(data))


def shared(loss: Loss) -> Loss:
    """`loss` averaged over the devices, on `per_host` data.

    All get the same key. A loss that takes only its `position`'s part of the batch runs faster
    by their number; any other is merely repeated.
    """
    if size() == 1:
        return loss

    def averaged(function: Callable[..., Any]) -> Callable[..., Any]:
        def own(params: Params, data: Any, key: PRNGKeyArray) -> Any:
            # As one vector: an exchange for each weight matrix would mostly wait on latency.
            flat, unravel = ravel_pytree(function(params, jax.tree.map(lambda x: x[0], data), key))
            return unravel(jax.lax.pmean(flat, _BATCH))

        whole, specs = PartitionSpec(), (PartitionSpec(), PartitionSpec(_BATCH), PartitionSpec())
        return jax.shard_map(
            own, mesh=_mesh(_BATCH), in_specs=specs, out_specs=whole, check_vma=False
        )

    def backward(gradient: Params, change: Array) -> tuple[Params, None, None]:
        return jax.tree.map(lambda x: change * x, gradient), None, None

    mean = jax.custom_vjp(averaged(loss))
    mean.defvjp(averaged(jax.value_and_grad(loss)), backward)
    return mean


def position() -> tuple[Array | int, int]:
    """Inside a `shared` loss, this device's number and the number of devices; else 0 and 1."""
    if _BATCH not in jax.sharding.get_abstract_mesh().manual_axes:
        return 0, 1
    return jax.lax.axis_index(_BATCH), jax.lax.axis_size(_BATCH)
