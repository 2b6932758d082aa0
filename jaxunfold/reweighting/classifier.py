"""A classifier whose logit is the log ratio of two weighted samples (eqs. 18 to 21).

Each row has a weight in either class, so one forward pass serves both classes of step II.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxunfold.config.reweighting import Network, Training
from jaxunfold.config.schema import Schedule
from jaxunfold.nn.mlp import MLP
from jaxunfold.training.steps import Params, advance, initial_state

BLOCK = 2048  # Rows evaluated at once, few enough to stay in a CPU's cache.
LOGIT_LIMIT = 10.0
_FEWEST_STEPS = 32
_BIAS_SPREAD = 0.3  # Without one, every unit of a low-dimensional input would bend at zero.

Rows = Float[Array, " rows"]


class Table(NamedTuple):
    """Inputs, padded to whole blocks. A batch takes half its rows from either side of `split`."""

    inputs: Float[Array, "rows inputs"]
    split: Int[Array, ""]
    size: Int[Array, ""]
    ridge: Float[Array, ""]


class Fit(NamedTuple):
    params: Params
    logits: Rows
    loss: Float[Array, ""]


def padded(values: np.ndarray, fill: float = 0) -> np.ndarray:
    spare = np.full((-len(values) % BLOCK, *values.shape[1:]), fill, values.dtype)
    return np.concatenate([values, spare])


def schedule(training: Training, examples: int, scarcer: float) -> Schedule:
    """For `examples` in both classes, of which the scarcer has this effective size."""
    steps = training.steps
    if training.epochs is not None:
        steps = int(np.ceil(training.epochs * np.ceil(examples / training.batch_size)))
    if training.max_passes is not None:
        allowed = max(training.max_passes * scarcer / (training.batch_size / 2), _FEWEST_STEPS)
        # In steps of √2, so that samples of a similar size share a compiled program.
        steps = min(steps, round(2 ** (round(2 * np.log2(allowed)) / 2)))
    return Schedule(
        steps=steps,
        batch_size=training.batch_size,
        learning_rate=training.learning_rate,
        decay=training.decay,
        warmup=0 if training.decay == "constant" else 0.05,
        clip_norm=None,
        averaging=0,
    )


@dataclass(frozen=True)
class Classifier:
    """A body of hidden layers and a linear output.

    With `signed`, the denominator has negative weights, and a second output learns its local sign.
    """

    network: Network
    signed: bool = False

    def initial(self, inputs: int, rng: np.random.Generator) -> Params:
        """Drawn by NumPy, since compiling Flax's initialisers takes longer than an iteration."""
        sizes = (inputs, *self.network.hidden)
        body = {
            f"Dense_{layer}": {
                "kernel": rng.standard_normal(shape, np.float32) / shape[0] ** 0.5,
                "bias": rng.standard_normal(shape[1], np.float32) * _BIAS_SPREAD,
            }
            for layer, shape in enumerate(pairwise(sizes))
        }
        return {"body": body, "output": np.zeros((1 + self.signed, sizes[-1] + 1), np.float32)}

    def _hidden(self, params: Params, inputs: Array) -> Float[Array, "rows width"]:
        *widths, last = self.network.hidden
        activation = getattr(nn, self.network.activation)
        body = MLP(tuple(widths), last, activation)
        return activation(body.apply({"params": params["body"]}, inputs))

    def _outputs(self, params: Params, hidden: Array) -> Float[Array, "outputs rows"]:
        return jnp.stack([hidden @ row[:-1] + row[-1] for row in params["output"]])

    def logits(self, params: Params, inputs: Float[Array, "rows inputs"]) -> Rows:
        def block(rows: Array) -> Array:
            return self._outputs(params, self._hidden(params, rows))[0]

        found = jax.lax.map(block, _blocks(inputs)).reshape(-1)
        return jnp.clip(found, -LOGIT_LIMIT, LOGIT_LIMIT)

    def _oriented(self, outputs: Array, weights: Array) -> Float[Array, "2 rows"]:
        """Both classes times the denominator's local sign.

        A common factor leaves the ratio as it is, but where the denominator's net weight is
        negative it turns the loss's maximum into the minimum that training can find.
        """
        return weights * jax.lax.stop_gradient(jnp.tanh(outputs[1])) if self.signed else weights

    def fit(
        self,
        training: Training,
        plan: Schedule,
        params: Params,
        table: Table,
        weights: Float[Array, "2 rows"],
        key: PRNGKeyArray,
    ) -> Fit:
        """Train on from `params`. `weights` are the numerator's and the denominator's."""

        def loss(params: Params, table: Table, key: PRNGKeyArray) -> Array:
            rows, share = _draw(table, plan.batch_size, key)
            outputs = self._outputs(params, self._hidden(params, table.inputs[rows]))
            batch = weights[:, rows] * share
            total = _cross_entropy(outputs[0], self._oriented(outputs, batch))
            if self.signed:
                signs = jnp.maximum(jnp.stack([batch[1], -batch[1]]), 0)
                total += _cross_entropy(outputs[1], signs)
            return total

        if training.reset_output:
            params = {**params, "output": params["output"].at[0].set(0)}
        state, value = advance(loss, plan, initial_state(params, plan), table, key, plan.steps)
        params = state.params
        if training.ridge is not None:
            params = self._newton_step(params, table, weights)
        return Fit(params, self.logits(params, table.inputs), value)

    def _newton_step(self, params: Params, table: Table, weights: Array) -> Params:
        """Correct the output layer on all rows at once, which removes the noise of the batches."""

        def add(sums: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[tuple, None]:
            hidden = self._hidden(params, block[0])
            outputs = self._outputs(params, hidden)
            above, below = self._oriented(outputs, block[1].T)
            score = nn.sigmoid(outputs[0])
            up, down = above * (1 - score), below * score
            # This equals the curvature at the optimum; away from it, it keeps the step below 2.
            curvature = (jnp.abs(up) + jnp.abs(down)) / 2
            basis = jnp.pad(hidden, ((0, 0), (0, 1)), constant_values=1)
            return (sums[0] + (up - down) @ basis, sums[1] + (basis.T * curvature) @ basis), None

        size = params["output"].shape[1]
        zeros = (jnp.zeros(size), jnp.zeros((size, size)))
        with jax.default_matmul_precision("float32"):
            (slope, hessian), _ = jax.lax.scan(
                add, zeros, (_blocks(table.inputs), _blocks(weights.T))
            )
        # The second term keeps the system solvable in float32.
        ridge = table.ridge + 1e-6 * jnp.trace(hessian)
        step = jnp.linalg.solve(hessian + ridge * jnp.eye(size), slope)
        return {**params, "output": params["output"].at[0].add(step)}


def _blocks(values: Array) -> Array:
    return values.reshape(-1, BLOCK, *values.shape[1:])


def _draw(table: Table, batch_size: int, key: PRNGKeyArray) -> tuple[Array, Array]:
    """Rows of a batch, and how many rows of the table each stands for."""
    half = batch_size // 2
    first = np.arange(batch_size) < half
    count = jnp.where(first, table.split, table.size - table.split)
    offset = jax.random.bits(key, (batch_size,)) % jnp.maximum(count, 1).astype(jnp.uint32)
    rows = jnp.where(first, 0, table.split) + offset.astype(jnp.int32)
    return rows, count / np.where(first, half, batch_size - half).astype(np.float32)


def _cross_entropy(logits: Rows, weights: Float[Array, "2 rows"]) -> Float[Array, ""]:
    wrong = jnp.stack([-logits, logits])
    # A negative weight gains from a wrong answer, and must not gain without end.
    wrong = jnp.where(weights < 0, jnp.minimum(wrong, LOGIT_LIMIT), wrong)
    return jnp.sum(weights * nn.softplus(wrong))
