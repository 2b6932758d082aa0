"""Generative measurements with known answers: toys, and one sample unfolded with another."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from scipy import stats
from timing import Outcome, load, path_of

import jaxunfold
from jaxunfold import Events, Level, Result
from jaxunfold.analysis.closure import compare
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.generative import job

EDGES = np.linspace(-2, 2.5, 10)
EXPERIMENTS = 10
JET_OBSERVABLES = ("n", "m", "tau1")
NATURE = {"mean": 0.4, "width": 0.85}
MISCALIBRATION = 0.1


def signal(rng, size, mean=0.0, width=1.0, offset=0.0) -> Events:
    """Resolution 0.5. Of the truth 30% is missed, and of the detector level 30% is fake."""
    z = rng.normal(mean, width, size)
    seen = rng.random(size) < 0.7 + 0.1 * np.tanh(z - 0.2)
    fakes = round(seen.sum() * 3 / 7)
    x = np.concatenate([rng.normal(z + offset, 0.5), rng.normal(-0.5, 1.4, fakes)])
    part = Level(features={"z": np.pad(z, (0, fakes))}, passed=np.arange(len(x)) < size)
    return Events(part, Level(features={"x": x}, passed=np.pad(seen, (0, fakes), "maximum")))


def with_negative_weights(rng, events: Events) -> Events:
    """The same distributions from weights of which 15% are negative, more of them at low z."""
    share = 0.15 - 0.1 * np.tanh(np.nan_to_num(events.level("part").features["z"]))
    return replace(
        events, weights=np.where(rng.random(len(events)) < share, -1, 1) / (1 - 2 * share)
    )


def background(rng, size, total) -> Events:
    x = rng.normal(1.2, 0.4, size)
    return Events(reco=Level(features={"x": x}), weights=np.full(size, total / size))


def experiment(rng, size, **detector) -> tuple[Events, np.ndarray]:
    """Measured events with 20% background, and the expected truth: its bins, then its yield."""
    events = signal(rng, rng.poisson(size), **NATURE, **detector)
    extra = background(rng, rng.poisson(size / 4), 1).level("reco")
    reco = Level.concatenate([events.level("reco")[events.level("reco").passed], extra])
    cumulative = stats.norm.cdf(EDGES, NATURE["mean"], NATURE["width"])
    return Events(reco=reco), size * np.append(np.diff(cumulative), 1)


def measure(result: Result) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bins and the yield, with their bootstrap errors and their total errors."""
    histograms = [result.histogram("z", edges) for edges in (EDGES, [-np.inf, np.inf])]
    bootstraps = [
        sum(variance for name, variance in each.variances.items() if name.endswith("bootstrap"))
        for each in histograms
    ]
    values, errors = ([getattr(each, name) for each in histograms] for name in ("values", "errors"))
    return np.hstack(values), np.sqrt(np.hstack(bootstraps)), np.hstack(errors)


def toy_config() -> ConfigDict:
    config = jaxunfold.get_config("heavy_ion:generative")
    config.table.schedule.steps, config.table.network.width = 600, 32
    config.table.network.decoder_blocks, config.table.schedule.optimizer = 1, "adam"
    return config


def toy(data: Path | None) -> Outcome:
    """Each pseudo-experiment draws its own data, simulation and background, and trains anew."""
    size, config, found = 20_000, toy_config(), []
    for number in range(EXPERIMENTS):
        rng = np.random.default_rng(number)
        simulation = with_negative_weights(rng, signal(rng, 3 * size))
        model = jaxunfold.fit(config, simulation, background=background(rng, size, size / 4))
        measured, truth = experiment(rng, size)
        result = model.unfold(measured, seed=number, samples=2)
        plain = np.histogram(
            result.values("z"), EDGES, weights=result.extras["iteration_weights"][0]
        )[0]
        found.append((*measure(result), np.append(plain, np.nan), result.metadata["iterations"]))
    values, bootstrap, total, first, iterations = map(np.array, zip(*found, strict=True))
    pulls = (values - truth) / bootstrap
    names = [f"{low:g} to {high:g}" for low, high in pairwise(EDGES)]
    rows = [
        {
            "z": name,
            "truth": truth[n],
            "one iteration": first[:, n].mean(),
            "unfolded": values[:, n].mean(),
            "spread": values[:, n].std(ddof=1),
            "bootstrap error": bootstrap[:, n].mean(),
            "total error": total[:, n].mean(),
            "mean pull": pulls[:, n].mean(),
        }
        for n, name in enumerate([*names, "yield"])
    ]
    details = {
        "covered_by_bootstraps": float(np.mean(abs(pulls) < 1)),
        "covered_by_total": float(np.mean(abs(values - truth) < total)),
        "iterations": iterations.tolist(),
    }
    return Outcome(rows, None, details)


