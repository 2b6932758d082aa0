"""The 18 standard observables: whole arrays against a per-jet Python loop over FastJet."""

import math
from functools import partial
from pathlib import Path

import fastjet
import joblib
import numpy as np
from timing import Outcome, load, median_seconds

from jaxunfold.physics.blocks import map_blocks
from jaxunfold.physics.clustering import Clusterings
from jaxunfold.physics.grooming import Z_CUT
from jaxunfold.physics.jets import Jets
from jaxunfold.physics.observables import BLOCK, STANDARD, observables

CONSTITUENTS = 1_500_000
ONE_CORE_SHARE = 10  # Contenders on one core see every tenth jet, to keep the run short.

# The loop gets its best shot: FastJet's fastest strategy, one clustering for each algorithm, one
# walk down the harder branch, and NumPy in place of any loop over constituent-axis pairs.
CAMBRIDGE, KT = (
    fastjet.JetDefinition(algorithm, 1000.0, fastjet.E_scheme, fastjet.N2Plain, 1)
    for algorithm in (fastjet.cambridge_algorithm, fastjet.kt_algorithm)
)


def split(jet):
    """The harder parent, the softer parent and z; None for a constituent."""
    harder, softer = fastjet.PseudoJet(), fastjet.PseudoJet()
    if not jet.has_parents(harder, softer):
        return None
    softer_pt = softer.pt()
    return harder, softer, softer_pt / (harder.pt() + softer_pt)


def groom(jet):
    hardest = z_dyg = theta_dyg = z_sd = 0.0
    node, dropped, branches = jet, None, []
    while parents := split(node):
        harder, softer, z = parents
        theta = harder.delta_R(softer)
        if (hardness := z * (1 - z) * node.pt() * theta) > hardest:
            hardest, z_dyg, theta_dyg = hardness, z, theta
        if z > Z_CUT:
            branches.append(softer)
            if dropped is None:
                dropped, z_sd = node, z
        node = harder
    dropped = node if dropped is None else dropped
    px, py, kept = node.px(), node.py(), 1
    while branches:
        node = branches.pop()
        while parents := split(node):
            node, softer, z = parents
            if z > Z_CUT:
                branches.append(softer)
        px, py, kept = px + node.px(), py + node.py(), kept + 1
    dynamical = z_dyg, theta_dyg, z_dyg * theta_dyg * jet.pt()
    return *dynamical, dropped.pt(), max(dropped.m(), 0), z_sd, math.hypot(px, py), kept


def subjettiness(particles, pt, eta, phi, radius):
    sequence = fastjet.ClusterSequence(particles, KT)
    numbers = range(1, min(6, len(pt)))
    if not numbers:
        return [0.0] * 5
    axes = np.array([(a.rap(), a.phi_std()) for n in numbers for a in sequence.exclusive_jets(n)])
    turn = np.abs(axes[:, 1:] - phi)
    squared = (axes[:, :1] - eta) ** 2 + np.minimum(turn, 2 * np.pi - turn) ** 2
    nearest = np.minimum.reduceat(squared, [n * (n - 1) // 2 for n in numbers])
    return [*(np.sqrt(nearest) @ pt / (radius * pt.sum())), *[0.0] * (5 - len(numbers))]


def loop(jets: Jets, radius: float) -> dict[str, np.ndarray]:
    columns = (np.split(v.astype(float), jets.starts[1:]) for v in (jets.pt, jets.eta, jets.phi))
    rows = []
    for pt, eta, phi in zip(*columns, strict=True):
        particles = list(map(fastjet.PtYPhiM, pt.tolist(), eta.tolist(), phi.tolist(), strict=True))
        sequence = fastjet.ClusterSequence(particles, CAMBRIDGE)
        (jet,) = sequence.exclusive_jets(1)
        kinematics = jet.pt(), jet.eta(), jet.phi_std(), max(jet.m(), 0), len(particles)
        rows.append((*kinematics, *groom(jet), *subjettiness(particles, pt, eta, phi, radius)))
    return dict(zip(STANDARD, np.transpose(rows), strict=True))


def on_one_core(jets: Jets, radius: float) -> None:
    with joblib.parallel_config("sequential"):
        observables(jets, radius)


def cluster_only(jets: Jets, radius: float) -> None:
    """The time inside FastJet, which bounds what any code built on it can gain on one core."""

    def cluster(block: Jets) -> None:
        clusterings = Clusterings(block)
        _ = clusterings.cambridge_aachen, clusterings.kt

    list(map_blocks(cluster, jets, BLOCK, costly=False))


def inputs(data: Path | None, sample: str) -> tuple[Jets, float]:
    """About CONSTITUENTS constituents; a smaller file repeats."""
    events = load(data, sample)
    jets = events.jets("part")[events.level("part").passed]
    jets = jets[np.arange(round(CONSTITUENTS / jets.counts.mean())) % len(jets)]
    # Rounded coordinates make pairs tie for the next merging, and then either choice is right.
    noise = np.random.default_rng(0).normal(0, 1e-4, (3, len(jets.pt))).astype(jets.pt.dtype)
    pt, eta, phi = jets.pt * (1 + noise[0]), jets.eta + noise[1], jets.phi + noise[2]
    return Jets(jets.counts, pt, eta, phi), events.radius


def compare(data: Path | None, sample: str) -> dict:
    jets, radius = inputs(data, sample)
    # Picked evenly in multiplicity, so that the share costs as much per jet as the whole.
    rows = np.sort(np.argsort(jets.counts)[ONE_CORE_SHARE // 2 :: ONE_CORE_SHARE])
    share = jets[rows]
    ours, theirs = observables(jets, radius), loop(share, radius)
    for name in STANDARD:
        # FastJet gives a lone constituent the mass of its rounding error.
        atol = 1e-4 if name in ("m", "m_sd") else 1e-9
        np.testing.assert_allclose(ours[name][rows], theirs[name], 1e-7, atol, err_msg=name)
    contenders = {
        "loop": (loop, share),
        "all cores": (observables, jets),
        "one core": (on_one_core, share),
        "clustering alone": (cluster_only, share),
    }
    seconds = median_seconds({name: partial(*call, radius) for name, call in contenders.items()})
    rates = {name: len(some) / seconds[name] for name, (_, some) in contenders.items()}
    return {
        "sample": sample,
        "jets": len(jets),
        **{f"{name}, jets/s": round(rate) for name, rate in rates.items()},
        "one-core ratio": rates["one core"] / rates["loop"],
        "ratio": rates["all cores"] / rates["loop"],
    }


def run(data: Path | None) -> Outcome:
    """The ratio is that of the default call, which uses all cores, with its workers running."""
    rows = [compare(data, sample) for sample in ("zjets", "top")]
    details = {
        "cores": joblib.cpu_count(),
        "one_core_ratio": min(row["one-core ratio"] for row in rows),
    }
    return Outcome(rows, min(row["ratio"] for row in rows), details)
