"""OmniFold-HI against the paper's recipe in Keras, its accuracy and coverage, and IBU's memory."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from cold_omnifold import ALONE
from scipy.stats import norm
from timing import Outcome, load

import jaxunfold
from jaxunfold import Events, Level, Result
from jaxunfold.analysis import closure
from jaxunfold.analysis.binning import heavy_ion_edges

OBSERVABLES = ("pt", "m", "n", "kt_dyg", "tau2", "m_sd", "n_rsd")
# KERAS_PYTHON names another environment's interpreter, and KERAS_BACKEND the backend.
KERAS_PYTHON = os.environ.get("KERAS_PYTHON", sys.executable)
KERAS_BACKEND = os.environ.get("KERAS_BACKEND", "jax")
SEEDS = (0, 1, 2)


def score(simulation: Events, weights: np.ndarray, measured: Events) -> dict[str, float]:
    """The mean Δ within the paper's ranges, its floor, and the yield over the true one."""
    result, truth = Result(part=simulation.part, weights=weights), Result.from_events(measured)
    found = []
    for name in OBSERVABLES:
        ours, true = (each.histogram(name, heavy_ion_edges(name)) for each in (result, truth))
        found.append((closure.delta(ours.values, true.values), closure.compare(ours, true).floor))
    delta, floor = np.mean(found, axis=0).tolist()
    return {"Δ": delta, "floor": floor, "yield / true": result.total() / truth.total()}


