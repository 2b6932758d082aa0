"""Stage two: the jet's (pT, η, φ, log m²) and its substructure, as a flow."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxunfold.batches import Examples, Side, Tokens
from jaxunfold.config.generative import JetSettings
from jaxunfold.errors import InputError
from jaxunfold.generative import gaussian
from jaxunfold.generative.features import Observed, kinematics, leading, log_counts
from jaxunfold.generative.flow import FlowStage, Geometry, Points
from jaxunfold.generative.outline import Outline, scores
from jaxunfold.generative.stage import Identity
from jaxunfold.nn.embeddings import sinusoidal
from jaxunfold.physics import coordinates
from jaxunfold.physics.kinematics import Momenta
from jaxunfold.training.steps import Params

_COMPONENTS = 4
_PHI = 2


def pt_offset(settings: JetSettings, simulated_pt: np.ndarray) -> float:
    """The set offset, or else the sample's: its threshold for `log`, its median for `arcsinh`."""
    softest, logarithmic = simulated_pt.min(), settings.pt_map == "log"
    if settings.pt_offset is None:
        return float(0.999 * softest if logarithmic else np.median(simulated_pt))
    if logarithmic and settings.pt_offset >= softest:
        raise InputError(
            f"a jet has pT = {softest:g} GeV, below config.jet.pt_offset = {settings.pt_offset:g}. "
            "Lower it, or set it to none."
        )
    return settings.pt_offset


