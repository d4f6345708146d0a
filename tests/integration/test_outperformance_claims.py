"""No win may be claimed where there is no edge, and a planted, tradable edge must be claimed."""

import numpy as np
import pandas as pd
import pytest

from btfolio.feeds import Prices, load_prices, load_rate
from btfolio.research import backtest, compare, sweep, walk_forward
from btfolio.strategies import PortfolioStrategy

SEEDS = range(4)
FILLS = (None, "close")
DATES = pd.bdate_range("2004-01-01", periods=1500)


def make_closes(seed, names="AB", dates=DATES, drift=3e-4, volatility=0.01):
    returns = np.random.default_rng(seed).normal(drift, volatility, (len(dates), len(names)))
    return pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), dates, list(names))


def drop_holidays(series, seed):
    """Remove a twentieth of the dates, apart from those on which positions are bought or valued."""
    is_kept = np.random.default_rng([seed, 1]).random(len(series)) > 0.05
    is_kept[:2] = is_kept[-1] = True
    return series[is_kept]


def make_reverting_closes(seed, lag):
    """Each return is partly undone `lag` bars later, so that it can be traded only with lag 2."""
    shocks = np.random.default_rng(seed).normal(0, 0.02, (len(DATES), 6))
    returns = shocks - 0.5 * np.roll(shocks, lag, axis=0)
    return pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), DATES, list("ABCDEF"))


class BuyLoser(PortfolioStrategy):
    warm_up = 2
    params = dict(size=1.0)

    def decide(self, prices):
        return self.p.size * np.eye(prices.shape[1])[np.argmin(prices[-1] / prices[-2])]


def assert_tracks_exactly(result):
    assert not result.outperforms_benchmark
    assert "No win is claimed" in result.verdict
    assert result.market_test["beta"] == pytest.approx(1, abs=2e-3)
    assert result.tracking_error < 1e-3


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("seed", SEEDS)
def test_asset_does_not_beat_itself_with_other_holidays(seed, fill):
    closes = make_closes(seed)
    index = drop_holidays(closes.A, seed)
    assert_tracks_exactly(backtest("crp", closes[["A"]], benchmark=index, cost_bps=1, fill=fill))

    closes_with_gaps = closes.assign(A=index)
    result = backtest(
        "crp", closes_with_gaps, weights="A:1", benchmark=closes.A, cost_bps=1, fill=fill
    )
    assert_tracks_exactly(result)


@pytest.mark.parametrize("frequency", ["W-FRI", "ME"])
@pytest.mark.parametrize("seed", SEEDS)
def test_asset_does_not_beat_itself_at_another_frequency(seed, frequency):
    daily = drop_holidays(make_closes(seed).A, seed)
    coarse = daily.resample(frequency).last()[:-1]
    assert_tracks_exactly(backtest("market", coarse, benchmark=daily, cost_bps=1))


@pytest.mark.parametrize("label_format", ["%Y-%m", "%Y%m", "%b %Y"])
@pytest.mark.parametrize("seed", SEEDS)
def test_asset_does_not_beat_itself_labelled_by_month(seed, label_format, tmp_path):
    daily = make_closes(seed).A
    returns = daily.resample("ME").last().pct_change()[1:-1]
    returns.rename_axis("date").to_csv(path := tmp_path / "returns.csv", date_format=label_format)
    result = backtest("market", path, returns="fraction", benchmark=daily, cost_bps=1)
    assert_tracks_exactly(result)


@pytest.mark.parametrize("rebalance", ["every-bar", "weekly", "monthly", 10])
@pytest.mark.parametrize("seed", SEEDS)
def test_mix_ties_with_same_mix_when_data_includes_seven_day_asset(seed, rebalance):
    seven_day_closes = make_closes(seed + 10, "C", pd.date_range(DATES[0], DATES[-1]))
    closes, mix = seven_day_closes.join(make_closes(seed)), "A:0.6,B:0.4"
    result = backtest("crp", closes, weights=mix, benchmark=mix, rebalance=rebalance, cost_bps=5)
    assert result.wealth == pytest.approx(result.benchmark_wealth, rel=1e-12)
    assert result.tracking_error < 1e-9
    assert not result.outperforms_benchmark
    assert "it is a tie" in result.verdict


@pytest.mark.parametrize("seed", SEEDS)
def test_cash_does_not_beat_bills(seed):
    class HoldCash(PortfolioStrategy):
        def decide(self, prices):
            return np.zeros(prices.shape[1])

    options = dict(cash_rate="tbill", bond_rate="tbill", benchmark="bond", cost_bps=1)
    result = backtest(HoldCash, make_closes(seed), **options)
    assert result.sharpe == pytest.approx(0, abs=1e-6)
    assert not result.outperforms_benchmark


