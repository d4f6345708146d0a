import backtrader as bt
import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices

from btfolio.errors import SettingError
from btfolio.feeds import Prices
from btfolio.research import backtest
from btfolio.research.seeds import compute_seed_quantiles, run_seeds
from btfolio.strategies import QLearning

PRICES = make_random_prices(1, 300, opens=True)


class QuadraticCommission(bt.CommInfoBase):
    params = dict(stocklike=True, commtype=bt.CommInfoBase.COMM_FIXED)

    def _getcommission(self, size, price, pseudoexec):
        return 1e-9 * (size * price) ** 2


class CerebroOnlyLearner(QLearning):
    def notify_order(self, order):
        pass


def assert_rows_match_single_runs(strategy, prices, **options):
    table = run_seeds(strategy, prices, seeds=4, seed=5, **options)
    single_measures = [
        backtest(strategy, prices, seed=seed, **options).measures for seed in range(5, 9)
    ]
    expected = pd.DataFrame(single_measures, pd.Index(range(5, 9), name="seed"))
    pd.testing.assert_frame_equal(table, expected, rtol=1e-9, atol=1e-9)
    assert table["wealth"].nunique() > 1


@pytest.mark.parametrize("learner", ["model-based", "q-learning", "linear-q", "neural-q"])
@pytest.mark.parametrize("fill", ["close", "open"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cost_bps": 20, "cost_aware": False, "online": False, "cash": 5000},
        {"commission": "proportional:buy_bps=15,sell_bps=2", "forget": 0.01, "bond_rate": 0.05},
    ],
)
def test_learner_rows_match_single_runs(learner, fill, options):
    options = options | {"fill": fill, "update": "taken", "epsilon": 0.3}
    if learner != "model-based":
        options["epsilon_trade"] = 0.05
    assert_rows_match_single_runs(learner, PRICES, **options)


def test_rows_match_single_runs_with_bond_in_first_column():
    prices = PRICES.with_bond().select(["bond", "A0"])
    assert_rows_match_single_runs("q-learning", prices, cost_bps=5)


@pytest.mark.parametrize(
    "options",
    [
        {"lot": 100},
        {"band": 0.3},
        {"rebalance": "weekly"},
        {"allocation": 0.5},
        {"commission": "ibkr"},
        {"commission": {"bond": "proportional:bps=5"}},
        {"commission": QuadraticCommission(), "engine": "backtrader"},
    ],
)
def test_rows_match_single_runs_with_limits_and_fees(options):
    assert_rows_match_single_runs("q-learning", PRICES, **options)


@pytest.mark.parametrize("gap", [slice(50, 52), slice(200, 203), slice(0, 140), slice(250, None)])
def test_rows_match_single_runs_with_halts_and_listings(gap):
    full_prices = PRICES.with_bond()
    close = full_prices.close.copy()
    close.iloc[gap, 0] = np.nan
    assert_rows_match_single_runs("q-learning", Prices(close, full_prices.open, bond_rate=0.02))


def test_rows_match_single_runs_for_cerebro_only_strategy():
    assert_rows_match_single_runs(CerebroOnlyLearner, PRICES, engine="backtrader")


def test_rows_match_single_runs_for_sampled_cwmr():
    assert_rows_match_single_runs("cwmr", make_random_prices(), sample=True, cost_bps=5)


@pytest.mark.parametrize("seeds", [120, 520], ids=["threads", "processes"])
def test_rows_do_not_depend_on_workers_or_batches(seeds):
    serial, parallel = (
        run_seeds("q-learning", PRICES, seeds=seeds, workers=worker_count)
        for worker_count in (1, 2)
    )
    pd.testing.assert_frame_equal(serial, parallel)
    assert serial["wealth"][119] == pytest.approx(backtest("q-learning", PRICES, seed=119).wealth)


def test_seed_quantiles_match_sorted_wealths():
    table = run_seeds("q-learning", PRICES, seeds=21, seed=3)
    quantiles, wealths = compute_seed_quantiles(table), sorted(table["wealth"])
    assert (quantiles["count"], quantiles["first"]) == (21, 3)
    actual = [quantiles[key]["wealth"] for key in ("p5", "median", "p95")]
    assert actual == pytest.approx([wealths[1], wealths[10], wealths[19]])


def test_seed_quantile_of_undefined_measure_is_none():
    assert (
        compute_seed_quantiles(run_seeds("bond", PRICES, seeds=1, bond_rate=0.0))["median"][
            "sharpe"
        ]
        is None
    )


@pytest.mark.parametrize("seeds", [0, -1, 2.5, "many", 10**9])
def test_invalid_seed_count_raises(seeds):
    with pytest.raises(SettingError, match="seeds must be a whole number from 1"):
        run_seeds("q-learning", seeds=seeds)


def test_baselines_share_run_dates_fill_and_costs():
    options = dict(cost_bps=30, trade_from=PRICES.dates[200], bond_rate=0.04)
    result = backtest("q-learning", PRICES, mem=2, rebalance="weekly", **options)
    baselines = result.summary()["beside"]
    purchase_price = PRICES.open["A0"].iloc[200] * 1.003
    assert baselines["stock"]["wealth"] == pytest.approx(
        PRICES.close["A0"].iloc[-1] / purchase_price
    )
    for name in ("bond", "oracle"):
        single_result = backtest(name, PRICES, **options)
        assert baselines[name] == {"hindsight": name == "oracle", **single_result.measures}
