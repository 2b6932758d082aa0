"""Training on a simulation that does not fit in memory, with the memory made small."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

from jaxunfold import InputError, Jets, Level, get_config
from jaxunfold.batches import Examples, Pool, Side
from jaxunfold.config.generative import GenerativeConfig
from jaxunfold.config.loading import validate
from jaxunfold.data import chunks
from jaxunfold.data.chunks import Chunked
from jaxunfold.generative.feeding import stage_data
from jaxunfold.generative.shards import is_matched
from jaxunfold.generative.trainer import Trainer

CONFIG = validate(get_config("zjets"), GenerativeConfig)


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(chunks, "MOST_VALUES", 150_000)
    monkeypatch.setattr(chunks, "_ROWS_A_READ", 500)


@pytest.fixture(scope="module")
def simulation(zjets):
    """Sorted by multiplicity, with fakes, and with a weight that names each event."""
    events = zjets[np.argsort(zjets.jets("part").counts[:4000], kind="stable")]
    part = replace(events.part, passed=np.arange(4000) % 4 > 0)
    return replace(events, part=part, weights=np.arange(4000.0))


def test_every_event_is_dealt_once_and_every_shard_is_a_fair_sample(tmp_path, simulation):
    with Trainer(CONFIG, Chunked.of(simulation)).prepared(tmp_path) as (_, shards):
        hands = [shards[number] for number in range(shards.count)]
    assert len(hands) == 4
    weights = np.concatenate([hand.weights for hand in (*hands, shards.validation)])
    assert sorted(weights) == list(range(1, 4000))  # Without the event of weight 0.
    for hand in (*hands, shards.validation):
        assert hand.checksum() == simulation[hand.weights.astype(int)].checksum()
        assert is_matched(hand).mean() == pytest.approx(0.75, abs=0.01)
        assert hand.weights.mean() == pytest.approx(2000, rel=0.05)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_hosts_keep_their_own_shards_and_agree_on_the_first(monkeypatch, simulation):
    trainer, firsts = Trainer(CONFIG, Chunked.of(simulation)), set()
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    for host, stored in enumerate([{"2"}, {"1", "3"}]):
        monkeypatch.setattr(jax, "process_index", lambda host=host: host)
        with trainer.prepared(None) as (_, shards):
            assert list(shards.own) == [host, host + 2]
            assert {path.name.split("-")[0] for path in shards.folder.iterdir()} == stored
            firsts.add(shards.first.checksum())
    assert len(firsts) == 1


def test_all_shards_share_shapes_and_a_unit_of_weight_and_lose_no_jet(simulation):
    with Trainer(CONFIG, Chunked.of(simulation)).prepared(None) as (chain, shards):
        stage = chain.constituents
        feed, _ = stage_data(stage, shards, partial(chain.examples, stage))
        units = []
        for number in feed.chunks:
            pool, events = feed.prepare(number), shards[number][is_matched(shards[number])]
            assert jax.tree.map(np.shape, pool) == jax.tree.map(lambda a: a.shape, feed.like)
            jets = np.concatenate([shelf[0].jet.ravel() for shelf in pool.shelves])
            np.testing.assert_array_equal(
                np.bincount(jets[jets >= 0]), events.jets("part").counts + 1
            )
            units.append(pool.examples.per_jet["weight"][0] / events.weights[0])
    np.testing.assert_allclose(units, units[0], rtol=1e-6)


@pytest.mark.parametrize("counts", [[40] * 3 + [4] * 20, [40] * 110, [4] * 150])
def test_a_refilled_pool_stays_unbiased_with_shelves_that_are_new_overfull_or_empty(counts):
    def examples(counts):
        return Examples((Side.of(np.repeat(counts, counts)[:, None], np.array(counts)),), {})

    shapes = [(4,), (40,)]
    room = Pool.of(examples([4] * 1200), shapes, batch_size=64).with_room(shapes)

    def estimate(pool, key):
        (tokens,), factor = pool.draw(key)
        return factor @ tokens.values[:, 0]

    keys = jax.random.split(jax.random.key(0), 2000)
    estimates = jax.jit(jax.vmap(estimate, (None, 0)))(room.refilled(examples(counts)), keys)
    assert estimates.mean() == pytest.approx(np.square(counts).sum(), rel=0.01)


def test_a_jet_past_the_limit_is_named_by_its_row_in_the_input(zjets):
    counts = np.where(np.arange(3000) == 2345, 1001, 2)
    level = Level(Jets(counts, *np.random.default_rng(0).uniform(0.1, 1, (3, counts.sum()))))
    kept, _ = Chunked.of(replace(zjets[:3000], part=level)).split(10)
    with pytest.raises(InputError, match="1001 in row 2345"):
        Trainer(CONFIG, kept)
