"""One unfolding with the default settings in a fresh process, timed as keras_omnifold.py is."""

import sys
import time

import numpy as np

from jaxunfold import omnifold_arrays

ALONE = {"seeds": 1, "data_bootstraps": 0, "simulation_bootstraps": 0, "other_fake_rule": False}

if __name__ == "__main__":
    source, target, seed, iterations = sys.argv[1:]
    arrays = dict(np.load(source))
    arrays["names"] = arrays["names"].tolist()
    start = time.perf_counter()
    result = omnifold_arrays(**arrays, seed=seed, iterations=iterations, replicas=ALONE)
    np.savez(target, weights=result.weights, seconds=time.perf_counter() - start)
