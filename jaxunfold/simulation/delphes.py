"""The detector: Delphes, run as a program and fed through a pipe."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import awkward as ak
import numpy as np
import uproot

from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.physics.jets import Jets
from jaxunfold.simulation import hepmc
from jaxunfold.simulation.particles import Objects

_PROGRAM = "DelphesHepMC3"
_CMS_CARD = "cards/delphes_card_CMS.tcl"
_INSTALL = (
    "Install it with `micromamba create -p DIR -c conda-forge delphes`, "
    "then give --delphes DIR or set DELPHES_DIR."
)

# Appended to the card. Its modules run as they are, up to the last one whose output is read.
_OVERRIDES = """
set RandomSeed {seed}
set MaxEvents 0
set SkipEvents 0
set FastJetFinder::ParameterR 0.4
set Needed {{}}
foreach Module $ExecutionPath {{
  if {{$Module != "GenJetFinder" && $Module != "FatJetFinder"}} {{lappend Needed $Module}}
  if {{$Module == "{last}"}} break
}}
set ExecutionPath $Needed
lappend ExecutionPath Output
module TreeWriter Output {{
  add Branch EFlowMerger/eflow Flow ParticleFlowCandidate
  {branches}
}}
"""
_TAGGING_BRANCHES = """add Branch ElectronIsolation/electrons Electron Electron
  add Branch MuonIsolation/muons Muon Muon
  add Branch JetEnergyScale/jets Jet Jet"""


class Reconstructed(NamedTuple):
    """Each field has a row for each event."""

    flow: Objects  # Particle-flow objects.
    leptons: Jets | None = None  # Isolated electrons and muons.
    b_jets: Jets | None = None  # The axes of b-tagged R = 0.4 jets.


class Delphes(NamedTuple):
    program: Path
    card: str
    version: str

    @classmethod
    def find(cls, directory: PathLike | None = None, card: PathLike | None = None) -> Self:
        """In a conda environment or a source build: `directory`, DELPHES_DIR, or on the PATH."""
        place = os.environ.get("DELPHES_DIR") if directory is None else directory
        folders = [str(Path(place, name).expanduser()) for name in ("bin", "")] if place else []
        found = shutil.which(_PROGRAM, path=os.pathsep.join(folders) or None)
        if found is None:
            raise InputError(f"there is no {_PROGRAM} in {place or 'the PATH'}. {_INSTALL}")
        program = Path(found).resolve()
        root = program.parents[program.parent.name == "bin"]
        path = root / _CMS_CARD if card is None else Path(card).expanduser()
        if not path.is_file():
            raise InputError(f"{path}: no such file. Give a Delphes card with --card.")
        packages = [json.loads(p.read_text()) for p in root.glob("conda-meta/delphes-[0-9]*.json")]
        version = packages[0]["version"] if packages else "unknown"
        return cls(program, path.read_text("utf-8-sig", errors="replace"), version)

    def run(
        self, events: Iterable[np.ndarray], size: int, seed: int, tagging: bool, scratch: Path
    ) -> Reconstructed:
        """Reconstruct `size` events. Leptons and b jets need `tagging`."""
        overrides = _OVERRIDES.format(
            seed=seed,
            last="BTagging" if tagging else "EFlowMerger",
            branches=_TAGGING_BRANCHES * tagging,
        )
        card, output, log = (scratch / name for name in ("card.tcl", "output.root", "log"))
        card.write_text(self.card + overrides)
        # A Delphes that stops early closes the pipe; its log says why.
        with (
            log.open("wb") as report,
            contextlib.suppress(BrokenPipeError),
            subprocess.Popen(
                [self.program, card, output], stdin=subprocess.PIPE, stdout=report, stderr=report
            ) as process,
        ):
            assert process.stdin is not None
            hepmc.write(process.stdin, events)
        if not process.wait():
            with uproot.open(output) as file:
                if file["Delphes"].num_entries == size:
                    return _reconstructed(file["Delphes"], tagging)
        reason = " ".join(log.read_text(errors="replace").strip().splitlines()[-3:])
        raise InputError(
            f"Delphes failed (exit {process.returncode}): {reason} "
            "A card must keep the module names of delphes_card_CMS.tcl."
        )


def _reconstructed(tree: uproot.TTree, tagging: bool) -> Reconstructed:
    def branch(name: str, *more: str) -> ak.Array:
        objects = ak.zip(
            {key: tree[f"{name}.{key}"].array() for key in ("PT", "Eta", "Phi", *more)}
        )
        return objects[objects["PT"] > 0]

    flow = Objects(*_columns(branch("Flow", "Mass")))
    if not tagging:
        return Reconstructed(flow)
    leptons = ak.concatenate([branch("Electron"), branch("Muon")], axis=1)
    jets = branch("Jet", "BTag")
    b_jets = ak.without_field(jets[jets["BTag"] & 1 == 1], "BTag")
    return Reconstructed(flow, Jets(*_columns(leptons)), Jets(*_columns(b_jets)))


def _columns(objects: ak.Array) -> list[np.ndarray]:
    fields = (ak.to_numpy(field).astype(float) for field in ak.unzip(ak.flatten(objects)))
    return [ak.to_numpy(ak.num(objects)), *fields]
