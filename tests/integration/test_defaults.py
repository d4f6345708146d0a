"""The default fill, risk-free rate and period dates, through every interface."""

import io
import json
from pathlib import Path

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_random_prices,
    run_strategy,
)
from paper_accounts import run_step, slice_through_row

from btfolio import analyzers
from btfolio.cli.commands import program
from btfolio.errors import DataError, SettingError
from btfolio.feeds import BENCHMARK_SETS, Prices, add_feeds, load_prices, load_rate
from btfolio.feeds.weights import load_weights
from btfolio.paper import account_status
from btfolio.research import backtest, compare
from btfolio.strategies import CRP, CWMR

CASES = Path(__file__).with_name("cases")


def invoke_cli(*arguments):
    return CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False).stdout


def shift_dates(prices, start):
    return Prices(prices.close.set_axis(pd.bdate_range(start, periods=len(prices))))


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        (make_random_prices(), "next-close"),
        (make_random_prices(opens=True), "open"),
        (load_prices("us20", start="2022-10"), "next-close"),
        (load_prices("wmt", start="2016-09"), "close"),
        *((load_prices(name).head(60), "close") for name in BENCHMARK_SETS),
    ],
)
def test_default_fill_is_same_in_every_interface(prices, expected, tmp_path):
    explicit = backtest(CWMR, prices, fill=expected)
    for path in ENGINE_OPTIONS:
        result = backtest(CWMR, prices, **path)
        assert result.assumptions["fill"] == expected
        assert_same_curve(result.equity, explicit.equity)
    add_feeds(cerebro := bt.Cerebro(), prices)
    cerebro.broker.setcash(100_000)
    assert_same_curve(run_strategy(cerebro, CWMR).analyzers.wealth.equity, explicit.equity)
    run_step(account := tmp_path / "account", prices)
    assert account_status(account)["settings"]["fill"] == expected


@pytest.mark.parametrize(("coc", "expected"), [(False, "next-close"), (True, "close")])
def test_user_feeds_without_opens_fill_at_next_close_unless_coc(coc, expected):
    cerebro = build_user_cerebro(prices := make_random_prices())
    cerebro.broker.set_coc(coc)
    equity = run_strategy(cerebro, CWMR).analyzers.wealth.equity
    assert_same_curve(equity, backtest(CWMR, prices, fill=expected).equity)


def test_open_account_keeps_its_fill(tmp_path):
    prices, account = load_prices("djia"), tmp_path / "account"
    run_step(account, slice_through_row(prices, 20), fill="next-close")
    run_step(account, slice_through_row(prices, 21))
    assert account_status(account)["settings"]["fill"] == "next-close"


def get_mean_bill_rate(dates):
    growth = np.diff(load_rate("tbill").compute_log_growth(dates[[0, -1]].to_numpy()))[0]
    return np.expm1(growth * 365.25 / (dates[-1] - dates[0]).days)


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({}, get_mean_bill_rate(make_random_prices().dates)),
        ({"cash_rate": 0}, 0),
        ({"cash_rate": 0.04, "bond_rate": 0.02}, 0.04),
        ({"cash_rate": 0.01, "bond_rate": 0.02}, 0.02),
        ({"cash_rate": "tbill", "bond_rate": 0.05}, 0.05),
    ],
)
def test_default_risk_free_rate_is_same_in_every_interface(rates, expected, tmp_path):
    prices, cash = make_random_prices(), {"cash_rate": rates.get("cash_rate")}
    assert backtest(CRP, prices, **rates).risk_free_rate == pytest.approx(expected)
    assert compare("crp,eg", prices, **rates).risk_free_rate.tolist() == pytest.approx(
        [expected] * 2
    )

    prices = prices.with_bond(rates["bond_rate"]) if "bond_rate" in rates else prices
    add_feeds(cerebro := bt.Cerebro(), prices)
    cerebro.addanalyzer(analyzers.Sharpe, _name="sharpe")
    analysis = run_strategy(cerebro, CRP, **cash).analyzers.sharpe.get_analysis()
    assert analysis["risk_free_rate"] == pytest.approx(expected)

    for row in (0, -1):
        run_step(account := tmp_path / "account", slice_through_row(prices, row), CRP, **cash)
    assert account_status(account)["risk_free_rate"] == pytest.approx(expected)


def test_nominal_dates_have_no_risk_free_rate_and_cash_earns_nothing():
    assert backtest("crp", "djia").risk_free_rate == 0
    flat = Prices(make_random_prices().close * 0 + 10)
    assert backtest("crp", flat, allocation=0.5).wealth == pytest.approx(1)


def test_bills_compound_as_rolled_over_91_day_bills():
    rate = load_rate("tbill")
    assert np.exp(rate.compute_log_growth(rate.dates[-1])) == pytest.approx(22.12, abs=0.005)


@pytest.mark.parametrize("options", [{}, {"cash_rate": "tbill"}, {"bond_rate": "tbill"}])
def test_last_bill_rate_carries_forward_with_its_date(options):
    summary = backtest("crp", shift_dates(make_random_prices(), "2031"), **options).summary()
    assert summary["risk_free_rate"] == pytest.approx((1 - 91 * 0.0363 / 360) ** (-365 / 91) - 1)
    assert sum("2026-03-27" in note for note in summary["notes"]) == 1


def test_only_the_default_bill_rate_extends_before_1954():
    prices = shift_dates(make_random_prices(), "1930")
    assert any("start on 1954-01-05" in note for note in backtest("crp", prices).notes)
    with pytest.raises(DataError, match="run from 1954-01-05"):
        backtest("crp", prices, cash_rate="tbill")


