"""Validate a measurement, and write its report with the checks' numbers and pages."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from ml_collections import ConfigDict

from jaxunfold.analysis.measurement import Measurement, plain_report
from jaxunfold.analysis.metrics import without_nan
from jaxunfold.analysis.report import checked_folder, write_report
from jaxunfold.analysis.result import Result
from jaxunfold.config.loading import validate as validate_config
from jaxunfold.config.schema import Validation
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike
from jaxunfold.training.devices import enable_compilation_cache
from jaxunfold.validation import pages
from jaxunfold.validation.checks import Checks
from jaxunfold.validation.findings import findings

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Validated:
    """Print it for the findings."""

    checks: Checks

    @cached_property
    def numbers(self) -> dict[str, Any]:
        numbers = without_nan(self.checks.numbers)
        warnings = [f"{each.check}: {each.text}" for each in findings(numbers) if each.is_warning]
        return {**numbers, "warnings": warnings}

    def __repr__(self) -> str:
        return "\n".join(
            f"{'!' if each.is_warning else ' '} {each.check}: {each.text}"
            for each in findings(self.numbers)
        )

    def figures(self) -> dict[str, Figure]:
        """The report's pages, by the keys of `numbers` that they show, after the "overview"."""
        return dict(pages.pages(self.checks, self.numbers))

    def write_report(self, folder: PathLike, further: Iterable[Figure] = ()) -> dict[str, Any]:
        given = self.checks.measurement
        figures = chain(further, (page for _, page in pages.pages(self.checks, self.numbers)))
        results = {"Unfolded": given.result}
        return write_report(results, given.measured, checked_folder(folder), figures, self.numbers)


def validate(
    result: Events,
    simulation: Events,
    measured: Events,
    *,
    background: Events | None = None,
    model: Any = None,
    pseudo_data: Events | None = None,
    **settings: Any,
) -> Validated:
    """Check `result` with the samples that it was unfolded from.

    For closure and stress tests a generative result also needs its `model` and `pseudo_data`,
    simulated events that the model did not train on. `settings` are `toys` and `stresses`.
    """
    result = Result.from_events(result)
    if "config" not in result.metadata:
        raise InputError("the result records no settings. Give one that jaxunfold unfolded.")
    if (model is None) != (pseudo_data is None):
        raise InputError("give both the model and its pseudo_data, or neither.")
    choices = {key: result.metadata.get(key) for key in ("iterations", "fake_rule")}
    rehearse = None if model is None else partial(model.rehearse, **choices)
    given = Measurement(result, simulation, measured, background, pseudo_data, rehearse)
    return _validated(given, _settings(result, settings), None)


def validated_report(
    measurement: Measurement, folder: Path, further: Iterable[Figure] = ()
) -> None:
    """The report of `train`."""
    settings = _settings(measurement.result, {})
    if not settings.enabled:
        plain_report(measurement, folder, further)
        return
    validated = _validated(measurement, settings, folder / "checkpoints" / "validation")
    validated.write_report(folder, further)
    for warning in validated.numbers["warnings"]:
        log.warning("Validation: %s", warning)


def _settings(result: Result, changes: dict[str, Any]) -> Validation:
    stored = result.metadata["config"].get("validation", {})
    return validate_config(ConfigDict(stored | changes), Validation)  # type: ignore[type-var]


def _validated(measurement: Measurement, settings: Validation, directory: Path | None) -> Validated:
    enable_compilation_cache()
    validated = Validated(Checks(measurement, settings, directory))
    _ = validated.numbers
    return validated
