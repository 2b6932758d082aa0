"""What `python -m jaxunfold.train` does with an OmniFold-HI or IBU config."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxunfold.analysis import closure, cuts
from jaxunfold.analysis.measurement import Measurement, Reporter, plain_report
from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data import reading, sources
from jaxunfold.data.events import Events
from jaxunfold.data.samples import sample_path
from jaxunfold.errors import InputError, located
from jaxunfold.reweighting import arguments, figures
from jaxunfold.reweighting.ibu import IBU
from jaxunfold.reweighting.omnifold import OmniFold
from jaxunfold.training import hosts
from jaxunfold.training.workdir import claim, provenance

SCHEMA = ReweightingConfig
log = logging.getLogger(__name__)

# The mean Δ above its floor beyond which a simulation is of another process or detector.
_MOST_DELTA = 3


def read_inputs(config: ReweightingConfig) -> tuple[Events, Events]:
    """The simulation and the measured file, with the particle level that the latter may hold."""
    source = config.data.measured or sample_path("heavy_ion_alt")
    simulation, measured = reading.read(config.data.simulation), reading.read(source)
    if _is_shipped(source, "heavy_ion_alt") and not _is_shipped(
        config.data.simulation, "heavy_ion"
    ):
        if not _resembles_shipped(simulation):
            raise InputError(
                f"{config.data.simulation} does not describe the shipped heavy-ion pseudo-data, "
                "which are unfolded by default. Give yours with --config.data.measured=FILE."
            )
        log.warning("config.data.measured is not set: unfolding the shipped pseudo-data.")
    return simulation, measured


def _is_shipped(source: sources.Names, name: str) -> bool:
    return sources.label(source) == str(sample_path(name))


def _resembles_shipped(simulation: Events) -> bool:
    shipped, own = Result.read(sample_path("heavy_ion")), Result.from_events(simulation)
    names = [] if own.reco is None else [n for n in own.reco.features if n in shipped.names("reco")]
    excess = []
    for name in names:
        expected = shipped.histogram(name, level="reco")
        delta, floor = closure.compare(expected, own.histogram(name, expected.edges, level="reco"))
        excess.append(delta - floor)
    return bool(excess) and bool(np.mean(excess) < _MOST_DELTA)


def run(config: ReweightingConfig, workdir: Path, report: Reporter = plain_report) -> None:
    config = arguments.settings(config)
    inputs = arguments.Inputs.of(config.data, *read_inputs(config))
    simulation, measured, background, _ = inputs
    with located(
        f"unfolding {config.data.measured or 'the pseudo-data'} with {config.data.simulation}"
    ):
        unfolding = (IBU if config.method == "ibu" else OmniFold)(config, inputs)
        # Now, so that a truth that lacks a cut's observable does not fail after the training.
        truth = measured if measured.part is None else cuts.cut(measured, *config.cuts)
    checksums = inputs.checksums()
    with claim(workdir, config, checksums) as directory:
        output = directory / "unfolded.h5"
        if finished := not hosts.anywhere(not output.exists()):
            result = Result.read(output)
        else:
            result = unfolding.run(directory)
            result = replace(result, metadata={**result.metadata, **provenance(config, checksums)})
        del unfolding  # The report has a use for its tables' memory.
        if hosts.is_first():
            if not finished:
                result.save(output)
            pages = figures.report_pages(result, Result.from_events(truth))
            with hosts.alone():
                report(Measurement(result, simulation, truth, background), directory, pages)
