"""Attribution of the gap between an account and its backtest, with one cause injected per test."""

from dataclasses import replace

import numpy as np
import pytest
from markets import make_irregular_prices, make_random_prices
from paper_accounts import make_venue_broker, run_paper_command, run_step, slice_through_row

from btfolio.brokers import ProportionalCommission
from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP, CWMR, TCO, Blend, BuyAndHold


def read_gap_causes(account, threshold=1e-9):
    comparison = account_status(account)["backtest"]
    gap = comparison["account_wealth"] - comparison["wealth"]
    assert sum(comparison["gap"].values()) == pytest.approx(gap, abs=1e-12)
    return {
        cause: contribution
        for cause, contribution in comparison["gap"].items()
        if abs(contribution) > threshold
    }


@pytest.mark.parametrize(
    ("strategy", "params"),
    [(CWMR, {}), (TCO, {}), (CRP, dict(rebalance="weekly")), (BuyAndHold, {}), (Blend, {})],
)
@pytest.mark.parametrize("missed_rows", [(), (*range(50, 58), 62)])
def test_local_account_gap_comes_only_from_missed_days(account, strategy, params, missed_rows):
    prices = make_irregular_prices(3, 70, with_listing_changes=False)
    for row in (row for row in range(45, len(prices)) if row not in missed_rows):
        broker = LocalBroker(account, commission=ProportionalCommission(bps=10), allow_missing=True)
        run_step(broker, slice_through_row(prices, row), strategy, **params)
    result = backtest(strategy, prices, trade_from=prices.dates[46], cost_bps=10, **params)
    comparison = account_status(account)["backtest"]
    np.testing.assert_allclose(list(comparison["history"].values()), result.equity / 100_000)
    assert set(read_gap_causes(account)) == (
        {"missed_days"} if missed_rows and strategy is not BuyAndHold else set()
    )


def test_comparison_restarts_when_strategy_changes(account):
    prices = make_random_prices(3, 30, opens=True)
    for row in range(10, 20):
        run_step(
            LocalBroker(account, accept_changes=True),
            slice_through_row(prices, row),
            CRP if row < 14 else TCO,
        )
    assert account_status(account)["backtest"]["start"] == "2020-01-21"
    assert not read_gap_causes(account)


def test_venue_slippage_is_attributed_to_fill_prices(venue, account, trade):
    execute = venue._execute_order

    def execute_with_slippage(order):
        venue.scale[order["symbol"]] = 1.002 if order["side"] == "buy" else 0.998
        execute(order)
        venue.scale.clear()

    venue._execute_order = execute_with_slippage
    for row in range(20, 28):
        trade(row, strategy=CWMR)
    traded_value = sum(
        float(shares * price) for _, shares, price, _, time in venue.executions if time < venue.now
    )
    gaps = read_gap_causes(account, threshold=1e-4)
    assert gaps.pop("fill_prices") == pytest.approx(-0.002 * traded_value / 100_000, rel=0.05)
    assert set(gaps) - {"other"} == {"since_the_close"}
    assert abs(gaps.get("other", 0)) < (1e-4 if venue.has_fractions else 0.003)
    assert "Fill prices" in run_paper_command("status", "--account", account)


def test_unmodelled_commissions_are_attributed_to_fees(ibkr, account):
    for row in range(20, 28):
        ibkr.set_time(row)
        broker = make_venue_broker(ibkr, account, commission=ProportionalCommission(bps=0))
        run_step(broker, slice_through_row(ibkr.prices, row - 1), CWMR, allocation=0.9)
    fees = sum(float(fee) for *_, fee, time in ibkr.executions if time < ibkr.now)
    assert read_gap_causes(account)["fees"] == pytest.approx(-fees / 100_000, rel=0.05)


def test_unpaid_dividend_is_attributed_to_dividends(alpaca, account):
    adjusted = alpaca.prices
    for row in range(20, 28):
        alpaca.set_time(row)
        alpaca.scale["A0"] = factor = 1.02 if row < 24 else 1
        scale = [factor, 1, 1, 1]
        visible_prices = replace(adjusted, close=adjusted.close * scale, open=adjusted.open * scale)
        run_step(
            make_venue_broker(alpaca, account), slice_through_row(visible_prices, row - 1), CRP
        )
    gaps = read_gap_causes(account, threshold=1e-4)
    assert gaps["dividends"] == pytest.approx(-0.005, rel=0.05)
    assert set(gaps) == {"dividends", "since_the_close"}
