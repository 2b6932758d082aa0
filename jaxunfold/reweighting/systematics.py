"""Systematic variations: what to use in place of the nominal simulation or background."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxunfold.analysis.histograms import SQUARED_WEIGHTS, STATISTICAL
from jaxunfold.data import checks
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located

_RESERVED = re.compile(rf"seed|closure|.*_fake_rule|.*_bootstrap|{STATISTICAL}|{SQUARED_WEIGHTS}.*")
_BACKGROUND = re.compile(r"background\s*([:*])\s*(.+)", re.IGNORECASE)


class Variation(NamedTuple):
    """One alternative. What it leaves unset stays nominal."""

    simulation: Events | None = None
    background: Events | None = None


Families = Mapping[str, Sequence[Variation]]


def from_entries(
    entries: Sequence[str],
    simulation: Events,
    background: Events | None,
    read: Callable[[str], Events],
) -> dict[str, list[Variation]]:
    """The variations of `config.data.variations`. Entries with one name make one family."""
    given: dict[str, list[Variation]] = {}
    for entry in entries:
        name, equals, source = (word.strip() for word in entry.partition("="))
        with located(f"config.data.variations {entry!r}"):
            if not equals:
                found = _weight_columns(name, simulation, background)
            elif not (match := _BACKGROUND.fullmatch(source)):
                found = [Variation(read(source))]
            elif match[1] == ":":
                found = [Variation(background=read(match[2]))]
            else:
                found = [Variation(background=_scaled(background, match[2]))]
        given.setdefault(name, []).extend(found)
    return from_objects(given, simulation, background)


def from_objects(
    given: Mapping[str, Any], simulation: Events, background: Events | None
) -> dict[str, list[Variation]]:
    """For each name, one or a list of: a `Variation`, a simulation, or weights for the nominal."""
    if not isinstance(given, Mapping):
        raise InputError("give the variations by name, such as variations={'jes': [up, down]}.")
    families = {}
    for name, members in given.items():
        with located(f"variation {name!r}"):
            if _RESERVED.fullmatch(checks.name(name)):
                raise InputError("the result has a family of that name. Choose another.")
            alone = isinstance(members, Variation | Events) or not isinstance(members, list | tuple)
            listed = [
                each for member in ([members] if alone else members) for each in _each(member)
            ]
            if not listed:
                raise InputError("it is empty. Give at least one simulation or weight column.")
            families[name] = [_resolved(member, simulation, background) for member in listed]
    return families


def shares_rows(varied: Events | None, nominal: Events | None) -> bool:
    """Whether a variation's sample is unset or differs from the nominal one in weights alone."""
    if varied is None or nominal is None:
        return varied is None
    return varied.part is nominal.part and varied.reco is nominal.reco


def checksum(families: Families) -> str:
    digest = hashlib.sha256()
    for name, members in families.items():
        samples = (sample for member in members for sample in member)
        digest.update(repr([name, *(sample and sample.checksum() for sample in samples)]).encode())
    return digest.hexdigest()


def _each(member: Any) -> list[Any]:
    if isinstance(member, Variation | Events):
        return [member]
    if np.ndim(member) not in (1, 2):
        raise InputError("give Events, a Variation, or an array with a weight for each event.")
    return list(np.atleast_2d(member))


def _resolved(member: Any, simulation: Events, background: Events | None) -> Variation:
    if isinstance(member, Events):
        member = Variation(member)
    elif not isinstance(member, Variation):
        member = Variation(_reweighted(simulation, member))
    return Variation(*map(_on_nominal_rows, member, (simulation, background), strict=True))


def _on_nominal_rows(varied: Events | None, nominal: Events | None) -> Events | None:
    """A second file of the same events is a weight column, which is far cheaper to keep."""
    if varied is None or nominal is None or shares_rows(varied, nominal):
        return varied
    ours, theirs = (
        {name: values for name, values in each.columns().items() if name[:5] in ("part/", "reco/")}
        for each in (varied, nominal)
    )
    same = ours.keys() == theirs.keys() and all(
        np.array_equal(values, theirs[name], equal_nan=True) for name, values in ours.items()
    )
    return _reweighted(nominal, varied.weights) if same else varied


def _reweighted(events: Events, weights: np.ndarray) -> Events:
    return replace(events, weights=weights, replicas={})


def _weight_columns(name: str, simulation: Events, background: Events | None) -> list[Variation]:
    """Those called `name`, or else its up and its down column."""
    samples = {"simulation": simulation, "background": background}
    known = sorted({family for each in samples.values() if each for family in each.replicas})
    paired = [each for each in known if re.fullmatch(rf"{re.escape(name)}_?(up|down|dn)", each)]
    names = [name] if name in known else paired[::-1]
    if not names:
        raise InputError(
            f"the simulation has no weight columns replicas/{name} (it has "
            f"{', '.join(known) or 'none'}). For another simulation write NAME=FILE."
        )
    return [variation for each in names for variation in _varied_together(each, samples)]


def _varied_together(name: str, samples: Mapping[str, Events | None]) -> Iterator[Variation]:
    held = {key: each for key, each in samples.items() if each and name in each.replicas}
    columns = [np.atleast_2d(each.replicas[name]) for each in held.values()]
    if len({len(each) for each in columns}) > 1:
        raise InputError(
            f"replicas/{name} has {len(columns[0])} columns in the simulation and "
            f"{len(columns[1])} in the background. Give both the same number."
        )
    for weights in zip(*columns, strict=True):
        yield Variation(
            **dict(zip(held, map(_reweighted, held.values(), weights, strict=True), strict=True))
        )


def _scaled(background: Events | None, text: str) -> Events:
    if background is None:
        raise InputError("there is no background to scale. Set data.background.")
    try:
        factor = float(text)
    except ValueError:
        factor = np.nan
    if not 0 <= factor < np.inf:
        raise InputError("give a factor of 0 or more, as in NAME=background*1.2.")
    return _reweighted(background, factor * background.weights)
