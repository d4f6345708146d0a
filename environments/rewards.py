"""The differential Sharpe ratio, as a reward."""

import numpy as np

from ..compiled import Floats, Integers
from ..core.market_data import NOT_IN_UNIVERSE, MarketData

DEFAULT_ADAPTATION_RATE = 0.01
PRIOR_BARS = 50
MIN_VARIANCE, MIN_VARIANCE_RATIO = 1e-10, 1e-3
"""The floor of the variance, and as a fraction of an episode's initial mean square.

It bounds the rewards of an account whose returns have long been constant, such as one in cash.
"""


class DifferentialSharpe:
    """Moody and Saffell's derivative of an exponentially weighted Sharpe ratio, for each account.

    The ratio is undefined without past returns. An episode therefore starts with a mean of 0, and
    with the mean square of the assets' returns over the `PRIOR_BARS` up to its first close.
    """

    def __init__(self, market: MarketData, account_count: int, rate: float | None) -> None:
        self._rate = DEFAULT_ADAPTATION_RATE if rate is None else rate
        self._means, self._mean_squares = np.zeros(account_count), np.zeros(account_count)
        self._min_variances = np.zeros(account_count)
        self._initial_mean_squares = _compute_trailing_mean_squares(market)

    def reset_moments(self, accounts: Integers, rows: Integers) -> None:
        """Start an episode for each of `accounts`, at the close of its entry of `rows`."""
        self._means[accounts], self._mean_squares[accounts] = 0.0, self._initial_mean_squares[rows]
        floors = MIN_VARIANCE_RATIO * self._initial_mean_squares[rows]
        self._min_variances[accounts] = np.maximum(floors, MIN_VARIANCE)

    def update_moments(self, returns: Floats) -> Floats:
        """Add one simple return of each account to its moments, and return the rewards."""
        means, mean_squares = self._means, self._mean_squares
        np.maximum(mean_squares, means * means + self._min_variances, out=mean_squares)
        mean_changes, square_changes = returns - means, returns * returns - mean_squares
        variances = mean_squares - means * means
        rewards: Floats = (
            mean_squares * mean_changes - means * square_changes / 2
        ) / variances**1.5
        means += self._rate * mean_changes
        mean_squares += self._rate * square_changes
        return rewards


def _compute_trailing_mean_squares(market: MarketData) -> Floats:
    """Return, for each row, the mean squared return of the universe over `PRIOR_BARS` bars."""
    closes, row_count = market.last_closes[: len(market)], len(market)
    in_universe = market.status[:row_count] & NOT_IN_UNIVERSE == 0
    is_counted = in_universe[1:] & in_universe[:-1]
    relatives = np.divide(closes[1:], closes[:-1], out=np.ones(is_counted.shape), where=is_counted)
    totals, counts = (
        np.convolve(np.append(0.0, values.sum(axis=1)), np.ones(PRIOR_BARS))[:row_count]
        for values in ((relatives - 1) ** 2, is_counted)
    )
    mean_squares: Floats = totals / np.maximum(counts, 1)
    return mean_squares
