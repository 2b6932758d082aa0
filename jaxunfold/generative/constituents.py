"""Stage three: the constituents, relative to the jet, as a flow over one token each."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxunfold.batches import Batch, Examples, Side, Tokens
from jaxunfold.generative import neighbours, sharpening
from jaxunfold.generative.features import Observed, kinematics, log_counts
from jaxunfold.generative.flow import FlowStage, Geometry, Points
from jaxunfold.generative.gaussian import Angles
from jaxunfold.generative.outline import Outline
from jaxunfold.generative.stage import Identity
from jaxunfold.nn.embeddings import sinusoidal
from jaxunfold.physics import coordinates
from jaxunfold.physics.balancing import has_edge, summing_to
from jaxunfold.physics.jets import Jets
from jaxunfold.training.steps import Params


def _with_jet_token(values: np.ndarray, counts: np.ndarray) -> Side:
    """Rank 0 is the jet's own token; the constituents follow by falling pT."""
    return Side.of(np.insert(values, np.cumsum(counts) - counts, 0, axis=0), counts + 1)


class ConstituentStage(FlowStage):
    name = "constituents"
    dimensions = 3

    def outline(self, part: Observed) -> Outline:
        return Outline.of(part, self.config.jet.substructure, self.scalers)

    def examples(self, reco: Observed, part: Observed) -> Examples:
        relative = coordinates.relative(part.jets, part.momenta, self.settings.core)
        if self.settings.gaussian and self.settings.core and self._angles is None:
            self.scalers.fitted["angles"] = Angles.fit(relative)
        if self.settings.sum_to_jet and "edge" not in self.scalers.fitted:
            radius = self.scalers.constants["radius"]
            self.scalers.fitted["edge"] = has_edge(part.jets, part.momenta, radius)
        target = self.scalers.standardise_target("constituent target", self._mapped(relative))
        return self._examples(reco, self.outline(part), target)

    @property
    def _angles(self) -> Angles | None:
        return Angles(*knots) if (knots := self.scalers.fitted.get("angles")) else None

    def _mapped(self, relative: np.ndarray) -> np.ndarray:
        return self._angles.forward(relative) if self._angles else relative

    def _relative(self, x: Any) -> Any:
        """From the flow's points back to `coordinates.relative`."""
        mapped = self.scalers.restore_target("constituent target", x)
        return self._angles.inverse(mapped) if self._angles else mapped

    def _examples(self, reco: Observed, outline: Outline, target: np.ndarray) -> Examples:
        scale, core = self.scalers.standardise, self.settings.core
        counts, jet, substructure = outline
        views = [
            scale("constituent condition", coordinates.relative(reco.jets, reco.momenta, core))
        ]
        if self.config.enriched_inputs:
            # In the target's own frame, a well measured constituent only has to be copied.
            relative = coordinates.relative(reco.jets, jet, core)
            views.append(scale("constituent target", self._mapped(relative)))
        sides = _with_jet_token(target, counts), _with_jet_token(np.hstack(views), reco.counts)
        per_jet = {
            "counts": scale("counts", log_counts(counts, reco.counts)),
            "lengths": np.stack([counts, reco.counts], 1).astype(np.float32),
            "jets": np.stack(
                [scale("part jet", kinematics(jet)), scale("reco jet", kinematics(reco.momenta))], 1
            ),
            "substructure": substructure.astype(np.float32),
        }
        return Examples(sides, per_jet)

    def sample(
        self,
        params: Params,
        reco: Observed,
        outline: Outline,
        identity: Identity,
        key: PRNGKeyArray,
    ) -> Jets:
        counts, jet, _ = outline
        examples = self._examples(reco, outline, np.zeros((counts.sum(), self.dimensions)))
        drawn = np.delete(
            self.generate(params, examples, identity, key), examples.sides[0].starts, 0
        )
        jets = coordinates.absolute(self._relative(drawn), counts, jet, self.settings.core)
        if not self.settings.sum_to_jet:
            return jets
        edge = self.scalers.constants["radius"] if self.scalers.fitted.get("edge") else np.inf
        return summing_to(jets, jet, edge)

    def token_loss(self, params: Params, batch: Batch, key: PRNGKeyArray) -> Array:
        """A weight that depends on the rank alone leaves the best velocity as it is."""
        emphasis = (12 / (batch[0].rank + 3)) ** self.settings.hard_emphasis
        return super().token_loss(params, batch, key) * emphasis

    @staticmethod
    def sharpened(params: Params, strengths: sharpening.Strengths) -> Params:
        return params | {"sampling": {"sharpening": strengths.astype(np.float32)}}

    def field(self, params: Params, batch: Batch) -> Callable[[Points, Array], Points]:
        """Sharpening takes more noise out of the angles than the network sees."""
        plain, angles = super().field(params, batch), np.float32([0, 1, 1])
        if "sampling" not in params:
            return plain

        def sharper(x: Points, t: Array) -> Points:
            velocity = plain(x, t)
            noise = self.geometry(batch[0]).wrap(x + (1 - t) * velocity)
            gain = sharpening.gain(params["sampling"]["sharpening"], (x - t * velocity)[:, 0], t)
            return velocity + gain[:, None] * angles * noise

        return sharper

    def scored_tokens(self, examples: Examples) -> np.ndarray:
        return examples.sides[0].counts - 1

    def geometry(self, target: Tokens) -> Geometry:
        # Stretched about the core, the plane is cut opposite the jet, where no constituent lies.
        turn = np.array([0, 0, 0 if self.settings.core else 2 * np.pi])
        period = jnp.asarray(turn / self.scalers.unit("constituent target"), jnp.float32)
        return Geometry(period, target.rank[:, None] > 0, uniform_angles=False)

    def _channels(self, x: Array, tokens: Tokens, level: int) -> list[Array]:
        rank, jets = tokens.rank[:, None], tokens.per_jet["jets"]
        is_jet = (rank == 0).astype(jnp.float32)
        channels = [x, is_jet, is_jet * jets[:, level], sinusoidal(tokens.rank)]
        if self.config.enriched_inputs:
            share = rank / (tokens.per_jet["lengths"][:, level, None] + 1)
            channels += [
                jets.reshape(len(x), -1),
                2 * share - 1,
                jnp.log1p(-share),
                jnp.log1p(rank) - 2,
            ]
        return channels + self._jet_channels(tokens)

    def _jet_channels(self, tokens: Tokens) -> list[Array]:
        return [*self.count_channels(tokens), tokens.per_jet["substructure"]]

    def target_channels(self, x: Points, target: Tokens) -> list[Array]:
        return self._channels(x, target, 0)

    def surroundings(self, x: Points, t: Array, batch: Batch) -> list[Array]:
        if not (self.settings.neighbours and self.config.enriched_inputs):
            return []
        drawn = batch[0]._replace(values=x)
        reco = batch[1]._replace(values=batch[1].values[:, self.dimensions :])
        log_time = jnp.log(t[:, None] ** 2 + 1e-4) / 4 + 1
        return [neighbours.measured(drawn, reco, t), neighbours.fellows(drawn, t), log_time]

    def condition_channels(self, condition: Tokens) -> list[Array]:
        return self._channels(condition.values, condition, 1)
