"""A classifier whose logit is the log ratio of two weighted samples (eqs. 18 to 21).

Each row has a weight in either class, so one forward pass serves both classes of step II.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, Float, PRNGKeyArray

from jaxunfold.config.reweighting import Network, Training
from jaxunfold.config.schema import Schedule
from jaxunfold.nn.mlp import MLP
from jaxunfold.reweighting.batches import Table, draw
from jaxunfold.training.steps import Params, advance, initial_state

BLOCK = 2048  # Rows evaluated at once, few enough to stay in a CPU's cache.
LOGIT_LIMIT = 10.0
_RATIO, _SIGN = 0, 1  # The outputs.
_SIGNED_NEWTON_STEPS = 4
_FEWEST_STEPS = 32
_TRUSTED_SHARE = 0.25  # Net over absolute weight, locally against the whole sample.
_BIAS_SPREAD = 0.3  # Without one, every unit of a low-dimensional input would bend at zero.

Rows = Float[Array, " rows"]


class Fit(NamedTuple):
    params: Params
    logits: Rows
    trust: Rows | float  # Below 1 where the logit was held towards 0.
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

    With `signed`, the denominator has negative weights, and a second output learns where they are.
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

    def _outputs(self, params: Params, hidden: Array) -> list[Rows]:
        return [hidden @ row[:-1] + row[-1] for row in params["output"]]

    def evaluate(self, params: Params, inputs: Float[Array, "rows inputs"]) -> list[Rows]:
        """The log ratio of each row and, if `signed`, the second output."""
        found = jax.lax.map(
            lambda x: self._outputs(params, self._hidden(params, x)), _blocks(inputs)
        )
        return [jnp.clip(values.reshape(-1), -LOGIT_LIMIT, LOGIT_LIMIT) for values in found]

    def _trust(self, outputs: list[Rows], net_share: Array) -> Rows | float:
        """1 where the denominator's net weight is clearly positive, and 0 where it is not."""
        if not self.signed:
            return 1.0
        local_share = jax.lax.stop_gradient(jnp.tanh(outputs[_SIGN] / 2))
        return jnp.clip(local_share / (_TRUSTED_SHARE * net_share), 0, 1)

    def _classes(self, output: int, outputs: list[Rows], weights: Array, net_share: Array) -> Array:
        """The weights of the two classes that an output separates."""
        if not self.signed:
            return weights
        if output == _SIGN:
            return nn.relu(jnp.stack([weights[1], -weights[1]]))
        # Where the denominator cancels or is negative the loss has no minimum. Aim at 1 there.
        trust = self._trust(outputs, net_share)
        return trust * weights + (1 - trust) * jnp.abs(weights[1])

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
        net_share = weights[1].sum() / jnp.abs(weights[1]).sum()

        def loss(flat: Array, table: Table, key: PRNGKeyArray) -> Any:
            params = unflatten(flat)
            rows, share = draw(table, plan.batch_size, key)
            outputs = self._outputs(params, self._hidden(params, table.inputs[rows]))
            batch = weights[:, rows] * share
            return sum(
                _cross_entropy(logits, *self._classes(output, outputs, batch, net_share))
                for output, logits in enumerate(outputs)
            )

        if training.reset_output:
            params = {**params, "output": params["output"].at[_RATIO].set(0)}
        # As one vector the optimizer's update is one kernel, to compile and to launch.
        flat, unflatten = ravel_pytree(params)
        state, value = advance(loss, plan, initial_state(flat, plan), table, key, plan.steps)
        params = unflatten(state.params)
        newton = partial(self._newton_step, table, weights, net_share)
        if self.signed:
            # The sign must be right before the ratio is, and cancelling weights shorten each step.
            for output in (_SIGN,) if training.ridge is None else (_SIGN, _RATIO):
                params = jax.lax.fori_loop(0, _SIGNED_NEWTON_STEPS, partial(newton, output), params)
        elif training.ridge is not None:
            params = newton(_RATIO, 0, params)
        outputs = self.evaluate(params, table.inputs)
        return Fit(params, outputs[_RATIO], self._trust(outputs, net_share), value)

    def _newton_step(
        self, table: Table, weights: Array, net_share: Array, output: int, _: int, params: Params
    ) -> Params:
        """Correct an output's layer on all rows at once, which removes the noise of the batches."""

        def add(sums: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[tuple, None]:
            hidden = self._hidden(params, block[0])
            outputs = self._outputs(params, hidden)
            above, below = self._classes(output, outputs, block[1].T, net_share)
            score = nn.sigmoid(outputs[output])
            up, down = above * (1 - score), below * score
            # This equals the curvature at the optimum; away from it, it keeps the step below 2.
            curvature = (jnp.abs(up) + jnp.abs(down)) / 2
            basis = jnp.pad(hidden, ((0, 0), (0, 1)), constant_values=1)
            return (sums[0] + (up - down) @ basis, sums[1] + (basis.T * curvature) @ basis), None

        size = params["output"].shape[1]
        zeros = (jnp.zeros(size), jnp.zeros((size, size)))
        with jax.default_matmul_precision("float32"):
            blocks = (_blocks(table.inputs), _blocks(weights.T))
            slope, hessian = jax.lax.scan(add, zeros, blocks)[0]
        # The second term keeps the system solvable in float32.
        ridge = table.ridge * (1 if output == _RATIO else 0.1) + 1e-5 * jnp.trace(hessian)
        step = cho_solve(cho_factor(hessian + ridge * jnp.eye(size)), slope)
        return {**params, "output": params["output"].at[output].add(step)}


def _blocks(values: Array) -> Array:
    return values.reshape(-1, BLOCK, *values.shape[1:])


def _cross_entropy(logits: Rows, above: Rows, below: Rows) -> Float[Array, ""]:
    def term(weights: Rows, surprise: Rows) -> Rows:
        # A negative weight gains from a wrong answer, and must not gain without end.
        return weights * jnp.where((weights < 0) & (surprise > LOGIT_LIMIT), LOGIT_LIMIT, surprise)

    softplus = nn.softplus(logits)
    return jnp.sum(term(above, softplus - logits) + term(below, softplus))
