"""A HEPData submission: for each distribution a table of values and one of covariances."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from jaxunfold.analysis import labels, provenance
from jaxunfold.analysis.export import names
from jaxunfold.analysis.export.distributions import Distribution
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike, atomic

ARCHIVES = {".zip": "zip", ".tar.gz": "gztar", ".tgz": "gztar"}
KEYWORDS = ("cmenergies", "observables", "phrases", "reactions")
_MOST_BYTES = 10 * 2**20  # HEPData's limit on a table's file.
_FEWEST_BYTES_AN_ENTRY = 10
_KEYWORD_LENGTH = 128
_NAME_LENGTH = 48  # HEPData allows 64, with what is added for the covariance and for duplicates.


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _dump(*documents: Any) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, default_flow_style=None, sort_keys=False)


def _plain(text: str) -> str:
    """HEPData shows what lies between dollar signs as a formula, and a tag as HTML."""
    return re.sub(r"<(?=[A-Za-z/!?])", "< ", text).replace("$", r"\$")


def _header(observable: str, suffix: str = "") -> dict[str, str]:
    label, unit = labels.describe(observable) or (_plain(observable), "")
    return {"name": label + suffix} | ({"units": unit} if unit else {})


def _bins(distribution: Distribution, suffixes: Sequence[str]) -> list[dict[str, Any]]:
    """The independent variables: a row for each bin, or for each pair of bins."""
    axes = list(zip(distribution.observables, distribution.axes, strict=True))
    headers = [_header(name, suffix) for suffix in suffixes for name, _ in axes]
    ranges = [
        [{"low": low, "high": high} for low, high in pairwise(edges.tolist())] for _, edges in axes
    ]
    columns = zip(*product(*ranges * len(suffixes)), strict=True)
    return [{"header": h, "values": list(c)} for h, c in zip(headers, columns, strict=True)]


def _unit(distribution: Distribution) -> str:
    if not distribution.density:
        return distribution.unit
    below = [unit for name in distribution.observables if (unit := _header(name).get("units"))]
    return "/".join([distribution.unit or "1", *below]) if below else distribution.unit


def _values(distribution: Distribution) -> dict[str, Any]:
    errors = {
        _plain(family): np.sqrt(np.maximum(matrix.diagonal(), 0)).tolist()
        for family, matrix in distribution.covariances.items()
    }
    rows = []
    for row, value in enumerate(distribution.values.ravel().tolist()):
        sizes = [{"symerror": sizes[row], "label": label} for label, sizes in errors.items()]
        # HEPData refuses a list of errors that are all zero.
        rows.append(
            {"value": value} | ({"errors": sizes} if any(e["symerror"] for e in sizes) else {})
        )
    header = {"name": distribution.quantity + " / bin width" * distribution.density}
    if unit := _unit(distribution):
        header["units"] = unit
    return {
        "independent_variables": _bins(distribution, [""]),
        "dependent_variables": [{"header": header, "values": rows}],
    }


def _covariances(distribution: Distribution) -> dict[str, Any]:
    units = {"units": f"({unit})$^2$"} if (unit := _unit(distribution)) else {}
    matrices = [
        ("Total covariance", distribution.covariance),
        *((f"Covariance: {_plain(k)}", matrix) for k, matrix in distribution.covariances.items()),
    ]
    return {
        "independent_variables": _bins(distribution, [" (row)", " (column)"]),
        "dependent_variables": [
            {
                "header": {"name": name, **units},
                "values": [{"value": v} for v in m.ravel().tolist()],
            }
            for name, m in matrices
        ],
    }


def _tables(distribution: Distribution, about: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """The name, description and file content of its two tables."""
    too_large = InputError(
        f"{distribution.name}: the covariances of {distribution.values.size} bins exceed "
        "HEPData's limit of 10 MB for a table. Use fewer bins."
    )
    entries = distribution.values.size**2 * (len(distribution.covariances) + 5)
    if entries * _FEWEST_BYTES_AN_ENTRY > _MOST_BYTES:
        raise too_large
    if len(covariances := _dump(_covariances(distribution))) > _MOST_BYTES:
        raise too_large
    name = names.identifier(distribution.name)[:_NAME_LENGTH]
    subject = " and ".join(_header(each)["name"] for each in distribution.observables)
    cuts = f" Particle-level cuts: {_plain(', '.join(about['cuts']))}." if about["cuts"] else ""
    yield (
        name,
        f"{subject}, unfolded to particle level.{cuts} {distribution.outside:.2%} of the unfolded "
        "weight lies in no bin. The bins are correlated: use the table of covariances.",
        _dump(_values(distribution)),
    )
    yield (
        f"{name} covariance",
        f"{subject}: covariance between the bins, in total and for each source of uncertainty.",
        covariances,
    )


def _keywords(given: Mapping[str, Any]) -> list[dict[str, Any]]:
    if unknown := [name for name in given if name not in KEYWORDS]:
        raise InputError(f"HEPData has no keyword {unknown[0]!r}. Use {', '.join(KEYWORDS)}.")
    listed = {name: np.atleast_1d(values).tolist() for name, values in given.items()}
    if any(
        not 0 < len(str(value)) <= _KEYWORD_LENGTH for each in listed.values() for value in each
    ):
        raise InputError(f"give each HEPData keyword a value of 1 to {_KEYWORD_LENGTH} characters.")
    try:
        energies = [float(value) for value in listed.get("cmenergies", ())]
    except ValueError:
        raise InputError("cmenergies must be numbers, in GeV, such as 5020.") from None
    listed |= {"cmenergies": energies} if energies else {}
    return [{"name": name, "values": values} for name, values in listed.items()]


def write(
    distributions: Sequence[Distribution],
    about: Mapping[str, Any],
    path: PathLike,
    abstract: str = "",
    keywords: Mapping[str, Any] | None = None,
) -> None:
    kind, listed = names.by_ending(path, ARCHIVES), _keywords(keywords or {})
    for distribution in distributions:
        if not all(np.isfinite(edges).any() for edges in distribution.axes):
            raise InputError(f"{distribution.name} has a bin without ends. Give a finite edge.")
    tables = [table for each in distributions for table in _tables(each, about)]
    summary = f"Written by {about['written_by']}. {provenance.describe_corrections(about)}"
    resource = "Versions, settings, seed, input checksums and corrections of the unfolding"
    documents: list[dict[str, Any]] = [
        {
            "comment": "\n\n".join(filter(None, [abstract, _plain(summary)])),
            "additional_resources": [{"location": "provenance.json", "description": resource}],
        }
    ]
    files, titles = {}, names.distinct(name for name, _, _ in tables)
    for number, (title, (_, description, content)) in enumerate(
        zip(titles, tables, strict=True), 1
    ):
        files[file := f"table_{number}.yaml"] = content
        documents.append(
            {"name": title, "description": description, "keywords": listed, "data_file": file}
        )
    observables = {
        title: d.observables for title, d in zip(titles[::2], distributions, strict=True)
    }
    files["provenance.json"] = json.dumps({**about, "observables": observables}, indent=2)
    files["submission.yaml"] = _dump(*documents)
    with atomic(path) as scratch, tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "submission")).mkdir()
        for name, content in files.items():
            (folder / name).write_text(content, encoding="utf-8")
        shutil.move(shutil.make_archive(str(folder), kind, folder), scratch)
