import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxunfold.physics.clustering import Clusterings, merging_tree
from jaxunfold.physics.jets import Jets


def tree_of(jets):
    return merging_tree(Clusterings(jets).cambridge_aachen, jets.counts)


@pytest.mark.parametrize("seed", range(3))
def test_each_node_is_the_sum_of_its_children(seed):
    rng = np.random.default_rng(seed)
    counts = np.array([1, 1, 2, 700, *rng.integers(1, 30, 50), 1])
    jets = Jets(counts, rng.lognormal(size=counts.sum()), *rng.normal(size=(2, counts.sum())))
    tree = tree_of(jets)
    merged = tree.left >= 0
    left, right = tree.left[merged], tree.right[merged]
    assert_array_equal(np.sort([*left, *right, *tree.roots]), np.arange(len(merged)))
    assert_allclose(tree.pt[~merged], jets.pt)
    for component in tree.nodes:
        assert_allclose(component[merged], component[left] + component[right], atol=1e-12)
