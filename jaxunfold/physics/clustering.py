"""Reclustering of many jets at once through FastJet's array interface."""

import warnings
from functools import cached_property
from typing import NamedTuple, Self

import awkward as ak
import fastjet
import numpy as np
from jaxtyping import Float, Int

from jaxunfold.physics.jets import Jets

# FastJet's largest radius: all of a jet's constituents end up in one tree.
_WHOLE_JET = 1000.0

# FastJet would print its banner into a command's output; docs/observables.md credits it.
fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)


class Vectors(NamedTuple):
    """Four-momenta under FastJet's field names."""

    px: Float[np.ndarray, " vectors"]
    py: Float[np.ndarray, " vectors"]
    pz: Float[np.ndarray, " vectors"]
    E: Float[np.ndarray, " vectors"]

    @classmethod
    def from_lists(cls, lists: ak.Array) -> Self:
        return cls(*(lists.layout.content[name].data for name in cls._fields))

    def take(self, index: Int[np.ndarray, " taken"]) -> "Vectors":
        return Vectors(*(component[index] for component in self))

    def pt(self) -> Float[np.ndarray, " vectors"]:
        return np.sqrt(self.px**2 + self.py**2)

    def phi(self) -> Float[np.ndarray, " vectors"]:
        return np.arctan2(self.py, self.px)

    def mass(self) -> Float[np.ndarray, " vectors"]:
        """0 where the mass is below the rounding error of the components."""
        squared = (self.E + self.pz) * (self.E - self.pz) - self.px**2 - self.py**2
        return np.sqrt(np.where(squared > 16 * np.finfo(float).eps * self.E**2, squared, 0))

    def rapidity(self) -> Float[np.ndarray, " vectors"]:
        # E − |p_z| rounds to nothing near the beam, so bound the transverse mass by pT.
        forward, backward = self.E + np.abs(self.pz), self.E - np.abs(self.pz)
        transverse = np.maximum(forward * backward, self.px**2 + self.py**2)
        return np.copysign(np.log(forward**2 / transverse) / 2, self.pz)


class Tree(NamedTuple):
    """Every jet's merging history. `left` and `right` are nodes, or −1 at a constituent."""

    nodes: Vectors
    pt: Float[np.ndarray, " nodes"]
    left: Int[np.ndarray, " nodes"]
    right: Int[np.ndarray, " nodes"]
    roots: Int[np.ndarray, " jets"]


class Clusterings:
    """The clusterings of float64 jets, none of them empty. Each runs when first asked for."""

    def __init__(self, jets: Jets) -> None:
        self.jets = jets

    @cached_property
    def cambridge_aachen(self) -> fastjet.ClusterSequence:
        return self._cluster(fastjet.cambridge_algorithm, fastjet.E_scheme)

    @cached_property
    def kt(self) -> fastjet.ClusterSequence:
        return self._cluster(fastjet.kt_algorithm, fastjet.E_scheme)

    @cached_property
    def kt_winner_takes_all(self) -> fastjet.ClusterSequence:
        return self._cluster(fastjet.kt_algorithm, fastjet.WTA_pt_scheme)

    @cached_property
    def _particles(self) -> ak.Array:
        pt, boost, phi = self.jets.pt, np.exp(self.jets.eta), self.jets.phi
        plus, minus = pt * boost / 2, pt / boost / 2
        components = pt * np.cos(phi), pt * np.sin(phi), plus - minus, plus + minus
        records = ak.contents.RecordArray(
            [ak.contents.NumpyArray(values) for values in components], Vectors._fields
        )
        offsets = ak.index.Index64(np.append(self.jets.starts, len(pt)))
        return ak.Array(ak.contents.ListOffsetArray(offsets, records))

    def _cluster(self, algorithm: int, scheme: int) -> fastjet.ClusterSequence:
        # Tiles gain nothing when one of them holds the whole jet. Without the last argument, the
        # number of parameters, the bindings swap the scheme and the strategy.
        definition = fastjet.JetDefinition(algorithm, _WHOLE_JET, scheme, fastjet.N2Plain, 1)
        return fastjet.ClusterSequence(self._particles, definition)


def exclusive_axes(sequence: fastjet.ClusterSequence, number: int) -> list[Vectors]:
    """Each jet's first, second, … subjet out of `number`. A jet with fewer repeats its last."""
    with warnings.catch_warnings():
        # The array interface warns that the algorithm might not be kT even where it is.
        warnings.filterwarnings("ignore", "dcut and exclusive jets")
        subjets = sequence.exclusive_jets_up_to(number)
    offsets, vectors = subjets.layout.offsets.data, Vectors.from_lists(subjets)
    return [vectors.take(np.minimum(offsets[:-1] + k, offsets[1:] - 1)) for k in range(number)]


def merging_tree(sequence: fastjet.ClusterSequence, counts: Int[np.ndarray, " jets"]) -> Tree:
    """Rebuild the trees, which the array interface does not give, from the order of their nodes.

    FastJet lists a jet's 2n − 1 nodes children first, then its merging with the beam. Read as a
    stack machine, a constituent pushes and a merging pops two and pushes one. So a merging's right
    child stands just before it, and its left child is the last entry that left the stack as high.
    """
    order = sequence.unique_history_order().layout.content.data
    sizes = 2 * counts
    ends = np.cumsum(sizes)
    first_nodes = ends - sizes - np.arange(len(counts))
    node = order + np.repeat(first_nodes, sizes)
    merges = order >= np.repeat(counts, sizes)
    # The beam entry empties the stack for the next jet.
    height = np.cumsum(1 - 2 * merges.view(np.int8), dtype=np.int32)
    # NumPy sorts narrow integers in linear time.
    by_height = np.argsort(height.astype(np.min_scalar_type(height.max())), kind="stable")
    by_height = by_height[len(counts) :]
    found = np.flatnonzero(merges[by_height])
    merging = by_height[found]
    left, right = np.full((2, ends[-1] - len(counts)), -1)
    left[node[merging]], right[node[merging]] = node[by_height[found - 1]], node[merging - 1]
    nodes = Vectors.from_lists(sequence.jets())
    return Tree(nodes, nodes.pt(), left, right, node[ends - 2])