class JetStage(FlowStage):
    """With `core` set, η and φ are offsets from the detector-level axis; else they are absolute."""

    name = "jet"

    @property
    def columns(self) -> int:
        return _COMPONENTS + len(self.settings.substructure)

    @property
    def dimensions(self) -> int:  # type: ignore[override]
        """The paper has a token for each component. With more to draw or see, one holds all."""
        return self.columns if self.settings.substructure or self.settings.leading else 1

    @property
    def _pt_map(self) -> coordinates.PtMap:
        scale = None if self.settings.pt_map == "log" else self.settings.pt_scale
        return coordinates.PtMap(self.scalers.constants["pt offset"], scale)

    def _frame_of(self, reco: Momenta) -> Momenta:
        return reco if self.settings.core else reco._replace(eta=0 * reco.eta, phi=0 * reco.phi)

    def _mapped(self, name: str, column: np.ndarray) -> np.ndarray:
        if not self.settings.gaussian:
            return column
        if name not in self.scalers.fitted:
            self.scalers.fitted[name] = gaussian.fit(column)
        return gaussian.forward(column, self.scalers.fitted[name])

    def _restored(self, x: Any, frame: Momenta) -> Momenta:
        pt, d_eta, d_phi, log_mass = self.scalers.restore_target("jet target", x).T[:_COMPONENTS]
        if self.settings.gaussian:
            pt = gaussian.inverse(pt, self.scalers.fitted["part pt"])
            log_mass = gaussian.inverse(log_mass, self.scalers.fitted["part mass"])
        angles = coordinates.directions(d_eta, d_phi, frame.eta, frame.phi, self.settings.core)
        return Momenta(self._pt_map.inverse(pt), *angles, coordinates.mass_from_log(log_mass))

    def examples(self, reco: Observed, part: Observed) -> Examples:
        jet, frame = part.momenta, self._frame_of(reco.momenta)
        angles = coordinates.offsets(jet.eta, jet.phi, frame.eta, frame.phi, self.settings.core)
        pt = self._mapped("part pt", self._pt_map.forward(jet.pt))
        log_mass = self._mapped("part mass", coordinates.log_mass_squared(jet.m))
        substructure = scores(part, self.settings.substructure, self.scalers, "part")
        target = np.column_stack([pt, *angles, log_mass, substructure])
        return self._examples(
            reco, part.counts, self.scalers.standardise_target("jet target", target)
        )

    def _examples(self, reco: Observed, counts: np.ndarray, target: np.ndarray) -> Examples:
        scale, jet = self.scalers.standardise, reco.momenta
        # A threshold at particle level does not bind the detector level.
        pt = (
            coordinates.log_pt(jet.pt)
            if self.settings.pt_map == "log"
            else self._pt_map.forward(jet.pt)
        )
        substructure = scores(reco, self.settings.substructure, self.scalers, "reco")
        pt = self._mapped("reco pt", pt)
        log_mass = self._mapped("reco mass", coordinates.log_mass_squared(jet.m))
        condition = np.column_stack([pt, jet.eta, jet.phi, log_mass, substructure])
        condition = scale("jet condition", condition)
        seen = [scale("reco jet", kinematics(jet))]
        if self.settings.substructure:
            seen.append(np.delete(condition, (1, _PHI), 1))
        tokens = np.full(len(counts), self.columns // self.dimensions)
        sides = [Side.of(side.reshape(-1, self.dimensions), tokens) for side in (target, condition)]
        if self.settings.leading:
            hardest = leading(reco, self.settings.leading, self.settings.core)
            seen.append(scale("leading", hardest.reshape(len(counts), -1)))
            if self._attends_to_leading:
                rows = scale("leading tokens", hardest.reshape(-1, hardest.shape[2]))
                sides[1] = Side.of(rows, tokens * hardest.shape[1])
        per_jet = {
            "counts": scale("counts", log_counts(counts, reco.counts)),
            "jet": np.hstack(seen),
        }
        return Examples(tuple(sides), per_jet)

    @property
    def _attends_to_leading(self) -> bool:
        """The condition is then the hardest measured constituents, in place of the jet."""
        return bool(self.settings.leading) and self.config.network == "transformer"

    def plan(self, *samples: Examples) -> None:
        if self._attends_to_leading:
            self.shapes = ((1, self.settings.leading + 1),)
        else:
            super().plan(*samples)

    def sample(
        self,
        params: Params,
        reco: Observed,
        counts: np.ndarray,
        identity: Identity,
        key: PRNGKeyArray,
    ) -> Outline:
        examples = self._examples(reco, counts, np.zeros((len(counts), self.columns)))
        drawn = self.generate(params, examples, identity, key).reshape(-1, self.columns)
        jet = self._restored(drawn, self._frame_of(reco.momenta))
        substructure = self.scalers.restore("jet target", drawn)[:, _COMPONENTS:]
        return Outline(counts, jet._replace(m=np.where(counts > 1, jet.m, 0)), substructure)

    def scored_tokens(self, examples: Examples) -> np.ndarray:
        return examples.sides[0].counts

    def geometry(self, target: Tokens) -> Geometry:
        period = 0.0 if self.settings.core else 2 * np.pi / self.scalers.unit("jet target")[_PHI]
        component = target.rank[:, None] + np.arange(self.dimensions)
        periods = jnp.where(component == _PHI, np.float32(period), 0)
        return Geometry(periods, jnp.array(True), uniform_angles=True)

    def _whole(self, x: Points, tokens: Tokens, scaler: str) -> list[Array]:
        """The channels of a token that holds the whole jet, but for an absolute φ."""
        offset = self.settings.core and scaler == "jet target"
        channels = [x if offset else jnp.delete(x, _PHI, 1), *self.count_channels(tokens)]
        return [*channels, tokens.per_jet["jet"]] if self.config.enriched_inputs else channels

    def _channels(self, x: Points, tokens: Tokens, scaler: str) -> list[Array]:
        if self.dimensions > 1:
            if self.settings.core:
                return self._whole(x, tokens, scaler)
            phi = x[:, _PHI, None] * np.float32(self.scalers.unit(scaler)[_PHI])
            return [*self._whole(x, tokens, scaler), jnp.cos(phi), jnp.sin(phi)]
        component = jax.nn.one_hot(tokens.rank, _COMPONENTS)
        channels = [x * component, component, *self.count_channels(tokens)]
        if not self.settings.core:
            # An absolute φ must look the same on both sides of ±π.
            phi = x * np.float32(self.scalers.unit(scaler)[_PHI])
            channels.append(component[:, _PHI, None] * jnp.hstack([jnp.cos(phi), jnp.sin(phi)]))
            channels[0] = channels[0].at[:, _PHI].set(0)
        if self.config.enriched_inputs:
            whole_jet = jnp.repeat(x.reshape(-1, _COMPONENTS), _COMPONENTS, 0)
            channels += [whole_jet, tokens.per_jet["jet"]]
        return channels

    def target_channels(self, x: Points, target: Tokens) -> list[Array]:
        return self._channels(x, target, "jet target")

    def condition_channels(self, condition: Tokens) -> list[Array]:
        if self._attends_to_leading:
            angles = 3 * condition.values[:, 2:]
            return [condition.values, jnp.sin(angles), jnp.cos(angles), sinusoidal(condition.rank)]
        return self._channels(condition.values, condition, "jet condition")
