import jax
import numpy as np
import pytest

import jaxunfold
from jaxunfold import Events, InputError, Jets, Level
from jaxunfold.config.generative import Network
from jaxunfold.physics.jets import ranks_within
from jaxunfold.reweighting import arguments
from jaxunfold.reweighting.batches import cheap_key
from jaxunfold.reweighting.constituents import JetEncoder, PackedJets
from jaxunfold.reweighting.samples import Samples

SIZES = {"width": 8, "heads": 1, "encoder_blocks": 1}


def sample(seed, lying, size=4000):
    """Jets stretched along η (a share `lying`) or φ, which no feature of the whole jet shows."""
    rng = np.random.default_rng(seed)
    counts, along_eta = rng.integers(2, 7, size), rng.random(size) < lying
    offset = rng.uniform(0.1, 0.2, counts.sum()) * (-1) ** ranks_within(counts)
    pt, inside = rng.uniform(20, 60, len(offset)), np.repeat(along_eta, counts)
    eta, phi = (
        np.repeat(rng.uniform(-2, 2, size), counts) + offset * on for on in (inside, ~inside)
    )
    seen = Jets(counts, pt * rng.normal(1, 0.05, len(pt)), eta + rng.normal(0, 0.01, len(pt)), phi)
    levels = Level(Jets(counts, pt, eta, phi)), Level(seen, passed=rng.random(size) < 0.9)
    return Events(*levels), along_eta


def test_the_transformer_finds_what_only_the_constituents_show(toy):
    (simulation, along_eta), (measured, _) = sample(0, 0.5), sample(1, 0.8)
    training = {"steps": 128, "batch_size": 64, "learning_rate": 0.01}
    network = {"kind": "transformer", "encoder": SIZES}
    result = toy.unfold(simulation, measured, network=network, step1=training, step2=training)
    assert np.average(along_eta, weights=result.weights) == pytest.approx(0.8, abs=0.03)
    assert result.total() == pytest.approx(len(measured), rel=0.03)
    factors = jaxunfold.reweight(result, simulation[::-1][:500])
    np.testing.assert_allclose(factors, result.weights[::-1][:500], rtol=1e-3)


@pytest.mark.parametrize("kind", ["lgatr", "lgatr_slim"])
def test_batches_stand_for_the_table_and_hold_each_jets_own_summary(kind):
    jets, encoder = sample(0, 0.5, 300)[0].part.jets, JetEncoder(kind, Network(**SIZES), 0.4)
    packed, rng = jax.device_put(PackedJets.of(jets, [0, 40, 300], 600)), np.random.default_rng(0)
    shapes = jax.eval_shape(encoder.initial, 0)
    params = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), shapes)
    table = jax.jit(encoder.summaries, static_argnums=2)(params, packed, 300)
    drawn = jax.jit(encoder.batch)(params, packed, cheap_key(np.uint32([1, 2])))
    rows, shares, summaries = map(np.asarray, drawn)
    assert np.asarray(table).std(0).min() > 1e-3
    np.testing.assert_allclose(summaries[shares > 0], table[rows[shares > 0]], atol=1e-4)
    totals = np.bincount(rows >= 40, shares)
    np.testing.assert_allclose(totals, [40, 260], rtol=0.1)


def test_a_network_word_chooses_constituents_and_none_their_observables(zjets):
    assert arguments.settings("heavy_ion:medium,lgatr").network.kind == "lgatr"
    assert arguments.settings("heavy_ion:medium").network.kind == "mlp"
    assert len(Samples.of(zjets[:50], zjets[:50]).part) == 18
    assert len(Samples.of(zjets[:50], zjets[:50], constituents=True).part) == 5


def test_jets_that_cannot_be_read_are_named():
    simulation = sample(0, 0.5, 50)[0]
    table = Level(None, dict.fromkeys(("pt", "eta", "phi", "m", "n"), np.full(3, 100.0)))
    huge = Level(Jets([1001], np.full(1001, 0.1), np.zeros(1001), np.zeros(1001)))
    for measured, message in [
        (Events(reco=table), "no constituents"),
        (Events(reco=huge), "is 1001 in row 0"),
        (Events(reco=simulation.reco, radius=1.0), "radius 1 and"),
    ]:
        with pytest.raises(InputError, match=f"measured: .*{message}"):
            jaxunfold.omnifold("heavy_ion:transformer", simulation, measured)
