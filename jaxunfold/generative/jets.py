"""Stage two: the jet's (pT, η, φ, log m²) as a flow over four tokens."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxunfold.batches import Examples, Side, Tokens
from jaxunfold.config.generative import JetSettings
from jaxunfold.errors import InputError
from jaxunfold.generative.features import Observed, kinematics, log_counts
from jaxunfold.generative.flow import FlowStage, Geometry, Points
from jaxunfold.generative.stage import Identity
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
    dimensions = 1

    @property
    def _pt_map(self) -> coordinates.PtMap:
        scale = None if self.settings.pt_map == "log" else self.settings.pt_scale
        return coordinates.PtMap(self.scalers.constants["pt offset"], scale)

    def _frame_of(self, reco: Momenta) -> Momenta:
        return reco if self.settings.core else reco._replace(eta=0 * reco.eta, phi=0 * reco.phi)

    def _restored(self, x: Any, frame: Momenta) -> Momenta:
        pt, d_eta, d_phi, log_mass = self.scalers.restore_target("jet target", x).T
        angles = coordinates.directions(d_eta, d_phi, frame.eta, frame.phi, self.settings.core)
        return Momenta(self._pt_map.inverse(pt), *angles, coordinates.mass_from_log(log_mass))

    def examples(self, reco: Observed, part: Observed) -> Examples:
        jet, frame = part.momenta, self._frame_of(reco.momenta)
        angles = coordinates.offsets(jet.eta, jet.phi, frame.eta, frame.phi, self.settings.core)
        pt = self._pt_map.forward(jet.pt)
        target = np.stack([pt, *angles, coordinates.log_mass_squared(jet.m)], 1)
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
        condition = np.stack([pt, jet.eta, jet.phi, coordinates.log_mass_squared(jet.m)], 1)
        tokens = np.full(len(counts), _COMPONENTS // self.dimensions)
        sides = (target, scale("jet condition", condition))
        per_jet = {
            "counts": scale("counts", log_counts(counts, reco.counts)),
            "jet": scale("reco jet", kinematics(jet)),
        }
        return Examples(
            tuple(Side.of(side.reshape(-1, self.dimensions), tokens) for side in sides), per_jet
        )

    def sample(
        self,
        params: Params,
        reco: Observed,
        counts: np.ndarray,
        identity: Identity,
        key: PRNGKeyArray,
    ) -> Momenta:
        examples = self._examples(reco, counts, np.zeros((len(counts), _COMPONENTS)))
        drawn = self.generate(params, examples, identity, key).reshape(-1, _COMPONENTS)
        jet = self._restored(drawn, self._frame_of(reco.momenta))
        return jet._replace(m=np.where(counts > 1, jet.m, 0))

    def scored_tokens(self, examples: Examples) -> np.ndarray:
        return examples.sides[0].counts

    def geometry(self, target: Tokens) -> Geometry:
        period = 0.0 if self.settings.core else 2 * np.pi / self.scalers.unit("jet target")[_PHI]
        component = target.rank[:, None] + np.arange(self.dimensions)
        periods = jnp.where(component == _PHI, np.float32(period), 0)
        return Geometry(periods, jnp.array(True), uniform_angles=True)

    def _channels(self, x: Float[Array, "tokens 1"], tokens: Tokens, scaler: str) -> list[Array]:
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
        return self._channels(condition.values, condition, "jet condition")