def in_fresh_process(script: str, simulation: Events, measured: Events, *words: object) -> dict:
    """A contender's score and its time from arrays to weights, with nothing compiled before."""
    names = list(simulation.part.features)
    tables = {"gen": simulation.part, "reco": simulation.reco, "data": measured.reco}
    arrays = {k: np.stack([v.features[name] for name in names], axis=1) for k, v in tables.items()}
    arrays["data"] = arrays["data"][measured.reco.passed]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(
            source,
            **arrays,
            names=names,
            pass_gen=simulation.part.passed,
            pass_reco=simulation.reco.passed,
            weights=simulation.weights,
            data_weights=measured.weights[measured.reco.passed],
        )
        python = KERAS_PYTHON if script.startswith("keras") else sys.executable
        changes = {"KERAS_BACKEND": KERAS_BACKEND, "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
        start = time.perf_counter()
        command = [python, Path(__file__).with_name(script), source, target, *map(str, words)]
        subprocess.run(command, env=os.environ | changes, check=True)
        process = time.perf_counter() - start
        with np.load(target) as outputs:
            times = {"seconds": float(outputs["seconds"]), "with imports": process}
            return score(simulation, outputs["weights"], measured) | times


def speed(data: Path | None) -> Outcome:
    """The time until our mean Δ over three seeds is no more than the paper's recipe leaves."""
    samples = load(data, "heavy_ion"), load(data, "heavy_ion_alt")
    baseline = in_fresh_process("keras_omnifold.py", *samples, 0)
    rows = [{"contender": f"Keras on {KERAS_BACKEND}", "iterations": 5, **baseline}]

    results = [jaxunfold.omnifold(*samples, seed=s, iterations=8, replicas=ALONE) for s in SEEDS]
    histories = [result.extras["iteration_weights"] for result in results]
    deltas = np.mean([[score(samples[0], w, samples[1])["Δ"] for w in h] for h in histories], 0)
    reached = deltas <= baseline["Δ"]
    iterations = 1 + int(reached.argmax()) if reached.any() else len(deltas)
    runs = [in_fresh_process("cold_omnifold.py", *samples, seed, iterations) for seed in SEEDS]
    for seed, run in zip(SEEDS, runs, strict=True):
        rows.append({"contender": f"jaxunfold, seed {seed}", "iterations": iterations, **run})
    ratio = baseline["seconds"] / float(np.median([run["seconds"] for run in runs]))
    details = {"delta": float(np.mean([run["Δ"] for run in runs])), "baseline_delta": baseline["Δ"]}
    return Outcome(rows, ratio if reached.any() else None, details)


def replicas(data: Path | None) -> Outcome:
    """A whole unfolding with 100 bootstraps beside its other replicas. Compilation counts."""
    samples = load(data, "heavy_ion"), load(data, "heavy_ion_alt")
    start = time.perf_counter()
    result = jaxunfold.omnifold(
        *samples, replicas={"data_bootstraps": 50, "simulation_bootstraps": 50}
    )
    row = {
        "seconds": time.perf_counter() - start,
        "replicas": sum(map(len, result.replicas.values())),
        "iterations": result.metadata["iterations"],
    }
    return Outcome([row | score(samples[0], result.weights, samples[1])], None)


def pairs(data: Path | None) -> dict[str, tuple[Events, Events]]:
    """Simulations and measurements on which the defaults should hold up."""
    simulation, measured = load(data, "heavy_ion"), load(data, "heavy_ion_alt")
    first, second = simulation[: len(simulation) // 2], simulation[len(simulation) // 2 :]
    part = second.part.features
    stress = (part["pt"] / 300) ** -1.5 * (1 + np.tanh((part["m"] - 25) / 20) / 2)
    return {
        "nominal": (simulation, measured),
        "roles swapped": (measured, simulation),
        "truth reweighted": (first, replace(second, weights=np.nan_to_num(stress, nan=1))),
        "10,000 measured": (simulation, measured[:10_000]),
        "another 10,000": (simulation, measured[-10_000:]),
    }


def accuracy(data: Path | None) -> Outcome:
    """The default central value beside the paper's recipe. KERAS_PYTHON="" skips the recipe."""
    rows, seeds = [], jaxunfold.get_config("heavy_ion").replicas.seeds
    for name, (simulation, measured) in pairs(data).items():
        result = jaxunfold.omnifold(simulation, measured, replicas=ALONE | {"seeds": seeds})
        row = {"pair": name, **score(simulation, result.weights, measured)}
        row["prior Δ"] = score(simulation, result.extras["prior_weights"], measured)["Δ"]
        if KERAS_PYTHON:
            recipe = in_fresh_process("keras_omnifold.py", simulation, measured, 0)
            row |= {f"Keras {key}": recipe[key] for key in ("Δ", "yield / true")}
        rows.append(row)
    return Outcome(rows, None)


def gaussian_toy(rng: np.random.Generator, mean_size: int) -> Events:
    """A unit Gaussian smeared by 0.5. True values below −1.5 are fakes, and 20% are missed."""
    true = rng.normal(size=rng.poisson(mean_size))
    seen = true + rng.normal(0, 0.5, len(true))
    fake = (true < -1.5) | (rng.random(len(true)) < 0.2)
    missed = rng.random(len(true)) < 0.2
    return Events(Level(None, {"x": true}, ~fake), Level(None, {"x": seen}, ~missed))


def coverage(data: Path | None, experiments: int = 100) -> Outcome:
    """How often the truth lies within the bootstrap's 1σ, with both samples drawn afresh."""
    edges, size = np.linspace(-1.5, 2.5, 9), 1000
    expected = 0.8 * size * np.diff(norm.cdf(edges))
    replicas = {
        "seeds": 1,
        "other_fake_rule": False,
        "data_bootstraps": 12,
        "simulation_bootstraps": 7,
        "closure": False,
    }
    bins = {"bins": {"x": edges}, "reco_bins": {"x": 12}}
    pulls: dict[str, list] = {"OmniFold-HI": [], "IBU": []}
    for number in range(experiments):
        rng = np.random.default_rng(number)
        samples = gaussian_toy(rng, 2 * size), gaussian_toy(rng, size)
        results = (
            jaxunfold.omnifold(*samples, seed=number, iterations=4, replicas=replicas),
            jaxunfold.ibu(*samples, seed=number, iterations=4, replicas={"closure": False}, **bins),
        )
        for found, result in zip(pulls.values(), results, strict=True):
            histogram = result.histogram("x", edges)
            found.append((histogram.values - expected) / histogram.errors)
    rows = []
    for method, found in pulls.items():
        covered = np.mean(np.abs(found) < 1, axis=1)
        rows.append(
            {
                "method": method,
                "coverage": covered.mean(),
                "error": covered.std() / np.sqrt(experiments),
                "pull mean": np.mean(found),
                "pull width": np.std(found),
            }
        )
    return Outcome(rows, None, {"coverage": rows[0]["coverage"]})


def _signal(rng: np.random.Generator, mean: float, width: float, size: int) -> Events:
    """Smeared by 0.5, with 30% misses, and 30% fakes of another shape at detector level."""
    true = rng.normal(mean, width, rng.poisson(size))
    fakes = rng.normal(-0.5, 1.2, rng.poisson(0.3 * size))
    seen = np.append(true + rng.normal(0, 0.5, len(true)), fakes)
    real = np.arange(len(seen)) < len(true)
    found = ~real | (rng.random(len(seen)) > 0.3)
    return Events(Level(None, {"x": np.append(true, fakes)}, real), Level(None, {"x": seen}, found))


def _mean(result: Events) -> float:
    rows = result.part.passed
    return float(np.average(result.part.features["x"][rows], weights=result.weights[rows]))


def measurement(data: Path | None, size: int = 20_000) -> Outcome:
    """Fakes, misses, 20% background and 15% negative weights at once, with the truth mismodelled.

    In a variation the detector reads real events 0.1 too high, which should move the mean by −0.1.
    """
    rng, edges = np.random.default_rng(0), np.linspace(-1.5, 2.5, 9)

    def bump(mean_size: float) -> Events:
        return Events(reco=Level(None, {"x": rng.normal(1.5, 0.8, rng.poisson(mean_size))}))

    def signed(events: Events) -> Events:
        signs = np.where(rng.random(len(events)) < 0.15, -1, 1)
        return replace(events, weights=signs / 0.7 / 3)

    measured = Events.concatenate([Events(reco=_signal(rng, 0.4, 0.9, size).reco), bump(size / 4)])
    simulation, background = signed(_signal(rng, 0, 1, 3 * size)), signed(bump(3 * size / 4))
    higher = {"x": simulation.reco.features["x"] + 0.1 * simulation.part.passed}
    varied = replace(simulation, reco=replace(simulation.reco, features=higher))
    methods = {
        "OmniFold-HI": partial(
            jaxunfold.omnifold,
            replicas={"seeds": 2, "data_bootstraps": 5, "simulation_bootstraps": 5},
        ),
        "IBU": partial(jaxunfold.ibu, bins={"x": [-np.inf, *edges, np.inf]}, reco_bins={"x": 20}),
    }
    expected, rows = size * np.diff(norm.cdf(edges, 0.4, 0.9)), []
    for (method, unfold), fakes in product(methods.items(), ("individual", "fixed")):
        found = unfold(
            simulation, measured, background=background, variations={"scale": varied}, fakes=fakes
        )
        result = replace(found, variations={})  # The nominal detector is the right one.
        whole, shape = result.histogram("x", [-np.inf, np.inf]), result.histogram("x", edges)
        rows.append(
            {
                "method": method,
                "fakes": "fixed" if fakes == "fixed" else "default",
                "iterations": result.metadata["iterations"],
                "yield / true": whole.values[0] / size,
                "error": whole.errors[0] / size,
                "worst bin": np.abs(shape.values / expected - 1).max(),
                "rms pull": np.sqrt(np.mean(((shape.values - expected) / shape.errors) ** 2)),
                "shift": _mean(found.variations["scale"][0]) - _mean(found),
            }
        )
    return Outcome(rows, None)


def _large_ibu() -> dict[str, float]:
    rng = np.random.default_rng(0)

    def sample(mean: float) -> Events:
        true = rng.normal(mean, 1, (4, 10**6))
        tables = (true, true + rng.normal(0, 0.3, true.shape))
        return Events(*(Level(None, dict(zip("abcd", table, strict=True))) for table in tables))

    samples, bins = (sample(0), sample(0.2)), dict.fromkeys("abcd", np.linspace(-3, 3, 21))
    start = time.perf_counter()
    result = jaxunfold.ibu(*samples, bins=bins, iterations=4)
    result.histogram(tuple(bins), tuple(bins.values())).errors.sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Bytes on macOS, else KiB.
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    return {"seconds": time.perf_counter() - start, "peak GB": gigabytes}


def ibu(data: Path | None) -> Outcome:
    """Four observables of 20 bins and a million events a sample, with 100 bootstraps."""
    # A spawned process would start from this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as fresh:
        row = fresh.submit(_large_ibu).result()
    return Outcome([row], None, {"peak_gb": row["peak GB"]})
