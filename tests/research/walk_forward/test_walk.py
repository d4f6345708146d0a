from itertools import product

import numpy as np
import pandas as pd
import pytest
from markets import assert_same_curve, make_ragged_prices, make_random_prices

from btfolio.errors import SettingError
from btfolio.feeds import load_prices
from btfolio.research import backtest, walk_forward
from btfolio.strategies import PortfolioStrategy

PRICES = make_random_prices(bars=150, opens=True)
GRID = {"eps": [-1, -0.02, 0.01], "band": [0, 0.2]}


class OneAsset(PortfolioStrategy):
    params = dict(asset=0)

    def decide(self, prices):
        return np.eye(prices.shape[1])[self.p.asset] if len(prices) == 1 else None


class Replay(PortfolioStrategy):
    params = dict(table=None)

    def decide(self, prices):
        return self.p.table[len(prices) - 1]


def get_next_date(prices, date):
    return prices.dates[prices.dates.get_loc(date) + 1]


@pytest.mark.parametrize("expanding", [False, True])
def test_each_fold_selects_best_backtest_of_its_training_window(expanding):
    table = walk_forward("cwmr", PRICES, GRID, train=40, test=25, expanding=expanding, cost_bps=10)
    folds = table.rows[:-1]
    assert [fold["periods"] for fold in folds] == [25, 25, 25, 25, 9]
    assert len({fold["train_start"] for fold in folds}) == (1 if expanding else 5)
    for fold in folds:
        window = {"trade_from": get_next_date(PRICES, fold["train_start"]), "end": fold["start"]}
        scores = {
            (eps, band): backtest("cwmr", PRICES, eps=eps, band=band, cost_bps=10, **window).sharpe
            for eps, band in product(*GRID.values())
        }
        assert tuple(fold["params"].values()) == max(scores, key=scores.get)
        assert fold["train_score"] == pytest.approx(max(scores.values()), 1e-9)
    assert table.wealth[:5].prod() == pytest.approx(table.wealth[5], 1e-12)
    assert table.wealth[5] == table.result.wealth


@pytest.mark.parametrize("strategy", ["cwmr", "market"])
@pytest.mark.parametrize("rebalance", ["daily", "monthly"])
def test_single_candidate_matches_backtest(strategy, rebalance):
    prices, options = make_ragged_prices(opens=True), {"commission": "ibkr", "lot": 1}
    table = walk_forward(strategy, prices, {"rebalance": [rebalance]}, train=10, test=7, **options)
    expected = backtest(
        strategy, prices, rebalance=rebalance, trade_from=prices.dates[11], **options
    )
    assert_same_curve(table.result.equity, expected.equity)


def test_joined_curve_matches_backtrader_broker():
    table = walk_forward("cwmr", PRICES, {"eps": GRID["eps"]}, train=20, test=10, cost_bps=25)
    assert table.params.astype(str).nunique() > 2
    weights = table.result.weights.reindex(PRICES.dates).fillna(0).to_numpy()
    replayed = backtest(
        Replay, PRICES, table=weights, trade_from=PRICES.dates[21], cost_bps=25, broker="stock"
    )
    assert_same_curve(table.result.equity, replayed.equity)


def test_fold_boundary_incurs_costs_only_when_selection_changes():
    table = walk_forward(
        OneAsset, PRICES, {"asset": range(4)}, train=20, test=10, cost_bps=100, fill="close"
    )
    selected_assets = [row["params"]["asset"] for row in table.rows[:-1]]
    switch_count = np.count_nonzero(np.diff(selected_assets))
    assert 0 < switch_count < len(selected_assets) - 1
    growth = [
        PRICES.close.loc[row["end"]].iloc[asset] / PRICES.close.loc[row["start"]].iloc[asset]
        for row, asset in zip(table.rows, selected_assets, strict=False)
    ]
    expected = np.prod(growth) / 1.01 * (0.99 / 1.01) ** switch_count
    assert table.result.wealth == pytest.approx(expected, 1e-9)


def test_each_segment_uses_band_of_its_selection():
    table = walk_forward("crp", PRICES, {"band": [0, 0.9]}, train=15, test=10)
    assert {row["params"]["band"] for row in table.rows[:-1]} == {0, 0.9}
    for row in table.rows[1:-1]:
        assert (row["turnover"] == 0) == (row["params"]["band"] == 0.9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("strategy", "assets", "grid"), [("cwmr", 4, GRID), ("q-learning", 1, {"mem": [1, 2, 3]})]
)
def test_truncating_future_bars_leaves_earlier_folds_unchanged(seed, strategy, assets, grid):
    prices = make_random_prices(assets, 220, seed)
    options = {"train": 40, "test": 20, "cost_bps": 5, "trade_from": prices.dates[100]}
    full = walk_forward(strategy, prices, grid, **options)
    truncated = walk_forward(strategy, prices, grid, end=prices.dates[160 + seed], **options)
    assert truncated.params[:-1].tolist() == full.params[: len(truncated) - 1].tolist()
    assert_same_curve(
        truncated.result.equity, full.result.equity[: len(truncated.result.equity)], 1e-12
    )


def test_single_fold_matches_paper_validation_split():
    grid, wmt = {"epsilon": [0.1, 0.4], "mem": [2, 3, 4]}, load_prices("wmt")
    table = walk_forward("q-learning", grid=grid, folds=1)
    fold = table.rows[0]
    assert (fold["start"], fold["periods"]) == ("2008-12-31", 1993)
    window = {"trade_from": get_next_date(wmt, fold["train_start"]), "end": "2008"}
    validation_scores = [
        backtest("q-learning", epsilon=epsilon, mem=mem, **window).sharpe
        for epsilon, mem in product(*grid.values())
    ]
    assert fold["train_score"] == pytest.approx(max(validation_scores), 1e-9)
    assert_same_curve(table.result.equity, backtest("q-learning", **fold["params"]).equity)


def test_out_writes_fold_trade_and_equity_tables(tmp_path):
    table = walk_forward("cwmr", PRICES, GRID, folds=3, out=tmp_path)
    assert pd.read_csv(tmp_path / "walk-forward.csv").fold.tolist() == ["1", "2", "3", "all"]
    assert pd.read_csv(tmp_path / "trades.csv").shape == table.result.trades.shape
    assert list(pd.read_csv(tmp_path / "equity.csv")) == ["date", "equity"]


@pytest.mark.parametrize(
    ("strategy", "grid", "options", "message"),
    [
        ("bcrp", {"band": [0]}, {}, "without look-ahead"),
        ("cwmr", {"cost_bps": [0, 5]}, {}, "must stay the same"),
        ("cwmr", {"phi": [1, -1]}, {}, "With phi=-1"),
        ("cwmr", GRID, {"train": 149}, "none is left to trade"),
        ("cwmr", GRID, {"train": 40, "trade_from": "2020-01-15"}, "only 9 come before"),
        ("cwmr", GRID, {"test": 5, "folds": 2}, "not both"),
        ("cwmr", GRID, {"test": 0}, "test must be"),
        ("cwmr", GRID, {"folds": 500}, "cannot make 500 folds"),
    ],
)
def test_invalid_arguments_raise_setting_error(strategy, grid, options, message):
    with pytest.raises(SettingError, match=message):
        walk_forward(strategy, PRICES, grid, **options)
