"""The baseline: OmniFold-HI as its paper describes it, in Keras. Run as a script.

Two ReLU layers of 200 nodes, Adam, 20 epochs in batches of 8192, five iterations, and a weight
for each fake. As in the authors' code, the networks carry over between iterations and each step
trains on a random three quarters of its rows; their validation on the rest is left out, as it
only takes time. It needs only NumPy and Keras, so it can run in an environment of its own.
"""

import sys
import time

import keras
import numpy as np

ITERATIONS, EPOCHS, BATCH_SIZE, TRAINING_SHARE = 5, 20, 8192, 0.75


def classifier(inputs: int) -> keras.Model:
    hidden = [keras.layers.Dense(200, activation="relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((inputs,)), *hidden, keras.layers.Dense(1)])
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def ratio(model, tables, weights, at, rng):
    """Train on, from the last iteration, and give the ratio of the first class to the second."""
    labels = np.repeat(np.float32([1, 0]), [len(table) for table in tables])
    size = int(TRAINING_SHARE * len(labels))
    # Whole batches: a short last one needs a second compilation and leaves the network noisy.
    rows = rng.permutation(len(labels))[: size - size % BATCH_SIZE or size]
    model.fit(
        np.concatenate(tables)[rows],
        labels[rows],
        sample_weight=np.concatenate(weights)[rows].astype(np.float32),
        batch_size=BATCH_SIZE,
        epochs=EPOCHS,
        verbose=0,
    )
    return np.exp(model.predict(at, batch_size=BATCH_SIZE, verbose=0)[:, 0])


def standardised(table: np.ndarray, like: np.ndarray) -> np.ndarray:
    return ((table - like.mean(0)) / like.std(0)).astype(np.float32)


def unfold(gen, reco, data, pass_gen, pass_reco, weights, data_weights, rng):
    gen, reco = gen[pass_gen], reco[pass_reco]
    gen, reco, data = standardised(gen, gen), standardised(reco, reco), standardised(data, reco)
    weights = weights * data_weights.sum() / weights[pass_reco].sum()
    matched, matched_gen = pass_gen & pass_reco, gen[pass_reco[pass_gen]]
    first, second = classifier(reco.shape[1]), classifier(gen.shape[1])
    nu = np.ones(len(weights))
    for _ in range(ITERATIONS):
        classes = (data_weights, (weights * nu)[pass_reco])
        nu[pass_reco] *= ratio(first, (data, reco), classes, reco, rng)
        classes = ((weights * nu)[matched], weights[matched])
        nu[pass_gen] = ratio(second, (matched_gen, matched_gen), classes, gen, rng)
    return weights * nu


if __name__ == "__main__":
    source, target, seed = sys.argv[1:]
    arrays = dict(np.load(source))
    del arrays["names"]
    keras.utils.set_random_seed(int(seed))
    start = time.perf_counter()
    unfolded = unfold(**arrays, rng=np.random.default_rng(int(seed)))
    np.savez(target, weights=unfolded, seconds=time.perf_counter() - start)
