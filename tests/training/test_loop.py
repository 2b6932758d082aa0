import json
from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxunfold.config.schema import Schedule
from jaxunfold.errors import DivergenceError
from jaxunfold.training import checkpoints, loop
from jaxunfold.training.feed import Feed, Supply
from jaxunfold.training.logs import Log
from jaxunfold.training.steps import initial_state

DATA = np.random.default_rng(0).normal(3, 1, 1000).astype(np.float32)
START = {"w": np.zeros((2, 2), np.float32)}
SCHEDULE = Schedule(
    steps=205, batch_size=32, learning_rate=0.1, steps_per_dispatch=10, validations=4
)


def squared_error(params, data, key):
    return jnp.mean((params["w"].sum() - jax.random.choice(key, data, (32,))) ** 2)


def train(workdir=None, loss=squared_error, training=DATA, validation=DATA, **changes):
    schedule = SCHEDULE.model_copy(update=changes)
    return loop.train(
        "toy", loss, START, training, validation, schedule, jax.random.key(0), workdir
    )


@pytest.mark.parametrize("optimizer", ["adam", "lion", "muon"])
def test_each_optimizer_finds_the_mean(optimizer):
    params, _ = train(optimizer=optimizer)
    assert params["w"].sum() == pytest.approx(DATA.mean(), abs=0.1)


def test_pieces_average_their_gradients():
    def mean_loss(pieces):
        return [record["loss"] for record in train(pieces=pieces)[1][10:]]

    assert np.mean(mean_loss(16)) == pytest.approx(DATA.var(), rel=0.02)
    assert np.std(mean_loss(16)) < np.std(mean_loss(1)) / 2


def test_the_result_does_not_depend_on_the_dispatch_size():
    first, second = (train(steps_per_dispatch=n, validations=1, steps=200)[0] for n in (10, 100))
    np.testing.assert_array_equal(first["w"], second["w"])


def cut_short(monkeypatch, workdir, **changes):
    write = Log.write

    def interrupted(log, record):
        write(log, record)
        if record["step"] == 130:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Log, "write", interrupted)
        train(workdir, **changes)


def test_a_run_cut_short_resumes_to_the_same_weights_and_log(tmp_path, monkeypatch):
    whole, records = train(tmp_path / "whole")
    cut_short(monkeypatch, tmp_path / "cut")
    path = tmp_path / "cut/logs/toy.jsonl"
    path.write_text(path.read_text() + '{"step": 14')
    resumed, _ = train(tmp_path / "cut")
    np.testing.assert_array_equal(resumed["w"], whole["w"])
    logged = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(r["step"], r["loss"]) for r in logged] == [(r["step"], r["loss"]) for r in records]
    assert list((tmp_path / "cut/logs/tensorboard/toy").glob("events.*"))


def test_the_step_compiles_once(tmp_path, caplog):
    with jax.log_compiles():
        train(tmp_path)
    assert sum("Compiling jit(dispatch)" in message for message in caplog.messages) == 1


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_checkpoint(tmp_path):
    def cliff(params, data, key):
        return jnp.where(params["w"].sum() > 30, jnp.nan, -params["w"].sum())

    with pytest.raises(DivergenceError, match="checkpoint of step 50 is kept"):
        train(tmp_path, cliff)
    like = loop.Progress(initial_state(START, SCHEDULE), START, np.float32(0), np.int32(0))
    kept = checkpoints.restore(tmp_path / "checkpoints/toy", like)
    assert kept.state.step == 50
    assert 0 < kept.state.params["w"].sum() < 30


def test_overfitting_returns_the_best_weights_and_stops_early():
    params, records = train(validation=DATA - 2, learning_rate=0.01, validations=20, patience=3)
    assert params["w"].sum() == pytest.approx(1, abs=0.3)
    assert records[-1]["step"] < 100


def fed(folder, prepared):
    """Three chunks with means of 1, 3 and 5, which take turns of 7 steps."""

    def prepare(number):
        prepared.append(number)
        return DATA + np.float32(2 * number - 2)

    return Feed(prepare, DATA, range(3), 7, folder)


def test_chunks_take_turns_and_are_prepared_ahead_and_once(tmp_path):
    prepared = []
    with closing(Supply(fed(tmp_path, prepared), 5, 50, np.asarray)) as supply:
        taken = [*supply.take(1)]
        supply._fetched[1].result()
        assert prepared == [0, 1]
        taken += supply.take(44)
    turns = [(round(data.mean()), steps) for data, steps in taken]
    assert turns == [(1, 1), (1, 1), (3, 7), (5, 7), (1, 7), (3, 7), (5, 7), (1, 7), (3, 1)]
    assert prepared == [0, 1, 2]


def test_training_on_chunks_compiles_once_and_resumes_exactly(tmp_path, monkeypatch, caplog):
    with jax.log_compiles():
        whole, _ = train(training=fed(tmp_path, []))
    assert sum("Compiling jit(dispatch)" in message for message in caplog.messages) == 1
    assert whole["w"].sum() == pytest.approx(DATA.mean(), abs=0.3)
    cut_short(monkeypatch, tmp_path, training=fed(tmp_path, []))
    resumed, _ = train(tmp_path, training=fed(tmp_path, []))
    np.testing.assert_array_equal(resumed["w"], whole["w"])
