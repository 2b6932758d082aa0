"""The score that suits any key: how far unfolded pseudo-data lie from their truth."""

from dataclasses import replace

import numpy as np

from jaxunfold.analysis.binning import default_edges
from jaxunfold.analysis.closure import compare
from jaxunfold.analysis.result import Result
from jaxunfold.data import reading
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import Events, Level
from jaxunfold.errors import InputError, located
from jaxunfold.sweep.trials import DIVERGED, DONE, Ranking, Record
from jaxunfold.validation.observables import OF_JETS
from jaxunfold.validation.pseudo_data import stressed_weights

_BINS = 12


def held_out(
    ranking: Ranking, simulation: Chunked, count: int
) -> tuple[Chunked, Result, list[str]]:
    """The simulation to unfold with, the pseudo-data, and the observables to compare."""
    if ranking.pseudo_data is None:
        simulation, chosen = simulation.split(max(count, 1))
        events = Result.from_events(chosen.whole()[0])
    else:
        events = Result.from_events(reading.read(ranking.pseudo_data))
    with located(ranking.pseudo_data or "the held-out simulation"):
        events.level("reco")
        part, known = events.level("part"), events.names("part")
        usual = sorted(part.features, key=lambda name: name not in OF_JETS) or OF_JETS
        names = [*(ranking.observables or [n for n in ranking.features if n in known] or usual)]
        if unknown := [name for name in names if name not in known]:
            raise InputError(f"no observable {unknown[0]!r}. Choose from {', '.join(known)}.")
    if ranking.pseudo_data is None:
        # Were they distributed like the simulation, the trial that learns least would win.
        for name, shape in zip(names, ("rise", "bump"), strict=False):
            level = Level(None, {name: np.nan_to_num(events.values(name))}, part.passed)
            weights = stressed_weights(Result(level, weights=events.weights), name, shape)
            events = replace(events, weights=weights)
    return simulation, events, names


def score(result: Events, truth: Result, names: list[str]) -> Record:
    found, deltas = Result.from_events(result), {}
    for name in names:
        edges = default_edges(truth.values(name), _BINS, truth.weights)
        histograms = (each.histogram(name, edges) for each in (found, truth))
        deltas[f"delta_{name}"] = compare(*histograms).delta
    if not np.isfinite(mean := float(np.mean([*deltas.values()]))):
        return Record(DIVERGED, message="the unfolded weights have no positive total.")
    return Record(DONE, mean, deltas)