def variation(data: Path | None) -> Outcome:
    """Simulations whose detector reads too high or too low must move the result the other way."""
    size, config = 50_000, toy_config()

    def paired(seed, offset, **truth) -> Events:
        z, noise = np.random.default_rng(seed).normal(size=(2, size))
        z = truth.get("mean", 0) + truth.get("width", 1) * z
        return Events(Level(features={"z": z}), Level(features={"x": z + noise / 2 + offset}))

    varied = {"scale": [paired(0, sign * MISCALIBRATION) for sign in (1, -1)]}
    result = jaxunfold.fit(config, paired(0, 0), variations=varied).unfold(paired(1, 0, **NATURE))

    def mean(events: Events) -> float:
        return float(np.average(events.level("part").features["z"], weights=events.weights))

    rows = [
        {
            "put in": sign * MISCALIBRATION,
            "expected": -sign * MISCALIBRATION,
            "shift of the mean": mean(each) - mean(result),
        }
        for sign, each in zip((1, -1), result.variations["scale"], strict=True)
    ]
    return Outcome(rows, None, {})


def closure_rows(result: Result, prior: Events, nature: Events, names) -> list[dict]:
    """Δ to the truth of `nature` before and after prior removal."""
    truth, simulated = Result.from_events(nature), Result.from_events(prior)
    for each in (result, truth, simulated):
        each.table(names)
    uniterated = Result(
        Level(features=result.table(names)),
        weights=result.extras["uniterated_weights"],
        source=result.source,
    )
    rows = []
    for name in names:
        expected = truth.histogram(name)
        before, plain, after = (
            compare(each.histogram(name, expected.edges), expected)
            for each in (simulated, uniterated, result)
        )
        target = max(before.delta / 5, 2 * after.floor)
        deltas = {"prior": before.delta, "uniterated": plain.delta, "iterated": after.delta}
        rows.append({"observable": name, **deltas, "floor": after.floor, "target": target})
    return rows


def _closure(config: ConfigDict, data: Path | None, names: tuple[str, ...]) -> Outcome:
    if data is None and config.name == "zjets":
        raise jaxunfold.InputError("this needs zjets_alt.h5, which is not shipped. Give --data.")
    config.data.simulation = str(path_of(data, config.name))
    config.data.measured = str(path_of(data, f"{config.name}_alt"))
    folder = f"benchmark-{config.name}-{config.size}-alt" + "-shipped" * (data is None)
    job.run(validate(config, GenerativeConfig), Path("workdirs", folder), lambda *_: None)
    result = Result.read(Path("workdirs", folder, "unfolded.h5"))
    nature = load(data, f"{config.name}_alt")
    details = {key: result.metadata.get(key) for key in ("iterations", "fake_rule")}
    details["yield_over_true"] = result.total() / Result.from_events(nature).total()
    return Outcome(closure_rows(result, load(data, config.name), nature, names), None, details)


def zjets(data: Path | None) -> Outcome:
    """The quick networks, trained for less than half their steps."""
    config = jaxunfold.get_config("zjets")
    for stage, steps in {"multiplicity": 1000, "jet": 1500, "constituents": 3000}.items():
        config[stage].schedule.steps = steps
    config.samples, config.prior.most_events = 2, 100_000
    return _closure(config, data, JET_OBSERVABLES)


def zjets_medium(data: Path | None) -> Outcome:
    return _closure(jaxunfold.get_config("zjets:medium"), data, JET_OBSERVABLES)


def heavy_ion(data: Path | None) -> Outcome:
    names = ("pt", "m", "n", "kt_dyg", "tau2", "m_sd", "n_rsd")
    return _closure(jaxunfold.get_config("heavy_ion:generative"), data, names)
