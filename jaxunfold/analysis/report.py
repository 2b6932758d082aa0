"""metrics.json and report.pdf, for one result or several overlaid."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from jaxunfold.analysis import metrics
from jaxunfold.analysis.comparison import Comparison
from jaxunfold.analysis.metrics import Finding
from jaxunfold.analysis.pages import distributions, losses, per_event, summary
from jaxunfold.analysis.result import Result
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.files import PathLike, atomic, write_json


def write_report(
    results: Mapping[str, Result],
    truth: Events | None,
    output: PathLike,
    pages: Iterable[Figure] = (),
    validation: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write `output`/metrics.json and `output`/report.pdf, and return the metrics.

    `results` are keyed by their labels, and the first leads. `truth` is the whole file that was
    unfolded, with or without its particle level. `pages` go at the end, and `validation` into
    the first result's metrics.
    """
    folder = checked_folder(output)
    comparisons = _compare(results, truth)
    edges: dict[str, np.ndarray] = {}
    findings: dict[str, dict[str, Finding]] = {}
    for label, comparison in comparisons.items():
        edges |= {name: comparison.edges(name) for name in comparison.names if name not in edges}
        findings[label] = {
            name: metrics.examine(comparison, name, edges[name]) for name in comparison.names
        }
    summaries = {label: metrics.summarise(comparisons[label], findings[label]) for label in results}
    first, *others = summaries
    if validation is not None:
        summaries[first]["validation"] = validation
    content = {"label": first, **summaries[first], "others": {k: summaries[k] for k in others}}

    with atomic(folder / "report.pdf") as scratch:
        # Without a date, the same result gives the same file.
        origins = json.dumps({label: each["provenance"] for label, each in summaries.items()})
        with PdfPages(scratch, metadata={"CreationDate": None, "Subject": origins}) as pdf:
            for figure in chain(_pages(comparisons, findings, summaries), pages):
                pdf.savefig(figure)
        write_json(folder / "metrics.json", content)
    return content


def checked_folder(output: PathLike) -> Path:
    folder = Path(output).expanduser()
    for place in (folder, *folder.parents):
        if place.exists() and not place.is_dir():
            raise InputError(f"{place} is a file. Give a folder for the report.")
    return folder


def _compare(results: Mapping[str, Result], truth: Events | None) -> dict[str, Comparison]:
    if not results:
        raise InputError("there is no result to report. Give at least one.")
    comparisons: dict[str, Comparison] = {}
    for label, result in results.items():
        with located(label):
            if result.part is None or not result.part.passed.any():
                raise InputError("there are no particle-level events. Give an unfolded result.")
            comparisons[label] = Comparison(
                Result.from_events(result), truth, list(comparisons.values())
            )
    return comparisons


def _pages(
    comparisons: Mapping[str, Comparison],
    findings: Mapping[str, Mapping[str, Finding]],
    summaries: Mapping[str, Mapping[str, Any]],
) -> Iterator[Figure]:
    results = {label: comparison.result for label, comparison in comparisons.items()}
    yield from summary.pages(summaries)
    constituents = any(result.level("part").jets is not None for result in results.values())
    yield from distributions.pages(findings, constituents)
    yield from losses.pages({label: result.metadata for label, result in results.items()})
    for label, found in findings.items():
        yield from per_event.pages(label, found)
