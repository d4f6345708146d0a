"""The time of a rebalance under group and turnover limits, against cvxpy with Clarabel."""

import cvxpy as cp
import numpy as np
from timing import format_duration, generate_closes, measure_best_time, print_header, print_row

from btfolio.feeds import load_prices
from btfolio.research import backtest

ASSET_COUNT, GROUP_COUNT, BAR_COUNT = 500, 11, 1000
MAX_WEIGHT, MAX_GROUP_WEIGHT, MAX_TURNOVER = 0.004, 0.095, 0.002
PRICES = load_prices(generate_closes(ASSET_COUNT, BAR_COUNT))
GROUPS = np.random.default_rng(0).integers(GROUP_COUNT, size=ASSET_COUNT)
LIMITS = {
    "max_weight": MAX_WEIGHT,
    "groups": dict(zip(PRICES.assets, GROUPS, strict=True)),
    "max_group_weight": MAX_GROUP_WEIGHT,
    "max_turnover": MAX_TURNOVER,
}


def measure_cvxpy() -> float:
    """Return the time of one projection, in a problem that cvxpy has already compiled."""
    rng, weights = np.random.default_rng(0), cp.Variable(ASSET_COUNT, nonneg=True)
    target = rng.dirichlet(np.ones(ASSET_COUNT))
    trades = weights - 1 / GROUP_COUNT / np.bincount(GROUPS)[GROUPS]
    constraints = [
        weights <= MAX_WEIGHT,
        weights @ np.eye(GROUP_COUNT)[GROUPS] <= MAX_GROUP_WEIGHT,
        cp.norm1(trades) + cp.abs(cp.sum(trades)) <= 2 * MAX_TURNOVER,
    ]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(weights - target)), constraints)
    return measure_best_time(lambda: problem.solve(cp.CLARABEL), 10)


def main() -> None:
    rng, peer_seconds = np.random.default_rng(1), measure_cvxpy()
    weights = rng.dirichlet(np.ones(ASSET_COUNT))
    signed_weights = weights * rng.choice([-1, 1], ASSET_COUNT)
    print_header("500 assets, daily", "A whole bar", "One cvxpy projection", "Faster by")
    for label, name, options in (
        ("crp", "crp", {"weights": dict(zip(PRICES.assets, weights, strict=True))}),
        (
            "crp, long/short",
            "crp",
            {"weights": dict(zip(PRICES.assets, signed_weights, strict=True)), "allow_short": True},
        ),
        ("olmar", "olmar", {}),
    ):
        seconds = measure_best_time(
            lambda name=name, options=options: backtest(name, PRICES, **options, **LIMITS).wealth
        )
        seconds /= BAR_COUNT
        ratio = f"{peer_seconds / seconds:,.0f}x"
        print_row(label, format_duration(seconds), format_duration(peer_seconds), ratio)


if __name__ == "__main__":
    main()
