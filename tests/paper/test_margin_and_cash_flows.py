"""Local paper accounts and trade lists with short positions, leverage and cash flows."""

import numpy as np
import pandas as pd
import pytest
from markets import make_irregular_prices, make_random_prices
from paper_accounts import make_venue_broker, run_paper_command, run_step, slice_through_row

from btfolio.brokers import ProportionalCommission
from btfolio.errors import DataError, SettingError
from btfolio.paper import LocalBroker, account_status, deposit, orders_for, rewind
from btfolio.paper.account import AccountError
from btfolio.research import backtest
from btfolio.strategies import CRP, PortfolioStrategy

FIRST_ROW = 3
PRICES = make_random_prices(assets=3, bars=30, seed=4, opens=True)


class LongShort(PortfolioStrategy):
    def decide(self, prices):
        weights = np.cos(len(prices) // 5 + np.arange(prices.shape[1]))
        return weights / np.abs(weights).sum() * self.run_config.max_leverage


def step_rows(account, prices, rows, strategy=LongShort, **options):
    for row in rows:
        commission = ProportionalCommission(bps=10)
        broker = LocalBroker(account, commission=commission, allow_missing=True, adjusted=True)
        step = run_step(broker, slice_through_row(prices, row), strategy, **options)
    return step


def run_backtest(prices, strategy=LongShort, **options):
    trade_from = prices.dates[FIRST_ROW + 1]
    return backtest(strategy, prices, cost_bps=10, trade_from=trade_from, **options)


@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
@pytest.mark.parametrize("is_irregular", [False, True])
def test_steps_equal_backtest(tmp_path, fill, is_irregular):
    prices = (
        make_irregular_prices(3, with_listing_changes=False).head(30) if is_irregular else PRICES
    )
    options = dict(
        allow_short=True,
        max_leverage=3,
        maintenance_margin=0.33,
        borrow_fee=0.1,
        cash_flows=["-3000:weekly", "1%:monthly", pd.Series([5e4], prices.dates[[12]])],
        rebalance=7,
        fill=fill,
    )
    step_rows(tmp_path / "a.db", prices, range(FIRST_ROW, len(prices)), **options)
    status, expected = account_status(tmp_path / "a.db"), run_backtest(prices, **options)
    np.testing.assert_allclose([*status["history"].values()], expected.equity, rtol=1e-9)
    for key, value in {**expected.account_measures, "costs_paid": expected.costs_paid}.items():
        assert status[key] == (value and pytest.approx(value, rel=1e-8)), key
    assert expected.margin_calls > 0
    assert status["backtest"]["wealth"] == pytest.approx(status["wealth"], rel=1e-9)


def test_owner_deposit_buys_present_weights_like_scheduled_flow(tmp_path):
    account, options = tmp_path / "a.db", dict(strategy=CRP, rebalance=100, fill="open")
    step_rows(account, PRICES, [FIRST_ROW, 10], **options)
    deposit(account, 40_000)
    step_rows(account, PRICES, [29], **options)
    expected = run_backtest(PRICES, cash_flows={PRICES.dates[10]: 40_000}, **options)
    status = account_status(account)
    assert status["equity"] == pytest.approx(expected.final_balance, rel=1e-9)
    np.testing.assert_allclose([*status["history"].values()], expected.equity, rtol=1e-9)
    assert [event["amount"] for event in status["events"]] == [40_000]


def test_flow_added_for_past_date_is_booked_at_next_fill(tmp_path):
    account, flows = tmp_path / "a.db", {PRICES.dates[5]: 1000.0}
    step_rows(account, PRICES, [FIRST_ROW, 10], CRP, cash_flows=flows)
    step = step_rows(account, PRICES, [11], CRP, cash_flows=flows | {PRICES.dates[7]: 250.0})
    assert "changed by +250.00" in step.notes[0]
    step_rows(account, PRICES, [12], CRP, cash_flows=flows | {PRICES.dates[7]: 250.0})
    assert account_status(account)["deposits"] == 1250


@pytest.mark.parametrize(
    ("options", "closure", "key"),
    [
        (dict(allow_short=True, max_leverage=90, maintenance_margin=0), "bankrupt", "bankruptcy"),
        (dict(strategy=CRP, cash_flows="-45000:weekly"), "depleted", "depletion"),
    ],
)
def test_closed_account_takes_no_steps_until_rewound(tmp_path, options, closure, key):
    account, expected = tmp_path / "a.db", run_backtest(PRICES, **options)
    date = getattr(expected, f"{key}_date")
    last_row = PRICES.dates.get_loc(date)
    step = step_rows(account, PRICES, range(FIRST_ROW, last_row + 1), **options)
    status = account_status(account)
    assert step.needs_attention and not step.orders
    assert (status["equity"], status["positions"], status[f"{key}_date"]) == (0, {}, date)
    assert status["wealth"] == pytest.approx(expected.wealth, rel=1e-9)
    run_paper_command("status", "--account", account, "--report", tmp_path / "status.html")
    with pytest.raises(AccountError, match=f"is {closure}"):
        step_rows(account, PRICES, [last_row + 1], **options)
    with pytest.raises(AccountError, match=f"is {closure}"):
        deposit(account, 1)
    rewind(account, PRICES.dates[last_row - 1])
    assert account_status(account)["equity"] > 0


def test_command_stores_margin_and_flow_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flows.csv").write_text("date,amount\n2022-12-02,700\n")
    options = "--strategy crp --data us20 --start 2022-11 --max-leverage 2 --param allocation=1.5"
    flows = "--cash-flow flows.csv --cash-flow -100:weekly"
    run_paper_command(
        "step", "--account", "a.db", "--end", "2022-12-01", *options.split(), *flows.split()
    )
    monkeypatch.chdir(tmp_path.parent)
    run_paper_command("step", "--account", tmp_path / "a.db", "--end", "2022-12-07", "--catch-up")
    status = account_status(tmp_path / "a.db")
    assert status["deposits"] == 600 and status["cash"] < -40_000 and status["financing_costs"] > 0


@pytest.mark.parametrize(
    "option", [{"allow_short": True}, {"max_leverage": 2}, {"cash_flows": "5:weekly"}]
)
def test_venue_rejects_option_by_name(tmp_path, venue, option):
    with pytest.raises(SettingError, match=f"{min(option)}=.* is not supported for an account at"):
        run_step(make_venue_broker(venue, tmp_path / "a.db"), PRICES, CRP, **option)


class Pair(PortfolioStrategy):
    def decide(self, prices):
        return {"A0": 1.5, "A1": -0.5}


def test_orders_reverse_positions_and_borrow():
    holdings, closes = {"A0": -100, "A1": 200, "cash": 5000}, PRICES.close.iloc[-1]
    equity = 5000 - 100 * closes.A0 + 200 * closes.A1
    trades = orders_for(Pair, PRICES, holdings, allow_short=True, max_leverage=2)
    expected = {"A1": -0.5 * equity / closes.A1 - 200, "A0": 1.5 * equity / closes.A0 + 100}
    assert trades.orders.set_index("asset")["shares"].to_dict() == pytest.approx(expected)
    trades = orders_for("crp", PRICES, {"A0": 10, "cash": 0}, max_leverage=2, allocation=2)
    assert trades.cash_after == pytest.approx(-trades.equity)


@pytest.mark.parametrize(
    ("holdings", "hint"),
    [({"A0": -1, "cash": 1e4}, "--allow-short"), ({"A0": 99, "cash": -1}, "--max-leverage")],
)
def test_orders_reject_margin_holdings_by_default(holdings, hint):
    with pytest.raises(DataError, match=hint):
        orders_for("crp", PRICES, holdings)


def test_orders_invest_flow_of_newest_close_pro_rata():
    holdings, closes = {"A0": 30, "A1": 10, "cash": 0}, PRICES.close.iloc[-1]
    flows = {PRICES.dates[5]: 1e6, PRICES.dates[-1]: 0.5 * (30 * closes.A0 + 10 * closes.A1)}
    trades = orders_for("crp", PRICES, holdings, cash_flows=flows, rebalance=100)
    assert trades.orders.set_index("asset")["shares"].to_dict() == pytest.approx(
        {"A0": 15, "A1": 5}
    )
    assert trades.cash_after == pytest.approx(0, abs=1e-6)
