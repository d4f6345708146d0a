"""Tests of the paper's results, and of the contract of every bond/stock strategy."""

import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    get_asset_frame,
    make_random_prices,
    run_strategy,
)

from btfolio.errors import RuleError, SettingError
from btfolio.feeds import BondFeed, Prices, load_prices
from btfolio.research import backtest
from btfolio.strategies import Bond, LinearQ, ModelBased, NeuralQ, Oracle, QLearning

LEARNERS = [ModelBased, QLearning, LinearQ, NeuralQ]
PRICES = make_random_prices(1, 240, opens=True)
START = PRICES.dates[120]

parametrize_learners = pytest.mark.parametrize("learner", LEARNERS)


def make_learner_params(learner, **params):
    """Return parameters that enable exploration, its decay and forgetting."""
    epsilon_key = "epsilon" if learner is ModelBased else "epsilon_trade"
    return {"update": "taken", epsilon_key: 0.3, "epsilon_decay": 0.99, "forget": 0.01} | params


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize(
    ("strategy", "options", "wealth"),
    [
        ("bond", {}, 1.169692),
        ("model-based", {}, 1.758689),
        ("model-based", {"cost_bps": 5, "cost_aware": False}, 1.041403),
        ("oracle", {}, 55.038234),
    ],
)
def test_walmart_wealth_matches_reference(strategy, options, wealth, path):
    result = backtest(strategy, **options, **path)
    assert (result.wealth, result.periods) == (pytest.approx(wealth, abs=5e-7), 1993)


def test_oracle_is_labelled_hindsight_and_rejects_streaming():
    assert backtest(Oracle, PRICES).label == "oracle (hindsight)"
    cerebro = build_user_cerebro(PRICES, preload=False)
    cerebro.adddata(BondFeed())
    with pytest.raises(SettingError, match="hindsight"):
        run_strategy(cerebro, Oracle)


@pytest.mark.parametrize("start", [PRICES.dates[0], START])
def test_oracle_holds_best_asset_of_each_week(start):
    result = backtest(Oracle, PRICES, trade_from=start, fill="close")
    returns = PRICES.with_bond().close.pct_change().dropna().loc[start:]
    means = returns.groupby(returns.index.to_period("W")).transform("mean")
    np.testing.assert_array_equal(result.weights["A0"].iloc[:-1], means["A0"] > means["bond"])


@pytest.mark.parametrize("strategy", [*LEARNERS, Bond, Oracle])
def test_first_half_of_bars_is_training_by_default(strategy):
    result = backtest(strategy, make_random_prices(1, 201))
    assert result.periods == 100
    np.testing.assert_allclose(result.weights.sum(axis=1), 1)


@parametrize_learners
@pytest.mark.parametrize("fill", ["close", "open"])
def test_engines_agree_under_costs(learner, fill):
    options = make_learner_params(learner, cost_bps=10, fill=fill, seed=4)
    expected, *cerebro_results = (
        backtest(learner, PRICES, **options, **path) for path in ENGINE_OPTIONS
    )
    assert expected.costs_paid > 0
    for result in cerebro_results:
        assert_same_curve(result.equity, expected.equity)


@parametrize_learners
@pytest.mark.parametrize("online", [True, False])
def test_streaming_cerebro_matches_backtest(learner, online):
    params = make_learner_params(learner, trade_from=START, online=online)
    cerebro = build_user_cerebro(PRICES, preload=False)
    cerebro.adddata(BondFeed(cerebro.datas[0]), name="cash fund")
    cerebro.broker.setcommission(commission=0.001)
    curve = run_strategy(cerebro, learner, **params).analyzers.wealth.equity
    assert_same_curve(curve, backtest(learner, PRICES, cost_bps=10, **params).equity)


@parametrize_learners
@pytest.mark.parametrize("unchanged_count", [121, 122, 170])
def test_future_bars_do_not_change_decisions(learner, unchanged_count):
    prices = make_random_prices(2, 240)
    perturbed = prices.close.copy()
    perturbed.iloc[unchanged_count:] *= np.exp(
        np.random.default_rng(1).normal(0, 0.5, perturbed.iloc[unchanged_count:].shape)
    )
    options = make_learner_params(learner, trade_from=START, observe="A1")
    options |= {} if learner is ModelBased else {"mem": 3}
    expected, *other_weights = (
        backtest(learner, table, **options).weights.loc[: prices.dates[unchanged_count - 1]]
        for table in (prices, Prices(perturbed), Prices(prices.close.iloc[:unchanged_count]))
    )
    for weights in other_weights:
        pd.testing.assert_frame_equal(weights, expected, check_freq=False)


def test_signal_scales_use_only_training_bars():
    training = PRICES.close["A0"].pct_change().iloc[1:120]
    terciles = backtest(QLearning, PRICES, trade_from=START).rule.terciles
    np.testing.assert_allclose(terciles[:, 0], training.quantile([1 / 3, 2 / 3]))
    scale = backtest(LinearQ, PRICES, trade_from=START).rule.reward_scale
    assert scale == pytest.approx((training**2).mean() ** 0.5)


@parametrize_learners
def test_wealth_is_reproducible_and_depends_on_seed(learner):
    wealth, repeated_wealth, other_seed_wealth = (
        backtest(learner, PRICES, **make_learner_params(learner, seed=seed)).wealth
        for seed in (1, 1, 2)
    )
    assert wealth == repeated_wealth != other_seed_wealth


