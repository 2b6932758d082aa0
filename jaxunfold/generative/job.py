"""What `python -m jaxunfold.train` does with a generative config."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxunfold.analysis.report import write_report
from jaxunfold.analysis.result import Result
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data import eventfile
from jaxunfold.data.events import LEVELS, Events
from jaxunfold.errors import InputError, located
from jaxunfold.generative.chain import check_jets
from jaxunfold.generative.fitting import Trainer, split_rows
from jaxunfold.generative.model import check_measured
from jaxunfold.training.workdir import claim

SCHEMA = GenerativeConfig


def run(config: GenerativeConfig, workdir: Path) -> None:
    simulation = eventfile.read(config.data.simulation)
    with located(config.data.simulation):
        for level in LEVELS:
            check_jets(simulation, level)  # Before the split, while rows have the file's numbers.
        if config.data.measured is None:
            held_out = round(config.split.test * len(simulation))
            held_out = min(held_out, config.split.most_test_events or held_out)
            kept, rows = split_rows(np.arange(len(simulation)), held_out)
            truth, measured, simulation = simulation, simulation[rows], simulation[kept]
        trainer = Trainer(config, simulation)
    if config.data.measured is not None:
        truth = measured = eventfile.read(config.data.measured)
        rows = np.arange(len(measured))
    with located(config.data.measured or "the held-out events"):
        check_measured(measured, trainer.radius, trainer.typical_pt)
        if not measured.level("reco").passed.any():
            raise InputError("none passed at detector level. Check data.measured and split.test.")

    checksums = {"simulation": simulation.checksum(), "measured": measured.checksum()}
    with claim(workdir, config, checksums) as directory:
        output = directory / "unfolded.h5"
        if not output.exists():
            model = trainer.train(checksums, directory)

            def chunks() -> Iterator[Events]:
                for chunk in model.stream(
                    [(measured, rows)], len(rows), config.seed, config.samples
                ):
                    yield replace(chunk, extras={"input_rows": rows})

            eventfile.write_chunks(output, chunks())
        if not all((directory / name).exists() for name in ("report.pdf", "metrics.json")):
            write_report({"Unfolded": Result.read(output)}, truth, directory)
