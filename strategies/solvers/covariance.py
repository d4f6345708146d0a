"""The covariance of recent returns, with its correlations shrunk towards zero."""

import numpy as np

from ...compiled import Floats, vector_kernel


@vector_kernel
def estimate_covariance(returns: Floats, shrinkage: float) -> tuple[Floats, float]:
    """Return the covariance of `returns` (bars x assets), and the shrinkage that was applied.

    Each variance keeps its sample value, which must be positive. Each correlation is multiplied by
    `1 - shrinkage`. A negative `shrinkage` selects the Ledoit-Wolf (2004) intensity for the
    standardised returns.
    """
    row_count, asset_count = returns.shape
    means, centred = np.zeros(asset_count), np.empty((row_count, asset_count))
    for t in range(row_count):
        for i in range(asset_count):
            means[i] += returns[t, i] / row_count
    for t in range(row_count):
        for i in range(asset_count):
            centred[t, i] = returns[t, i] - means[i]
    products = np.dot(centred.T, centred)
    if shrinkage < 0:
        inverses = np.empty(asset_count)
        for i in range(asset_count):
            inverses[i] = 1 / products[i, i]
        fourth_moment = squared_correlations = 0.0
        for t in range(row_count):
            squared_norm = 0.0
            for i in range(asset_count):
                squared_norm += centred[t, i] ** 2 * inverses[i]
            fourth_moment += squared_norm * squared_norm * row_count
        for i in range(asset_count):
            for j in range(asset_count):
                squared_correlations += products[i, j] ** 2 * inverses[i] * inverses[j]
        distance = squared_correlations - asset_count
        sampling_error = max(fourth_moment - squared_correlations, 0.0) / row_count
        shrinkage = min(sampling_error / distance, 1.0) if distance > 0 else 0.0
    for i in range(asset_count):
        variance = products[i, i] / row_count
        for j in range(asset_count):
            products[i, j] *= (1 - shrinkage) / row_count
        products[i, i] = variance
    return products, shrinkage
