"""OmniFold-HI or IBU trials that differ only in traced values, and their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from jaxunfold.analysis import cuts
from jaxunfold.analysis.result import Result
from jaxunfold.config.reweighting import Replicas, ReweightingConfig
from jaxunfold.data.chunks import Chunked
from jaxunfold.reweighting.arguments import Inputs
from jaxunfold.reweighting.ibu import IBU
from jaxunfold.reweighting.omnifold import OmniFold
from jaxunfold.reweighting.replicas import SEED, Member
from jaxunfold.sweep import closure
from jaxunfold.sweep.trials import Ranking, Record


def run(configs: Sequence[ReweightingConfig], ranking: Ranking, folder: Path) -> Iterator[Record]:
    """Each trial is the mean of its seeds, as a result is. All are members of one campaign."""
    first = configs[0]
    whole = Chunked.of(first.data.simulation)
    rest, truth, names = closure.held_out(ranking, whole, whole.summary.events // 3)
    simulation = Result.from_events(rest.whole()[0])
    seeds = first.replicas.seeds if first.method == "omnifold" else 1
    members = [Member(SEED, n, config=config) for config in configs for n in range(seeds)]
    # The campaign lays out its chunks for as many members as its config has.
    replicas = Replicas(
        seeds=len(members), data_bootstraps=0, simulation_bootstraps=0, other_fake_rule=False
    )
    method = OmniFold if first.method == "omnifold" else IBU
    unfolding = method(
        first.model_copy(update={"replicas": replicas}), Inputs(simulation, truth, None, {})
    )
    found = unfolding.trials(members, None)
    reported = cuts.cut(simulation, *first.cuts)
    for _ in configs:
        result = replace(reported, weights=np.mean([*islice(found, seeds)], axis=0))
        yield closure.score(result, cuts.cut(truth, *first.cuts), names)
