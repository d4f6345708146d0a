"""The returns of a run by bar and by month, and its regret."""

import math

import numpy as np
import pandas as pd


def compute_returns(equity: pd.Series[float]) -> pd.Series[float]:
    """Return the simple return to each date of `equity` but the first; 0 after a value of 0."""
    values = equity.to_numpy()
    growth = np.divide(values[1:], values[:-1], out=np.ones(len(values) - 1), where=values[:-1] > 0)
    return pd.Series(growth - 1, equity.index[1:], name="return")


def compute_monthly_returns(equity: pd.Series[float]) -> pd.Series[float]:
    """Return the return of each calendar month that has a bar, dated on the month's last day."""
    month_ends = equity.iloc[1:].resample("ME").last().dropna()
    return compute_returns(pd.concat([equity.iloc[:1], month_ends]))


def compute_regret(wealth: float, best_wealth: float) -> float | None:
    """Return log(`best_wealth`) - log(`wealth`), or None if that is not finite."""
    is_defined = all(0 < value < math.inf for value in (wealth, best_wealth))
    return math.log(best_wealth) - math.log(wealth) if is_defined else None
