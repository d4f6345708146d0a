import numpy as np
import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    build_user_cerebro,
    make_ragged_prices,
    make_random_prices,
    run_strategy,
)

from btfolio.errors import DataError, RuleError, SettingError
from btfolio.research import backtest, compare, sweep, walk_forward
from btfolio.research.lookahead import check_look_ahead
from btfolio.strategies import CWMR, EG, PortfolioStrategy, registered
from btfolio.strategies.lookback import LookbackRule
from btfolio.strategies.ranking.base import RankingRule


class Momentum(PortfolioStrategy):
    params = dict(window=5)

    def decide(self, prices):
        if len(prices) <= self.p.window:
            return None
        return np.eye(prices.shape[1])[np.argmax(prices[-1] / prices[-1 - self.p.window])]


def test_momentum_rule_matches_pandas_reference():
    close = make_random_prices().close
    winners = (close / close.shift(7)).iloc[7:-1].to_numpy().argmax(axis=1)
    relatives = (close / close.shift(1)).to_numpy()[8:]
    expected = relatives[np.arange(len(winners)), winners].prod()
    assert backtest(Momentum, close, window=7, fill="close").wealth == pytest.approx(
        expected, rel=1e-9
    )


def test_all_engines_and_streaming_agree_on_ragged_prices():
    prices = make_ragged_prices(opens=True)
    expected = backtest(Momentum, prices).equity
    for path in ENGINE_OPTIONS:
        assert_same_curve(backtest(Momentum, prices, **path).equity, expected)
    streamed = run_strategy(build_user_cerebro(prices, preload=False), Momentum)
    assert_same_curve(streamed.analyzers.wealth.equity, expected)


def test_rule_receives_full_history_when_listings_change():
    history_lengths = []

    class Counting(PortfolioStrategy):
        replay = 3

        def decide(self, prices):
            history_lengths.append(len(prices))

    assert backtest(Counting, make_ragged_prices()).wealth == 1
    assert history_lengths[-1] == 60


def test_state_may_be_set_in_init():
    class Alternating(PortfolioStrategy):
        def __init__(self):
            self.call_count = 0

        def decide(self, prices):
            self.call_count += 1
            return [self.call_count % 2, 1 - self.call_count % 2]

    for path in ENGINE_OPTIONS:
        assert (
            backtest(Alternating, make_random_prices(2), **path).weights["A0"].tolist()
            == [1, 0] * 30
        )


def test_feed_read_through_a_function_stands_at_the_current_bar():
    def get_latest_close(strategy):
        return strategy.data.close[0]

    class LookingAhead(PortfolioStrategy):
        def decide(self, prices):
            return [float(prices[-1, 0] == get_latest_close(self))]

    finished = run_strategy(build_user_cerebro(make_random_prices(1)), LookingAhead)
    assert finished.decisions().A0.tolist() == [1.0] * 60


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([np.nan, 0], "A0 a weight of NaN"),
        ([0.5, -0.1], "A1 a weight of -0.1"),
        ([0.7, 0.7], "sum to 1.4"),
        ([np.inf, 0], "A0 a weight of inf"),
        ([1], "shape"),
    ],
)
def test_invalid_weights_raise_with_date(weights, message, path):
    class Faulty(PortfolioStrategy):
        def decide(self, prices):
            return weights if len(prices) == 8 else [0.5, 0.5]

    with pytest.raises(RuleError, match=f"{message}.* on 2020-01-10"):
        backtest(Faulty, make_random_prices(2), **path)


def test_array_engine_rejects_strategy_with_callback():
    class Logging(CWMR):
        def next(self):
            pass

    with pytest.raises(SettingError, match="engine='backtrader'"):
        backtest(Logging, make_random_prices(), engine="array")


def test_check_look_ahead_detects_future_data_and_unseeded_randomness():
    class LookingAhead(PortfolioStrategy):
        def learn(self, bars, weights, hold):
            weights[:] = np.eye(4)[np.roll(bars.relatives, -1, axis=0).argmax(axis=1)]

    class Unseeded(PortfolioStrategy):
        def decide(self, prices):
            return np.random.default_rng().dirichlet(np.ones(4))

    check_look_ahead(Momentum, make_ragged_prices())
    check_look_ahead(
        "cwmr", make_ragged_prices(), sample=True, rebalance="weekly", trade_from="2020-02"
    )
    with pytest.raises(RuleError, match="looks ahead: its decision on 2020-0"):
        check_look_ahead(LookingAhead, make_random_prices())
    with pytest.raises(RuleError, match="Seed its randomness"):
        check_look_ahead(Unseeded, make_random_prices())


