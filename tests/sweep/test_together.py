import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxunfold.config.schema import Schedule
from jaxunfold.sweep import together
from jaxunfold.training import checkpoints, loop

RATES, DECAYS = (0.02, 0.3, 1e30, 0.02), (0.5, 0.0, 0.0, 0.0)
SCHEDULES = [
    Schedule(
        steps=60, batch_size=1, learning_rate=r, weight_decay=d, steps_per_dispatch=5, patience=2
    )
    for r, d in zip(RATES, DECAYS, strict=True)
]


def loss(params, target, key):
    return jnp.sum((params["w"] - target - 0.1 * jax.random.normal(key, (2, 3))) ** 2)


def train(directory=None):
    # Training aims past the validation optimum, so the fast trial stops early.
    start, keys = {"w": jnp.zeros((4, 2, 3))}, jax.vmap(jax.random.key)(jnp.arange(4))
    data = np.float32(2), np.float32(1)
    return together.train_together("toy", loss, start, *data, SCHEDULES, keys, directory)


def test_each_trial_ends_as_it_would_alone_and_a_diverged_one_spares_the_rest():
    progress = train()
    assert np.isnan(progress.best_loss[2]) and progress.setbacks[1] == 2
    start, data = {"w": jnp.zeros((2, 3))}, (np.float32(2), np.float32(1))
    for number in (0, 3, 1):
        params = jax.tree.map(jnp.copy, start)
        best, _ = loop.train("toy", loss, params, *data, SCHEDULES[number], jax.random.key(number))
        np.testing.assert_allclose(progress.best["w"][number], best["w"], rtol=1e-4)


def test_a_stopped_group_resumes(tmp_path, monkeypatch):
    save, steps = checkpoints.save, []

    def save_and_stop(directory, step, progress):
        steps.append(step)
        if steps == [5]:
            save(directory, step, progress)
            raise KeyboardInterrupt

    monkeypatch.setattr(together, "_CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    np.testing.assert_array_equal(train(tmp_path).best["w"], train().best["w"])
    assert steps[:2] == [5, 10]
