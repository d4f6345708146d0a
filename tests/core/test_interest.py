"""Interest on cash, on the bond and as the risk-free rate, checked against daily compounding."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, build_user_cerebro, make_random_prices, run_strategy

from btfolio.analyzers import Sharpe
from btfolio.errors import DataError, SettingError
from btfolio.feeds import BondFeed, load_rate
from btfolio.research import backtest
from btfolio.strategies import Bond, PortfolioStrategy

PRICES = make_random_prices(1, 80)
RATES = pd.Series([0.02, 0.05, -0.01, 0.03], pd.date_range("2020-01-01", periods=4, freq="MS"))


class AllCash(PortfolioStrategy):
    def decide(self, prices):
        return [0.0] * prices.shape[1]


def compute_growth(rates=RATES):
    days = pd.date_range(PRICES.dates[0], PRICES.dates[-1], inclusive="left")
    return ((1 + rates.reindex(days, method="ffill")) ** (1 / 365.25)).prod()


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize("rate", [RATES, 0.04])
def test_cash_and_bond_accrue_same_interest(rate, path):
    expected = compute_growth(RATES * 0 + rate)
    cash = backtest(AllCash, PRICES, cash_rate=rate, fill="close", **path)
    bond = backtest(Bond, PRICES, bond_rate=rate, trade_from=PRICES.dates[1], fill="close", **path)
    assert cash.wealth == pytest.approx(expected, rel=1e-12) == pytest.approx(bond.wealth)
    assert cash.risk_free_rate == pytest.approx(cash.cagr)


def test_half_cash_portfolio_matches_half_bond_portfolio():
    cash = backtest("crp", PRICES, weights="A0:0.5", cash_rate=RATES, fill="close")
    bond = backtest("crp", PRICES, bond_rate=RATES, fill="close")
    assert (cash.wealth, cash.sharpe) == pytest.approx((bond.wealth, bond.sharpe))


def test_rate_series_applies_in_user_cerebro():
    cerebro = build_user_cerebro(PRICES)
    cerebro.adddata(BondFeed(cerebro.datas[0], rate=RATES))
    assert run_strategy(
        cerebro, Bond, trade_from=PRICES.dates[1], fill="close"
    ).broker.getvalue() == pytest.approx(1e5 * compute_growth())
    cerebro = build_user_cerebro(PRICES)
    cerebro.addanalyzer(Sharpe, risk_free_rate="tbill")
    cerebro.addstrategy(bt.Strategy)
    assert 0.005 < cerebro.run()[0].analyzers[0].get_analysis()["risk_free_rate"] < 0.015


@pytest.mark.parametrize(
    "text",
    [
        RATES.to_csv(),
        (100 * RATES).rename("Rate").to_csv(),
        RATES.map("{:.2%}".format).rename("Yield").to_csv(sep=";"),
        (100 * RATES)[::-1].rename("DGS3MO").rename_axis("observation_date").to_csv(),
    ],
)
def test_rate_file_formats_give_same_growth(text, tmp_path):
    (tmp_path / "r.csv").write_text(text)
    assert backtest(AllCash, PRICES, cash_rate=tmp_path / "r.csv").wealth == pytest.approx(
        compute_growth()
    )


def test_bill_discounts_convert_to_yields_one_day_later(tmp_path):
    (tmp_path / "b.csv").write_text("observation_date,DTB3\n2026-03-24,\n2026-03-26,3.63\n")
    from_file, bundled = load_rate(tmp_path / "b.csv"), load_rate("tbill")
    price = 1 - 0.0363 * 91 / 360
    assert from_file.rates[-1] == bundled.rates[-1] == pytest.approx(price ** (-365 / 91) - 1)
    assert from_file.dates[-1] == bundled.dates[-1] == np.datetime64("2026-03-27")


@pytest.mark.parametrize("option", ["cash_rate", "bond_rate", "risk_free_rate"])
def test_run_beyond_rate_series_raises_error_with_hint(option):
    with pytest.raises(DataError, match=r"and the run reaches.*DTB3"):
        backtest("crp", PRICES.close.shift(2400, "D"), **{option: RATES}).summary()


@pytest.mark.parametrize(
    ("rate", "prices", "message"),
    [
        (4, PRICES, "such as 0.02"),
        ("bills", PRICES, "no file bills"),
        ("tbill", "djia", "no real dates"),
    ],
)
def test_invalid_rate_is_rejected(rate, prices, message):
    with pytest.raises(SettingError, match=message):
        backtest("crp", prices, cash_rate=rate)
    with pytest.raises(DataError, match="per cent or fractions"):
        load_rate(RATES * 10)
