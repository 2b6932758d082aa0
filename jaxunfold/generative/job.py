"""What `python -m jaxunfold.train` does with a generative config."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jaxunfold.analysis.report import write_report
from jaxunfold.analysis.result import Result
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.data import eventfile
from jaxunfold.data.chunks import Chunked
from jaxunfold.errors import InputError, located
from jaxunfold.generative.fitting import Trainer, check_chunk
from jaxunfold.generative.model import check_measured
from jaxunfold.training.workdir import claim

SCHEMA = GenerativeConfig


def run(config: GenerativeConfig, workdir: Path) -> None:
    simulation = Chunked.of(config.data.simulation)
    checksums = {"simulation": simulation.summary.checksum}
    if config.data.measured is None:
        held_out = round(config.split.test * simulation.summary.events)
        held_out = min(held_out, config.split.most_test_events or held_out)
        simulation, measured = simulation.split(held_out)
    else:
        measured = Chunked.of(config.data.measured)
        checksums["measured"] = measured.summary.checksum
    with located(config.data.simulation):
        trainer = Trainer(config, simulation)
    with located(config.data.measured or "the held-out events"):
        total = passed = 0
        for events, rows in measured:
            check_chunk(events, rows, "reco")
            check_measured(events, trainer.radius, trainer.typical_pt)
            total, passed = total + len(events), passed + events.level("reco").passed.sum()
        if not passed:
            raise InputError("none passed at detector level. Check data.measured and split.test.")

    with claim(workdir, config, checksums) as directory:
        output = directory / "unfolded.h5"
        if not output.exists():
            model = trainer.train(checksums, directory)
            extras = {"input_rows": np.concatenate([rows for _, rows in measured])}
            unfolded = model.stream(measured, total, config.seed, config.samples)
            eventfile.write_chunks(output, (replace(chunk, extras=extras) for chunk in unfolded))
        if not all((directory / name).exists() for name in ("report.pdf", "metrics.json")):
            # The report gets the unfolded events alone, since their file may not fit in memory.
            truth, rows = measured.whole()
            result = Result.read(output)
            assert result.source is not None
            result = replace(result, source=np.searchsorted(rows, result.source), extras={})
            write_report({"Unfolded": result}, truth, directory)