def record_contexts(prices, **options):
    """Run a backtest; return the first `(closes, context)` passed for each bar, and the result."""
    calls_by_time = {}

    class Recording(PortfolioStrategy):
        def decide(self, closes, context):
            calls_by_time.setdefault(context.time, (closes, context))
            return np.full(closes.shape[1], 0.9 / closes.shape[1])

    return calls_by_time, backtest(Recording, prices, **options)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_context_contains_bars_up_to_current_time(path):
    prices = make_random_prices(opens=True)
    calls_by_time, _ = record_contexts(prices, observe="A1", rebalance="monthly", **path)
    traded, is_month_start = ["A0", "A2", "A3"], ~prices.dates.to_period("M").duplicated()
    assert [context.due for _, context in calls_by_time.values()] == is_month_start.tolist()
    for time, (closes, context) in calls_by_time.items():
        assert context.assets == traded
        assert list(context.times) == list(prices.close[:time].index)
        np.testing.assert_array_equal(closes, prices.close.loc[:time, traded])
        np.testing.assert_array_equal(context.observed, prices.close.loc[:time, ["A1"]])
        for field in ("open", "high", "low", "volume"):
            table = getattr(context, field)
            np.testing.assert_array_equal(table, getattr(prices, field).loc[:time, traded])
            assert not table.flags.writeable


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_context_imputes_gaps_and_omits_absent_fields(path):
    prices = make_ragged_prices(opens=True)
    closes, context = record_contexts(prices, **path)[0][prices.dates[23]]
    assert context.assets == prices.assets
    assert (context.volume[:15, 1] == 0).all()
    assert (context.volume[20:, 3] == 0).all()
    for table in (closes, context.open, context.high, context.low):
        assert (table[:15, 1] == prices.close.iloc[15, 1]).all()
        assert (table[20:, 3] == prices.close.iloc[19, 3]).all()
    _, close_only_context = record_contexts(make_random_prices(), bond_rate=0.02, **path)[0][
        prices.dates[5]
    ]
    assert (
        close_only_context.open,
        close_only_context.high,
        close_only_context.low,
        close_only_context.volume,
    ) == (None,) * 4
    assert close_only_context.observed.shape == (6, 0)


def test_missing_required_field_raises():
    class RequiresVolume(Momentum):
        needs_fields = ("volume",)

    assert backtest(RequiresVolume, make_random_prices(opens=True)).wealth > 0
    with pytest.raises(DataError, match="RequiresVolume needs volumes"):
        backtest(RequiresVolume, make_random_prices())


def test_rule_runs_once_per_due_bar():
    fit_times = []

    class Slow(PortfolioStrategy):
        def decide(self, prices, context):
            if context.due:
                fit_times.append(context.time)
                return [0.7, 0.3]
            return None

    result = backtest(Slow, make_random_prices(2), rebalance="monthly", trade_from="2020-01-15")
    result.summary()
    assert fit_times == list(result.trades.decision_date.unique())
    assert len(fit_times) == 3


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize(
    "raw_weights",
    [
        {"A3": 0.6, "A1": 0.4},
        pd.Series({"A3": 0.6, "A1": 0.4, "A0": 0.0}),
        pd.Series([0, 0.4, 0, 0.6]).sort_values(ascending=False),
        [-1e-12, 0.4, 0, 0.6],
        np.float32([0, 0.4, 0, 0.6]),
    ],
    ids=["dict", "series", "numbered", "negative", "float32"],
)
def test_labelled_and_rounded_weights_are_accepted(raw_weights, path):
    class Fixed(PortfolioStrategy):
        def decide(self, prices):
            return raw_weights

    result = backtest(Fixed, make_random_prices(), **path)
    np.testing.assert_allclose(result.weights.iloc[0], [0, 0.4, 0, 0.6], atol=1e-7)
    assert set(result.trades.asset) == {"A1", "A3"}
    assert result.weights.min(axis=None) == 0


@pytest.mark.parametrize(
    ("raw_weights", "message"),
    [
        ({"SPY": 1}, "'SPY' on 2020-01-01. There is no such asset"),
        ({"A1": 1}, "A1 on 2020-01-01. It is not in the rule's set"),
        (pd.Series([0.1, 0.2], ["A0", "A0"]), "two weights for one asset"),
        ({"A0": np.nan}, "A0 a weight of NaN"),
        ("A0", "'A0' on 2020-01-01. Return numbers"),
    ],
)
def test_invalid_weight_labels_raise(raw_weights, message):
    class Fixed(PortfolioStrategy):
        def decide(self, prices):
            return raw_weights

    with pytest.raises(RuleError, match=message):
        backtest(Fixed, make_ragged_prices())


