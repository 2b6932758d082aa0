"""The result of an unfolding, whichever the method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from jaxunfold.analysis import jet_sums, provenance
from jaxunfold.analysis.binning import DEFAULT_BINS, default_edges
from jaxunfold.analysis.histograms import (
    SQUARED_WEIGHTS,
    STATISTICAL,
    EventSpread,
    Histogram,
    ReplicaSpread,
    checked_edges,
    count_cells,
    effective_size,
    find_cells,
)
from jaxunfold.analysis.labels import STAGE
from jaxunfold.data import checks, eventfile
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.files import WORKDIR_RESULT, PathLike

if TYPE_CHECKING:
    from hist import Hist
    from matplotlib.figure import Figure

    from jaxunfold.analysis.export.distributions import Binnings, Distribution

Observable = str | np.ndarray | Callable[["Result"], ArrayLike]


@dataclass(frozen=True, eq=False, repr=False)
class Result(Events):
    """Weighted events that can be histogrammed and plotted, with their uncertainties."""

    @classmethod
    def from_events(cls, events: Events) -> Self:
        if isinstance(events, cls):
            return events
        return cls(**{field.name: getattr(events, field.name) for field in fields(Events)})

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """From a file, or from the workdir that holds it."""
        in_workdir = Path(path).expanduser().is_dir()
        return cls.from_events(eventfile.read(Path(path, WORKDIR_RESULT) if in_workdir else path))

    def save(self, path: PathLike) -> None:
        eventfile.write(path, self)

    @property
    def provenance(self) -> dict[str, Any]:
        """Versions, config, seed, input checksums and corrections, as every export holds them."""
        return provenance.record(self)

    @property
    def systematics(self) -> set[str]:
        """The families whose members are shifts from the nominal, and not random draws."""
        return set(self.metadata.get("systematics", ()))

    def with_weights(self, weights: Float[np.ndarray, " rows"]) -> "Result":
        """These rows under other weights, such as an earlier iteration's, without replicas."""
        other = Result(self.part, self.reco, weights, self.radius, self.source)
        vars(other)["_known"] = self._known  # Neither clusters what the other has.
        return other

    def names(self, level: str = "part") -> list[str]:
        """The stored features, then what can be computed from the constituents."""
        stored = list(self.level(level).features)
        if self.level(level).jets is None:
            return stored
        from jaxunfold.physics.observables import NAMES

        return stored + [name for name in NAMES if name not in stored]

    def counterpart(self, name: str, level: str = "part") -> str | None:
        """What another result's observable is called here, if anything: `stage_pt` may be `pt`."""
        known = self.names(level)
        if self.level(level).jets is not None:
            known += jet_sums.NAMES
        return next((each for each in (name, name.removeprefix(STAGE)) if each in known), None)

    def values(self, name: str, level: str = "part") -> Float[np.ndarray, " events"]:
        """An observable of every row; NaN where the row did not pass or it is undefined."""
        return self.table([name], level)[name]

    def table(self, names: Iterable[str], level: str = "part") -> dict[str, np.ndarray]:
        """Several observables. They share one clustering, so this beats asking one by one."""
        names, events = list(names), self.level(level)
        known = self._known.setdefault(level, dict(events.features))
        if lacking := [name for name in names if name not in known]:
            available = self.names(level)
            if unknown := [name for name in lacking if name not in available]:
                raise InputError(
                    f"{level}/ has no observable {unknown[0]!r}. "
                    f"Choose one of {', '.join(available)}."
                )
            from jaxunfold.physics.observables import observables

            computed = observables(self.jets(level), self.radius, lacking)
            for name in lacking:
                known[name] = np.where(events.passed, computed[name], np.nan)
                known[name].flags.writeable = False
        return {name: known[name] for name in names}

    def histogram(
        self,
        observable: Observable | Sequence[Observable],
        bins: Any = DEFAULT_BINS,
        normalised: bool = False,
        *,
        level: str = "part",
    ) -> Histogram:
        """Histogram the rows that pass at `level`.

        `observable` is a name, an array with a value for each row, or a function of a result
        that gives such an array; a tuple of these makes one axis each. `bins` is a number or
        the edges, and with several axes one number for all or a tuple with an entry for each.
        Normalised values add up to 1. The names in `jet_sums.NAMES`, such as "eec", work too.
        """
        observables, binnings = _per_axis(observable, bins)
        axes = tuple(
            self._default_edges(each, int(binning), level)
            if isinstance(binning, int | np.integer) and binning > 0
            else checked_edges(binning)
            for each, binning in zip(observables, binnings, strict=True)
        )
        filling = self._filling(observables, axes, level)
        cells = filling @ self.weights
        draws = {
            family: [filling @ replica for replica in np.atleast_2d(replicas)]
            for family, replicas in self.replicas.items()
            if len(replicas) and not family.startswith(SQUARED_WEIGHTS)
        }
        spreads: dict[str, ReplicaSpread | EventSpread] = {}
        if draws.keys() <= self.systematics:
            spreads[STATISTICAL] = EventSpread.of(self.source_sums(filling.T), cells)
        for family, members in self._variations.items():
            if any(not isinstance(each, str) and not callable(each) for each in observables):
                raise InputError(
                    f"the variations in {family!r} have rows of their own, which an array does "
                    "not cover. Give a function that computes the array from a result."
                )
            for member in members:
                with located(f"variations/{family}"):
                    # All that has been asked of the nominal, so that one clustering serves.
                    member.table(set(self._known.get(level, ())) & set(member.names(level)), level)
                    sums = member._filling(observables, axes, level) @ member.weights
                draws.setdefault(family, []).append(sums)
        spreads |= {
            family: ReplicaSpread(np.stack(sums), cells, family in self.systematics)
            for family, sums in draws.items()
        }
        for family, replicas in self.replicas.items():
            if family.startswith(SQUARED_WEIGHTS):
                variance = filling @ np.square(np.atleast_2d(replicas), dtype=np.float64).mean(0)
                spreads[family] = EventSpread.of(sparse.diags_array(np.sqrt(variance)), cells)
        names = tuple(
            each if isinstance(each, str) else f"x{axis}" for axis, each in enumerate(observables)
        )
        histogram = Histogram(names, axes, cells, spreads, self.effective_size(level))
        if self._is_jet_sum(observables[0], level):
            # A jet's many entries are worth more than one, and less than their number.
            statistical = {STATISTICAL: EventSpread.of(self.source_sums(filling.T), cells)}
            size = replace(histogram, spreads=statistical).equivalent_size()
            histogram = replace(histogram, effective_size=size)
        return histogram.normalise() if normalised else histogram

    def plot(
        self,
        name: Observable,
        bins: Any = DEFAULT_BINS,
        *,
        truth: Events | None = None,
        normalised: bool = True,
        log: bool | None = None,
    ) -> "Figure":
        """One distribution with its total uncertainty, and its ratio to `truth` if given."""
        from jaxunfold.analysis import plots

        histogram = self.histogram(name, bins)
        curves = [plots.Curve("Unfolded", histogram)]
        if truth is not None:
            truth = Result.from_events(truth)
            known = (truth.counterpart(name) or name) if isinstance(name, str) else name
            with located("truth"):
                expected = replace(truth.histogram(known, histogram.edges), names=histogram.names)
            curves.insert(0, plots.Curve("Truth", expected, "truth"))
        return plots.distribution(curves, normalised=normalised, log=log)

    def write_table(
        self, path: PathLike, observables: Sequence[str] | None = None, *, constituents: bool = True
    ) -> None:
        """The particle-level events with a weight column for each replica: .h5, .parquet, .root."""
        from jaxunfold.analysis.export import tables

        tables.write(self, path, observables, constituents)

    def to_hists(self, bins: "Binnings" = None, **units: Any) -> dict[str, dict[str, "Hist"]]:
        """For each observable its "values", "covariance" and "covariance_FAMILY".

        `bins` is a list of names, or a dict from a name or tuple of names to its bins or to a
        `Histogram`. `units` are `normalised`, `density` and `luminosity` (in 1/pb).
        """
        from jaxunfold.analysis.export import hists

        return hists.as_hists(self._distributions(bins, units), self.provenance)

    def write_histograms(self, path: PathLike, bins: "Binnings" = None, **units: Any) -> None:
        """What `to_hists` gives, as a ROOT file with a folder for each observable."""
        from jaxunfold.analysis.export import hists

        hists.write_root(self._distributions(bins, units), self.provenance, path)

    def write_hepdata(
        self,
        path: PathLike,
        bins: "Binnings" = None,
        *,
        abstract: str = "",
        keywords: Mapping[str, Any] | None = None,
        **units: Any,
    ) -> None:
        """What `to_hists` gives, as a HEPData submission: .zip or .tar.gz."""
        from jaxunfold.analysis.export import hepdata

        hepdata.write(self._distributions(bins, units), self.provenance, path, abstract, keywords)

    def _distributions(self, bins: "Binnings", units: Mapping[str, Any]) -> list["Distribution"]:
        from jaxunfold.analysis.export import distributions

        return distributions.select(self, bins, distributions.Units(**units))

    def total(self, level: str = "part") -> float:
        """The yield: the summed weight of the rows that pass at `level`."""
        return float(self.weights[self.level(level).passed].sum())

    def effective_size(self, level: str = "part") -> float:
        """(Σw)² / Σw² over source events, so that several samples of one event count once."""
        return effective_size(self.source_sums(self.level(level).passed.astype(np.float64)))

    def source_sums(self, values: Any) -> Any:
        """Weighted sums of an array [rows, ...], dense or sparse, over the rows of each source."""
        return self._by_source @ values

    @cached_property
    def source_index(self) -> Int[np.ndarray, " events"]:
        """Each row's source, renumbered from 0 without gaps."""
        if self.source is None:
            return np.arange(len(self))
        return np.unique(self.source, return_inverse=True)[1]

    @cached_property
    def _by_source(self) -> sparse.csr_array:
        shape = (int(self.source_index.max(initial=-1)) + 1, len(self))
        columns = np.arange(len(self) + 1)
        return sparse.csc_array((self.weights, self.source_index, columns), shape).tocsr()

    @cached_property
    def _known(self) -> dict[str, dict[str, np.ndarray]]:
        return {}

    @cached_property
    def _variations(self) -> dict[str, list["Result"]]:
        return {
            family: [Result.from_events(member) for member in members]
            for family, members in self.variations.items()
            if members
        }

    def _columns(self, observables: Sequence[Observable], level: str) -> list[np.ndarray]:
        named = self.table([each for each in observables if isinstance(each, str)], level)
        return [
            named[each]
            if isinstance(each, str)
            else checks.column("the observable", each(self) if callable(each) else each, len(self))
            for each in observables
        ]

    def _is_jet_sum(self, observable: Observable, level: str) -> bool:
        named = isinstance(observable, str) and observable in jet_sums.NAMES
        return named and observable not in self.level(level).features

    def _default_edges(self, observable: Observable, bins: int, level: str) -> np.ndarray:
        if self._is_jet_sum(observable, level):
            return jet_sums.edges(str(observable), self.jets(level), self.radius, bins)
        (values,) = self._columns([observable], level)
        return default_edges(values, bins, self.weights * self.level(level).passed)

    def _filling(
        self, observables: Sequence[Observable], axes: Sequence[np.ndarray], level: str
    ) -> sparse.csc_array:
        """The matrix [cells, rows] that turns weights into a histogram."""
        if summed := [str(each) for each in observables if self._is_jet_sum(each, level)]:
            if len(observables) > 1:
                raise InputError(f"{summed[0]} has many values a jet. Histogram it alone.")
            return jet_sums.fill(summed[0], self.jets(level), axes[0]).T
        passed = self.level(level).passed.astype(np.float64)
        cells = find_cells(self._columns(observables, level), axes)
        layout = (passed, cells, np.arange(len(self) + 1))
        return sparse.csc_array(layout, (count_cells(axes), len(self)))


def _per_axis(observable: Any, bins: Any) -> tuple[list[Observable], list[Any]]:
    several = isinstance(observable, tuple | list) and len(observable) > 0
    if not several or isinstance(observable[0], int | float | np.number | np.bool_):
        return [observable], [bins]
    if isinstance(bins, int | np.integer):
        return list(observable), [bins] * len(observable)
    if not isinstance(bins, tuple | list | np.ndarray) or len(bins) != len(observable):
        raise InputError(
            f"there are {len(observable)} observables. Give a tuple with the bins of each."
        )
    return list(observable), list(bins)