@pytest.mark.parametrize("seed", SEEDS)
def test_bill_fund_does_not_beat_flat_stocks_at_default_risk_free_rate(seed):
    closes = make_closes(seed, drift=0)
    closes["A"] *= (closes.A.iloc[0] / closes.A.iloc[-1]) ** np.linspace(0, 1, len(DATES))
    tracking_noise = np.random.default_rng(seed).normal(0, 1e-5, len(DATES))
    closes["B"] = 100 * np.exp(
        load_rate("tbill").compute_log_growth(DATES.to_numpy()) + tracking_noise
    )
    options = dict(weights="B:1", benchmark="A", cost_bps=1)
    at_zero_rate = backtest("crp", closes, risk_free_rate=0, **options)
    assert at_zero_rate.sharpe_difference > 3
    assert not at_zero_rate.outperforms_benchmark
    assert not backtest("crp", closes, **options).outperforms_benchmark


@pytest.mark.parametrize("index", ["sp500-index", "sp500-price-index"])
def test_index_fund_does_not_beat_bundled_index(index):
    total_return = load_prices("sp500-index", start="2012").close.iloc[:, 0]
    fund = total_return * (1 - 0.0009 / 252) ** np.arange(len(total_return))
    summary = backtest("market", fund.rename("FUND"), benchmark=index, cost_bps=1).summary()
    assert not summary["outperforms_benchmark"]
    assert ("total_return" in summary["failed_conditions"]) == (index == "sp500-price-index")


@pytest.mark.parametrize("source", ["asset", "series", "file"])
@pytest.mark.parametrize("seed", SEEDS)
def test_fund_does_not_beat_its_price_index(seed, source, tmp_path):
    index = make_closes(seed).A.rename("^IDX")
    fund = (index * 1.02 ** (np.arange(len(index)) / 252)).rename("FUND")
    index.rename("Close").rename_axis("Date").to_csv(path := tmp_path / "index.csv")
    closes = pd.concat([fund, index], axis=1) if source == "asset" else fund
    benchmark = {"asset": "^IDX", "series": index, "file": path}[source]
    summary = backtest("crp", closes, assets="FUND", benchmark=benchmark, cost_bps=1).summary()
    assert summary["failed_conditions"] == ["total_return"]
    assert "omits dividends" in summary["verdict"]


@pytest.mark.parametrize(("name", "expected"), [("A", False), ("SPX", False), ("A TR", True)])
@pytest.mark.parametrize("is_column", [False, True])
def test_suspected_price_index_counts_only_if_named_total_return(name, expected, is_column):
    index = make_closes(0).A.rename(name)
    closes = pd.DataFrame({"FUND": index * 1.02 ** (np.arange(len(index)) / 252), name: index})
    if not is_column:
        closes = closes[["FUND"]]
    benchmark = name if is_column else index
    result = backtest("crp", closes, assets="FUND", benchmark=benchmark, cost_bps=1)
    assert result.outperforms_benchmark is expected


@pytest.mark.parametrize("cash_rate", [None, "tbill"])
def test_asset_does_not_beat_itself_diluted_with_cash(cash_rate):
    options = dict(start="1995", end="1999", assets="MSFT", cost_bps=5, cash_rate=cash_rate)
    result = backtest("crp", "us20", benchmark="MSFT:0.6", **options)
    assert result.wealth > result.benchmark_wealth
    assert result.summary()["failed_conditions"] == ["interval" if cash_rate else "total_return"]


@pytest.mark.parametrize("seed", SEEDS)
def test_noise_does_not_beat_bill_fund_with_a_fee(seed):
    closes = make_closes(seed)[["A"]]
    fund_returns = np.random.default_rng(seed).normal(0.02 / 252, 2e-5, len(closes))
    closes = closes.assign(BILLS=100 * np.cumprod(1 + fund_returns))
    options = dict(assets="A", benchmark="BILLS", cost_bps=5, risk_free_rate=0.025)
    result = backtest("crp", closes, **options)
    assert result.sharpe_difference > 3
    assert "interval" in result.summary()["failed_conditions"]


@pytest.mark.parametrize("engine", ["array", "backtrader"])
def test_missing_opens_do_not_fill_at_deciding_close(engine):
    closes = make_reverting_closes(0, lag=1)
    opens = closes * np.nan
    opens.iloc[-1] = closes.iloc[-1]
    result = backtest(BuyLoser, Prices(closes, opens), cost_bps=1, engine=engine)
    assert result.run.fill == "open"
    assert result.wealth == pytest.approx(backtest(BuyLoser, closes, cost_bps=1).wealth)
    assert not result.outperforms_benchmark


