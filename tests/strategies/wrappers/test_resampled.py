"""The option `resample`, against backtests on prices that pandas has resampled."""

import backtrader as bt
import numpy as np
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    make_irregular_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.errors import SettingError
from btfolio.feeds import Prices, add_feeds
from btfolio.research import backtest, check_look_ahead, compare
from btfolio.strategies import CRP, CWMR, TCO, Kelly, PortfolioStrategy

PRICES = make_random_prices(4, 283, opens=True)  # it ends on Friday, 29 January 2021
AGGREGATIONS = {"close": "last", "open": "first", "high": "max", "low": "min", "volume": "sum"}


class FieldRule(PortfolioStrategy):
    """Uses every field, the account's weights and the time."""

    def decide(self, prices, context):
        ranges = (context.high[-1] - context.low[-1]) / context.open[-1]
        scores = ranges * np.log(context.volume[-1] + 2) + context.weights * context.time.day / 31
        return scores / scores.sum() if context.due and scores.any() else None


class Observer(PortfolioStrategy):
    params = dict(observe="A0", resample="monthly")
    warm_up = 2

    def decide(self, prices, context):
        return [context.observed[-1, 0] > context.observed[-2, 0], 0, 0]


def follow_last_return(observation):
    return 0.1 * (observation["returns"][-1] > 0) + 0.5 * observation["weights"]


def resample_prices(prices, period):
    periods = prices.dates.to_period(period)
    last_dates = prices.dates[~periods.duplicated(keep="last")]
    return Prices(
        **{
            field: getattr(prices, field).groupby(periods).agg(function).set_axis(last_dates)
            for field, function in AGGREGATIONS.items()
        }
    )


@pytest.mark.parametrize(("resample", "period"), [("weekly", "W"), ("monthly", "M")])
@pytest.mark.parametrize(
    ("strategy", "params"),
    [
        (CWMR, {}),
        (CWMR, {"max_weight": 0.4, "trade_from": "2020-08-01"}),
        (TCO, {}),
        (Kelly, {}),
        (FieldRule, {}),
        (Observer, {}),
        ("market", {}),
        ("bcrp", {}),
        ("policy", {"policy": follow_last_return, "window": 2}),
        ("inverse-volatility", {"window": 4}),
    ],
)
def test_resample_equals_a_backtest_on_resampled_prices(strategy, params, resample, period):
    options = params | {"fill": "close", "cost_bps": 10}
    expected = backtest(strategy, resample_prices(PRICES, period), resample=None, **options).equity
    equity = backtest(strategy, PRICES, resample=resample, **options).equity
    assert equity.index[0] == expected.index[0]
    assert_same_curve(equity[expected.index], expected)


def test_trading_from_within_a_period_starts_with_the_latest_target():
    result = backtest(CWMR, PRICES, resample="monthly", trade_from="2020-06-16")
    monthly = backtest(CWMR, resample_prices(PRICES, "M"))
    assert str(result.weights.index[0].date()) == "2020-06-15"
    np.testing.assert_allclose(result.weights.iloc[0], monthly.weights.loc["2020-05-29"])


def test_weekly_target_is_traded_at_month_end():
    result = backtest(FieldRule, PRICES, resample="weekly", rebalance="month-end")
    dates = result.trades["decision_date"].unique()[1:]
    assert list(dates) == list(resample_prices(PRICES, "M").dates[:-1])


@pytest.mark.parametrize("strategy", [CWMR, TCO, FieldRule])
@pytest.mark.parametrize("seed", [1, 4])
def test_engines_and_streaming_agree_on_irregular_prices(strategy, seed):
    prices = make_irregular_prices(seed, bars=110)
    options = {"resample": "weekly", "trade_from": prices.dates[17]}
    array, *cerebro_results = (
        backtest(strategy, prices, **options, **path) for path in ENGINE_OPTIONS
    )
    for result in cerebro_results:
        assert_same_curve(result.equity, array.equity)
    add_feeds(cerebro := bt.Cerebro(preload=False, stdstats=False), prices)
    cerebro.broker.setcash(100_000)
    streamed = run_strategy(cerebro, strategy, **options)
    assert_same_curve(streamed.analyzers.wealth.equity, array.equity)


@pytest.mark.parametrize("strategy", [CWMR, FieldRule])
def test_resampled_rule_does_not_look_ahead(strategy):
    prices = make_irregular_prices(2, bars=110)
    assert check_look_ahead(strategy, prices, resample="weekly", cuts=5) is None


def test_benchmark_mix_is_rebalanced_at_the_period_ends():
    options = {"cost_bps": 10, "trade_from": "2020-02-01"}
    result = backtest(CWMR, PRICES, resample="monthly", benchmark="A0:0.5,A1:0.5", **options)
    expected = backtest(CRP, PRICES, weights="A0:0.5,A1:0.5", rebalance="month-end", **options)
    assert_same_curve(result.benchmark_equity, expected.equity)


def test_blend_resamples_each_strategy():
    options = {"resample": "monthly", "fill": "close"}
    blend = backtest("blend", PRICES, floor=0, strategies="cwmr", **options)
    assert_same_curve(blend.equity, backtest(CWMR, PRICES, **options).equity)


def test_compare_starts_every_strategy_after_the_resampled_warm_up():
    strategies = [("inverse-volatility", {"window": 3, "resample": "monthly"}), "crp"]
    table = compare(strategies, PRICES, workers=1)
    assert str(table.equity.index[0].date()) == "2020-04-30"
    assert table.equity.notna().all(axis=None)


def test_warm_up_longer_than_the_resampled_history_is_rejected():
    with pytest.raises(SettingError, match="needs 253 of the bars of resample='monthly'"):
        backtest("min-variance", PRICES, resample="monthly")
