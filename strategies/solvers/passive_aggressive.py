"""The passive-aggressive update shared by PAMR, OLMAR and their successors."""

from typing import Any

from ...compiled import Floats, vector_kernel
from ..simplex import RELATIVE_TIE_TOLERANCE, SolverLimits, project_to_simplex


def run_passive_aggressive(signals: Floats, *arguments: Any) -> None:
    """Call `run_scaled_passive_aggressive` without per-asset scales."""
    run_scaled_passive_aggressive(signals, signals[:0], *arguments)


@vector_kernel
def run_scaled_passive_aggressive(
    signals: Floats,
    scales: Floats,
    sign: float,
    eps: float,
    max_step: float,
    damping: float,
    limits: SolverLimits,
    portfolio: Floats,
    weights: Floats,
) -> None:
    """On each bar, take the smallest step that makes `sign * (portfolio · signal - eps) >= 0`.

    `max_step` bounds the step's multiplier and `damping` shrinks it. `signals` may alias `weights`.
    `scales`, unless empty, multiplies each asset's step. `limits` bound the weights.
    """
    asset_count = len(portfolio)
    for t in range(len(signals)):
        total = expected = 0.0
        for i in range(asset_count):
            total += signals[t, i]
            expected += portfolio[i] * signals[t, i]
        mean, dispersion = total / asset_count, 0.0
        for i in range(asset_count):
            dispersion += (signals[t, i] - mean) ** 2
        loss = sign * (eps - expected)
        if loss > 0 and dispersion > asset_count * (RELATIVE_TIE_TOLERANCE * mean) ** 2:
            step = sign * min(loss / (dispersion + damping), max_step)
            for i in range(asset_count):
                portfolio[i] += (
                    step * (signals[t, i] - mean) * (scales[t, i] if len(scales) else 1.0)
                )
            project_to_simplex(portfolio, limits)
        for i in range(asset_count):
            weights[t, i] = portfolio[i]
