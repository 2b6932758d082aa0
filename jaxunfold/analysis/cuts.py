"""Particle-level cuts made after unfolding, so that one can unfold wider than one reports."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from jaxunfold.analysis.result import Result
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"\s*(.+?)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


def selected(events: Events, conditions: Sequence[str]) -> Bool[np.ndarray, " events"]:
    """The rows that pass at particle level and meet every condition."""
    result, rows = Result.from_events(events), events.level("part").passed
    for condition in conditions:
        if not (match := _CONDITION.fullmatch(condition)):
            raise InputError(f"cannot read the cut {condition!r}. Write it like 'pt>300'.")
        name, comparison, threshold = match.groups()
        rows = rows & _COMPARISONS[comparison](result.values(name), float(threshold))
    return rows


def cut(events: Events, *conditions: str) -> Result:
    """The same rows and weights; those that fail a condition such as "pt>300" become fakes."""
    result = Result.from_events(events)
    if not conditions:
        return result
    return replace(
        result,
        part=replace(result.level("part"), passed=selected(result, conditions)),
        variations={
            family: tuple(cut(member, *conditions) for member in members)
            for family, members in result.variations.items()
        },
        metadata={**result.metadata, "cuts": [*result.metadata.get("cuts", ()), *conditions]},
    )
