"""Events from Pythia 8: its own hard processes, or an LHE file's, showered and hadronised."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import awkward as ak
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

_EVENTS_IN_MEMORY = 50  # As whole records, which are four times the size of what is kept.
_FIRST_HADRON_STATUS = 81
_PICOBARN_A_MILLIBARN = 1e9
_REFUSED = {
    "random:": "Give the seed with --seed.",
    r"beams:(lhef|nskiplhef)": "Give the LHE file with --input.",
}
_MERGING_SWITCH = re.compile(r"(jetmatching:merge|merging:do\w+)[\s=]+(on|true|yes|1)\b")


def configured(settings: Sequence[str]) -> Any:
    """A Pythia that has accepted every setting, ready for `init`."""
    import pythia8mc

    pythia = pythia8mc.Pythia("", False)
    pythia.readString("Print:quiet = on")
    for setting in settings:
        for pattern, remedy in _REFUSED.items():
            if re.match(pattern, setting.strip().lower()):
                raise InputError(f"the Pythia setting {setting!r} is not yours to set. {remedy}")
        # Pythia would accept these and then count jets twice, for want of the matching hooks.
        if _MERGING_SWITCH.match(setting.strip().lower()):
            raise InputError(
                f"the Pythia setting {setting!r} asks for jet merging, which is not run here. "
                "Shower the sample with its generator and give the HepMC file to --input."
            )
        # Pythia takes a line that starts with any other character for a comment.
        if not setting.strip()[:1].isalnum() or not pythia.readString(setting):
            raise InputError(
                f"Pythia does not understand {setting!r}. Write it like 'PartonLevel:MPI = off'."
            )
    return pythia


def generate(settings: Sequence[str], size: int, seed: int, lhe: Path | None = None) -> Generated:
    """`size` tries, of which Pythia may drop a few."""
    pythia = configured(settings)
    pythia.readString("Random:setSeed = on")
    pythia.settings.mode("Random:seed", seed)
    if lhe is not None:
        pythia.readString("Beams:frameType = 4")
        pythia.settings.word("Beams:LHEF", str(lhe))
    if not pythia.init():
        raise InputError(
            "Pythia could not start. Check the settings and the LHE header; "
            "--pythia 'Print:quiet = off' shows its report."
        )
    particles, weights = [], []
    for start in range(0, size, _EVENTS_IN_MEMORY):
        events = pythia.nextBatch(min(_EVENTS_IN_MEMORY, size - start))
        if len(events):
            particles += _particles(events.prt)
            weights += events.info.weights[:, 0].to_list()
    if len(particles) < size / 2:
        raise InputError(
            f"Pythia failed on {size - len(particles)} of {size} events. "
            "Check the settings and the LHE events against its messages above."
        )
    cross_section = pythia.infoPython().sigmaGen() * _PICOBARN_A_MILLIBARN
    return Generated(particles, np.array(weights), cross_section)


def _particles(records: ak.Array) -> list[np.ndarray]:
    flat = ak.flatten(records)
    table = np.zeros(len(flat), PARTICLE)
    status = ak.to_numpy(flat["status"])
    table["id"], table["m"], table["final"] = flat["id"], flat["m"], status > 0
    for momentum, vertex in zip(MOMENTUM, VERTEX, strict=True):
        table[momentum] = ak.to_numpy(flat["p"][momentum])
        table[vertex] = ak.to_numpy(ak.fill_none(flat["vProd"][momentum], 0))
    kind = np.abs(table["id"])
    leptons = table["final"] & np.isin(kind, CHARGED_LEPTONS)
    table["prompt"] = leptons & (status < _FIRST_HADRON_STATUS)
    kept = table["final"] | np.isin(kind, HEAVY_QUARKS)
    ends = np.cumsum(ak.to_numpy(ak.num(records)))
    return np.split(table[kept], np.cumsum(kept)[ends[:-1] - 1])
