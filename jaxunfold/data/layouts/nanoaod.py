"""CMS NanoAOD, and PFNano, which adds tables that link jets to their candidates."""

import warnings
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from jaxunfold.data import matching
from jaxunfold.data.layouts.base import Layout, Recipe
from jaxunfold.data.nested import Nested
from jaxunfold.data.options import ColumnMap, Options
from jaxunfold.data.tables.base import Chunk, Table
from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets, ranks_within
from jaxunfold.physics.kinematics import jet_momenta, wrap


class _Algorithm(NamedTuple):
    truth: str
    match: str
    truth_links: str
    radius: float


_ALGORITHMS = {
    "Jet": _Algorithm("GenJet", "genJetIdx", "GenJetCands", 0.4),
    "FatJet": _Algorithm("GenJetAK8", "genJetAK8Idx", "GenFatJetCands", 0.8),
}
_FEATURES = {"pt": "pt", "eta": "eta", "phi": "phi", "m": "mass"}
_COORDINATES = ("pt", "eta", "phi")
_NEUTRINOS = (12, 14, 16)
_SAME_JET = 0.02  # The ΔR and the share of pT within which a reclustered jet is the stored one.


def layout(table: Table, options: Options) -> Layout | None:
    names = set(table.names)
    if not ({"nJet", "nFatJet"} & names and {"luminosityBlock", "nGenJet"} & names):
        return None
    jets = options.jets[-1] if options.jets else "Jet"
    if jets not in _ALGORITHMS:
        raise InputError(f"jets is {jets!r}. Choose Jet or FatJet, or map the columns of others.")
    truth, match, truth_links, radius = _ALGORITHMS[jets]
    levels = {"reco": (jets, f"{jets}PFCands", "PFCands")}
    columns: ColumnMap = {"weights": ("genWeight",)} if "genWeight" in names else {}
    if f"{truth}_pt" in names:
        levels["part"] = (truth, truth_links, "GenCands")
        if f"{jets}_{match}" in names:
            columns["reco/match"] = (f"{jets}_{match}",)
    # PUPPI jets, which Run 3 also has as `Jet`, are sums of weighted candidates.
    is_puppi = jets == "FatJet" or "puppi" in table.title("nJet").lower()
    recipes = {}
    for level, (name, links, candidates) in levels.items():
        if not options.constituents or f"{links}_jetIdx" not in names:
            columns |= {f"{level}/features/{k}": (f"{name}_{v}",) for k, v in _FEATURES.items()}
            continue
        columns |= {f"{level}/axis/{key}": (f"{name}_{key}",) for key in ("eta", "phi")}
        needed = [f"{kind}_{key}" for kind in (name, candidates) for key in _COORDINATES]
        needed += [f"{links}_jetIdx", f"{links}_pFCandsIdx"]
        extra = ["GenCands_mass", "GenCands_pdgId"] if level == "part" else []
        extra += ["PFCands_puppiWeight"] if level == "reco" and is_puppi else []
        needed += [name for name in extra if name in names]
        recipes[level] = Recipe(needed, partial(_constituents, name, links, candidates, radius))
    return Layout(columns, recipes, radius, most_rows=2000 if recipes else None)


def _constituents(
    name: str, links: str, table: str, radius: float, chunk: Chunk
) -> dict[str, Nested]:
    jets, candidates = (
        {k.removeprefix(f"{p}_"): Nested.of(v) for k, v in chunk.items() if k.startswith(f"{p}_")}
        for p in (name, table)
    )
    jet, candidate = (
        _across_events(f"{links}_{key}", chunk, target["pt"].counts[0])
        for key, target in (("jetIdx", jets), ("pFCandsIdx", candidates))
    )
    size = len(jets["pt"].values)
    if {"mass", "pdgId"} <= set(candidates) and not np.bincount(jet, minlength=size).all():
        more_jets, more_candidates = _recluster(jets, candidates, jet, candidate, radius)
        jet, candidate = np.append(jet, more_jets), np.append(candidate, more_candidates)
    counts = np.bincount(jet, minlength=size)
    if not counts.all():
        warnings.warn(
            f"The file lacks the constituents of some {name} jets, which therefore do not pass. "
            "With constituents = false every jet passes.",
            stacklevel=1,
        )
    candidate = candidate[np.argsort(jet, kind="stable")]
    values = {key: candidates[key].values[candidate] for key in _COORDINATES}
    if "puppiWeight" in candidates:
        values["pt"] = values["pt"] * candidates["puppiWeight"].values[candidate]
    return {key: Nested(column, (jets["pt"].counts[0], counts)) for key, column in values.items()}


