"""`replay` aligns a table of weights with the prices, and repeats the run that saved it."""

import pandas as pd
import pytest
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    make_ragged_prices,
    make_random_prices,
)

from btfolio.errors import DataError, SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest
from btfolio.strategies import Replay

STRATEGIES = {"momentum": dict(window=10, skip=0, top=2), "crp": {}, "cwmr": {}, "market": {}}
ACCOUNTS = (dict(cost_bps=10), dict(commission="ibkr", lot=1), dict(cash_rate=0.05, cost_bps=5))


@pytest.mark.parametrize("account", ACCOUNTS)
@pytest.mark.parametrize("fill", ["open", "close", "next-close"])
@pytest.mark.parametrize("rebalance", ["every-bar", 2, "monthly"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_replay_of_saved_weights_repeats_the_run(strategy, rebalance, fill, account, tmp_path):
    prices, options = make_random_prices(5, 90, opens=True), {"fill": fill, **account}
    allocation = 0.7 if "cash_rate" in account else 1
    params = STRATEGIES[strategy] | {"rebalance": rebalance, "allocation": allocation}
    expected = backtest(strategy, prices, **params, **options)
    expected.save(tmp_path)
    replayed = backtest("replay", prices, weights=tmp_path / "weights.csv", **options)
    assert_same_curve(replayed.equity, expected.equity)
    assert len(replayed.trades) == len(expected.trades)


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.no_jit
def test_replay_repeats_a_run_with_listings_and_halts(path):
    prices, options = make_ragged_prices(opens=True), dict(cost_bps=10)
    expected = backtest("crp", prices, rebalance="weekly", **options)
    replayed = backtest("replay", prices, weights=expected.weights, **options, **path)
    assert_same_curve(replayed.equity, expected.equity)


@pytest.mark.no_jit
def test_replay_with_another_fill_does_not_trade_the_drift():
    prices = make_random_prices(5, 130, opens=True)
    original = backtest("crp", prices, rebalance="monthly")
    replayed = backtest("replay", prices, weights=original.weights, fill="next-close")
    assert len(replayed.trades) <= 2 * len(original.trades)


@pytest.mark.no_jit
def test_late_replay_trades_a_row_that_returns_to_the_holdings():
    prices = make_random_prices(2, 12)
    weights = pd.DataFrame([[1.0, 0], [0, 1], [1, 0]], prices.dates[[0, 4, 5]], prices.assets)
    delayed = weights.set_axis(prices.dates[[0, 5, 6]])
    summary = backtest("replay", prices, weights=weights).summary()
    expected = backtest("replay", prices, weights=delayed).wealth
    assert summary["wealth_one_bar_late"] == pytest.approx(expected)


US20 = load_prices("us20", start="2019", end="2020-06")


@pytest.mark.parametrize("path", ENGINE_OPTIONS)
@pytest.mark.parametrize("schedule", ["every-bar", "monthly"])
def test_replay_of_saved_weights_reproduces_equity(path, schedule, tmp_path):
    prices = US20.between("2020")
    original = backtest("olmar", prices, cost_bps=10, rebalance=schedule)
    original.save(tmp_path)
    replayed = backtest("replay", prices, cost_bps=10, weights=tmp_path / "weights.csv", **path)
    assert_same_curve(replayed.equity, original.equity)
    with pytest.raises(SettingError, match="it is an input"):
        replayed.save(tmp_path)


def test_replay_aligns_by_date_and_label_without_look_ahead():
    table = pd.DataFrame(
        {"PEP": [0.2, None], "ko": [0.5, 1]}, pd.to_datetime(["2019-03-02", "2019-06-03"])
    )
    long = table.rename_axis("date").melt(var_name="asset", value_name="weight", ignore_index=False)
    for weights_table in (table, table[::-1], long.dropna().reset_index()):
        result = backtest("replay", US20, weights=weights_table)
        assert list(result.trades.decision_date.unique().astype(str)) == [
            "2019-03-04",
            "2019-06-03",
        ]
        assert result.weights.loc["2019-03-04", ["KO", "PEP"]].tolist() == [0.5, 0.2]
        assert result.weights.loc["2019-06-03", "KO"] == 1


def test_replay_defers_dated_weights_to_next_date_on_intraday_bars():
    close = make_random_prices(2, 12).close.set_axis(
        pd.date_range("2024-01-02 03:00", periods=12, freq="6h")
    )
    table = pd.DataFrame({"A0": [1.0]}, pd.to_datetime(["2024-01-03"]))
    assert str(backtest(Replay, close, weights=table).equity.index[0]) == "2024-01-04 03:00:00"


@pytest.mark.parametrize(
    ("row", "error", "message"),
    [
        ({"KO": 60.0, "PEP": 40.0}, DataError, "sum to 100 on 2019-03-04"),
        ({"KO": -0.5}, DataError, "sold short"),
        ({"SPY": 1.0}, SettingError, "Unknown asset in weights 'SPY'"),
    ],
)
def test_invalid_replay_table_raises_error(row, error, message):
    with pytest.raises(error, match=message):
        backtest("replay", US20, weights=pd.DataFrame(row, pd.to_datetime(["2019-03-04"])))
    with pytest.raises(SettingError, match="requires the weights parameter"):
        backtest("replay", US20)
