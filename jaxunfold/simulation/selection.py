"""Each paper's choice of one jet an event, and its cuts."""

from dataclasses import replace
from typing import NamedTuple

import awkward as ak
import fastjet
import numpy as np
from jaxtyping import Bool, Int

from jaxunfold.physics.clustering import Vectors
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.kinematics import jet_momenta, wrap
from jaxunfold.simulation.particles import Objects
from jaxunfold.simulation.processes import Process

JET_PT_MIN = 10.0
_LEPTON_PT_MIN, _LEPTON_ETA_MAX = 60.0, 2.4


class Choice(NamedTuple):
    jets: Jets  # One for each event; empty where the event has none or fails the other cuts.
    in_cuts: Bool[np.ndarray, " events"]  # The jet meets the cuts on pT and η.


def choose(
    process: Process,
    particles: Objects,
    leptons: Jets | None = None,
    b_jets: Jets | None = None,
    lepton_cuts: bool = True,
) -> Choice:
    """The leading jet or, given `leptons`, the one of two leading jets further from the lepton.

    Every argument has a row for each event. Without `lepton_cuts` the hardest lepton is taken,
    whatever its momentum.
    """
    jets, axes = find_jets(particles, process.radius, JET_PT_MIN)
    axis = ak.firsts(axes) if leptons is None else _opposite(axes, _lists(leptons), lepton_cuts)
    if b_jets is not None:
        tags = _lists(b_jets)
        inside = ak.sum(_distance(tags, axis) < process.radius, axis=1)
        axis = ak.mask(axis, (ak.num(tags) == 2) & (inside == 1))
    in_cuts = (axis.pt > process.pt_min) & (abs(axis.eta) < process.eta_max)
    chosen = _take(jets, ak.to_numpy(ak.fill_none(axis.row, -1)))
    return Choice(chosen.by_falling_pt(), ak.to_numpy(ak.fill_none(in_cuts, False)))


def find_jets(particles: Objects, radius: float, pt_min: float) -> tuple[Jets, ak.Array]:
    """All anti-kT jets, and each event's axes by falling pT, with their `row` in the former.

    The masses decide what is clustered together. The jets and their axes are then without them.
    """
    pt, eta, phi = particles.pt, particles.eta, particles.phi
    energy = np.hypot(pt * np.cosh(eta), particles.m)
    vectors = Vectors(pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy)
    sequence = fastjet.ClusterSequence(
        ak.unflatten(ak.zip(vectors._asdict()), particles.counts),
        fastjet.JetDefinition(fastjet.antikt_algorithm, radius),
    )
    members = sequence.constituent_index(pt_min) + particles.starts
    index = ak.to_numpy(ak.ravel(members))
    jets = Jets(ak.to_numpy(ak.ravel(ak.num(members, axis=2))), pt[index], eta[index], phi[index])
    axes = ak.zip({**jet_momenta(jets)._asdict(), "row": np.arange(len(jets))})
    return jets, _by_falling_pt(ak.unflatten(axes, ak.num(members)))


def _opposite(axes: ak.Array, leptons: ak.Array, cuts: bool) -> ak.Array:
    if cuts:
        leptons = leptons[(leptons.pt > _LEPTON_PT_MIN) & (abs(leptons.eta) < _LEPTON_ETA_MAX)]
    lepton = ak.firsts(_by_falling_pt(leptons))
    first, second = ak.firsts(axes), ak.firsts(axes[:, 1:])
    further = ak.fill_none(_distance(second, lepton) > _distance(first, lepton), False)
    counted = ak.num(leptons) == 1 if cuts else ak.num(leptons) > 0
    axis = ak.firsts(axes[ak.local_index(axes) == ak.values_astype(further, int)])
    return ak.mask(axis, counted & (ak.num(axes) >= 2))


def _lists(rows: Jets) -> ak.Array:
    return ak.unflatten(ak.zip({"pt": rows.pt, "eta": rows.eta, "phi": rows.phi}), rows.counts)


def _by_falling_pt(lists: ak.Array) -> ak.Array:
    return lists[ak.argsort(lists.pt, ascending=False)]


def _distance(one: ak.Array, other: ak.Array) -> ak.Array:
    return np.hypot(one.eta - other.eta, wrap(one.phi - other.phi))


def _take(jets: Jets, rows: Int[np.ndarray, " events"]) -> Jets:
    """Row −1 is an empty jet."""
    return replace(jets, counts=np.append(jets.counts, 0))[rows]