def _across_events(name: str, chunk: Chunk, sizes: np.ndarray) -> np.ndarray:
    """An index within each event as one into the whole chunk."""
    index = Nested.of(chunk[name])
    if ((index.values < 0) | (index.values >= np.repeat(sizes, index.counts[0]))).any():
        raise InputError(
            f"{name} points outside its table, as after a skim that drops jets or candidates. "
            "Give the file before the skim, or set constituents = false."
        )
    return index.values + np.repeat(np.cumsum(sizes) - sizes, index.counts[0])


def _recluster(
    jets: dict[str, Nested],
    candidates: dict[str, Nested],
    linked_jets: np.ndarray,
    linked_candidates: np.ndarray,
    radius: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Links for the soft particle-level jets that PFNano leaves without.

    Anti-kT on the unlinked candidates around them gives them back, if the file stores those.
    """
    from jaxunfold.physics.clustering import fastjet  # Slow to load, and there without a banner.

    sizes, stored = jets["pt"].counts[0], candidates["pt"].counts[0]
    events = len(sizes)
    lacking = np.delete(np.arange(sizes.sum()), linked_jets)
    event = np.repeat(np.arange(events), sizes)[lacking]
    pt, eta, phi = (jets[key].values[lacking] for key in _COORDINATES)
    values = {key: column.values for key, column in candidates.items()}

    rivals = stored[event]
    index = np.repeat((np.cumsum(stored) - stored)[event], rivals) + ranks_within(rivals)
    near = np.abs(values["eta"][index] - np.repeat(eta, rivals)) < 4 * radius
    index, axis = index[near], np.repeat(phi, rivals)[near]
    usable = np.zeros(len(values["pt"]), bool)
    usable[index[np.abs(wrap(values["phi"][index] - axis)) < 3 * radius]] = True
    usable[linked_candidates] = False
    index = np.flatnonzero(usable)
    index = index[~np.isin(np.abs(values["pdgId"][index]), _NEUTRINOS)]
    if not len(index):
        return index, index
    inputs = np.bincount(np.searchsorted(np.cumsum(stored), index, "right"), minlength=events)

    pts, etas, phis, masses = (values[k][index].astype(float) for k in (*_COORDINATES, "mass"))
    px, py, pz = pts * np.cos(phis), pts * np.sin(phis), pts * np.sinh(etas)
    energy = np.hypot(pts * np.cosh(etas), masses.clip(0))
    sequence = fastjet.ClusterSequence(
        ak.unflatten(ak.zip({"px": px, "py": py, "pz": pz, "E": energy}), inputs),
        fastjet.JetDefinition(fastjet.antikt_algorithm, radius),
    )
    members = Nested.of(sequence.constituent_index(min_pt=float(pt.min()) * (1 - _SAME_JET)))
    found, counts = members.counts
    first = np.repeat(np.repeat(np.cumsum(inputs) - inputs, found), counts)
    index = index[members.values + first]
    momenta = jet_momenta(Jets(counts, *(values[key][index] for key in _COORDINATES)))
    match = matching.by_delta_r(
        matching.Axes(np.bincount(event, minlength=events), eta, phi),
        matching.Axes(found, momenta.eta, momenta.phi),
        _SAME_JET,
    )
    same = np.repeat((match >= 0) & (np.abs(momenta.pt / pt[match] - 1) < _SAME_JET), counts)
    return np.repeat(lacking[match], counts)[same], index[same]
