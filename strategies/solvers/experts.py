"""Helpers for mixing experts by their wealth before costs."""

from ...compiled import Floats, vector_kernel
from ...errors import SettingError
from ..simplex import combine_rows, dot, normalise

MAX_TOTAL_WEIGHTS = 50_000_000


def validate_expert_count(parameter: str, expert_count: int, asset_count: int) -> None:
    if expert_count * asset_count > MAX_TOTAL_WEIGHTS:
        raise SettingError(
            f"{parameter}={expert_count} needs too much memory for {asset_count} assets; "
            f"use at most {MAX_TOTAL_WEIGHTS // asset_count}."
        )


@vector_kernel
def compute_expert_returns(portfolios: Floats, relatives: Floats, returns: Floats) -> None:
    """Write each expert's gross return. `apply_drift(wealth, returns)` updates their shares."""
    for expert in range(len(portfolios)):
        returns[expert] = dot(portfolios[expert], relatives)


@vector_kernel
def mix_portfolios(shares: Floats, portfolios: Floats, mixture: Floats) -> None:
    """Write the mean of the experts' portfolios, weighted by `shares`."""
    combine_rows(shares, portfolios, mixture)
    normalise(mixture)
