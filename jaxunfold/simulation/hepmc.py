"""HepMC: read from other generators, and written for Delphes."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxunfold.errors import InputError
from jaxunfold.simulation.particles import (
    CHARGED_LEPTONS,
    HEAVY_QUARKS,
    MOMENTUM,
    PARTICLE,
    VERTEX,
    Generated,
)

_FINAL, _DECAYED, _BEAM, _INTERMEDIATE = 1, 2, 4, 11
_PROTON, _TAU, _LIGHTEST_HADRON = 2212, 15, 111
_DIGITS = 9


def read(path: Path, size: int) -> Generated:
    """The `size` events of a HepMC2 or HepMC3 text file."""
    import pyhepmc

    particles, weights, cross_section = [], [], None
    with pyhepmc.open(path) as file:
        for event in file:
            event.set_units(pyhepmc.Units.GEV, pyhepmc.Units.MM)
            particles.append(_particles(event))
            weights.append(event.weights[0] if len(event.weights) else 1.0)
            if event.cross_section is not None:
                cross_section = event.cross_section.xsec()
    if len(particles) != size:
        raise InputError("an event is not valid HepMC. Write the file again.")
    if not all(np.any(p["final"] & (abs(p["id"]) >= _LIGHTEST_HADRON)) for p in particles[:1]):
        raise InputError("the events hold no hadrons. Shower and hadronise them, or give LHE.")
    return Generated(particles, np.array(weights), cross_section)


def _particles(event: Any) -> np.ndarray:
    columns, records = event.numpy.particles, event.particles
    table = np.zeros(len(records), PARTICLE)
    table["id"], table["m"] = columns.pid, columns.generated_mass
    table["final"] = columns.status == _FINAL
    for name in MOMENTUM:
        table[name] = getattr(columns, name)
    kind = np.abs(table["id"])
    for row in np.flatnonzero(table["final"]):
        position = records[row].production_vertex.position
        table[list(VERTEX)][row] = position.x, position.y, position.z, position.t
    for row in np.flatnonzero(table["final"] & np.isin(kind, CHARGED_LEPTONS)):
        table["prompt"][row] = _is_prompt(records[row])
    return table[table["final"] | np.isin(kind, HEAVY_QUARKS)]


def _is_prompt(lepton: Any) -> bool:
    while copies := [parent for parent in lepton.parents if parent.pid == lepton.pid]:
        lepton = copies[0]
    return not any(
        parent.status == _DECAYED and (parent.abs_pid == _TAU or parent.abs_pid >= _LIGHTEST_HADRON)
        for parent in lepton.parents
    )


def write(stream: IO[bytes], events: Iterable[np.ndarray]) -> None:
    """HepMC3 with no history but the production vertices, where Delphes starts its tracks."""
    import pyhepmc

    event = pyhepmc.GenEvent(pyhepmc.Units.GEV, pyhepmc.Units.MM)
    with pyhepmc.open(stream, "w", precision=_DIGITS) as file:
        for number, particles in enumerate(events):
            # Each run of particles from one place gets a parent, since a vertex needs one.
            places = particles[list(VERTEX)]
            parent = np.cumsum(np.append(True, places[1:] != places[:-1])[: len(places)])
            parents = np.zeros(parent.max(initial=1), PARTICLE)
            parents["id"] = _PROTON
            table = np.concatenate([parents, particles])
            status = np.where(table["final"], _FINAL, _INTERMEDIATE)
            status[: len(parents)] = _BEAM
            event.from_hepevt(
                number,
                *(table[name].copy() for name in (*MOMENTUM, "m", "id")),
                status.astype(np.int32),
                np.pad(parent, (len(parents), 0)).repeat(2).reshape(-1, 2).astype(np.int32),
                None,
                *(table[name].copy() for name in VERTEX),
            )
            file.write(event)
