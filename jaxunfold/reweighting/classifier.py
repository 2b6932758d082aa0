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
from jaxtyping import Array, Float, PRNGKeyArray

from jaxunfold.config.reweighting import Network, Training
from jaxunfold.config.schema import Schedule
from jaxunfold.nn.mlp import MLP
from jaxunfold.reweighting.batches import Table, draw
from jaxunfold.reweighting.constituents import JetEncoder, PackedJets
from jaxunfold.training.steps import Params, advance, initial_state

BLOCK = 2048  # Rows evaluated at once, few enough to stay in a CPU's cache.
LOGIT_LIMIT = 10.0
DENOMINATOR = 1  # Among the classes, after the numerator.
_RATIO = 0  # The first output.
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


def signed_classes(numerator: np.ndarray, denominator: np.ndarray) -> tuple[int, ...]:
    return tuple(side for side, each in enumerate((numerator, denominator)) if (each < 0).any())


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

    `signed` names the classes with negative weights. For each, one more output learns the local
    odds of positive to negative weight.
    """

    network: Network
    signed: tuple[int, ...] = ()
    encoder: JetEncoder | None = None

    @classmethod
    def of(
        cls, network: Network, radius: float | None, signed: tuple[int, ...] = ()
    ) -> "Classifier":
        """With the `radius` of the jets, it reads their constituents too."""
        if radius is None:
            return cls(network, signed)
        return cls(network, signed, JetEncoder(network.kind, network.encoder, radius))

    def initial(self, inputs: int, rng: np.random.Generator) -> Params:
        """Drawn by NumPy, since compiling Flax's initialisers takes longer than an iteration."""
        inputs += self.encoder.sizes.width if self.encoder else 0
        sizes = (inputs, *self.network.hidden)
        body = {
            f"Dense_{layer}": {
                "kernel": rng.standard_normal(shape, np.float32) / shape[0] ** 0.5,
                "bias": rng.standard_normal(shape[1], np.float32) * _BIAS_SPREAD,
            }
            for layer, shape in enumerate(pairwise(sizes))
        }
        output = np.zeros((1 + len(self.signed), sizes[-1] + 1), np.float32)
        if self.encoder is None:
            return {"body": body, "output": output}
        encoder = jax.device_get(self.encoder.initial(rng.integers(2**31)))
        return {"encoder": encoder, "body": body, "output": output}

    def _batch(self, params: Params, table: Table, size: int, key: PRNGKeyArray) -> tuple:
        """Random rows, how many each stands for, and the inputs of their hidden layers."""
        if self.encoder is None:
            rows, share = draw(table.bounds, size, key)
            return rows, share, table.inputs[rows]
        rows, share, summary = self.encoder.batch(params["encoder"], table.jets, key)
        return rows, share, jnp.hstack([table.inputs[rows], summary])

    def encoded(self, params: Params, inputs: Array, jets: PackedJets | None) -> Array:
        """The inputs of the hidden layers for all rows."""
        if self.encoder is None or jets is None:
            return inputs
        return jnp.hstack([inputs, self.encoder.summaries(params["encoder"], jets, len(inputs))])

    def _hidden(self, params: Params, inputs: Array) -> Float[Array, "rows width"]:
        *widths, last = self.network.hidden
        activation = getattr(nn, self.network.activation)
        body = MLP(tuple(widths), last, activation)
        return activation(body.apply({"params": params["body"]}, inputs))

    def _outputs(self, params: Params, hidden: Array) -> list[Rows]:
        return [hidden @ row[:-1] + row[-1] for row in params["output"]]

    def evaluate(self, params: Params, inputs: Float[Array, "rows inputs"]) -> list[Rows]:
        """The log ratio of each row and the outputs for the signs."""
        found = jax.lax.map(
            lambda x: self._outputs(params, self._hidden(params, x)), _blocks(inputs)
        )
        return [jnp.clip(values.reshape(-1), -LOGIT_LIMIT, LOGIT_LIMIT) for values in found]

    def _net_share(self, side: int, outputs: list[Rows]) -> Rows:
        """A class's net weight over its absolute weight, near each row."""
        return jax.lax.stop_gradient(jnp.tanh(outputs[1 + self.signed.index(side)] / 2))

    def _trust(self, outputs: list[Rows], overall: Array) -> Rows | float:
        """1 where the denominator's net weight is clearly positive, and 0 where it is not."""
        if DENOMINATOR not in self.signed:
            return 1.0
        return jnp.clip(self._net_share(DENOMINATOR, outputs) / (_TRUSTED_SHARE * overall), 0, 1)

    def _positive(self, outputs: list[Rows], weights: Array) -> Array:
        """The same densities without signs: a loss with negative weights has no lower bound."""
        for side in self.signed:
            share = nn.relu(self._net_share(side, outputs))
            weights = weights.at[side].set(jnp.abs(weights[side]) * share)
        return weights

    def _classes(
        self, output: int, outputs: list[Rows], weights: Array, overall: Array, positive: bool
    ) -> Array:
        """The weights of the two classes that an output separates."""
        if output != _RATIO:
            signed = weights[self.signed[output - 1]]
            return nn.relu(jnp.stack([signed, -signed]))
        classes = self._positive(outputs, weights) if positive else weights
        if DENOMINATOR not in self.signed:
            return classes
        # Where the denominator cancels or is negative the loss has no minimum. Aim at 1 there.
        trust = self._trust(outputs, overall)
        return trust * classes + (1 - trust) * jnp.abs(weights[DENOMINATOR])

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
        shares = weights.sum(1) / jnp.abs(weights).sum(1)
        overall = shares[DENOMINATOR]

        def loss(flat: Array, table: Table, key: PRNGKeyArray) -> Any:
            params = unflatten(flat)
            rows, share, inputs = self._batch(params, table, plan.batch_size, key)
            outputs = self._outputs(params, self._hidden(params, inputs))
            batch = weights[:, rows] * share
            ratio, *signs = (
                _cross_entropy(
                    logits, *self._classes(output, outputs, batch, overall, positive=True)
                )
                for output, logits in enumerate(outputs)
            )
            # The signs are learned too, but the loss that is logged stays the ratio's.
            return ratio + sum(each - jax.lax.stop_gradient(each) for each in signs)

        layer = params["output"]
        if training.reset_output:
            layer = layer.at[_RATIO].set(0)
        for output, side in enumerate(self.signed, 1):
            # An untrained sign starts from the odds of the whole class.
            odds = jnp.minimum(2 * jnp.arctanh(jnp.minimum(shares[side], 1)), LOGIT_LIMIT)
            layer = layer.at[output, -1].add(jnp.where(layer[output].any(), 0, odds))
        # As one vector the optimizer's update is one kernel, to compile and to launch.
        flat, unflatten = ravel_pytree({**params, "output": layer})
        state, value = advance(loss, plan, initial_state(flat, plan), table, key, plan.steps)
        params = unflatten(state.params)
        table = table._replace(inputs=self.encoded(params, table.inputs, table.jets))

        # The sign must be right before the ratio is, and cancelling weights shorten each step.
        corrected = [len(self.signed)] * (DENOMINATOR in self.signed)
        for output in corrected + [_RATIO] * (training.ridge is not None):
            newton = partial(self._newton_step, table, weights, overall, output)
            if self.signed:
                params = jax.lax.fori_loop(0, _SIGNED_NEWTON_STEPS, newton, params)
            else:
                params = newton(0, params)
        outputs = self.evaluate(params, table.inputs)
        return Fit(params, outputs[_RATIO], self._trust(outputs, overall), value)

    def _newton_step(
        self, table: Table, weights: Array, overall: Array, output: int, _: int, params: Params
    ) -> Params:
        """Correct an output's layer on all rows at once, which removes the noise of the batches.

        It takes the weights with their signs, so an error of the learned ones is corrected too.
        """

        def add(sums: tuple[Array, Array], block: tuple[Array, Array]) -> tuple[tuple, None]:
            hidden = self._hidden(params, block[0])
            outputs = self._outputs(params, hidden)
            above, below = self._classes(output, outputs, block[1].T, overall, positive=False)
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
        step = _solved(hessian + ridge * jnp.eye(size), slope)
        return {**params, "output": params["output"].at[output].add(step)}


def _solved(positive_definite: Array, vector: Array) -> Array:
    """By Gauss-Jordan elimination: loading LAPACK for this would take a tenth of a short run."""

    def eliminate(n: Array, system: Array) -> Array:
        row = system[n] / system[n, n]
        return (system - system[:, n, None] * row).at[n].set(row)

    system = jnp.column_stack([positive_definite, vector])
    return jax.lax.fori_loop(0, len(vector), eliminate, system)[:, -1]


def _blocks(values: Array) -> Array:
    return values.reshape(-1, BLOCK, *values.shape[1:])


def _cross_entropy(logits: Rows, above: Rows, below: Rows) -> Float[Array, ""]:
    def term(weights: Rows, surprise: Rows) -> Rows:
        # A negative weight gains from a wrong answer, and must not gain without end.
        return weights * jnp.where((weights < 0) & (surprise > LOGIT_LIMIT), LOGIT_LIMIT, surprise)

    softplus = nn.softplus(logits)
    return jnp.sum(term(above, softplus - logits) + term(below, softplus))
