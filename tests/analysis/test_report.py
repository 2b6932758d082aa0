import json
from dataclasses import replace

import numpy as np
import pytest
from pypdf import PdfReader

from jaxunfold import Events, InputError, Level, Result, read
from jaxunfold.analysis import closure, style
from jaxunfold.analysis.report import write_report
from jaxunfold.data.samples import sample_path
from jaxunfold.physics.kinematics import jet_momenta
from jaxunfold.physics.observables import STANDARD

pytestmark = pytest.mark.filterwarnings("error")


def written(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    metrics = json.loads((folder / "metrics.json").read_text(), parse_constant=refuse)
    return metrics, [page.extract_text() for page in PdfReader(folder / "report.pdf").pages]


def table(x, **fields):
    return Result(Level(features={"x": np.asarray(x, float)}), **fields)


def test_generative_report_on_a_dozen_jets(tmp_path, caplog):
    truth, source = read(sample_path("zjets"))[:20], np.repeat(np.arange(8, 20), 2)
    rows = truth[source]
    stages = {"stage_pt": jet_momenta(rows.jets("part")).pt, "stage_m": np.full(24, 1e4)}
    curve = [{"step": 1, "loss": 2.0}, {"step": 2, "loss": 1.0, "validation_loss": 1.5}]
    perfect = Result(
        Level(rows.jets("part"), stages),
        rows.reco,
        np.full(24, 0.5),
        source=source,
        extras={"input_rows": np.arange(8, 20)},
        metadata={"method": "generative", "loss_curves": {"jet": curve}, "notes": ["Costs $5."]},
    )
    idle = replace(perfect, part=rows.reco, reco=None, metadata={})
    returned = write_report({"perfect": perfect, "idle": idle}, truth, tmp_path)

    metrics, pages = written(tmp_path)
    assert metrics == returned
    assert metrics["yield"] == metrics["true_yield"] == metrics["events"] == 12
    found = metrics["observables"]
    for name in (*STANDARD, "tau21", "tau32", "ln_rho", "width", "stage_pt", "eec"):
        assert found[name]["delta"] == pytest.approx(0, abs=1e-9)
        assert found[name]["floor"] > 0
        assert name == "eec" or found[name]["correlation"] == pytest.approx(1)
    assert found["n"]["detector_delta"] > 0
    assert (found["stage_m"]["outside"], found["stage_m"]["delta"]) == (1, pytest.approx(1000))
    other = metrics["others"]["idle"]
    assert other["observables"]["n"]["edges"] == found["n"]["edges"]
    assert other["observables"]["n"]["delta"] > 0
    assert not other["per_event_checks"]
    assert "Costs $5." in pages[0]
    for expected in ("energy correlator", "validation", "Rank of the truth", "Detector level"):
        assert any(expected in page for page in pages)
    assert not caplog.records  # Missing fonts and glyphs are logged.


def test_a_right_posterior_passes_every_check(tmp_path):
    rng = np.random.default_rng(2)
    x = rng.normal(size=2000)
    truth = Events(Level(features={"x": x}), Level(features={"x": x + rng.normal(size=len(x))}))
    source = np.repeat(np.arange(len(x)), 8)
    reco = truth.reco[source]
    result = table(rng.normal(reco.features["x"] / 2, np.sqrt(0.5)), reco=reco, source=source)
    found = write_report({"toy": result}, truth, tmp_path)["observables"]["x"]
    assert found["floor"] == pytest.approx(250 * 24 * 2 / 2000)
    assert found["delta"] < found["floor"] < found["detector_delta"]
    assert found["correlation"] == pytest.approx(0.5, abs=0.04)
    assert found["detector_correlation"] == pytest.approx(np.sqrt(0.5), abs=0.04)
    assert found["rank_p_value"] > 0.01
    assert (found["pull_mean"], found["pull_width"]) == pytest.approx((0, 1), abs=0.09)
    assert "Pulls" in written(tmp_path)[1][-1]


def test_reweighting_report_shows_the_prior_and_extra_pages(tmp_path):
    simulation, data = (read(sample_path(name)) for name in ("heavy_ion", "heavy_ion_alt"))
    n, passed = simulation.part.features["n"], simulation.part.passed
    weights = np.exp(-0.02 * np.nan_to_num(n), dtype=float)
    bootstrap = weights * np.random.default_rng(0).poisson(1, (4, len(n)))
    result = Result(
        Level(features={"n": n}, passed=passed),
        weights=weights,
        source=np.arange(len(n)),
        replicas={"data": bootstrap, "squared_weights": weights[None]},
        extras={"prior_weights": simulation.weights},
        metadata={"method": "omnifold"},
    )
    write_report({"run": result}, data, tmp_path, iter([style.page("Response")]))

    metrics, pages = written(tmp_path)
    found = metrics["observables"]["n"]
    edges = np.r_[np.linspace(0, 100, 16)[:-1], 100.5, np.inf]
    expected = np.histogram(data.part.features["n"][data.part.passed], edges)[0]
    for key, row in (("delta", weights), ("prior_delta", simulation.weights)):
        unfolded = np.histogram(n[passed], edges, weights=row[passed])[0]
        assert found[key] == pytest.approx(closure.delta(unfolded, expected))
    assert "correlation" not in found
    assert metrics["notes"] == []
    assert metrics["true_yield"] == data.part.passed.sum()
    assert metrics["yield_error"] == pytest.approx(bootstrap[:, passed].sum(1).std(ddof=1))
    assert len(pages) == 3
    assert "Prior" in pages[1] and "squared_weights" in pages[1] and "Response" in pages[2]


@pytest.mark.parametrize(
    ("truth", "note"),
    [
        (None, "no particle-level truth"),
        (Events(reco=Level(features={"x": np.array([1.0, 5.5])})), "no particle-level truth"),
        (Events(Level(features={"y": np.array([1.0, 5.5])})), "shares no observable"),
    ],
)
def test_without_truth_the_report_says_so(tmp_path, truth, note):
    write_report({"run": table([1.5], metadata={"method": "ibu"})}, truth, tmp_path)
    metrics, pages = written(tmp_path)
    assert metrics["observables"]["x"]["delta"] is None
    assert note in metrics["notes"][0]
    assert note in pages[0]


def test_without_truth_the_summary_gives_the_shift_from_the_detector_level(tmp_path):
    result = table([1, 1, 1, 2], reco=Level(features={"x": np.array([1.0, 2, 2, 2])}))
    metrics = write_report({"run": result}, None, tmp_path)
    assert metrics["observables"]["x"]["detector_shift"] == pytest.approx(250)
    assert "250" in written(tmp_path)[1][0]


@pytest.mark.parametrize("weights", [[0, 0], [1, -1], [-1, -2], [1e-30, 1e-30]])
def test_odd_weights_still_give_a_report(tmp_path, weights):
    write_report({"run": table([0.5, 2], weights=np.array(weights))}, table([1, 2.5]), tmp_path)
    metrics, _ = written(tmp_path)
    assert metrics["yield"] == sum(weights)
    assert (metrics["observables"]["x"]["delta"] is None) == (sum(weights) <= 0)


def test_a_failure_leaves_no_files(tmp_path):
    def pages():
        raise InputError("no page")
        yield

    with pytest.raises(InputError, match="no page"):
        write_report({"run": table([1, 2])}, None, tmp_path, pages())
    assert list(tmp_path.iterdir()) == []
