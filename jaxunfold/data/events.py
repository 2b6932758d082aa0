"""The event container that holds both inputs and results."""

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxunfold.data import checks, matching
from jaxunfold.data.checksum import Checksum
from jaxunfold.errors import InputError
from jaxunfold.physics.jets import Jets, Rows

LEVELS = ("part", "reco")
_UNSET: Any = None  # Replaced by an array on construction.


def _blanked(values: np.ndarray, passed: Bool[np.ndarray, " events"]) -> np.ndarray:
    return values if (np.isnan(values) | passed).all() else np.where(passed, values, np.nan)


@dataclass(frozen=True, eq=False)
class Level:
    """Events at particle or detector level: constituents, named features, or both.

    Rows that did not pass are blanked (no constituents, NaN features), so whatever they held
    can reach no result. A jet without constituents has not passed.
    """

    jets: Jets | None = None
    features: Mapping[str, np.ndarray] = field(default_factory=dict)
    passed: Bool[np.ndarray, " events"] = _UNSET

    def __post_init__(self) -> None:
        if self.jets is None and not self.features:
            raise InputError("a level needs constituents (counts, pt, eta, phi) or features.")
        first = self.jets.counts if self.jets is not None else next(iter(self.features.values()))
        size = np.size(first)
        passed = np.ones(size, bool) if self.passed is None else checks.mask(self.passed, size)
        if self.jets is not None:
            passed = passed & (self.jets.counts > 0)
            if self.jets.counts[~passed].any():
                object.__setattr__(self, "jets", self.jets.keep(passed))
        features = {
            checks.name(name): checks.column(f"features/{name}", values, size)
            for name, values in self.features.items()
        }
        if not passed.all():
            features = {name: _blanked(values, passed) for name, values in features.items()}
        object.__setattr__(self, "features", features)
        object.__setattr__(self, "passed", passed)

    @classmethod
    def from_table(cls, columns: Mapping[str, ArrayLike], sentinel: float) -> Self:
        """From columns in which a row filled with `sentinel` (NaN too) is a missing event."""
        table = cls(features={name: np.asarray(values) for name, values in columns.items()})
        return replace(table, passed=~checks.sentinel_rows(table.features, sentinel))

    @classmethod
    def concatenate(cls, pieces: Sequence["Level"]) -> Self:
        jets = [piece.jets for piece in pieces if piece.jets is not None]
        return cls(
            Jets.concatenate(jets) if jets else None,
            {
                name: np.concatenate([p.features[name] for p in pieces])
                for name in pieces[0].features
            },
            np.concatenate([piece.passed for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.passed)

    def __getitem__(self, rows: Rows) -> "Level":
        jets = None if self.jets is None else self.jets[rows]
        features = {name: values[rows] for name, values in self.features.items()}
        return Level(jets, features, self.passed[rows])

    def take(self, index: Int[np.ndarray, " rows"]) -> "Level":
        """The rows at `index`. An index that is negative or past the end has not passed."""
        found = (index >= 0) & (index < len(self))
        if not len(self):
            empty = np.zeros(len(index), int)
            jets = None if self.jets is None else replace(self.jets, counts=empty)
            features = {k: empty.astype(values.dtype) for k, values in self.features.items()}
            return Level(jets, features, found)
        rows = np.where(found, index, 0)
        jets = None
        if self.jets is not None:
            jets = replace(self.jets[index[found]], counts=self.jets.counts[rows] * found)
        features = {name: values[rows] for name, values in self.features.items()}
        return Level(jets, features, self.passed[rows] & found)

    def columns(self) -> dict[str, np.ndarray]:
        """Every array, under its name in an event file."""
        columns = {"passed": self.passed}
        if self.jets is not None:
            columns |= {name: getattr(self.jets, name) for name in ("counts", "pt", "eta", "phi")}
        return columns | {f"features/{name}": values for name, values in self.features.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Events paired by row. A fake passes at detector level alone, a miss at particle level alone.

    Results add `source` (the input row behind each row), `replicas` ([k, events] alternative
    weights for each source of uncertainty), `variations` (replicas with rows of their own),
    `extras` (a method's further arrays, of any shape) and `metadata` (anything JSON can hold).
    """

    part: Level | None = None
    reco: Level | None = None
    weights: Float[np.ndarray, " events"] = _UNSET
    radius: float = 0.4
    source: Int[np.ndarray, " events"] | None = None
    replicas: Mapping[str, np.ndarray] = field(default_factory=dict)
    variations: Mapping[str, tuple["Events", ...]] = field(default_factory=dict)
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    first_row: InitVar[int] = 0  # Where these rows start in their file, for messages.

    def __post_init__(self, first_row: int) -> None:
        sizes = {name: len(level) for name, level in self.levels().items()}
        if not sizes:
            raise InputError("there is neither a part nor a reco level. Give at least one.")
        if len(set(sizes.values())) > 1:
            raise InputError(
                f"part has {sizes['part']} rows and reco has {sizes['reco']}. Levels pair by row: "
                "keep a row for a missing jet and mark it in `passed`."
            )
        if not 0 < self.radius < np.inf:
            raise InputError(f"radius is {self.radius}. Give the jet radius, such as 0.4.")
        size = max(sizes.values())
        weights = np.ones(size) if self.weights is None else self.weights
        weights = checks.column("weights", weights, size).astype(np.float64, copy=False)
        object.__setattr__(self, "weights", weights)
        checks.weights("weights", weights, size, first_row)
        for family, replicas in self.replicas.items():
            checks.weights(f"replicas/{checks.name(family)}", replicas, size, first_row)
        if self.source is not None:
            checks.column("source", self.source, size)
        for name, level in self.levels().items():
            checks.features(name, level.features, level.passed, first_row)
            if level.jets is not None:
                checks.constituents(name, level.jets, first_row)

    @classmethod
    def pair(cls, part: Level, reco: Level, match: ArrayLike, radius: float = 0.4) -> Self:
        """Pair each detector-level row with the particle-level row that `match` names.

        An index that is negative or past the end makes a fake. Particle-level rows that nothing
        points to follow at the end, as misses.
        """
        index = checks.column("match", match, len(reco))
        index = matching.by_index(np.array([len(part)]), np.array([len(reco)]), index)
        missed = np.delete(np.arange(len(part)), index[index >= 0])
        part_rows = np.concatenate([index, missed])
        return cls(part.take(part_rows), reco.take(np.arange(len(part_rows))), radius=radius)

    @staticmethod
    def concatenate(pieces: Sequence["Events"]) -> "Events":
        """The rows of pieces with the same columns, end to end. All else comes from the last."""
        last = pieces[-1]
        joined: dict[str, Any] = {
            name: Level.concatenate([piece.level(name) for piece in pieces])
            for name in last.levels()
        }
        for name in ("weights", "source"):
            if getattr(last, name) is not None:
                joined[name] = np.concatenate([getattr(piece, name) for piece in pieces])
        replicas = {
            key: np.hstack([piece.replicas[key] for piece in pieces]) for key in last.replicas
        }
        return replace(last, **joined, replicas=replicas)

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        passing = "".join(f", {n}: {lv.passed.sum()} pass" for n, lv in self.levels().items())
        return f"{type(self).__name__}({len(self)} events{passing})"

    def __getitem__(self, rows: Rows) -> Self:
        """Some of the rows. Variations and extras, whose rows are their own, stay behind."""
        return type(self)(
            part=None if self.part is None else self.part[rows],
            reco=None if self.reco is None else self.reco[rows],
            weights=self.weights[rows],
            radius=self.radius,
            source=None if self.source is None else self.source[rows],
            replicas={family: values[:, rows] for family, values in self.replicas.items()},
            metadata=self.metadata,
        )

    def levels(self) -> dict[str, Level]:
        return {name: getattr(self, name) for name in LEVELS if getattr(self, name) is not None}

    def level(self, name: str) -> Level:
        if name not in self.levels():
            raise InputError(f"there is no {name}/ level. Give events that have one.")
        return self.levels()[name]

    def jets(self, level: str) -> Jets:
        jets = self.level(level).jets
        if jets is None:
            raise InputError(
                f"{level}/ has no constituents. Give events with {level}/counts, pt, eta and phi."
            )
        return jets

    def census(self) -> dict[str, int]:
        """How many events are matched, fakes, misses, and dropped for passing at neither level."""
        part, reco = (
            self.levels()[name].passed if name in self.levels() else np.zeros(len(self), bool)
            for name in LEVELS
        )
        kinds = {
            "matched": part & reco,
            "fakes": ~part & reco,
            "misses": part & ~reco,
            "dropped": ~part & ~reco,
        }
        return {kind: int(rows.sum()) for kind, rows in kinds.items()}

    def columns(self) -> dict[str, np.ndarray]:
        """Every array that grows with the rows (along its last axis), by its name in a file."""
        columns = {"weights": self.weights}
        if self.source is not None:
            columns["source"] = self.source
        for name, level in self.levels().items():
            columns |= {f"{name}/{key}": values for key, values in level.columns().items()}
        return columns | {f"replicas/{family}": values for family, values in self.replicas.items()}

    def checksum(self) -> str:
        """SHA-256 of the contents, wherever and however they are stored."""
        checksum = Checksum()
        checksum.add(self.columns())
        return checksum.hexdigest(self.radius)
