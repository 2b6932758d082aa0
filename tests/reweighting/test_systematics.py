from dataclasses import replace

import numpy as np
import pytest

from jaxunfold import Events, InputError, Level, Result, ibu, write
from jaxunfold.reweighting import campaign
from jaxunfold.reweighting.systematics import Variation, from_entries, shares_rows

BINS = {"x": [-np.inf, *np.linspace(-3, 3, 25), np.inf]}
IBU = {"bins": BINS, "replicas": {"data_bootstraps": 0, "simulation_bootstraps": 0}}


def shifted(events, shift):
    return replace(
        events, reco=replace(events.reco, features={"x": events.reco.features["x"] + shift})
    )


def mean(result, weights=None):
    weights, rows = result.weights if weights is None else weights, result.part.passed
    return np.average(result.part.features["x"][rows], weights=weights[rows])


@pytest.mark.parametrize("method", ["omnifold", "ibu"])
def test_a_detector_variation_comes_back_as_its_shift(toy, pair, method, tmp_path):
    """If the detector reads 0.1 higher, the same data stem from a truth that is 0.1 lower."""
    variations = {"scale": [shifted(pair[0], 0.1), shifted(pair[0], -0.1)]}
    given = {"variations": variations, "iterations": 12, "fakes": "fixed"}
    result = ibu(*pair, **IBU, **given) if method == "ibu" else toy.unfold(*pair, **given)
    result.save(tmp_path / "result.h5")
    result = Result.read(tmp_path / "result.h5")
    # The simulated fakes move too, and the signal makes up for them: 17,000 of 12,000 events.
    shifts = [mean(member) - mean(result) for member in result.variations["scale"]]
    np.testing.assert_allclose(shifts, np.array([-0.1, 0.1]) * 17 / 12, atol=0.015)
    assert result.metadata["systematics"] == ["scale"]
    above = result.histogram("x", [0.5, 99])
    moved = [Result.from_events(m).histogram("x", [0.5, 99]) for m in result.variations["scale"]]
    expected = np.mean([(each.values - above.values) ** 2 for each in moved])
    assert above.variances["scale"][0] == pytest.approx(expected)


def test_a_weight_column_gives_what_a_simulation_with_those_weights_gives(toy, pair, nominal):
    residual = np.nan_to_num(pair[0].reco.features["x"] - pair[0].part.features["x"])
    columns = np.stack([np.exp(0.4 * residual), np.ones(len(residual))])
    result = toy.unfold(*pair, variations={"response": columns}, memory_gb=1e-6)
    assert not result.variations
    alone = toy.unfold(replace(pair[0], weights=columns[0]), pair[1])
    np.testing.assert_allclose(result.replicas["response"], [alone.weights, nominal.weights], 0.01)
    assert mean(alone) - mean(nominal) < -0.04


def test_variations_in_files_resume(toy, pair, tmp_path, monkeypatch):
    write(tmp_path / "up.h5", shifted(pair[0], 0.1))
    simulation = replace(pair[0], replicas={"pdf": np.full((2, len(pair[0])), 2.0)})

    def run():
        data = {"variations": [f"scale = {tmp_path}/up.h5", "pdf"]}
        return toy.unfold(simulation, pair[1], data=data, memory_gb=1e-6, workdir=tmp_path / "run")

    first = run()
    monkeypatch.setattr(campaign.Campaign, "_train", None)
    again = run()
    np.testing.assert_array_equal(again.replicas["pdf"], first.replicas["pdf"])
    np.testing.assert_array_equal(*(each.variations["scale"][0].weights for each in (first, again)))
    write(tmp_path / "up.h5", shifted(pair[0], 0.2))
    with pytest.raises(InputError, match="variations holds other events"):
        run()


def test_background_variations_move_the_yield(pair, tmp_path):
    background = Events(reco=pair[1].reco)[:1000]
    write(tmp_path / "more.h5", Events(reco=pair[1].reco)[:1500])
    entries = ["b=background*1.2", f"b=Background: {tmp_path}/more.h5"]
    result = ibu(*pair, **IBU, background=background, data={"variations": entries})
    totals = result.replicas["b"][:, pair[0].reco.passed].sum(1, float)
    np.testing.assert_allclose([result.total("reco"), *totals], [16_000, 15_800, 15_500], 1e-5)


def test_up_and_down_columns_make_one_family_and_vary_the_background_too(pair):
    ones = np.ones((1, len(pair[0])))
    simulation = replace(pair[0], replicas={"mu_up": 2 * ones, "mu_down": ones / 2, "pdf": ones})
    background = replace(pair[1], replicas={"mu_up": 3 * ones})
    up, down = from_entries(["mu"], simulation, background, None)["mu"]
    assert (up.simulation.weights[0], up.background.weights[0]) == (2, 3)
    assert (down.simulation.weights[0], down.background) == (0.5, None)


def test_a_second_file_of_the_same_events_is_a_weight_column(pair):
    def read(name):
        return pair[0][np.arange(len(pair[0]))] if name == "same" else pair[1]

    same, other = from_entries(["a=same", "a=other"], pair[0], None, read)["a"]
    assert shares_rows(same.simulation, pair[0]) and not shares_rows(other.simulation, pair[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["pdf"], "no weight columns replicas/pdf"),
        (["jes=up.h5"], "'jes=up.h5': up.h5: no such file"),
        (["b=background*2"], "Set data.background"),
        ({"seed": np.ones(20_000)}, "Choose another"),
        ({"a/b": np.ones(20_000)}, "without '/'"),
        ({"w": np.ones(3)}, "variation 'w': weights"),
        ({"w": -np.ones(20_000)}, "variation 'w': simulation: .*positive sum"),
        ({"w": []}, "it is empty"),
        ({"w": "up.h5"}, "give Events"),
        ({"w": Variation(Events(reco=Level(None, {"x": np.ones(3)})))}, "'w': simulation: .*part/"),
    ],
)
def test_bad_variations_are_named(toy, pair, given, message):
    changes = {"variations": given} if isinstance(given, dict) else {"data": {"variations": given}}
    with pytest.raises(InputError, match=message):
        toy.unfold(*pair, **changes)
