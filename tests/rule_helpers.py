"""Helpers that compare a rule with a reference implementation on price relatives."""

import numpy as np
import pandas as pd

from btfolio.feeds import Prices
from btfolio.research import backtest


def compute_relatives(prices):
    close = prices.close.to_numpy()
    return close[1:] / close[:-1]


def make_prices_from_relatives(relatives):
    close = np.vstack([np.ones(len(relatives[0])), relatives]).cumprod(axis=0)
    return Prices(pd.DataFrame(close, pd.bdate_range("2020-01-01", periods=len(close))))


def compute_weights(name, prices, **params):
    return backtest(name, prices, **params).weights.to_numpy()


def mix_by_wealth(experts, relatives, top_count=None):
    """Return the wealth-weighted mean of `experts`, of shape (experts, bars, assets)."""
    experts = np.array(experts)
    wealth = np.ones(experts.shape[:2])
    wealth[:, 1:] = (experts[:, :-1] * relatives).sum(axis=2).cumprod(axis=1)
    if top_count:
        wealth *= wealth >= np.sort(wealth, axis=0)[-top_count] * (1 - 1e-9)
    return (experts * (wealth / wealth.sum(axis=0))[..., None]).sum(axis=0)
