from dataclasses import replace

import numpy as np
import pytest

from jaxunfold import Jets, Level, Result, read
from jaxunfold.analysis.comparison import Comparison
from jaxunfold.analysis.cuts import cut
from jaxunfold.data.samples import sample_path

ROWS = np.array([31, 5, 17, 8, 22, 39])


@pytest.fixture(scope="module")
def inputs():
    return read(sample_path("zjets"))[:40]


@pytest.fixture(scope="module")
def perfect(inputs):
    source = np.tile(ROWS, 2)
    return replace(
        Result.from_events(inputs[source]),
        source=source,
        weights=np.full(len(source), 0.5),
        extras={"input_rows": ROWS},
    )


def test_the_truth_is_the_rows_that_the_result_speaks_for(inputs, perfect):
    comparison = Comparison(perfect, inputs)
    assert comparison.truth.total() == len(ROWS)
    assert comparison.posterior("m").correlation() == pytest.approx(1)
    histograms = comparison.histograms("m", comparison.edges("m"))
    np.testing.assert_allclose(histograms["result"].values, histograms["truth"].values)
    np.testing.assert_allclose(histograms["result"].errors, histograms["truth"].errors)
    assert Comparison(replace(perfect, extras={}), inputs).truth.total() == len(inputs)


def test_the_order_of_constituents_does_not_matter(inputs, perfect):
    jets = perfect.jets("reco")[::-1]
    backwards = Jets(jets.counts[::-1], jets.pt[::-1], jets.eta[::-1], jets.phi[::-1])
    assert Comparison(replace(perfect, reco=Level(backwards)), inputs).paired


@pytest.mark.parametrize(
    "spoil",
    [lambda events: events[::-1], lambda events: events[:20], lambda e: replace(e, reco=None)],
    ids=["other events", "too few rows", "no detector level"],
)
def test_a_foreign_truth_gives_distributions_only(inputs, perfect, spoil):
    truth = spoil(inputs)
    comparison = Comparison(perfect, truth)
    assert comparison.posterior("m") is None
    assert "per-event checks are left out" in comparison.notes[0]
    assert comparison.truth.total() == len(truth)
    # The detector level is still the one that was unfolded, each event once.
    measured = comparison.detector
    np.testing.assert_array_equal(measured.jets("reco").pt, inputs.reco.jets[np.sort(ROWS)].pt)
    np.testing.assert_array_equal(measured.weights, 1)


def test_the_truth_gets_the_results_cuts(inputs, perfect):
    narrow = cut(perfect, f"pt>{np.median(perfect.values('pt'))}")
    comparison = Comparison(narrow, inputs, [Comparison(perfect, inputs)])
    assert comparison.truth.total() == narrow.total() == 3
    assert Comparison(perfect, inputs, [comparison]).truth.total() == 6


def test_results_for_different_rows_keep_their_own_truth(inputs, perfect):
    first = Comparison(perfect, inputs)
    assert Comparison(perfect, inputs, [first]).truth is first.truth
    assert len(Comparison(replace(perfect, extras={}), inputs, [first]).truth) == len(inputs)
