"""The studies of the heavy-ion paper. Each returns its slides and its numbers."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from jaxunfold.analysis import closure, cuts, plots
from jaxunfold.analysis.binning import default_edges
from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import ReweightingConfig
from jaxunfold.data.events import Events
from jaxunfold.errors import located
from jaxunfold.files import atomic, write_json
from jaxunfold.reweighting import figures
from jaxunfold.reweighting.calibration import Calibration
from jaxunfold.reweighting.ibu import ibu
from jaxunfold.reweighting.job import read_inputs
from jaxunfold.reweighting.omnifold import omnifold
from jaxunfold.reweighting.samples import columns

log = logging.getLogger(__name__)

Findings = tuple[list[Figure], dict[str, Any]]
# In the order in which the paper adds them.
OBSERVABLES = (
    *("pt", "kt_dyg", "tau2"),
    *("eta", "phi", "n", "m"),
    *("z_dyg", "theta_dyg", "pt_sd", "m_sd", "z_sd"),
    *("pt_rsd", "n_rsd", "tau1", "tau3", "tau4", "tau5"),
)
_SHOWN = OBSERVABLES[:3]
_TRIPLES = [OBSERVABLES[start : start + 3] for start in range(0, len(OBSERVABLES), 3)]
_SMEARING_STREAM = 3


@dataclass(frozen=True)
class Study:
    config: ReweightingConfig
    simulation: Result
    measured: Result
    workdir: Path

    def unfold(self, label: str, names: tuple[str, ...], *samples: Events) -> Result:
        log.info("Unfolding %s", label)
        return omnifold(
            self.config,
            *(samples or (self.simulation, self.measured)),
            workdir=self.workdir / "runs" / label,
            features=names,
            replicas={"closure": False, "other_fake_rule": False, "squared_weights": False},
        )

    def compare(self, title: str, results: figures.Results) -> Findings:
        """Results beside the truth, and their fakes and misses."""
        truth = cuts.cut(self.measured, *self.config.cuts)
        numbers: dict[str, Any] = {}
        curves, captions = {}, {}
        for name in _SHOWN:
            expected = truth.histogram(name, figures.edges_of(truth, name))
            curves[name] = [plots.Curve("Truth", expected, "truth")]
            for label, result in results(name).items():
                histogram = result.histogram(name, expected.edges)
                curves[name].append(plots.Curve(label, histogram))
                distance = closure.compare(histogram, expected)._asdict()
                distance["yield_ratio"] = result.total() / truth.total()
                numbers.setdefault(label, {})[name] = distance
            deltas = ", ".join(f"{numbers[label][name]['delta']:.2f}" for label in results(name))
            captions[name] = f"Δ = {deltas}"
        slides = [
            figures.distributions(title, _SHOWN, curves.__getitem__, captions),
            figures.fractions(f"{title}: fakes and misses", _SHOWN, results, truth),
        ]
        return slides, numbers


def _distributions(study: Study) -> Findings:
    samples = {"Simulation": study.simulation, "Pseudo-data": study.measured}

    def curves(name: str) -> list[plots.Curve]:
        # Bins that hold either level, however many more events one has.
        values = [study.simulation.values(name, level) for level in ("part", "reco")]
        shares = np.repeat([1 / np.isfinite(each).sum() for each in values], len(values[0]))
        edges = default_edges(np.concatenate(values), weights=shares)
        shown: list[tuple[str, Result, str, plots.Role]] = [
            ("Pseudo-data, true", study.measured, "part", "truth"),
            ("Simulation, true", study.simulation, "part", "result"),
            ("Pseudo-data, reco", study.measured, "reco", "detector"),
            ("Simulation, reco", study.simulation, "reco", "prior"),
        ]
        return [
            plots.Curve(label, events.histogram(name, edges, level=level), role)
            for label, events, level, role in shown
        ]

    slides = []
    for names in _TRIPLES:
        slides.append(figures.distributions("Distributions", names, curves, normalised=True))
        slides.append(figures.fractions("Fakes and misses", names, lambda _: samples, None))
    return slides, {label: events.census() for label, events in samples.items()}


def _response(study: Study) -> Findings:
    crossed = [[(cause, effect) for cause in _SHOWN] for effect in _SHOWN]
    diagonal = [[(name, name) for name in names] for names in _TRIPLES]
    slides = [
        figures.responses("Response matrices", study.simulation, pairs)
        for pairs in (crossed, *(diagonal[row : row + 2] for row in range(0, len(diagonal), 2)))
    ]
    numbers = {}
    for name in OBSERVABLES:
        (causes, effects), counts = figures.response_matrix(study.simulation, name, name)
        numbers[name] = {
            "part": causes.tolist(),
            "reco": effects.tolist(),
            "weights": counts.tolist(),
        }
    return slides, numbers


def _ibu(study: Study) -> Findings:
    def both_methods(names: tuple[str, ...]) -> dict[str, Result]:
        bins = {name: figures.edges_of(study.simulation, name) for name in names}
        return {
            f"IBU {len(names)}D": ibu(
                study.config,
                study.simulation,
                study.measured,
                bins=bins,
                replicas={"closure": False},
            ),
            f"OmniFold-HI {len(names)}D": study.unfold(f"ibu-{'-'.join(names)}", names),
        }

    together = both_methods(_SHOWN)
    results = {name: both_methods((name,)) | together for name in _SHOWN}
    return study.compare("IBU and OmniFold-HI", results.__getitem__)


def _dimensions(study: Study) -> Findings:
    results = {
        f"{count} observables": study.unfold(f"dimensions-{count}", OBSERVABLES[:count])
        for count in (3, 7, 12, 18)
    }
    return study.compare("More observables", lambda _: results)


def _calibration(study: Study) -> Findings:
    calibration = Calibration.fit(study.simulation)
    rng = np.random.default_rng([study.config.seed, _SMEARING_STREAM])
    smeared = calibration.apply(study.simulation, rng)
    samples: Mapping[str, tuple[Events, Events]] = {
        "No calibration": (study.simulation, study.measured),
        "Simulation smeared": (smeared, calibration.apply(study.measured)),
        "Both smeared": (smeared, calibration.apply(study.measured, rng)),
    }
    results = {
        label: study.unfold(f"calibration-{number}", OBSERVABLES, *pair)
        for number, (label, pair) in enumerate(samples.items())
    }
    slides, numbers = study.compare("JES and JER calibration before unfolding", lambda _: results)
    # Calibrated momenta are on another scale, so their fake fractions do not compare.
    return slides[:1], numbers


_STUDIES: dict[str, Callable[[Study], Findings]] = {
    "distributions": _distributions,
    "response": _response,
    "ibu": _ibu,
    "dimensions": _dimensions,
    "calibration": _calibration,
}


def run(name: str, config: ReweightingConfig, workdir: Path) -> None:
    """Write NAME.pdf and NAME.json into `workdir`."""
    simulation, measured = map(Result.from_events, read_inputs(config))
    for path, events in ((config.data.simulation, simulation), (config.data.measured, measured)):
        with located(f"{path}: a study needs the paper's 18 observables at both levels, but"):
            for level in ("part", "reco"):
                columns(events, level, OBSERVABLES)
    slides, numbers = _STUDIES[name](Study(config, simulation, measured, workdir))
    with atomic(workdir / f"{name}.pdf") as scratch:
        with PdfPages(scratch, metadata={"CreationDate": None}) as pdf:
            for slide in slides:
                pdf.savefig(slide, dpi=200)
        write_json(workdir / f"{name}.json", numbers)
