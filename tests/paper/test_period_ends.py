"""Period ends on paper accounts, where the exchange's calendar identifies them."""

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices
from paper_accounts import assert_matches_backtest, run_step, slice_through_row

from btfolio.errors import SettingError
from btfolio.feeds import Prices
from btfolio.paper import LocalBroker, orders_for
from btfolio.paper.clock import find_next_session
from btfolio.paper.run_step import step_run
from btfolio.research.run import Run
from btfolio.strategies import CRP, CWMR, TCO


class CerebroCRP(CRP):
    requires_cerebro = True


def make_exchange_prices(exchange, start, end):
    sessions = exchange_calendars.get_calendar(exchange, start, end).sessions
    return Prices(make_random_prices(3, len(sessions)).close.set_axis(list(sessions)))


# 31 May 2021 is a Monday, and a holiday in both cities.
NEW_YORK = make_exchange_prices("XNYS", "2020-10-01", "2022-01-05")
LONDON = make_exchange_prices("XLON", "2021-01-04", "2021-06-30")


def step_daily(account, prices, rows, strategy, **options):
    for row in rows:
        run = Run.from_options(strategy, slice_through_row(prices, row), cost_bps=10, **options)
        step_run(run, LocalBroker(account), None, None)


def test_year_of_daily_steps_at_month_end_equals_the_backtest(account):
    first_row = NEW_YORK.dates.get_loc("2021-01-05")
    rows = range(first_row, len(NEW_YORK.dates))
    step_daily(account, NEW_YORK, rows, CWMR, rebalance="month-end")
    assert_matches_backtest(account, NEW_YORK, first_row, CWMR, rebalance="month-end")


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        (CWMR, {"resample": "monthly"}),
        (TCO, {"resample": "weekly"}),
        (CRP, {"rebalance": "once"}),
        ("blend", {"rebalance": "month-end"}),
    ],
)
def test_steps_over_a_holiday_equal_the_backtest(account, strategy, options):
    first_row = NEW_YORK.dates.get_loc("2021-05-26")
    prices = slice_through_row(NEW_YORK, first_row + 9)
    step_daily(account, prices, range(first_row, first_row + 10), strategy, **options)
    assert_matches_backtest(account, prices, first_row, strategy, **options)


@pytest.mark.parametrize("options", [{"rebalance": "month-end"}, {"resample": "monthly"}])
def test_month_that_ends_unexpectedly_is_rebalanced_on_the_next_bar(account, options):
    steps = {
        day: run_step(
            LocalBroker(account, calendar="24/5"), LONDON.between(end=day), CRP, **options
        )
        for day in ("2021-05-26", "2021-05-27", "2021-05-28", "2021-06-01", "2021-06-02")
    }
    assert [day for day, step in steps.items() if step.orders] == ["2021-05-26", "2021-06-01"]
    assert "turned out to end its period" in steps["2021-06-01"].notes[0]


def test_dates_of_an_unknown_exchange_require_the_calendar(account):
    with pytest.raises(SettingError, match="--calendar"):
        run_step(account, LONDON, CRP, rebalance="month-end")


@pytest.mark.parametrize("strategy", [CRP, CerebroCRP])
@pytest.mark.parametrize(("day", "is_due"), [("2021-05-27", False), ("2021-05-28", True)])
def test_orders_are_due_on_the_last_session_of_the_month(strategy, day, is_due):
    prices, holdings = LONDON.between(end=day), {"A0": 100, "cash": 1000}
    trades = orders_for(strategy, prices, holdings, rebalance="month-end", calendar="XLON")
    assert trades.orders.empty != is_due


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (NEW_YORK.between(end="2021-05-28").dates, "2021-06-01"),
        (pd.bdate_range("2020-01-01", "2021-05-28"), "2021-05-31"),
        (pd.date_range("2021-01-01", "2021-05-28"), "2021-05-29"),
    ],
)
def test_find_next_session_infers_the_calendar_from_the_dates(days, expected):
    assert find_next_session(None, days.to_numpy()) == np.datetime64(expected)


def test_intraday_bars_are_rejected(account):
    close = make_random_prices(2, 30).close
    prices = Prices(close.set_axis(pd.date_range("2021-05-27", periods=30, freq="h")))
    with pytest.raises(SettingError, match="With intraday bars"):
        run_step(account, prices, CRP, rebalance="month-end")


@pytest.mark.parametrize(
    ("time_of_day", "fill", "due_row"), [("09:45", None, 23), ("15:45", "close", 22)]
)
def test_venue_account_rebalances_on_the_last_close_of_the_month(
    trade, venue, time_of_day, fill, due_row
):
    params = {"rebalance": "month-end", "fill": fill}
    traded_rows = [row for row in range(20, 25) if trade(row, time_of_day, params=params).fills]
    assert str(venue.prices.dates[22].date()) == "2020-01-31"
    assert traded_rows == [20, due_row]