def test_bundled_index_includes_dividends():
    dates = ["2012-01-03", "2022-12-28"]
    total, price = (load_prices(n).close.loc[dates] for n in ("sp500-index", "sp500-price-index"))
    assert total.iloc[1, 0] / total.iloc[0, 0] == pytest.approx(3.646, abs=5e-4)
    assert price.iloc[:, 0].tolist() == [1277.06, 3783.22]


def test_benchmark_that_lacks_dates_is_measured_between_common_ones():
    case = CASES / "benchmark-missing-dates"
    options = "--data", case / "prices.csv", "--benchmark", case / "index.csv", "--json"
    summary = json.loads(invoke_cli("--strategy", "market", "--fill", "close", *options))
    assert summary["beta"] == pytest.approx(1)
    assert summary["tracking_error"] == pytest.approx(0, abs=1e-9)
    assert any("leave out 20 bars" in note for note in summary["notes"])

    add_feeds(cerebro := bt.Cerebro(), load_prices(case / "prices.csv"))
    cerebro.addanalyzer(analyzers.MarketTest, benchmark=case / "index.csv", _name="test")
    assert run_strategy(cerebro, CRP).analyzers.test.get_analysis()["beta"] == pytest.approx(1)


MONTH_ENDS = ["2020-01-31", "2020-02-29", "2020-03-31"]


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["2020-01", "2020-02", "2020-03"], {}, MONTH_ENDS),
        (["202001", "202002", "202003"], {}, MONTH_ENDS),
        (["Jan 2020", "February 2020", "mars 2020"], {}, MONTH_ENDS),
        (["2020年1月", "2020年2月", "2020年3月"], {}, MONTH_ENDS),
        (["2020/01", "2020-02-14", "2020-03"], {}, ["2020-01-31", "2020-02-14", "2020-03-31"]),
        (["01/2020", "02/2020", "03/2020"], {"date_format": "%m/%Y"}, MONTH_ENDS),
        (["2019", "2020", "2021"], {}, ["2019-12-31", "2020-12-31", "2021-12-31"]),
        (["2020-01-01", "2020-02-01", "2020-03-01"], {}, ["2020-01", "2020-02", "2020-03"]),
    ],
)
def test_month_or_year_label_is_the_end_of_its_period(labels, options, expected, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("date,A,B\n" + "".join(f"{label},0.5,0.25\n" for label in labels), "utf-8")
    expected = pd.DatetimeIndex(expected).tolist()
    assert load_prices(path, **options).dates.tolist() == expected
    if not options:
        assert pd.DatetimeIndex(load_weights(path).times).tolist() == expected


def test_period_index_is_the_end_of_each_period():
    frame = pd.DataFrame({"A": [10.0, 11, 12]}, pd.period_range("2020-01", periods=3, freq="M"))
    assert load_prices(frame).dates.tolist() == pd.DatetimeIndex(MONTH_ENDS).tolist()


def test_rate_labelled_by_month_holds_from_its_first_day(tmp_path):
    (path := tmp_path / "rate.csv").write_text("date,rate\n2020-01,0.01\n2020-02,0.02\n")
    assert load_rate(path).dates[0] == np.datetime64("2020-01-01")


def test_weights_labelled_by_month_are_not_traded_before_its_end():
    closes = make_random_prices(bars=130).close
    winners = closes.resample("ME").last().pct_change()[1:].rank(axis=1).eq(4).astype(float)
    by_month = pd.read_csv(io.StringIO(winners.to_csv(date_format="%Y-%m", index_label="date")))
    expected = backtest("replay", closes, weights=winners).equity
    assert_same_curve(backtest("replay", closes, weights=by_month).equity, expected)


def test_month_start_bars_mixed_with_daily_bars_are_rejected(tmp_path):
    daily = make_random_prices(bars=300).close
    monthly = daily.A0.resample("MS").last()[:-1].rename("M")
    monthly.rename_axis("date").to_csv(path := tmp_path / "monthly.csv")
    cerebro = build_user_cerebro(Prices(daily))
    cerebro.adddata(bt.feeds.PandasData(dataname=monthly.to_frame("close")), name="M")
    attempts = (
        lambda: backtest("market", path, benchmark=daily.A0),
        lambda: load_prices({"M": monthly, "A0": daily.A0}),
        lambda: Prices(daily).join(load_prices(path)),
        lambda: run_strategy(cerebro, CRP),
    )
    for attempt in attempts:
        with pytest.raises(DataError, match="--date-format %Y-%m-01"):
            attempt()
    by_format = backtest("market", path, date_format="%Y-%m-01", benchmark=daily.A0)
    by_period = backtest("market", monthly.to_period("M"), benchmark=daily.A0)
    for result in (by_format, by_period):
        assert result.market_test["beta"] == pytest.approx(1)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize("options", [{}, {"rebalance": "yearly"}, {"target_volatility": 4}])
def test_mix_starts_when_all_of_its_assets_have_prices(path, options):
    closes = make_random_prices(bars=90).close
    closes.iloc[:25, 1] = np.nan
    mix = {"weights": "A0:0.6,a1:0.4,A2:0"}
    result = backtest("crp", closes, **mix, **options, **path)
    assert_same_curve(result.equity, backtest("crp", closes[25:], **mix, **options).equity)


def test_mix_whose_asset_lists_on_the_last_bar_is_rejected():
    closes = make_random_prices().close
    closes.iloc[:-5, 1] = np.nan
    with pytest.raises(SettingError, match="too few for A1"):
        backtest("crp", closes, weights="A0:0.5,A1:0.5", target_volatility=0.1)
