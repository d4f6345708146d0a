"""Lots and per-share fees count unadjusted shares, checked against a ledger in such shares."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest

from btfolio.brokers import PerShareCommission, PortfolioBroker
from btfolio.errors import SettingError
from btfolio.feeds import add_feeds, load_prices
from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest
from btfolio.strategies import CRP

ENGINE_OPTIONS = [{"engine": "array"}, {"broker": "portfolio"}, {"broker": "stock"}]
DAYS = pd.bdate_range("2021-01-04", periods=40, name="date")
SPLITS = pd.DataFrame(1.0, DAYS, ["A", "B"])
SPLITS.iloc[12, 0], SPLITS.iloc[25, 0], SPLITS.iloc[20, 1] = 4, 3, 0.5
RANDOM_WALKS = np.exp(np.random.default_rng(0).normal(0, 0.02, (40, 2)).cumsum(axis=0))
RAW_CLOSES = (RANDOM_WALKS * [600, 30] / SPLITS.cumprod()).round(2)


def make_split_prices(dividend=0.0):
    dividends = np.where(np.arange(40) == 8, dividend, 0.0)
    return load_prices(
        {
            name: pd.DataFrame(
                {"close": RAW_CLOSES[name], "split": SPLITS[name], "dividend": dividends}
            )
            for name in RAW_CLOSES
        }
    )


class CustomPerShareCommission(bt.CommInfoBase):
    params = dict(stocklike=True)

    def _getcommission(self, size, price, pseudoexec):
        return 0.05 * abs(size)


@pytest.mark.parametrize("lot", [None, 10])
@pytest.mark.parametrize("fill", ["close", "next-close"])
@pytest.mark.parametrize(
    "path", [*ENGINE_OPTIONS, {"broker": "stock", "commission": CustomPerShareCommission()}]
)
def test_trades_match_ledger_in_unadjusted_shares(path, fill, lot):
    options = {"commission": "per-share:0.05", "fill": fill, "lot": lot}
    result = backtest("crp", make_split_prices(), **options | path)
    cash, shares, trades = 100_000.0, pd.Series(0.0, RAW_CLOSES.columns), result.trades
    for day in DAYS:
        shares *= SPLITS.loc[day]
        for trade in trades[trades.fill_date == day].itertuples():
            assert trade.price == pytest.approx(RAW_CLOSES.loc[day, trade.asset])
            assert trade.fee == pytest.approx(0.05 * abs(trade.shares))
            assert not lot or trade.shares / lot == pytest.approx(round(trade.shares / lot))
            shares[trade.asset] += trade.shares
            cash -= trade.shares * trade.price + trade.fee
    assert len(trades) > 10
    assert cash > 0
    assert not result.rejected_orders
    assert result.values[-1] == pytest.approx(cash + shares @ RAW_CLOSES.iloc[-1], rel=1e-9)
    assert result.wealth == pytest.approx(
        backtest("crp", make_split_prices(), **options).wealth, rel=1e-9
    )
    assert "commission" in path or any("as they were traded" in note for note in result.notes)


def test_orders_stay_in_whole_shares_after_dividend():
    shares = backtest("crp", make_split_prices(0.37), lot=1).trades.shares
    assert shares.to_numpy() == pytest.approx(shares.round().to_numpy())


@pytest.mark.parametrize("path", ENGINE_OPTIONS[1:])
def test_cost_aware_rule_has_same_wealth_on_every_path(path):
    wealth = backtest("tco", make_split_prices(0.37), commission="ibkr").wealth
    assert backtest(
        "tco", make_split_prices(0.37), commission="ibkr", **path
    ).wealth == pytest.approx(wealth, rel=1e-9)


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize("broker", [bt.brokers.BackBroker, PortfolioBroker])
def test_user_cerebro_matches_backtest_and_keeps_its_commission_scheme(broker, preload):
    cerebro, scheme = bt.Cerebro(preload=preload), PerShareCommission(per_share=0.05)
    cerebro.broker = broker(cash=100_000)
    cerebro.broker.addcommissioninfo(scheme)
    add_feeds(cerebro, make_split_prices())
    cerebro.addstrategy(CRP, lot=1)
    cerebro.run()
    expected = backtest("crp", make_split_prices(), commission=scheme, lot=1).values[-1]
    assert cerebro.broker.getvalue() == pytest.approx(expected, rel=1e-9)
    assert cerebro.broker.comminfo == {None: scheme}


def test_paper_account_equity_matches_backtest(tmp_path):
    for day in DAYS[:28]:
        cerebro = bt.Cerebro(stdstats=False)
        cerebro.broker = LocalBroker(tmp_path / "a.db", coc=True)
        cerebro.broker.addcommissioninfo(PerShareCommission(per_share=0.05))
        add_feeds(cerebro, make_split_prices().between(end=day))
        cerebro.addstrategy(CRP)
        cerebro.run()
    expected = backtest(
        "crp", make_split_prices(), end=day, commission="per-share:0.05", fill="close"
    ).values[-1]
    assert account_status(tmp_path / "a.db")["equity"] == pytest.approx(expected, rel=1e-9)


def test_note_reports_cost_in_basis_points_without_split_data():
    result = backtest("olmar", "us20", end="1999", commission="ibkr")
    bps = 1e4 * result.trades.fee.sum() / result.trades.value.abs().sum()
    assert f"Costs came to {bps:.3g} bp a side" in " ".join(result.notes)


@pytest.mark.parametrize("options", [{"commission": "ibkr"}, {"lot": 1}])
def test_nominal_prices_reject_lots_and_per_share_fees(options):
    for source in ("djia", load_prices("djia").close):
        with pytest.raises(SettingError, match=r"start at 1.*--cost-bps"):
            backtest("crp", source, start="2001", **options)
