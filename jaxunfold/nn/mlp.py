"""A plain multilayer perceptron."""

from collections.abc import Callable

import flax.linen as nn
from jaxtyping import Array, Float


class MLP(nn.Module):
    """Its output starts at zero."""

    hidden: tuple[int, ...]
    outputs: int = 1
    activation: Callable[[Array], Array] = nn.silu

    @nn.compact
    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        for width in self.hidden:
            x = self.activation(nn.Dense(width)(x))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)(x)
