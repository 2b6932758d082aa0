import numpy as np

from jaxunfold import Result
from jaxunfold.reweighting.figures import response_matrix
from jaxunfold.reweighting.fractions import fake_fraction, miss_fraction


def test_fractions_have_binomial_errors(pair):
    events, edges = pair[0], [-1, 0, 1, 50, 60]
    for fraction, level, other in (
        (fake_fraction, "reco", "part"),
        (miss_fraction, "part", "reco"),
    ):
        values = events.level(level).features["x"]
        total = np.histogram(values[np.isfinite(values)], edges)[0][:3]
        share = np.histogram(values[~events.level(other).passed], edges)[0][:3] / total
        found = fraction(events, "x", edges)
        np.testing.assert_allclose(found.values, [*share, np.nan])
        np.testing.assert_allclose(found.errors[:3], np.sqrt(share * (1 - share) / total))


def test_the_response_counts_overflow_as_fakes_and_misses(pair):
    events = Result.from_events(pair[0])
    (causes, effects), counts = response_matrix(events, "x", "x")
    np.testing.assert_allclose(counts.sum(1)[:-1], events.histogram("x", causes).values)
    np.testing.assert_allclose(
        counts.sum(0)[:-1], events.histogram("x", effects, level="reco").values
    )
    assert counts.sum() == len(events)
