"""Hierarchical risk parity (López de Prado, 2016)."""

from typing import Literal, get_args

import numpy as np
lazy from scipy.cluster import hierarchy
lazy from scipy.spatial import distance

from ...compiled import Floats, Integers, python_or_inlined, vector_kernel
from .leaf_order import order_leaves

type Linkage = Literal["ward", "single", "complete", "average"]

LINKAGES: tuple[str, ...] = get_args(Linkage.__value__)
CORRELATION_RESOLUTION = 2.0**-32
"""Correlations are rounded to this, so that rounding error does not break a tie between pairs."""


def compute_hrp_weights(covariance: Floats, linkage: Linkage = "ward") -> Floats:
    """Return the hierarchical risk parity weights for `covariance`, whose diagonal is positive.

    Assets are clustered on the distance `sqrt((1 - correlation) / 2)`, and the leaves are ordered
    to minimise the distance between neighbours.
    """
    order = np.arange(len(covariance))
    if len(order) > 2:
        distances = _compute_distances(covariance)
        tree = hierarchy.linkage(distance.squareform(distances, checks=False), linkage)
        order = order_leaves(tree[:, :2].astype(np.int64), distances)
    return _bisect_risk(covariance, order)


@vector_kernel
def _compute_distances(covariance: Floats) -> Floats:
    """Return the correlation distance of each pair of assets."""
    asset_count = len(covariance)
    distances = np.zeros((asset_count, asset_count))
    for i in range(asset_count):
        for j in range(i + 1, asset_count):
            correlation = covariance[i, j] / np.sqrt(covariance[i, i] * covariance[j, j])
            rounded = np.rint(correlation / CORRELATION_RESOLUTION) * CORRELATION_RESOLUTION
            distances[i, j] = distances[j, i] = np.sqrt(max(1 - rounded, 0.0) / 2)
    return distances


@vector_kernel
def _bisect_risk(covariance: Floats, order: Integers) -> Floats:
    """Halve `order` recursively, and weight the halves inversely to their variances."""
    weights, ranges = np.ones(len(order)), [(0, len(order))]
    while ranges:
        start, stop = ranges.pop()
        if stop - start > 1:
            middle = (start + stop) // 2
            left = _compute_cluster_variance(covariance, order[start:middle])
            right = _compute_cluster_variance(covariance, order[middle:stop])
            left_share = right / (left + right) if left + right > 0 else 0.5
            for k in range(start, stop):
                weights[order[k]] *= left_share if k < middle else 1 - left_share
            ranges.append((start, middle))
            ranges.append((middle, stop))
    return weights


@python_or_inlined
def _compute_cluster_variance(covariance: Floats, assets: Integers) -> float:
    """Return the variance of the inverse-variance portfolio of `assets`."""
    variance = total = 0.0
    for i in assets:
        total += 1 / covariance[i, i]
        for j in assets:
            variance += covariance[i, j] / (covariance[i, i] * covariance[j, j])
    return max(variance, 0.0) / (total * total)
