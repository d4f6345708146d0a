"""Benchmark selection, measures relative to the benchmark, and their statistical significance."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import build_user_cerebro

from btfolio import analyzers
from btfolio.errors import DataError, SettingError
from btfolio.feeds import Prices, load_prices
from btfolio.research import backtest, compare, sweep, walk_forward
from btfolio.strategies import OLMAR

US20 = load_prices("us20", start="2018", end="2020").select(["KO", "PEP", "XOM", "AMD"])
INDEX = load_prices("sp500-index").close.iloc[:, 0]


def compute_wealth(name, **options):
    return backtest(name, US20, cost_bps=10, **options).wealth


@pytest.mark.parametrize(
    ("benchmark", "expected"),
    [
        ("ko", lambda: US20.close.KO.iloc[-1] / US20.close.KO.iloc[1] / 1.001),
        ("KO:0.6,XOM:0.4", lambda: compute_wealth("crp", weights="KO:0.6,XOM:0.4")),
        ({"KO": 0.6, "XOM": 0.4}, lambda: compute_wealth("crp", weights="KO:0.6,XOM:0.4")),
        ("tco", lambda: compute_wealth("tco")),
        ("sp500-index", lambda: INDEX["2020-12-31"] / INDEX["2018-01-03"]),
        (INDEX.drop(US20.dates[5:8]), lambda: INDEX["2020-12-31"] / INDEX["2018-01-03"]),
    ],
)
def test_benchmark_wealth_matches_reference_for_each_benchmark_type(benchmark, expected):
    summary = backtest("olmar", US20, cost_bps=10, benchmark=benchmark).summary()
    assert summary["benchmark_wealth"] == pytest.approx(expected())
    assert summary["market_wealth"] == pytest.approx(compute_wealth("market"))
    assert f"while {summary['benchmark']} " in summary["verdict"]


def test_untraded_benchmark_asset_determines_alpha_and_break_even():
    options = {"assets": "AMD,PEP", "benchmark": "XOM", "fill": "close", "risk_free_rate": 0}
    result = backtest("olmar", US20, **options)
    beta, alpha = np.polyfit(US20.close.XOM.pct_change()[1:], result.curve.returns, 1)
    assert (result.market_test["beta"], result.market_test["alpha"]) == pytest.approx((beta, alpha))
    break_even_result = backtest("olmar", US20, cost_bps=result.break_even_bps, **options)
    assert break_even_result.wealth == pytest.approx(break_even_result.benchmark_wealth, rel=1e-4)


def test_first_decision_follows_benchmark_warm_up():
    result = backtest("crp", US20, benchmark="min-variance")
    assert result.first == 252
    assert result.benchmark_wealth == pytest.approx(backtest("min-variance", US20).wealth)


@pytest.mark.parametrize(
    ("benchmark", "error", "message"),
    [
        ("SPY", SettingError, "Unknown benchmark 'SPY'"),
        ("KO:0.6,SPY:0.4", SettingError, "Unknown asset in the benchmark"),
        ("KO:0.6,XOM:0.6", SettingError, "sum to 1.2"),
        (INDEX["2019":], DataError, "runs from 2019-01-02.*--trade-from"),
        (INDEX[:"2019"], DataError, "to 2019-12-31.*--end"),
        (INDEX[::21], DataError, "as short as"),
        ("us20", SettingError, "has 20 assets"),
    ],
)
def test_invalid_benchmark_raises(benchmark, error, message):
    with pytest.raises(error, match=message):
        backtest("crp", US20, benchmark=benchmark)


def test_studies_and_reports_use_selected_benchmark(tmp_path):
    options = {"benchmark": "XOM", "cost_bps": 10, "report": tmp_path / "r.html"}
    for study in (
        lambda: compare("olmar,crp", US20, **options),
        lambda: sweep("olmar", US20, {"window": [3, 5]}, **options),
        lambda: walk_forward("olmar", US20, {"window": [3, 5]}, train=250, **options),
    ):
        assert "while XOM lost" in study().page.verdict
        page = (tmp_path / "r.html").read_text()
        assert '"name":"XOM"' in page
        assert '"name":"market"' not in page


def test_result_and_analyzer_ratios_match_empyrical():
    import empyrical

    result = backtest("olmar", US20, benchmark="XOM", fill="close", risk_free_rate=0)
    returns, benchmark_returns = result.equity.pct_change()[1:], US20.close.XOM.pct_change()[1:]
    expected = {
        analyzers.Sortino: ("sortino", empyrical.sortino_ratio(returns)),
        analyzers.Calmar: ("calmar", empyrical.calmar_ratio(returns)),
        analyzers.TrackingError: (
            "tracking_error",
            empyrical.annual_volatility(returns - benchmark_returns),
        ),
        analyzers.InformationRatio: (
            "information_ratio",
            empyrical.excess_sharpe(returns, benchmark_returns) * 252**0.5,
        ),
        analyzers.SharpeDifference: (
            "sharpe_difference",
            empyrical.sharpe_ratio(returns) - empyrical.sharpe_ratio(benchmark_returns),
        ),
    }
    cerebro = build_user_cerebro(US20)
    cerebro.addstrategy(OLMAR, fill="close")
    for analyzer_class in expected:
        cerebro.addanalyzer(
            analyzer_class,
            risk_free_rate=0,
            **{"benchmark": "XOM"} if hasattr(analyzer_class.params, "benchmark") else {},
        )
    for analyzer, (key, value) in zip(cerebro.run()[0].analyzers, expected.values(), strict=True):
        assert result.summary()[key] == pytest.approx(value) == analyzer.get_analysis()[key]


@pytest.mark.parametrize("benchmark", ["XOM", "crp", INDEX])
def test_market_test_analyzer_on_plain_strategy_matches_backtest(benchmark):
    cerebro = build_user_cerebro(US20)
    cerebro.addstrategy(bt.Strategy)
    cerebro.addanalyzer(analyzers.MarketTest, benchmark=benchmark)
    actual = cerebro.run()[0].analyzers[0].get_analysis()
    assert actual["benchmark_wealth"] == pytest.approx(
        backtest("crp", US20, benchmark=benchmark, fill="close").benchmark_wealth
    )


@pytest.mark.parametrize(
    ("name", "prices", "options", "expected_text"),
    [
        (
            "cwmr",
            "us20",
            {"start": "2010", "cost_bps": 10},
            "claimed: it did not end with more wealth, and the Sharpe difference is significantly",
        ),
        ("cwmr", "nyse-o", {"cost_bps": 1, "fill": "next-close"}, "It beat equal-weight"),
        ("cwmr", "nyse-o", {"cost_bps": 10}, "claimed: trades fill at the deciding close."),
        ("cwmr", "nyse-o", {"fill": "next-close"}, "claimed: costs are not counted."),
        ("bcrp", "nyse-o", {"cost_bps": 1}, "claimed: it uses future prices"),
        ("crp", "msci", {"cost_bps": 1}, "is not statistically significant"),
        ("market", "djia", {"cost_bps": 1}, "it is a tie"),
        ("crp", "us20", {"start": "2022-12"}, "too few or too steady"),
    ],
)
def test_verdict_claims_win_only_when_all_conditions_hold(name, prices, options, expected_text):
    verdict = backtest(name, prices, **options).verdict
    assert expected_text in verdict
    assert ("beat" in verdict) == ("beat" in expected_text)


@pytest.mark.parametrize("name", ["crp", "olmar"])
def test_strategy_rarely_claims_win_on_random_walks(name):
    def claims_win(seed):
        relatives = 1 + np.random.default_rng(seed).normal(0, 0.015, (500, 5))
        prices = Prices(pd.DataFrame(relatives.cumprod(axis=0), US20.dates[:500]))
        return backtest(name, prices, cost_bps=0.01).outperforms_benchmark

    assert np.mean([claims_win(seed) for seed in range(150)]) < 0.08


def test_compare_widens_intervals_for_trial_count():
    table = compare("olmar,cwmr,pamr,crp,eg,market,bcrp", US20, cost_bps=1).set_index("strategy")
    single_result = backtest("olmar", US20, cost_bps=1)
    assert table.strategies_tried["olmar"] == 5
    assert table.sharpe_difference["olmar"] == single_result.sharpe_difference
    assert table.sharpe_difference_low["olmar"] < single_result.sharpe_difference_low - 0.05
