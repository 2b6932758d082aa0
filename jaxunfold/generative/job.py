"""What `python -m jaxunfold.train` does with a generative config."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from jaxunfold.analysis.measurement import Measurement, Reporter, plain_report
from jaxunfold.analysis.result import Result
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data import sources
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import Events
from jaxunfold.errors import located
from jaxunfold.generative.campaign import Campaign
from jaxunfold.generative.model import Model
from jaxunfold.generative.thinning import thinned
from jaxunfold.generative.unfolding import Tally
from jaxunfold.reweighting.replicas import DATA, poisson_counts
from jaxunfold.training import hosts
from jaxunfold.training.workdir import claim

SCHEMA = GenerativeConfig

# Beside measured events, this much of the simulation is held out for the report's closure tests.
_PSEUDO_SHARE = 0.05
_MOST_PSEUDO_EVENTS = 4000


def split(config: GenerativeConfig, simulation: Chunked) -> tuple[Chunked, Chunked]:
    """The events to train on, and those held out."""
    share, most = config.split.test, config.split.most_test_events
    if config.data.measured is not None:
        share, most = min(share, _PSEUDO_SHARE), _MOST_PSEUDO_EVENTS
    count = round(share * simulation.summary.events)
    return simulation.split(min(count, most or count))


def run(config: GenerativeConfig, workdir: Path, report: Reporter = plain_report) -> None:
    simulation = Chunked.of(config.data.simulation)
    measured = held_out = split(config, simulation)[1]
    checksums, source = {}, config.data.measured
    if source is not None:
        measured = Chunked.of(source)
        checksums["measured"] = measured.summary.checksum
    campaign = Campaign(config, simulation, for_training=lambda sample: split(config, sample)[0])
    checksums |= campaign.checksums
    with located(sources.label(source) if source else "the events that split.test holds out"):
        tally = Tally.of(campaign.trainer.chain, measured)
        for background in campaign.backgrounds() if source else ():
            tally.check_background(background.weights @ background.level("reco").passed)

    with claim(workdir, config, checksums) as directory:
        output = directory / "unfolded.h5"
        if all(
            path.exists() for path in (output, directory / "report.pdf", directory / "metrics.json")
        ):
            return
        model = campaign.train(checksums, directory)
        if not output.exists():
            _unfold(config, model, measured, output)
        if not hosts.is_first():
            return
        # The report gets the unfolded events alone, since their file may not fit in memory.
        truth, rows = measured.whole()
        result = _renumbered(Result.read(output), rows)
        pseudo_data = thinned(held_out, _MOST_PSEUDO_EVENTS)
        usable = pseudo_data.level("reco").passed.any()
        iterations, rule = result.metadata["iterations"], result.metadata.get("fake_rule")
        measurement = Measurement(
            result,
            campaign.trainer.sample,
            truth,
            campaign.background if source else None,
            pseudo_data if usable else None,
            partial(model.rehearse, iterations=iterations, fake_rule=rule) if usable else None,
        )
        with hosts.alone():
            report(measurement, directory, ())


def _unfold(config: GenerativeConfig, model: Model, measured: Chunked, output: Path) -> None:
    iterations = config.iterations
    if config.data.measured is None:
        # Held-out events follow the prior and hold no background: they test the networks alone.
        model, iterations = model.with_background(None), iterations or 0
    prepared = model.prepare(
        measured, config.seed, config.samples, iterations, history=True, calibrate_apart=True
    )
    extras = {"input_rows": np.concatenate([rows for _, rows in measured])}
    if count := prepared.nominal.bootstraps:
        size = len(extras["input_rows"])
        counts = [poisson_counts(config.seed, DATA, n, size).astype(np.uint8) for n in range(count)]
        extras["data_bootstrap_counts"] = np.stack(counts)
    # Kept if the job is killed, so that the members that were unfolded are not unfolded again.
    folder = output.with_name(".unfolding")
    folder.mkdir(exist_ok=True)
    prepared.write(output, folder, **extras)
    hosts.wait()
    if hosts.is_first():
        shutil.rmtree(folder)


def _renumbered(result: Result, rows: np.ndarray) -> Result:
    """With `source` counting the unfolded events, not the rows of their file."""

    def renumbered(events: Events) -> Events:
        assert events.source is not None
        return replace(events, source=np.searchsorted(rows, events.source))

    variations = {name: tuple(map(renumbered, each)) for name, each in result.variations.items()}
    extras = {name: each for name, each in result.extras.items() if name != "input_rows"}
    return Result.from_events(replace(renumbered(result), variations=variations, extras=extras))
