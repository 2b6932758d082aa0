"""Distributions and their covariances as `hist` objects, and as a ROOT file."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import hist
import numpy as np

from jaxunfold.analysis import labels
from jaxunfold.analysis.export import names
from jaxunfold.analysis.export.distributions import Distribution
from jaxunfold.errors import InputError
from jaxunfold.files import PathLike, atomic

ENDINGS = {".root": "root"}
_MOST_ROOT_AXES = 3


def _filled(
    edges: Sequence[np.ndarray],
    axis_names: Sequence[str],
    titles: Sequence[str],
    values: np.ndarray,
    variances: np.ndarray | None = None,
) -> hist.Hist:
    """An open-ended bin becomes the underflow or overflow."""
    axes, spans = [], []
    for axis, name, title in zip(edges, names.distinct(axis_names), titles, strict=True):
        if np.isfinite(axis).sum() < 2:
            raise InputError(f"{name} has no bin of finite width. Give two finite edges or more.")
        axes.append(hist.axis.Variable(axis[np.isfinite(axis)], name=name, label=title))
        start = int(np.isfinite(axis[0]))
        spans.append(slice(start, start + len(axis) - 1))
    storage = hist.storage.Double() if variances is None else hist.storage.Weight()
    filled = hist.Hist(*axes, storage=storage)
    content = values if variances is None else np.stack([values, variances], axis=-1)
    filled.view(flow=True)[tuple(spans)] = content
    return filled


def _hists(distribution: Distribution, title: Callable[[str], str]) -> dict[str, hist.Hist]:
    edges, observables = distribution.axes, distribution.observables
    titles = [title(name) for name in observables]
    total = distribution.covariance
    variances = np.maximum(total.diagonal(), 0).reshape(distribution.values.shape)
    values = _filled(edges, observables, titles, distribution.values, variances)
    values.label = distribution.quantity + (f" [{distribution.unit}]" if distribution.unit else "")
    values.label += " / bin width" if distribution.density else ""
    if len(edges) > 1:
        edges, observables, titles = (np.arange(len(total) + 1.0),), ("bin",), ["Bin, in C order"]
    matrices = {f"covariance_{family}": m for family, m in distribution.covariances.items()}
    return {"values": values} | {
        key: _filled(edges * 2, observables * 2, titles * 2, matrix)
        for key, matrix in {"covariance": total, **matrices}.items()
    }


def as_hists(
    distributions: Sequence[Distribution], about: Mapping[str, Any]
) -> dict[str, dict[str, hist.Hist]]:
    found = {each.name: _hists(each, labels.axis_title) for each in distributions}
    for group in found.values():
        for histogram in group.values():
            histogram.metadata = {"provenance": about}
    return found


def _root_title(name: str) -> str:
    """Without the characters that TLatex would take for commands."""
    _, unit = labels.describe(name) or ("", "")
    return re.sub(r"[#\\{}^@;]", "_", name) + (f" [{unit}]" if unit else "")


def write_root(
    distributions: Sequence[Distribution], about: Mapping[str, Any], path: PathLike
) -> None:
    import uproot

    names.by_ending(path, ENDINGS)
    folders = names.distinct(["provenance", *(names.identifier(d.name) for d in distributions)])[1:]
    content: dict[str, hist.Hist] = {}
    described = {}
    for folder, distribution in zip(folders, distributions, strict=True):
        if len(distribution.axes) > _MOST_ROOT_AXES:
            raise InputError(
                f"{distribution.name} has {len(distribution.axes)} axes and a ROOT histogram at "
                f"most {_MOST_ROOT_AXES}. Use fewer, or write it for HEPData."
            )
        group = _hists(distribution, _root_title)
        keys = names.distinct(map(names.identifier, group))
        content |= {f"{folder}/{key}": h for key, h in zip(keys, group.values(), strict=True)}
        described[folder] = {
            "observables": distribution.observables,
            "covariances": dict(zip(keys[2:], distribution.covariances, strict=True)),
        }
    with atomic(path) as scratch, scratch.open("w+b") as stream, uproot.recreate(stream) as file:
        file["provenance"] = json.dumps({**about, "histograms": described})
        file.update(content)
