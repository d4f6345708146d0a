"""`rank` on momentum, against calculations in pandas."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import ENGINE_OPTIONS, assert_same_curve, make_irregular_prices, run_strategy

from btfolio.errors import SettingError
from btfolio.feeds import Prices, add_feeds, load_prices
from btfolio.research import backtest, check_look_ahead
from btfolio.strategies import Rank
from btfolio.strategies.ranking.selection import select_assets

PRICES = Prices(load_prices("us20", start="2006-03-10", end="2009-12-31").close)
MONTHLY = PRICES.close[~PRICES.dates.to_period("M").duplicated(keep="last")]


def compute_month_end_weights(prices=PRICES, **params):
    weights = backtest(Rank, prices, rebalance="month-end", **params).weights
    return weights.loc[weights.index.intersection(MONTHLY.index)]


def assert_same_weights(actual, expected, tolerance=1e-12):
    assert list(actual.index) == list(expected.index)
    np.testing.assert_allclose(actual, expected[actual.columns], atol=tolerance)


def select_top(scores, top_count):
    return scores.dropna(how="all").rank(axis=1, ascending=False, method="first") <= top_count


@pytest.mark.parametrize(
    ("params", "scores", "top_count"),
    [
        ({}, MONTHLY.pct_change(12), 4),
        ({"lookbacks": 12, "skip": 1, "top": 0.11}, MONTHLY.shift(1) / MONTHLY.shift(12), 3),
        ({"lookbacks": "1,3,6", "top": 1}, sum(map(MONTHLY.pct_change, (1, 3, 6))), 1),
        ({"lookbacks": [2], "top": 50}, MONTHLY.pct_change(2), 20),
    ],
)
def test_equal_weights_and_wealth_match_pandas(params, scores, top_count):
    expected = select_top(scores, top_count) / top_count
    assert_same_weights(compute_month_end_weights(**params), expected)
    growth = 1 + (expected * MONTHLY.pct_change().shift(-1)).sum(axis=1)
    result = backtest(Rank, PRICES, rebalance="month-end", fill="close", **params)
    assert result.wealth == pytest.approx(growth.prod(), rel=1e-9)


def test_lookback_within_a_month_reaches_the_same_day_of_the_earlier_month():
    weights = backtest(Rank, PRICES, lookbacks=1, top=3).weights.drop(MONTHLY.index[1:])
    past_closes = PRICES.close.asof(weights.index - pd.DateOffset(months=1))
    scores = PRICES.close.loc[weights.index] / past_closes.to_numpy()
    assert_same_weights(weights, select_top(scores, 3) / 3)


def test_lookback_on_nominal_dates_counts_21_bars_a_month():
    options = {"top": 5, "rebalance": "month-end", "trade_from": "2000-06-01", "fill": "close"}
    expected = backtest("momentum", "djia", window=63, skip=21, **options)
    assert backtest(Rank, "djia", lookbacks=3, skip=1, **options).wealth == expected.wealth


@pytest.mark.parametrize("safe_assets", [[], ["KO"], ["KO", "PG"], ["KO", "cash"]])
def test_filtered_shares_go_to_the_best_safe_asset(safe_assets):
    scores = MONTHLY.pct_change(6).dropna().assign(cash=0.0)
    risky_scores = scores.drop(columns=[*safe_assets, "cash"])
    expected = (select_top(risky_scores, 5) & (risky_scores > 0.05)) / 5
    expected = expected.reindex(columns=scores.columns, fill_value=0.0)
    assert expected.sum(axis=1).min() < 0.5
    if safe_assets:
        is_best = pd.get_dummies(scores[safe_assets].idxmax(axis=1))
        expected = expected.add(is_best.mul(1 - expected.sum(axis=1), axis=0), fill_value=0)
    params = {"lookbacks": 6, "top": 5, "min_score": 0.05, "safe_assets": safe_assets or None}
    assert_same_weights(compute_month_end_weights(**params), expected.astype(float))


def test_score_weighting_is_proportional_to_the_positive_scores():
    scores = MONTHLY.pct_change(6).dropna()
    held_scores = scores.where(select_top(scores, 5) & (scores > 0))
    expected = held_scores.div(held_scores.mean(axis=1), axis=0).fillna(0) / 5
    weights = compute_month_end_weights(lookbacks=6, top=5, weighting="score")
    assert_same_weights(weights, expected, 1e-9)


@pytest.mark.parametrize("max_weight", [None, 0.25])
@pytest.mark.parametrize("weighting", ["inverse-volatility", "min-variance", "risk-parity", "hrp"])
def test_risk_weighting_equals_that_strategy_on_the_selected_assets(weighting, max_weight):
    options = {"window": 60, "max_weight": max_weight}
    weights = compute_month_end_weights(lookbacks=6, top=5, weighting=weighting, **options)
    for date, is_top in select_top(MONTHLY.pct_change(6), 5).iloc[::15].iterrows():
        selected = Prices(PRICES.close.loc[:date, is_top].iloc[-62:])
        expected = backtest(weighting, selected, **options).weights.iloc[-1]
        np.testing.assert_allclose(weights.loc[date, is_top], expected, atol=1e-7)


def test_late_listing_is_ranked_once_it_has_the_whole_lookback():
    close = PRICES.close.copy()
    close.loc[:"2007-06-12", "AAPL"] = np.nan
    expected = select_top(close.loc[MONTHLY.index].pct_change(3), 10) / 10
    assert_same_weights(compute_month_end_weights(Prices(close), lookbacks=3, top=10), expected)


@pytest.mark.parametrize(
    "params", [{}, {"weighting": "risk-parity", "window": 10}, {"resample": "weekly"}]
)
def test_engines_and_streaming_agree_on_irregular_prices(params):
    prices = make_irregular_prices(3, bars=130)
    options = {"lookbacks": 1, "top": 3, "min_score": 0, "rebalance": "week-end"} | params
    array, *cerebro_results = (backtest(Rank, prices, **options, **path) for path in ENGINE_OPTIONS)
    for result in cerebro_results:
        assert_same_curve(result.equity, array.equity)
    add_feeds(cerebro := bt.Cerebro(preload=False, stdstats=False), prices)
    cerebro.broker.setcash(100_000)
    assert_same_curve(run_strategy(cerebro, Rank, **options).analyzers.wealth.equity, array.equity)
    check_look_ahead(Rank, prices, cuts=4, **options)


@pytest.mark.parametrize(
    ("top", "bottom", "expected"),
    [
        (2, None, [0, 1, 0, 1, 0, 0]),
        (0.2, 0.2, [0, 1, 0, 0, 0, -1]),
        (0.21, 2, [-1, 1, 0, 1, 0, -1]),
        (4, 4, [-1, 1, 0, 1, 1, -1]),
        (1, 9, [-1, 1, 0, -1, -1, -1]),
        (None, None, [1, 1, 0, 1, 1, 1]),
    ],
)
def test_select_assets_breaks_ties_by_column_and_keeps_the_sides_apart(top, bottom, expected):
    is_top, is_bottom = select_assets(np.array([[1, 5, np.nan, 5, 3, 1]]), top, bottom)
    assert (1 * is_top - is_bottom)[0].tolist() == expected


def test_select_assets_does_not_round_an_exact_fraction_up():
    assert select_assets(np.arange(100.0)[None], 0.07, None)[0].sum() == 7


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"lookbacks": "6,x"}, "lookbacks must be months"),
        ({"lookbacks": 0}, "lookbacks must be months"),
        ({"lookbacks": 60}, "rank needs prices at 61 month-ends before the last bar"),
        ({"lookbacks": "1,6", "skip": 1}, "skip=1 must be less than each"),
        ({"top": 2.5}, "top must be a number of assets"),
        ({"bottom": 2}, "--allow-short"),
        ({"window": 20}, "window is for the weightings by risk"),
        ({"max_age": 20}, "max_age is for a table"),
        ({"scores": MONTHLY, "lookbacks": 3}, "lookbacks and skip are for momentum"),
        ({"safe_assets": "KO"}, "give that too"),
        ({"safe_assets": "KOO", "min_score": 0}, "safe asset 'KOO'"),
        ({"safe_assets": "KO", "min_score": 0, "assets": "KO"}, "no asset to rank"),
    ],
)
def test_invalid_parameters_are_rejected(params, message):
    with pytest.raises(SettingError, match=message):
        backtest(Rank, PRICES, **params)


@pytest.mark.parametrize("max_leverage", [1, 2])
@pytest.mark.parametrize("weighting", ["equal", "score", "inverse-volatility"])
def test_each_side_of_a_long_short_portfolio_gets_half_of_max_leverage(weighting, max_leverage):
    scores = MONTHLY.pct_change(12).dropna()
    sizes = {
        "equal": scores * 0 + 1,
        "score": scores.sub(scores.median(axis=1), axis=0).abs(),
        "inverse-volatility": 1 / PRICES.close.pct_change().rolling(252).std().loc[scores.index],
    }[weighting]
    long, short = sizes * select_top(scores, 4), sizes * select_top(-scores, 3)
    expected = long.div(long.sum(axis=1), axis=0) - short.div(short.sum(axis=1), axis=0)
    params = {"top": 4, "bottom": 3, "weighting": weighting, "max_leverage": max_leverage}
    weights = compute_month_end_weights(allow_short=True, **params)
    assert_same_weights(weights, expected * max_leverage / 2, 1e-9)


def test_long_short_wealth_matches_pandas_in_every_engine():
    scores = MONTHLY.pct_change(12).dropna()
    weights = (1 * select_top(scores, 4) - select_top(-scores, 4)) / 8
    expected = (1 + (weights * MONTHLY.pct_change().shift(-1)).sum(axis=1)).prod()
    options = {"bottom": 0.2, "allow_short": True, "borrow_fee": 0, "rebalance": "month-end"}
    for engine in ENGINE_OPTIONS:
        result = backtest(Rank, PRICES, fill="close", **options, **engine)
        assert result.wealth == pytest.approx(expected, rel=1e-9)
