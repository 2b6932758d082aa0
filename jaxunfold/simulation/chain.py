"""One batch, from the generator to paired jets."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxunfold.data.events import Events, Level
from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.observables import observables
from jaxunfold.simulation import hepmc, pythia, thermal
from jaxunfold.simulation.delphes import Delphes
from jaxunfold.simulation.particles import (
    Generated,
    Objects,
    isolated_leptons,
    prompt_leptons,
    visible,
)
from jaxunfold.simulation.processes import PROCESSES
from jaxunfold.simulation.selection import JET_PT_MIN, choose, find_jets

# Pythia's largest seed. Both programs take 0 to mean the time of day.
_SEEDS = 900_000_000
# The background adds about 100 GeV, so no softer jet comes near the cut.
_HARD_JET_PT = 50.0
_BACKGROUND_REACH = 0.65


class Recipe(NamedTuple):
    """All that fixes a batch, besides its number and the input files."""

    process: str
    seed: int
    source: str  # "pythia", "lhe" or "hepmc".
    pythia: tuple[str, ...]
    cut_truth: bool = False
    matched_only: bool = False
    jet_cuts_only: bool = False
    whole_background: bool = False


def simulate_batch(
    recipe: Recipe, delphes: Delphes, number: int, size: int, piece: Path | None
) -> Events:
    """Those of `size` generated events that the selection keeps.

    The extras give their places among the generated events, and the weights of all of those.
    """
    # Consecutive seeds, so that no two batches of a sample can repeat each other.
    seed = 1 + (int(np.random.default_rng(recipe.seed).integers(_SEEDS)) + number) % _SEEDS
    if piece is not None and recipe.source == "hepmc":
        generated = hepmc.read(piece, size)
    else:
        generated = pythia.generate(recipe.pythia, size, seed, piece)
    return reconstruct(recipe, delphes, generated, seed)


def reconstruct(recipe: Recipe, delphes: Delphes, generated: Generated, seed: int) -> Events:
    process, events = PROCESSES[recipe.process], generated.particles
    truth, leptons = visible(events), prompt_leptons(events)
    if not process.semileptonic and np.mean(leptons.sum(leptons.pt) > JET_PT_MIN) > 0.5:
        raise InputError(
            f"most events hold a prompt lepton, which {recipe.process} would take for a jet. "
            "Let the Z decay to neutrinos."
        )
    seen = _embedded(events, truth, recipe, seed) if process.embedded else events
    tagging = process.semileptonic and not recipe.jet_cuts_only
    with tempfile.TemporaryDirectory(prefix="jaxunfold-") as scratch:
        detector = delphes.run(seen, len(events), seed, tagging, Path(scratch))

    if tagging:
        part, reco = choose(process, truth, isolated_leptons(events)), choose(process, *detector)
    else:
        guide = leptons if process.semileptonic else None
        part, reco = (choose(process, p, guide, lepton_cuts=False) for p in (truth, detector.flow))
    kept = part.in_cuts & reco.in_cuts if recipe.matched_only else part.in_cuts | reco.in_cuts
    rows = np.flatnonzero(kept)
    truth_jets = part.jets.keep(part.in_cuts) if recipe.cut_truth else part.jets
    return Events(
        part=_level(truth_jets[rows], recipe),
        reco=_level(reco.jets.keep(reco.in_cuts)[rows], recipe),
        weights=generated.weights[rows],
        radius=process.radius,
        extras={"places": rows, "generated_weights": generated.weights},
        metadata={"cross_section_pb": generated.cross_section},
    )


def _embedded(
    events: list[np.ndarray], truth: Objects, recipe: Recipe, seed: int
) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    _, axes = find_jets(truth, PROCESSES[recipe.process].radius, _HARD_JET_PT)
    for particles, eta, phi in zip(events, axes.eta.to_list(), axes.phi.to_list(), strict=True):
        soft = thermal.background(rng)
        if not recipe.whole_background:
            soft = thermal.near(soft, np.array(eta), np.array(phi), _BACKGROUND_REACH)
        yield np.concatenate([particles, soft])


def _level(jets: Jets, recipe: Recipe) -> Level:
    process = PROCESSES[recipe.process]
    stored = replace(jets, **{n: getattr(jets, n).astype(np.float32) for n in ("pt", "eta", "phi")})
    # OmniFold-HI unfolds observables, so that sample carries them.
    return Level(stored, observables(stored, process.radius) if process.embedded else {})
