"""Fair subsamples of a simulation or a background, small enough for a model to keep."""

from dataclasses import replace
from typing import Any

from jaxunfold.data import sources
from jaxunfold.data.chunks import Chunked
from jaxunfold.data.events import Events
from jaxunfold.errors import InputError, located
from jaxunfold.generative.chain import Chain
from jaxunfold.generative.tables import TableChain


def thinned(sample: Chunked, most: int) -> Events:
    """At most this many events, weighted to stand for all. Samples of one size keep the same
    rows, so a variation stays correlated with its nominal."""
    size = sample.summary.events
    if size <= most:
        return sample.whole()[0]
    events, factor = sample.split(most)[1].whole()[0], size / most
    replicas = {name: factor * columns for name, columns in events.replicas.items()}
    return replace(events, weights=factor * events.weights, replicas=replicas)


def background_events(chain: Chain | TableChain, sample: Chunked, source: Any) -> Events:
    """The checked and thinned detector level of a background."""
    events = thinned(sample, chain.config.prior.most_events)
    with located("the background" if isinstance(source, Events) else sources.label(source)):
        total = 0.0
        for chunk, rows in sample:
            chain.check_measured(chunk, rows)
            total += chunk.weights @ chunk.level("reco").passed
        if not (passed := events.level("reco").passed).any():
            raise InputError("no event passed at detector level. Check reco/passed.")
    # The whole sample knows its total better than the subsample does.
    factor = total / kept if (kept := events.weights @ passed) * total > 0 else 1
    replicas = {name: factor * columns for name, columns in events.replicas.items()}
    return replace(events, part=None, weights=factor * events.weights, replicas=replicas)
