"""Compare a simulated sample with a reference: simulation_agreement.py SAMPLE REFERENCE."""

import sys

import numpy as np
from scipy import stats

import jaxunfold
from jaxunfold.physics.observables import STANDARD, observables

_MOST_JETS = 30_000


def columns(events: jaxunfold.Events, name: str) -> dict[str, np.ndarray]:
    level = events.level(name)
    level = level[np.flatnonzero(level.passed)[:_MOST_JETS]]
    return dict(level.features) or observables(level.jets, events.radius)


def main(sample: str, reference: str) -> None:
    ours, theirs = jaxunfold.read(sample), jaxunfold.read(reference)
    print("sample", ours.census(), "\nreference", theirs.census())
    if not theirs.census()["fakes"]:  # It holds only events that pass at both levels.
        ours = ours[ours.level("part").passed & ours.level("reco").passed]
    print(
        "| Level | Jets | Mean pT | Mean mass | Mean n | Smallest KS p of 18 |\n" + "|---" * 6 + "|"
    )
    for level in ("part", "reco"):
        a, b = columns(ours, level), columns(theirs, level)
        p = {name: stats.ks_2samp(a[name], b[name]).pvalue for name in STANDARD}
        worst = min(p, key=p.get)
        means = " | ".join(
            f"{a[name].mean():.1f} ± {stats.sem(a[name]):.1f} ({b[name].mean():.1f})"
            for name in ("pt", "m", "n")
        )
        print(f"| {level} | {len(a['pt'])} | {means} | {p[worst]:.2g} (`{worst}`) |")


if __name__ == "__main__":
    main(*sys.argv[1:])