@pytest.mark.parametrize("name", sorted(registered().keys() - {"policy", "replay"}))
def test_super_decide_returns_built_in_target(name):
    class Halved(registered()[name]):
        def decide(self, prices):
            return 0.5 * super().decide(prices)

    prices = make_random_prices(1, 240) if Halved.needs_bond else make_random_prices(bars=40)
    prices = make_random_prices(bars=270) if issubclass(Halved.rule_class, LookbackRule) else prices
    options = {"fill": "close"} | ({"window": 3, "steps": 5} if name == "eiie" else {})
    prices = make_random_prices(bars=80) if name == "eiie" else prices
    if issubclass(Halved.rule_class, RankingRule):
        prices, options = make_random_prices(bars=290), options | {"rebalance": "every-bar"}
    halved, built_in = (backtest(strategy, prices, **options) for strategy in (Halved, name))
    np.testing.assert_allclose(halved.weights, built_in.weights / 2, atol=1e-9)


def test_built_in_state_in_decide_is_current_and_persistent():
    class ReadsPortfolio(EG):
        def decide(self, prices):
            return self.portfolio

    prices = make_ragged_prices(bars=400)
    assert_same_curve(backtest(ReadsPortfolio, prices).equity, backtest(EG, prices).equity)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_errors_in_init_are_raised(path):
    class Misspelt(Momentum):
        def __init__(self):
            self.state = np.zeroes(3)

    with pytest.raises(AttributeError, match="zeroes"):
        backtest(Misspelt, make_random_prices(), **path)


def test_ambiguous_or_unused_options_are_rejected():
    class WithCashParameter(Momentum):
        params = dict(cash=0.1)

    assert backtest(WithCashParameter, make_random_prices()).values[0] == 100_000
    with pytest.raises(SettingError, match="cash is both an option of the run and a parameter"):
        backtest(WithCashParameter, make_random_prices(), cash=0.5)
    with pytest.raises(SettingError, match="cash is both"):
        sweep(WithCashParameter, make_random_prices(), {"cash": [0.1, 0.5]})
    with pytest.raises(SettingError, match=r"context\.observed"):
        backtest(Momentum, make_random_prices(), observe="A0")


def test_second_decide_parameter_keeps_its_default():
    class WithDefaultArgument(PortfolioStrategy):
        def decide(self, prices, share=0.25):
            return [share]

    assert backtest(WithDefaultArgument, make_random_prices(1)).weights.iloc[0, 0] == 0.25


class LowestVolatility(PortfolioStrategy):
    params = dict(window=10)

    @property
    def warm_up(self):
        return self.p.window

    def decide(self, prices):
        assert len(prices) >= self.p.window
        assert (prices[-self.p.window] != prices[-1]).all()
        return np.eye(prices.shape[1])[prices[-self.p.window :].std(axis=0).argmin()]


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_warm_up_delays_start_and_newly_listed_assets(path):
    close = make_random_prices().close.copy()
    close.iloc[:20, 0] = np.nan
    close["A0"] /= 1e4  # lowest standard deviation, so selected once eligible
    result = backtest(LowestVolatility, close, **path)
    assert result.equity.index[0] == close.index[9]
    assert result.periods == 50
    assert result.weights.A0.idxmax() == close.index[29]
    market = backtest("market", close, trade_from=close.index[10])
    assert result.summary()["market_wealth"] == pytest.approx(market.wealth)
    assert "first decision is on 2020-01-14" in result.notes[-1]
    with pytest.raises(SettingError, match="warm-up of 60 bars"):
        backtest(LowestVolatility, close, window=60, **path)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
def test_performance_starts_at_first_decision(path):
    result = backtest(Momentum, make_random_prices(), window=25, rebalance="monthly", **path)
    assert result.summary()["start"] == "2020-03-02" == str(result.trades.decision_date[0].date())


def test_studies_start_after_the_warm_up():
    prices = make_random_prices(bars=120)
    table = compare([LowestVolatility, (Momentum, {"window": 30}), "market", "tco"], prices)
    assert set(table.start) == {str(prices.dates[30].date())}
    single_run = backtest(Momentum, prices, window=30)
    assert table.set_index("label").sharpe["Momentum"] == single_run.sharpe
    assert set(sweep(LowestVolatility, prices, {"window": [5, 20]}).start) == {
        str(prices.dates[19].date())
    }
    walk = walk_forward(LowestVolatility, prices, {"window": [20]}, train=40, test=40)
    assert walk.train_score[0] == pytest.approx(
        backtest(LowestVolatility, prices.head(41), window=20).sharpe
    )
    with pytest.raises(SettingError, match="longer train"):
        walk_forward(LowestVolatility, prices, {"window": [60]}, train=40)
