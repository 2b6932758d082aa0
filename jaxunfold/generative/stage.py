"""What the three stages share: how each is trained and how it is sampled."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import joblib
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from jaxunfold.batches import Batch, Examples, Pool, Tokens, sweep
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data.packing import Shape, covering, plan_shapes
from jaxunfold.errors import DivergenceError
from jaxunfold.generative.scaling import Scalers
from jaxunfold.nn.embeddings import fourier
from jaxunfold.training import loop, mesh
from jaxunfold.training.devices import compute_dtype, on_accelerator
from jaxunfold.training.feed import Feed
from jaxunfold.training.logs import Record
from jaxunfold.training.steps import Params

# The input row and the sample number: together with the seed they fix a jet's random draws.
Identity = UInt32[np.ndarray, "jets 2"]

_BATCHES_IN_FLIGHT = 4
_MOST_THREADS = 8
_ACTIVATIONS_A_SHAPE = 50_000
_MOST_CPU_TOKENS = 8192  # In one piece of a batch: more only fill memory and miss the cache.


class Stage(ABC):
    """A conditional density over packed tokens. Its parameters are passed in, never held."""

    name: ClassVar[str]
    tolerates_bfloat16: ClassVar[bool] = True
    cached_tokens: ClassVar[int] = 2048  # As many as a CPU samples within its cache.

    def __init__(
        self, config: GenerativeConfig, scalers: Scalers, shapes: tuple[Shape, ...] = ()
    ) -> None:
        self.config, self.scalers, self.shapes = config, scalers, shapes
        self.settings = getattr(config, self.name)
        self.schedule = self.settings.schedule
        self.dtype = compute_dtype(config.precision, self.tolerates_bfloat16)

    @abstractmethod
    def init(self, key: PRNGKeyArray, batch: Batch) -> Params: ...

    @abstractmethod
    def token_loss(
        self, params: Params, batch: Batch, key: PRNGKeyArray
    ) -> Float[Array, " tokens"]:
        """The loss of each token of the first side."""

    @abstractmethod
    def scored_tokens(self, examples: Examples) -> np.ndarray:
        """How many of each jet's tokens have a loss."""

    @abstractmethod
    def draw(self, params: Params, batch: Batch, keys: PRNGKeyArray) -> Float[Array, "tokens n"]:
        """A sample, given a key for each token of the first side."""

    def count_channels(self, tokens: Tokens) -> list[Array]:
        """The encoded multiplicities, from their standardised logarithms."""
        counts = tokens.per_jet["counts"]
        return [counts, fourier(counts, self.config.fourier_scale).reshape(len(counts), -1)]

    def loss(self, params: Params, pool: Pool, key: PRNGKeyArray) -> Float[Array, ""]:
        """An unbiased estimate of the weighted mean loss of the pool's tokens."""
        batch_key, noise_key = jax.random.split(key)
        batch, factor = pool.draw(batch_key)
        return jnp.sum(
            factor * batch[0].per_jet["weight"] * self.token_loss(params, batch, noise_key)
        )

    def plan(self, *samples: Examples) -> None:
        """Choose the row shapes. More of them waste less, but each adds kernels to compile and
        to launch, which pays only for a large step, and least on an accelerator."""
        lengths = np.concatenate([examples.lengths for examples in samples])
        tokens = self.schedule.batch_size * lengths[:, 0].mean()
        if not on_accelerator():
            pieces = max(self.schedule.pieces, math.ceil(tokens / _MOST_CPU_TOKENS))
            self.schedule = self.schedule.model_copy(update={"pieces": pieces})
        count = 2 + int(
            tokens / self.schedule.pieces * self.settings.network.width / _ACTIVATIONS_A_SHAPE
        )
        self.shapes = plan_shapes(lengths, min(count, 3 if on_accelerator() else 7))

    def total_weight(self, examples: Examples, weights: np.ndarray) -> float:
        return float(abs(weights) @ self.scored_tokens(examples))

    def weighted(self, examples: Examples, weights: np.ndarray) -> Examples:
        return examples._replace(per_jet=examples.per_jet | {"weight": weights.astype(np.float32)})

    def pool(self, examples: Examples, weights: np.ndarray) -> Pool:
        weighted = self.weighted(examples, weights / self.total_weight(examples, weights))
        return Pool.of(weighted, self.shapes, self.schedule.batch_size / self.schedule.pieces)

    def initial_params(self, pool: Pool, key: PRNGKeyArray) -> Params:
        return jax.jit(lambda pool, key: self.init(key, pool.draw(key)[0]))(pool, key)

    def train(
        self, training: Pool | Feed, validation: Pool, key: PRNGKeyArray, workdir: Path | None
    ) -> tuple[Params, list[Record]]:
        init_key, loop_key = jax.random.split(key)
        params = self.initial_params(validation, init_key)
        return loop.train(
            self.name, self.loss, params, training, validation, self.schedule, loop_key, workdir
        )

    @property
    def sweep_tokens(self) -> int:
        """What one device samples at a time. Among many it is less, or most would be padding."""
        if not on_accelerator():
            return self.cached_tokens
        return min(max(262_144 // mesh.size(), 4096), 65_536)

    @cached_property
    def _draw_batch(self) -> Any:
        def token_key(key: PRNGKeyArray, identity: Array, rank: Array) -> PRNGKeyArray:
            for number in (*identity, rank):
                key = jax.random.fold_in(key, number)
            return key

        def draw(common: tuple[Params, PRNGKeyArray], batch: Batch) -> Array:
            (params, key), first = common, batch[0]
            keys = jax.vmap(token_key, (None, 0, 0))(key, first.per_jet["identity"], first.rank)
            return self.draw(params, batch, keys)

        # Mapped when traced, since the first host may go on alone.
        return jax.jit(lambda common, batch: mesh.mapped(draw)(common, batch))

    @staticmethod
    def in_turn(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """The results on the host, in order. A few are under way while the next item is made."""
        # XLA divides small operations badly among cores; a batch on each keeps them all busy.
        threaded = mesh.size() == 1 and not on_accelerator()
        cores = min(joblib.cpu_count(), _MOST_THREADS) if threaded else 1
        running: deque[Callable[[], Any]] = deque()
        with ThreadPoolExecutor(cores) as threads:
            for item in items:
                if threaded:
                    running.append(threads.submit(lambda x: mesh.fetched(function(x)), item).result)
                else:
                    running.append(partial(mesh.fetched, function(item)))
                if len(running) > max(_BATCHES_IN_FLIGHT, 2 * cores):
                    yield running.popleft()()
            yield from (result() for result in running)

    def generate(
        self, params: Params, examples: Examples, identity: Identity, key: PRNGKeyArray
    ) -> Float[np.ndarray, "tokens n"]:
        """A sample for every token of the first side, in the examples' order."""
        examples = examples._replace(per_jet=examples.per_jet | {"identity": identity})
        shapes = covering(self.shapes, examples.lengths)
        common, places = (mesh.replicated(params), key), []

        def batches() -> Iterator[Batch]:
            for batch in sweep(examples, shapes, self.sweep_tokens, mesh.size()):
                jet, starts = np.ravel(batch[0].segments[0]), examples.sides[0].starts
                places.append(np.where(jet < 0, -1, starts[jet] + batch[0].rank))
                yield mesh.divided(batch)

        drawn = np.concatenate([*self.in_turn(partial(self._draw_batch, common), batches())])
        place = np.concatenate(places)
        ordered = np.empty((len(examples.sides[0].values), drawn.shape[1]))
        ordered[place[place >= 0]] = drawn[place >= 0]
        if not np.isfinite(ordered).all():
            raise DivergenceError(
                f"the {self.name} stage drew values that are not finite. Check that the "
                "simulation covers these jets, or train again with a lower learning rate."
            )
        return ordered
