"""Seeded synthetic markets, and helpers that run a strategy on them."""

from functools import cache

import backtrader as bt
import numpy as np
import pandas as pd

from btfolio.analyzers import CumulativeWealth
from btfolio.feeds import Prices

ENGINE_OPTIONS = ({"engine": "array"}, {"broker": "portfolio"}, {"broker": "stock"})


@cache
def make_business_days(bar_count):
    return pd.bdate_range("2020-01-01", periods=bar_count)


def make_random_prices(assets=4, bars=60, seed=0, opens=False, volatility=0.03):
    generator = np.random.default_rng(seed)
    increments = generator.normal(0, volatility, (bars, assets))
    close = pd.DataFrame(
        generator.uniform(5, 200, assets) * np.exp(increments.cumsum(axis=0)),
        make_business_days(bars).copy(),
        [f"A{i}" for i in range(assets)],
    )
    if not opens:
        return Prices(close)
    open_ = close.shift(1).fillna(close) * np.exp(generator.normal(0, volatility / 2, close.shape))
    high, low = np.maximum(open_, close) * 1.01, np.minimum(open_, close) * 0.99
    volume = close * 0 + generator.integers(500, 5000, close.shape)
    return Prices(close, open_, high, low, volume)


def make_ragged_prices(seed=0, opens=False, bars=60):
    """Return prices with gaps.

    A0 is complete, A1 lists late, A2 delists, A3 has short halts, and A4 is suspended and resumes.
    """
    complete = make_random_prices(5, bars, seed, opens)
    priced = complete.close.notna()
    priced.iloc[:15, 1] = False
    priced.iloc[35:, 2] = False
    priced.iloc[[8, 20, 21, 22, 23, 41], 3] = False
    priced.iloc[25:38, 4] = False
    tables = (complete.close, complete.open, complete.high, complete.low, complete.volume)
    return Prices(*(None if table is None else table.where(priced) for table in tables))


def get_asset_frame(prices, asset):
    """Return the fields of `asset` as a DataFrame for `PandasData`."""
    fields = ("open", "high", "low", "close", "volume")
    tables = {field: getattr(prices, field) for field in fields}
    return pd.DataFrame({f: table[asset] for f, table in tables.items() if table is not None})


def build_user_cerebro(prices, keep_nan=False, **settings):
    """Build a Cerebro from standard Backtrader feeds, with 100,000 in cash."""
    cerebro = bt.Cerebro(**settings)
    cerebro.broker.setcash(100_000)
    for asset in prices.assets:
        frame = get_asset_frame(prices, asset)
        frame = frame if keep_nan else frame.dropna(subset="close")
        cerebro.adddata(bt.feeds.PandasData(dataname=frame), name=asset)
    return cerebro


def run_strategy(cerebro, strategy, **params):
    """Run `strategy` and return its instance. `.analyzers.wealth.equity` is its equity curve."""
    cerebro.addstrategy(strategy, **params)
    cerebro.addanalyzer(CumulativeWealth, _name="wealth")
    return cerebro.run()[0]


def assert_same_curve(actual, expected, tolerance=1e-9):
    np.testing.assert_array_equal(actual.index, expected.index)
    np.testing.assert_allclose(actual, expected, rtol=tolerance)


def make_irregular_prices(seed, bars=150, with_listing_changes=True):
    """Return daily, weekday and weekly assets with holidays, halts and suspensions.

    `with_listing_changes` adds late listings, delistings and year-long absences. Without it, every
    asset has a price on the first two bars.
    """
    generator = np.random.default_rng([seed, 11])
    complete = make_random_prices(7, bars, seed, opens=True)
    increments = np.ones(bars, int)
    if with_listing_changes and seed % 4 == 0:
        increments[bars // 2 : bars // 2 + 30] = 13
    dates = pd.Timestamp("2021-01-03") + pd.to_timedelta(increments.cumsum(), "D")
    weekday = dates.day_of_week.to_numpy()
    calendars = [weekday < 7, weekday < 5, weekday < 5, (weekday + 1) % 7 < 5, weekday == 4]
    priced = np.column_stack([calendars[kind] for kind in generator.integers(0, 5, 7)])
    priced &= generator.random(priced.shape) > 0.04
    stale = np.zeros_like(priced)
    for asset in range(7):
        begin, length = generator.integers(5, bars - 50), generator.integers(3, 40)
        kind = generator.integers(7 if with_listing_changes else 3)
        if kind == 0:
            priced[begin : begin + length, asset] = False
        elif kind == 1:
            stale[begin : begin + length, asset] = True
        elif kind in (3, 4, 5):
            missing_slices = slice(begin), slice(begin, None), slice(bars // 2 - 2, bars // 2 + 32)
            priced[missing_slices[kind - 3], asset] = False
    if not with_listing_changes:
        priced[:2] = priced[-1] = True
    priced[-1] |= ~priced.any(axis=0)
    close = complete.close.set_axis(dates).where(priced & ~stale)
    repeated = close.ffill().where(priced)
    stale &= repeated.notna().to_numpy()
    tables = [table.set_axis(dates) for table in (complete.open, complete.high, complete.low)]
    tables[0] = tables[0].mask(generator.random(priced.shape) < 0.02)
    tables = [repeated, *(table.where(priced).mask(stale, repeated) for table in tables)]
    tables.append(complete.volume.set_axis(dates).where(priced).mask(stale, 0.0))
    return Prices(*(table[repeated.notna().any(axis=1)] for table in tables))
