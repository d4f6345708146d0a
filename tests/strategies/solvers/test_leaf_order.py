"""The order of a dendrogram's leaves, against SciPy."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from btfolio.strategies.solvers.hierarchical import LINKAGES
from btfolio.strategies.solvers.leaf_order import order_leaves


@pytest.mark.no_jit
@pytest.mark.parametrize("linkage", LINKAGES)
def test_order_leaves_matches_scipy(linkage):
    random = np.random.default_rng(0)
    for leaf_count in range(2, 40):
        distances = pdist(random.normal(size=(leaf_count, 5)))
        tree = hierarchy.linkage(distances, linkage)
        expected = hierarchy.leaves_list(hierarchy.optimal_leaf_ordering(tree, distances))
        actual = order_leaves(tree[:, :2].astype(np.int64), squareform(distances))
        np.testing.assert_array_equal(actual, expected)