@parametrize_learners
def test_observed_feed_is_used_but_not_traded(learner):
    prices = make_random_prices(2, 1200, volatility=0.01)
    # The index moves today as the stock will tomorrow.
    close = prices.close.assign(A1=prices.close["A0"].shift(-1)).dropna()
    memory = {} if learner is ModelBased else {"mem": 1}
    result = backtest(learner, Prices(close), observe="A1", fill="close", **memory)
    assert list(result.weights) == ["A0", "bond"]
    assert result.sharpe > 4


@parametrize_learners
@pytest.mark.parametrize("path", ENGINE_OPTIONS[:2])
def test_learner_holds_bond_before_training_ends_and_after_delisting(learner, path):
    prices = make_random_prices(1, 400).with_bond()
    close = prices.close.copy()
    close.iloc[:150, 0] = close.iloc[350:, 0] = np.nan
    options = make_learner_params(learner, seed=3)
    result = backtest(learner, Prices(close, bond_rate=0.02), trade_from=START, **options, **path)
    stock = result.weights["A0"]
    first_trade_date = prices.dates[150 + {ModelBased: 31, QLearning: 85}.get(learner, 34)]
    assert not stock[stock.index < first_trade_date].any()
    assert not stock.loc[prices.dates[360] :].any()
    listed = Prices(close.iloc[150:350, :1])
    listed_result = backtest(
        learner, listed, trade_from=first_trade_date + pd.Timedelta(days=1), **options
    )
    np.testing.assert_array_equal(
        stock.loc[listed_result.weights.index], listed_result.weights["A0"]
    )
    assert listed_result.weights["A0"].any()


@pytest.mark.parametrize("strategy", [*LEARNERS, Bond, Oracle])
def test_too_many_stocks_raise_unless_assets_selects_one(strategy):
    prices = make_random_prices(51, 240)
    with pytest.raises(
        SettingError, match=r"at most 50 stocks.*has 51: A0, A1, A2.*--param assets=A0"
    ):
        backtest(strategy, prices)
    selected = backtest(strategy, prices, assets="A1", broker="portfolio")
    assert selected.wealth == pytest.approx(backtest(strategy, prices.select(["A1"])).wealth)


@pytest.mark.parametrize("stocks", [1, 2])
def test_cerebro_without_bond_raises_setting_error(stocks):
    with pytest.raises(SettingError, match=r"cerebro\.adddata\(BondFeed\(stock\)\)"):
        run_strategy(build_user_cerebro(make_random_prices(stocks, 240)), ModelBased)


@parametrize_learners
@pytest.mark.parametrize("bars", [2, 3, 40])
def test_too_few_training_bars_raise_setting_error(learner, bars):
    with pytest.raises(SettingError, match=rf"but has {(bars - 1) // 2} .*later trade_from"):
        backtest(learner, make_random_prices(1, bars))


def test_minimum_training_bars_in_error_message_suffice():
    with pytest.raises(
        SettingError, match=r"at least 85 training returns, but has 84.*smaller mem"
    ):
        backtest(QLearning, PRICES, trade_from=PRICES.dates[85])
    assert backtest(QLearning, PRICES, trade_from=PRICES.dates[86]).rule.traded_bar_count == 155


def test_learner_without_stock_raises_setting_error():
    with pytest.raises(SettingError, match="only the bond"):
        backtest(QLearning, PRICES, observe="A0")


def test_streaming_without_trade_from_raises_setting_error():
    cerebro = bt.Cerebro(preload=False)
    cerebro.adddata(
        BondFeed(cerebro.adddata(bt.feeds.PandasData(dataname=get_asset_frame(PRICES, "A0"))))
    )
    with pytest.raises(SettingError, match="not preloaded always need a trade_from"):
        run_strategy(cerebro, QLearning)


@pytest.mark.parametrize("learner", [LinearQ, NeuralQ])
@pytest.mark.parametrize("eta", [1.0, 1e300])
def test_divergence_raises_error(learner, eta):
    with pytest.raises(RuleError, match=r"diverged.*smaller eta"):
        backtest(learner, eta=eta)
    with pytest.raises(SettingError, match="diverges with gamma=1"):
        backtest(learner, gamma=1)


@pytest.mark.parametrize("learner", [LinearQ, NeuralQ])
@pytest.mark.parametrize("stock", ["AAPL", "AMD", "BAC"])
def test_defaults_do_not_diverge_on_volatile_stocks(learner, stock):
    agent = backtest(learner, load_prices("us20"), assets=stock).rule.agent
    assert 0 < np.abs(agent.output_weights).max() < 5


@pytest.mark.parametrize(
    "params", [{"mem": 0}, {"mem": 9}, {"eta": 2}, {"epsilon": -1}, {"update": "a"}, {"forget": 1}]
)
def test_invalid_parameters_raise_setting_error(params):
    with pytest.raises(SettingError, match=f"{next(iter(params))} must be"):
        backtest(QLearning, **params)


def test_oracle_accounts_for_fill_delay():
    at_close = backtest(Oracle, PRICES, trade_from=PRICES.dates[121], fill="close")
    at_next_close = backtest(Oracle, PRICES, trade_from=START, fill="next-close")
    assert at_next_close.wealth == pytest.approx(at_close.wealth, rel=1e-12)
