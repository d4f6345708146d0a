"""Risk estimates across halts, stale prices and mixed calendars."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markets import assert_same_curve, make_irregular_prices

from btfolio.core import rule_runner
from btfolio.core.gaps import STALE_LOOKBACK_BARS, find_missing_prices
from btfolio.feeds import load_prices
from btfolio.research import backtest
from btfolio.strategies.solvers.incomplete_returns import IncompleteReturns

RISK_RULES = ["inverse-volatility", "min-variance", "risk-parity"]


def make_closes(row_count=600, correlation=0.0, frequency="B"):
    """Return three assets that move 1% a bar, with the given pairwise `correlation`."""
    noise = np.random.default_rng(0).normal(0, 0.01, (row_count, 4))
    steps = np.sqrt(1 - correlation) * noise[:, :3] + np.sqrt(correlation) * noise[:, 3:]
    dates = pd.date_range("2019-01-01", periods=row_count, freq=frequency)
    return pd.DataFrame(100 * np.exp(steps.cumsum(axis=0)), dates, list("ABC"))


def freeze_price(close, start, stop):
    """Return `close` with the price of C filled forward on the rows from `start` to `stop`."""
    stale = close.copy()
    stale.iloc[start:stop, 2] = close.iloc[start - 1, 2]
    return stale


def get_targets(name, close, **options):
    return backtest(name, close, fill="close", **options).decisions.targets.weights[: len(close)]


@pytest.mark.parametrize("halt_length", [3, 120])
@pytest.mark.parametrize("name", RISK_RULES)
@pytest.mark.no_jit
def test_move_across_a_halt_is_not_one_bars_return(name, halt_length):
    close = make_closes()
    halted = close.copy()
    halted.iloc[400 : 400 + halt_length, 2] = np.nan
    halted.iloc[400 + halt_length :, 2] *= 1.3
    assert get_targets(name, halted)[-1] == pytest.approx(get_targets(name, close)[-1], abs=0.04)


def test_asset_that_resumes_20_percent_higher_after_120_bars_keeps_its_weight():
    prices = load_prices(Path(__file__).with_name("halted_prices.csv"))
    weights = backtest("inverse-volatility", prices, fill="close").weights
    assert weights["HBC"].iloc[-1] == pytest.approx(0.34, abs=0.02)


@pytest.mark.parametrize("correlation", [0, 0.6])
@pytest.mark.parametrize("name", RISK_RULES)
def test_stale_price_is_not_low_risk_during_or_after_the_run(name, correlation):
    close = make_closes(1000, correlation)
    weights = get_targets(name, freeze_price(close, 300, 620))[252:, 2]
    assert weights.max() < 0.55
    assert weights[300:370].max() == 0  # too few returns remain in the window
    assert weights[-1] == pytest.approx(get_targets(name, close)[-1, 2])


@pytest.mark.parametrize("name", RISK_RULES)
def test_weekly_fund_has_the_weight_of_its_daily_prices(name):
    close = make_closes(6000, correlation=0.6)
    weekly = close.assign(C=close["C"].where(close.index.day_of_week == 4))
    options = {"window": 1000, "rebalance": "monthly"}
    assert get_targets(name, weekly, **options)[-1] == pytest.approx(
        get_targets(name, close, **options)[-1], abs=0.08
    )


def test_variance_per_bar_and_correlation_are_unbiased_on_mixed_calendars():
    close = make_closes(30_000, correlation=0.6, frequency="D")
    weekday = close.index.day_of_week
    close = close.assign(B=close["B"].where(weekday < 5), C=close["C"].where(weekday == 4))[3:]
    sample = IncompleteReturns(close.ffill().pct_change()[1:].to_numpy(), close.isna().to_numpy())
    weekly_variance = close["C"].dropna().pct_change().var()
    assert sample.variances == pytest.approx([1e-4, 1e-4, weekly_variance / 7], rel=0.02)
    assert sample.estimate_correlation() == pytest.approx(0.6 + 0.4 * np.eye(3), abs=0.03)


def test_stock_keeps_its_annual_volatility_with_a_seven_day_asset():
    coin, stock = make_closes(2800, frequency="D")["A"], make_closes(2000)["B"]
    close = pd.concat([coin, stock], axis=1, sort=True)
    weights = get_targets("inverse-volatility", close, window=1400)[-1]
    assert weights[1] / weights[0] == pytest.approx(np.sqrt(365 / 261), rel=0.05)


@pytest.mark.no_jit
def test_halt_statistics_match_pandas_pairwise_estimates():
    close = make_closes(250, correlation=0.6)
    close.iloc[100:160, 2] = np.nan
    sample = IncompleteReturns(close.ffill().pct_change()[1:].to_numpy(), close.isna().to_numpy())
    returns = close / close.shift() - 1
    assert sample.variances == pytest.approx(returns.var().to_numpy())
    assert sample.estimate_correlation() == pytest.approx(returns.corr().to_numpy(), abs=2e-3)


def test_tick_sized_prices_keep_their_sample_volatility():
    close = make_closes().assign(C=lambda table: (table["C"] / 2).round())
    assert (close["C"].diff() == 0).mean() > 0.5
    inverse = 1 / close.pct_change()[-252:].std()
    expected = (inverse / inverse.sum()).to_numpy()
    assert get_targets("inverse-volatility", close)[-1] == pytest.approx(expected, rel=0.01)


def test_us20_in_the_1990s_has_stale_prices_in_one_stock_only():
    close = load_prices("us20", end="1999").close
    missing = find_missing_prices(close.to_numpy(), close.notna().to_numpy())
    assert close.columns[missing.any(axis=0)].tolist() == ["RRC"]


@pytest.mark.no_jit
def test_stale_mask_depends_only_on_the_lookback():
    random = np.random.default_rng(0)
    moves = random.random((400, 30)) < random.choice([0.05, 0.5, 1], (20, 30)).repeat(20, axis=0)
    closes, priced = 1.0 + moves.cumsum(axis=0), moves | (random.random(moves.shape) < 0.9)
    expected = find_missing_prices(closes, priced)
    assert (expected & priced).any()
    for row in range(STALE_LOOKBACK_BARS, 400):
        rows = slice(row - STALE_LOOKBACK_BARS, row + 1)
        assert (find_missing_prices(closes[rows], priced[rows])[-1] == expected[row]).all()


@pytest.mark.parametrize("is_filled", [False, True])
def test_target_volatility_scale_is_stable_across_a_gap(is_filled):
    close = freeze_price(make_closes(), 200, 320)
    close.iloc[320:, 2] *= 1.3
    if not is_filled:
        close.iloc[200:320, 2] = np.nan
    weights = get_targets("crp", close, weights="C:1", target_volatility=0.08)[:, 2]
    assert weights[190 if is_filled else 320 : 400] == pytest.approx(0.5, abs=0.15)


@pytest.mark.no_jit
def test_target_volatility_treats_a_constant_price_as_cash():
    close = make_closes().assign(C=1.0)
    with_constant = get_targets("crp", close, weights="A:0.7,C:0.3", target_volatility=0.08)
    with_cash = get_targets("crp", close[["A"]], weights="A:0.7", target_volatility=0.08)
    assert with_constant[20:, 0] == pytest.approx(with_cash[20:, 0])


@pytest.mark.parametrize("gap", ["short halt", "long halt", "stale", "weekly"])
def test_kelly_volatility_per_bar_is_unchanged_by_a_gap(gap):
    def estimate_volatility(prices):
        return backtest("kelly", prices, fill="close").rule.posterior.deviations[2]

    close = make_closes()
    gapped = freeze_price(close, 595 - 3 if gap == "short halt" else 400, 595)
    gapped.iloc[595:, 2] *= 1.3 if gap != "short halt" else 1.05
    if gap == "weekly":
        gapped = close.assign(C=close["C"].where(close.index.day_of_week == 4))
    elif gap != "stale":
        gapped = gapped.mask(gapped.diff() == 0)
    # On weekly bars the other assets' mean covers one day of the five, which adds up to 20%.
    assert estimate_volatility(gapped) == pytest.approx(estimate_volatility(close), rel=0.3)


@pytest.mark.parametrize("name", [*RISK_RULES, "kelly"])
def test_result_with_gaps_is_independent_of_blocks_and_later_bars(name, monkeypatch):
    close = freeze_price(make_irregular_prices(1, with_listing_changes=False).close, 60, 110)
    options = {"target_volatility": 0.1, "fill": "close"} | (
        {} if name == "kelly" else {"window": 30}
    )
    expected = backtest(name, close, **options).equity
    assert_same_curve(backtest(name, close[:-70], **options).equity[:-15], expected[:-85])
    monkeypatch.setattr(rule_runner, "BLOCK_SECONDS", -1.0)  # halves each block, down to one bar
    assert_same_curve(backtest(name, close, **options).equity, expected)
