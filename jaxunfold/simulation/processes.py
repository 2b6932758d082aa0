"""The three samples of the papers: what Pythia makes, and the cuts on the chosen jet."""

import math
from typing import NamedTuple


class Process(NamedTuple):
    collision: tuple[str, ...]  # Pythia settings that an LHE file replaces.
    shower: tuple[str, ...]  # Those that also apply to an LHE file.
    radius: float
    pt_min: float
    eta_max: float = math.inf
    embedded: bool = False  # In a thermal background.
    semileptonic: bool = False  # The jet is the one opposite the lepton; else the leading one.


PROCESSES = {
    "zjets": Process(
        collision=(
            "Beams:eCM = 14000",
            "WeakBosonAndParton:qqbar2gmZg = on",
            "WeakBosonAndParton:qg2gmZq = on",
            "PhaseSpace:pTHatMin = 150",
        ),
        shower=("Tune:pp = 21", "23:onMode = off", "23:onIfAny = 12 14 16"),
        radius=0.4,
        pt_min=10,
    ),
    "top": Process(
        collision=(
            "Beams:eCM = 14000",
            "Top:gg2ttbar = on",
            "Top:qqbar2ttbar = on",
            "PhaseSpace:pTHatMin = 350",
        ),
        # At leading order the charge conjugate gives the same jets.
        shower=(
            "6:m0 = 173",
            "24:onMode = off",
            "24:onPosIfAny = 11 13",
            "24:onNegIfAny = 1 2 3 4 5",
        ),
        radius=1.2,
        pt_min=400,
        eta_max=2.4,
        semileptonic=True,
    ),
    "heavy_ion": Process(
        collision=("Beams:eCM = 5020", "HardQCD:all = on", "PhaseSpace:pTHatMin = 190"),
        # The thermal background stands for the underlying event.
        shower=("PartonLevel:MPI = off",),
        radius=0.4,
        pt_min=250,
        eta_max=2.8,
        embedded=True,
    ),
}
