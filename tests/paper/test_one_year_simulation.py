"""A year of corporate actions, deposits and outages, compared with a backtest without them."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import make_venue_broker, run_step, slice_through_row

from btfolio.feeds import Prices
from btfolio.paper import AccountError, LocalBroker, VenueError, account_status, deposit, rename
from btfolio.paper.clock import build_exchange_clock
from btfolio.paper.venues.ibkr import gateway
from btfolio.research import backtest
from btfolio.strategies import CRP

SESSIONS = build_exchange_clock("XNYS", datetime.fromisoformat("2024-12-16 12:00Z"), 372).sessions
DAYS = pd.DatetimeIndex([session.day for session in SESSIONS])
ADJUSTED_PRICES = Prices(
    **{
        field: table.set_axis(DAYS)
        for field, table in make_random_prices(3, len(DAYS), 5, True, 0.012).tables().items()
    }
)
FIRST_ROW, LAST_ROW = 10, 262
# Each action is (asset, row, ratio, newest row of the first prices that are adjusted for it).
DIVIDENDS = [
    ("A0", row, 1.008, row + delay) for row, delay in ((30, 0), (93, 1), (156, 3), (219, 0))
]
SPLITS = [("A1", 50, 4, 48), ("A2", 110, 3, 112), ("A0", 180, 0.1, 180)]
DEPOSIT_ROW, RENAME_ROW, MISSED_WEEK, OUTAGES = 70, 140, range(200, 205), (40, 41, 230)


def compute_price_ratios(actions):
    """Return the ratio of the traded price to the fully adjusted price on each bar."""
    table = pd.DataFrame(1.0, DAYS, ADJUSTED_PRICES.assets)
    for asset, row, ratio, _ in actions:
        table.loc[DAYS[:row], asset] *= ratio
    return table


def apply_rename(prices):
    names = {"A1": "NEW"}
    return replace(prices, **{f: t.rename(columns=names) for f, t in prices.tables().items()})


@cache
def build_unadjusted_prices(pending_actions, is_renamed):
    scale = compute_price_ratios(pending_actions)
    prices = replace(
        ADJUSTED_PRICES, close=ADJUSTED_PRICES.close * scale, open=ADJUSTED_PRICES.open * scale
    )
    return apply_rename(prices) if is_renamed else prices


def get_published_prices(newest_row, current_row):
    """Return the prices up to `newest_row`, as they are published on `current_row`."""
    pending_actions = tuple(action for action in DIVIDENDS + SPLITS if newest_row < action[3])
    prices = build_unadjusted_prices(pending_actions, current_row >= RENAME_ROW)
    return slice_through_row(prices, newest_row)


def run_reference_backtest(**options):
    return backtest(
        CRP, slice_through_row(ADJUSTED_PRICES, LAST_ROW), trade_from=DAYS[FIRST_ROW + 1], **options
    )


@pytest.mark.parametrize("is_stepped_daily", [True, False])
def test_local_account_tracks_backtest_through_a_year_of_events(account, is_stepped_daily):
    """With catch-up steps, only late dividend reinvestment separates account and backtest.

    Without them, the gap is attributed to missed days.
    """
    failed_rows, last_row = [], FIRST_ROW - 1
    for row in range(FIRST_ROW, LAST_ROW + 1):
        if row in MISSED_WEEK or row in OUTAGES:
            continue
        if row == RENAME_ROW:
            rename(account, "A1", "NEW")
        prices = get_published_prices(row, row)
        try:
            for bar in range(last_row + 1, row + 1) if is_stepped_daily else [row]:
                bars = prices if bar == row else slice_through_row(prices, bar)
                run_step(LocalBroker(account), bars, CRP, fill="close")
                last_row = bar
        except AccountError:
            failed_rows.append(row)
        if row == DEPOSIT_ROW:
            deposit(account, 40_000)
    status = account_status(account, 100)
    assert failed_rows == [110, 111]
    assert status["deposits"] == 40_000
    kinds = [event["kind"] for event in status["events"]]
    assert (kinds.count("rescaled"), kinds.count("restated")) == (5, 2)
    comparison, result = status["backtest"], run_reference_backtest(fill="close")
    assert comparison["wealth"] == pytest.approx(result.wealth, rel=1e-9)
    missed_days_gap = comparison["gap"]["missed_days"]
    assert (missed_days_gap == 0) == is_stepped_daily
    assert len(status["history"]) == LAST_ROW - FIRST_ROW + 1
    assert status["wealth"] == pytest.approx(result.wealth + missed_days_gap, abs=5e-5)


def test_venue_account_tracks_backtest_through_a_year_of_events(venue, account, monkeypatch):
    """Neither broker applies splits or pays dividends on paper. Only Alpaca lists splits."""
    is_alpaca, failed_rows = venue.kind == "alpaca", []
    price_ratios = compute_price_ratios(DIVIDENDS + SPLITS)
    monkeypatch.setattr(gateway, "TIMEOUT_SECONDS", 2)
    quotes = replace(
        ADJUSTED_PRICES,
        close=ADJUSTED_PRICES.close * price_ratios,
        open=ADJUSTED_PRICES.open * price_ratios,
    )
    venue.reset(quotes, FIRST_ROW + 1)
    if not is_alpaca:
        venue.apply_checklist()
    venue.cash = Decimal(1_000_000)
    for row in range(FIRST_ROW + 1, LAST_ROW + 2):
        venue.set_time(row)
        symbols = dict(zip(ADJUSTED_PRICES.assets, venue.prices.assets, strict=True))
        for asset, _, ratio, _ in (action for action in SPLITS if action[1] == row):
            venue.apply_split(symbols[asset], ratio, applied=False, listed=is_alpaca, quoted=True)
        venue.cash += 400_000 * (row == DEPOSIT_ROW)
        if row == RENAME_ROW:
            venue.prices, venue.positions["NEW"] = (
                apply_rename(quotes),
                venue.positions.pop("A1"),
            )
            rename(account, "A1", "NEW")
        venue.is_down = row in OUTAGES
        if row not in MISSED_WEEK:
            failed_rows.append(row)
            with suppress(AccountError, VenueError):
                step_result = run_step(
                    make_venue_broker(venue, account),
                    get_published_prices(row - 1, row),
                    CRP,
                )
                assert not step_result.needs_attention
                assert not step_result.orders
                failed_rows.pop()
    # Without a list of splits, nothing gives the ratio on an ex-date before the prices have it.
    assert failed_rows == sorted([*OUTAGES, 111, 112, *[110, 180] * (not is_alpaca)])
    status = account_status(account, 100)
    assert status["positions"] == pytest.approx({s: float(n) for s, n in venue.positions.items()})
    kinds = [event["kind"] for event in status["events"]]
    assert (kinds.count("split"), kinds.count("dividend")) == (3, 4)
    comparison, result = status["backtest"], run_reference_backtest(commission=venue.kind, cash=1e6)
    assert comparison["wealth"] == pytest.approx(result.wealth, rel=1e-6)
    gap = comparison["gap"]
    unpaid = -np.log(1.008) * 4 / 3 * result.wealth
    assert gap["dividends"] == pytest.approx(unpaid, abs=5e-4)
    assert abs(gap["fill_prices"]) < 1e-5
    assert gap["missed_days"]
    assert abs(gap["other"]) < 1e-3
    assert status["wealth"] == pytest.approx(result.wealth + sum(gap.values()))
