"""An optimizer on a few large arrays in place of hundreds of small ones.

Its cost is then the arithmetic, not the number of kernels that are compiled and launched.
"""

from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

Stacks = dict[str, Array]


def _groups(leaves: list[Array]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for number, leaf in enumerate(leaves):
        groups["x".join(map(str, leaf.shape)) if leaf.ndim == 2 else "rest"].append(number)
    return groups


def _stacks(tree: Any) -> Stacks:
    leaves = jax.tree.leaves(tree)
    return {
        name: jnp.concatenate(
            [leaves[n].ravel() if name == "rest" else leaves[n][None] for n in ns]
        )
        for name, ns in _groups(leaves).items()
    }


def _like(tree: Any, stacks: Stacks) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    for name, numbers in _groups(leaves).items():
        pieces = jax.lax.split(stacks[name].ravel(), [leaves[n].size for n in numbers])
        for number, piece in zip(numbers, pieces, strict=True):
            leaves[number] = piece.reshape(leaves[number].shape)
    return jax.tree.unflatten(structure, leaves)


def stacked(rule: optax.GradientTransformation) -> optax.GradientTransformation:
    """`rule` sees the matrices of each shape as one array of three axes, and all else as one
    vector."""

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates, state = rule.update(_stacks(gradient), state, _stacks(params))
        return _like(gradient, updates), state  # type: ignore[arg-type]

    return optax.GradientTransformation(lambda params: rule.init(_stacks(params)), update)