@pytest.mark.parametrize(("delisting_return", "expected"), [(None, ["delistings"]), (0, [])])
def test_position_without_final_prices_is_stressed(delisting_return, expected):
    closes = make_closes(0)[["A"]][:100]
    closes["B"] = closes.A * np.exp(np.random.default_rng(1).normal(0.002, 0.003, 100).cumsum())
    closes.iloc[-3:, 1] = np.nan
    options = dict(weights="B:1", benchmark="A", cost_bps=1, delisting_return=delisting_return)
    assert backtest("crp", closes, **options).summary()["failed_conditions"] == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_reversion_only_at_deciding_close_is_not_claimed(seed):
    closes = make_reverting_closes(seed, lag=1)
    assert not backtest(BuyLoser, closes, cost_bps=1).outperforms_benchmark
    at_close = backtest(BuyLoser, closes, cost_bps=1, fill="close").summary()
    assert at_close["failed_conditions"] == ["fill"]
    assert "trades fill at the deciding close" in at_close["verdict"]


def test_user_orders_at_deciding_close_are_not_claimed():
    class OrderLoser(PortfolioStrategy):
        def decide(self, prices):
            return None

        def next(self):
            if len(self) > 1:
                loser = min(self.datas, key=lambda feed: feed.close[0] / feed.close[-1])
                for feed in sorted(self.datas, key=lambda feed: feed is loser):
                    self.order_target_percent(feed, 0.9 * (feed is loser))

    result = backtest(OrderLoser, make_reverting_closes(0, lag=1)[:300], cost_bps=1)
    assert result.evidence.evaluate_conditions()["failed_conditions"] == ["fill"]


@pytest.mark.parametrize("seed", SEEDS)
def test_planted_tradable_edge_is_claimed(seed):
    closes = make_reverting_closes(seed, lag=2)
    result = backtest(BuyLoser, closes, cost_bps=5)
    assert result.outperforms_benchmark
    assert "It beat equal-weight buy-and-hold" in result.verdict
    assert backtest(BuyLoser, closes).summary()["failed_conditions"] == ["costs"]
    index = drop_holidays(closes.mean(axis=1).rename("INDEX"), seed)
    assert backtest(BuyLoser, closes, cost_bps=5, benchmark=index).outperforms_benchmark


@pytest.mark.parametrize(("lag", "expected"), [(1, False), (2, True)])
def test_studies_claim_only_a_tradable_edge(lag, expected):
    closes, grid = make_reverting_closes(0, lag), {"size": [0.9, 1.0]}
    rows = compare([BuyLoser, "market", "best-stock"], closes, cost_bps=5, workers=1).rows
    wins = {row["strategy"]: row["outperforms_benchmark"] for row in rows}
    assert wins == {"BuyLoser": expected, "market": False, "best-stock": False}
    rows = sweep(BuyLoser, closes, grid, cost_bps=5, workers=1).rows
    assert next(row for row in rows if row["rank"] == 1)["outperforms_benchmark"] is expected
    walk_table = walk_forward(BuyLoser, closes, grid, cost_bps=5, workers=1)
    assert walk_table.result.outperforms_benchmark is expected


class BuyTargets(PortfolioStrategy):
    """Holds the asset other than A that has the earliest column."""

    replay = 0

    def decide(self, prices):
        return np.eye(prices.shape[1])[min(1, prices.shape[1] - 1)]


def make_takeover_prices(daily_gain):
    """Each of 14 assets outgrows A and is then delisted, a hundred bars after the one before."""
    closes = make_closes(0, "A")
    for number in range(1, 15):
        noise = make_closes(number, "B", drift=daily_gain, volatility=0.003).B
        closes[f"T{number}"] = (closes.A * noise / 100)[: 100 * number]
    return Prices(closes)


@pytest.mark.parametrize("engine", ["array", "backtrader"])
@pytest.mark.parametrize(("daily_gain", "expected"), [(0.002, ["delistings"]), (0.01, [])])
def test_win_must_survive_a_loss_on_each_unknown_delisting(daily_gain, expected, engine):
    options = dict(benchmark="A", cost_bps=1, engine=engine)
    summary = backtest(BuyTargets, make_takeover_prices(daily_gain), **options).summary()
    assert summary["failed_conditions"] == expected
    assert summary["delisted_weight"] == pytest.approx(14, rel=1e-6)
    assert ("or suspended position loses 30%" in summary["verdict"]) == bool(expected)


def test_declared_delisting_return_is_not_stressed():
    prices, options = make_takeover_prices(0.002), dict(benchmark="A", cost_bps=1)
    assert backtest(BuyTargets, prices, delisting_return=0, **options).outperforms_benchmark
    assert not backtest(BuyTargets, prices, delisting_return=-0.3, **options).outperforms_benchmark
