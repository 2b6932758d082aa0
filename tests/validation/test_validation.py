"""Whole validations of a toy with known answers: a unit Gaussian smeared by 0.5."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from pypdf import PdfReader
from scipy import stats

from jaxunfold import Events, InputError, Level, Result, cut, ibu
from jaxunfold.analysis.measurement import Measurement
from jaxunfold.config.schema import Validation
from jaxunfold.validation import two_sample
from jaxunfold.validation.checks import Checks
from jaxunfold.validation.report import validate, validated_report

NAME = "$x^{$"
BINS = {NAME: [-np.inf, *np.linspace(-2, 2, 11), np.inf]}
SIZE = 8000
FEW = {"data_bootstraps": 12, "simulation_bootstraps": 12, "closure": False}


def gaussian(seed, mean=0.0, size=SIZE, smearing=0.5, lost=0.1):
    rng = np.random.default_rng(seed)
    true, (fake, missed) = rng.normal(mean, 1, size), rng.random((2, size)) < lost
    seen = np.where(fake, rng.normal(0, 1, size), true + rng.normal(0, smearing, size))
    return Events(Level(None, {NAME: true}, ~fake), Level(None, {NAME: seen}, ~missed))


def checks_of(simulation, measured, iterations, toys=20, stresses=3, **options):
    result = ibu(simulation, measured, bins=BINS, iterations=iterations, replicas=FEW, **options)
    given = Measurement(result, simulation, measured, options.get("background"))
    return Checks(given, Validation(toys=toys, stresses=stresses))


def posterior_model(width=1.0):
    """The exact posterior for `gaussian` without fakes and misses, unless `width` is changed."""

    def unfold(events):
        source = np.repeat(np.arange(len(events)), 2)
        noise = np.random.default_rng(len(events)).normal(0, width * 0.2**0.5, len(source))
        part = Level(None, {NAME: 0.8 * events.reco.features[NAME][source] + noise})
        metadata = {"method": "generative", "config": {"seed": 0}, "corrections": []}
        weights = events.weights[source] / 2
        return Result(part, events.reco[source], weights, source=source, metadata=metadata)

    def rehearse(events, **choices):
        drawn = unfold(events)
        return lambda weights, toy: replace(drawn, weights=weights[drawn.source] / 2)

    return SimpleNamespace(unfold=unfold, rehearse=rehearse)


def test_p_values_of_a_right_unfolding_are_flat():
    # With a sharp detector, result and truth fluctuate together; ignoring that would give p ≈ 1.
    p_values = []
    for seed in range(25):
        samples = gaussian(seed, size=9000, smearing=0.1), gaussian(99 - seed, 0, 1500, 0.1)
        checks = checks_of(*samples, 3, toys=12, stresses=0)
        closures = checks.against_truth, checks.pseudo_data.closure
        p_values.append([each.numbers()["p_value"] for each in closures])
    for found in np.transpose(p_values):
        assert stats.kstest(found, "uniform").pvalue > 0.01


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("validation")
    simulation, measured = gaussian(1), gaussian(2, mean=0.4)
    result = ibu(simulation, measured, bins=BINS, replicas=FEW)
    validated_report(Measurement(result, simulation, measured), folder)
    return json.loads((folder / "metrics.json").read_text())["validation"], folder


def test_a_right_measurement_passes_every_check(reported):
    found, _ = reported
    assert found["warnings"] == []
    assert found["two_sample"]["prior"]["p_value"] < 1e-6
    assert [each["shape"] for each in found["stresses"]] == ["rise", "bump", "fall"]
    assert all(0.6 < each["recovered"] < 1.1 for each in found["stresses"])
    refolded = found["refolded"]["observables"][NAME]
    assert refolded["delta"] < refolded["floor"] < refolded["prior_delta"] / 10


def test_the_bias_falls_and_the_uncertainty_grows_along_the_iterations(reported):
    found = reported[0]["iterations"]
    for deltas in (found["delta"]["truth"], found["delta"]["data"]):
        assert len(deltas) == len(found["numbers"]) + 1
        assert deltas[0] > deltas[1] > deltas[-1]
    assert np.all(np.diff(found["uncertainty"]["data_bootstrap"]) > 0)


def test_the_report_has_a_page_for_each_check(reported):
    texts = [page.extract_text() for page in PdfReader(reported[1] / "report.pdf").pages]
    titles = ["Validation", "Closure on", "Stress tests", "The refolded", "Classifier two-sample"]
    titles += ["Effective sample size", "Support", "Along the iterations"]
    for title, text in zip(titles, texts[-len(titles) :], strict=True):
        assert title.replace(" ", "") in text.replace(" ", "")
    assert NAME in texts[-len(titles)]


def test_too_few_iterations_fail():
    simulation, measured = gaussian(1), gaussian(2, mean=0.4)
    result = ibu(simulation, measured, bins=BINS, iterations=1, replicas=FEW)
    found = validate(result, simulation, measured).numbers
    flagged = {warning.partition(":")[0] for warning in found["warnings"]}
    assert flagged >= {"Known truth", "Stress tests", "Refolding", "Two-sample test"}
    # Pseudo-data that equal the prior cannot show this.
    assert "Closure" not in flagged


def test_the_refolded_result_is_compared_with_the_data_less_the_background():
    signal, background = gaussian(2, mean=0.4), gaussian(3, mean=2, size=2000, lost=0)
    data = Events(reco=Events.concatenate([signal, gaussian(4, 2, 2000, lost=0)]).reco)
    checks = checks_of(gaussian(1), data, 8, background=background)
    found = checks.refolding.numbers()
    assert checks.against_truth is None
    assert found["p_value"] > 0.05 and found["yield_ratio"] == pytest.approx(1, abs=0.01)


def test_a_generative_result_closes_only_with_the_right_posterior():
    simulation, measured, held_out = (gaussian(seed, lost=0) for seed in (1, 2, 3))
    found = {}
    for width in (1, 1.5):
        model = posterior_model(width)
        samples = model.unfold(measured), simulation, measured
        found[width] = validate(*samples, model=model, pseudo_data=held_out).numbers
    for key in ("truth", "pseudo_data", "refolded"):
        assert found[1][key]["p_value"] > 0.01 > found[1.5][key]["p_value"], key
    assert found[1]["two_sample"]["truth"]["p_value"] > 0.01
    assert found[1.5]["two_sample"]["truth"]["p_value"] < 0.01
    # Without prior removal a shift comes back shrunk by the regression slope, 0.8.
    assert found[1]["stresses"][0]["recovered"] == pytest.approx(0.8, abs=0.04)
    # Two samples of an event count once in a bin that holds both.
    sizes = found[1]["effective_sizes"][NAME]
    rows = posterior_model().unfold(measured)
    inside = (rows.values(NAME) >= sizes["edges"][5]) & (rows.values(NAME) < sizes["edges"][6])
    sums = np.bincount(rows.source, inside)
    assert sizes["sizes"][5] == pytest.approx(sums.sum() ** 2 / (sums @ sums))


def test_later_cuts_and_a_feature_that_the_data_lack_are_followed():
    simulation, measured, held_out = (gaussian(seed, lost=0) for seed in (1, 2, 3))
    features = {**simulation.reco.features, "extra": np.arange(SIZE)}
    simulation, model = replace(simulation, reco=Level(None, features)), posterior_model()
    result = cut(model.unfold(measured), f"{NAME}>-0.001")
    given = Measurement(result, simulation, measured, None, held_out, model.rehearse)
    checks = Checks(given, Validation(stresses=0))
    assert checks.observables.names["reco"] == [NAME]
    for closure in (checks.against_truth, checks.pseudo_data.closure):
        assert closure.truth.total() == pytest.approx(SIZE / 2, rel=0.05)
        assert closure.numbers()["p_value"] > 0.01


def test_data_beyond_the_simulation_are_found():
    simulation = gaussian(1, lost=0)
    measured = Events.concatenate([gaussian(2, 0, 7600, lost=0), gaussian(3, 12, 400, lost=0)])
    found = validate(posterior_model().unfold(measured), simulation, measured).numbers
    assert found["support"]["share"] == pytest.approx(0.05, abs=0.002)
    assert found["support"]["beyond_range"][NAME] == pytest.approx(0.05, abs=0.002)
    assert any(warning.startswith("Support: 5.") for warning in found["warnings"])
    assert found["pseudo_data"] is None and "held-out" in found["notes"][0]


def test_a_handful_of_events_gets_a_report_that_says_what_was_left_out():
    simulation, measured = gaussian(1, size=60), gaussian(2, size=20)
    alone = {"data_bootstraps": 0, "simulation_bootstraps": 0}
    result = ibu(simulation, measured, bins={NAME: 2}, iterations=2, replicas=alone)
    validated = validate(result, simulation, measured)
    assert "too small" in repr(validated) and "too few replicas" in repr(validated)
    assert "pseudo_data" not in validated.figures()
    with pytest.raises(InputError, match="toys"):
        validate(result, simulation, measured, toys=-1)


def test_the_auc_and_its_error_are_mann_and_whitneys():
    rng = np.random.default_rng(0)
    scores, in_first = rng.normal(size=3000).round(1), np.arange(3000) < 1000
    area, error = two_sample.auc(scores, in_first / 1000, ~in_first / 2000, np.arange(3000))
    assert area == pytest.approx(stats.mannwhitneyu(scores[:1000], scores[1000:]).statistic / 2e6)
    assert error == pytest.approx(np.sqrt(3001 / (12 * 2e6)), rel=0.03)
    twice = (np.tile(each, 2) for each in (scores, in_first / 2000, ~in_first / 4000, range(3000)))
    assert two_sample.auc(*twice) == pytest.approx((area, error))
