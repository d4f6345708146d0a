"""Tests of `blend` against its sleeves run separately, and of learners on several stocks."""

import json

import backtrader as bt
import numpy as np
import pytest
from click.testing import CliRunner
from markets import (
    ENGINE_OPTIONS,
    assert_same_curve,
    make_irregular_prices,
    make_random_prices,
    run_strategy,
)
from report_parser import ReportParser

from btfolio.brokers import ProportionalCommission
from btfolio.cli import program
from btfolio.errors import SettingError
from btfolio.feeds import Prices, add_feeds, load_prices
from btfolio.paper import LocalBroker, account_status
from btfolio.research import backtest, compare, sweep
from btfolio.strategies import Blend, PortfolioStrategy


class Loser(PortfolioStrategy):
    """Moves everything to another asset on every bar."""

    def decide(self, prices):
        return np.eye(prices.shape[1])[len(prices) % prices.shape[1]]


SLEEVES = [(Loser, 2), ("tco", 1), ("olmar", {"window": 3}, 1)]
SHARES = {"market": 0.6, "Loser": 0.2, "tco": 0.1, "olmar": 0.1}


def run_sleeves_separately(prices, **options):
    rules = [("market", {}), (Loser, {}), ("tco", {}), ("olmar", {"window": 3})]
    rule_shares = zip(rules, SHARES.values(), strict=True)
    return [
        share * backtest(rule, prices, **params, **options).equity
        for (rule, params), share in rule_shares
    ]


@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
@pytest.mark.parametrize("seed", range(24))
def test_blend_equity_is_at_least_sum_of_sleeves(seed, fill):
    prices = make_irregular_prices(seed)
    options = {"fill": fill, "cost_bps": [0, 30, 300][seed % 3]}
    options |= [{}, {"cash_rate": 0.1}, {"rebalance": 5}, {"trade_from": prices.dates[20]}][
        seed // 6
    ]
    result = backtest("blend", prices, floor=0.6, strategies=SLEEVES, **options)
    sleeves = run_sleeves_separately(prices, **options)
    assert (result.equity >= sum(sleeves) * (1 - 1e-9)).all()
    assert (result.equity >= 0.6 * result.benchmark_equity).all()
    if not options["cost_bps"]:
        assert_same_curve(result.equity, sum(sleeves))
    final_shares = [sleeve.iloc[-1] / sum(sleeves).iloc[-1] for sleeve in sleeves]
    assert result.sleeves == pytest.approx(dict(zip(SHARES, final_shares, strict=True)))


@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
def test_summary_reports_sleeves_of_the_run(fill):
    options = dict(floor=0.6, strategies=SLEEVES, fill=fill, cost_bps=30)
    result = backtest("blend", make_irregular_prices(0), **options)
    expected = dict(result.sleeves)
    assert list(expected) == list(SHARES)
    assert result.summary()["sleeves"] == expected


@pytest.mark.parametrize("fill", ["close", "open", "next-close"])
@pytest.mark.parametrize("seed", range(3))
def test_blend_equity_matches_across_engines_and_streaming(seed, fill):
    prices, params = (
        make_irregular_prices(seed),
        {"strategies": SLEEVES, "fill": fill, "olmar.eps": 3},
    )
    array, *cerebro_results = (
        backtest("blend", prices, cost_bps=20, **params, **path) for path in ENGINE_OPTIONS
    )
    cerebro = bt.Cerebro(preload=False, stdstats=False)
    cerebro.broker.setcash(100_000)
    cerebro.broker.addcommissioninfo(ProportionalCommission(bps=20))
    add_feeds(cerebro, prices)
    for equity in (
        run_strategy(cerebro, Blend, **params).analyzers.wealth.equity,
        *(o.equity for o in cerebro_results),
    ):
        assert_same_curve(equity, array.equity)


def test_netting_reduces_costs():
    prices = make_random_prices(bars=200)
    result = backtest("blend", prices, floor=0.6, strategies=SLEEVES, cost_bps=50)
    assert result.values[-1] > 1.001 * sum(run_sleeves_separately(prices, cost_bps=50)).iloc[-1]


@pytest.mark.parametrize("benchmark", ["A1", "A0:0.6,A1:0.4", "crp", "min-variance"])
def test_floor_follows_selected_benchmark(benchmark):
    result = backtest(
        "blend", make_random_prices(bars=600), strategies=Loser, benchmark=benchmark, cost_bps=200
    )
    assert (result.equity / result.benchmark_equity).min() == pytest.approx(0.8, abs=0.02)
    assert (result.equity >= 0.8 * result.benchmark_equity).all()
    assert next(iter(result.sleeves)) == benchmark


def test_blend_starts_after_longest_warm_up_and_respects_cap():
    params = {"strategies": "momentum,cwmr", "momentum.window": 30, "max_weight": 0.3}
    result = backtest("blend", make_random_prices(6, 90), **params)
    assert result.first == 30
    assert result.weights.max(axis=None) <= 0.3 + 1e-9


def test_dotted_parameters_reach_sleeve_in_sweep_compare_and_cli(tmp_path):
    expected = backtest("cwmr", "djia", eps=-1).wealth
    params = {"floor": 0, "strategies": "cwmr"}
    assert sweep("blend", "djia", {"cwmr.eps": [-1]}, **params).wealth[0] == pytest.approx(expected)
    assert compare([("blend", params)], "djia", **{"cwmr.eps": -1}).wealth[0] == pytest.approx(
        expected
    )
    command_line = (
        "--strategy blend --data djia --param floor=0 --param strategies=cwmr --param cwmr.eps=-1"
    )
    invocation = CliRunner().invoke(
        program, [*command_line.split(), "--json", "--report", tmp_path / "r.html"]
    )
    assert json.loads(invocation.stdout)["wealth"] == pytest.approx(expected)
    texts = ReportParser(tmp_path / "r.html").texts
    first_cell = texts.index("At the end", texts.index("Sleeves")) + 1
    assert texts[first_cell : first_cell + 3] == ["cwmr", "100.0%", "100.0%"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"olmar.eps": 1}, "Unknown sleeve"),
        ({"cwmr.nothing": 1}, "Unknown cwmr parameter"),
        ({"cwmr.lot": 1}, "for the whole account"),
        ({"strategies": "bcrp"}, "hindsight"),
        ({"strategies": "cwmr:0"}, "above 0"),
        ({"floor": 80}, "floor must be"),
    ],
)
def test_invalid_blend_parameters_raise_setting_error(params, message):
    with pytest.raises(SettingError, match=message):
        backtest("blend", "djia", **params)


@pytest.mark.parametrize("name", ["blend", "kelly"])
@pytest.mark.parametrize("opens", [False, True])
def test_paper_account_matches_backtest(name, opens, tmp_path):
    prices = make_random_prices(4, 300, opens=opens)
    noise = np.exp(0.1 * np.random.default_rng(0).normal(size=prices.close.shape))
    prices = Prices(prices.close * noise, prices.open * noise if opens else None)
    for bars in range(290, 301):
        cerebro = bt.Cerebro(stdstats=False)
        cerebro.broker = LocalBroker(tmp_path / "a.db", coc=prices.open is None)
        cerebro.broker.addcommissioninfo(ProportionalCommission(bps=5))
        add_feeds(cerebro, prices.head(bars))
        cerebro.addstrategy(backtest(name, prices).run.strategy)
        cerebro.run()
    expected, status = (
        backtest(
            name,
            prices,
            cost_bps=5,
            trade_from=prices.dates[290],
            fill="open" if opens else "close",
        ),
        account_status(tmp_path / "a.db"),
    )
    assert status["equity"] == pytest.approx(expected.values[-1], rel=1e-9)
    assert status.get("sleeves") == pytest.approx(expected.sleeves)


STOCKS = load_prices("us20", start="2015", end="2018").select(["KO", "AMD", "XOM"])


@pytest.mark.parametrize("name", ["model-based", "q-learning", "linear-q", "oracle"])
def test_learner_on_several_stocks_equals_mean_of_single_stock_runs(name):
    options = {"cost_bps": 5, "bond_rate": "tbill"}
    single_stock_results = [
        backtest(name, STOCKS, assets=stock, **options) for stock in STOCKS.assets
    ]
    array, *cerebro_results = (backtest(name, STOCKS, **options, **path) for path in ENGINE_OPTIONS)
    for result in (array, *cerebro_results):
        assert_same_curve(result.equity, sum(item.equity for item in single_stock_results) / 3)
    assert list(array.summary()["sleeves"]) == STOCKS.assets
    if name != "oracle":
        amd_policy = array.policy[array.policy.asset == "AMD"]
        assert amd_policy.value.tolist() == pytest.approx(
            single_stock_results[1].policy.value.tolist(), abs=1e-9
        )


@pytest.mark.parametrize("name", ["model-based", "q-learning", "linear-q", "neural-q"])
def test_policy_reflects_synthetic_mean_reversion(name, tmp_path):
    close = make_random_prices(1, 3000, volatility=0).close
    close *= np.exp(np.random.default_rng(0).normal(0, 0.02, close.shape))
    params = {"mem": 2, "update": "all", "gamma": 0.5} if name == "q-learning" else {}
    result = backtest(name, close, fill="close", **params)
    best = result.policy[result.policy.best].set_index("state").action
    down, up = {"model-based": ("down", "up"), "q-learning": ("low, middle", "high, middle")}.get(
        name, ("return 1 at -2 deviations", "return 1 at +2 deviations")
    )
    assert (best[down], best[up]) == (1, 0)
    result.report(tmp_path / "r.html")
    texts = ReportParser(tmp_path / "r.html").texts
    policy_cells = texts[texts.index("What was learnt") :]
    assert [policy_cells[policy_cells.index(state) + 1] for state in (down, up)] == ["100%", "0%"]
    assert backtest("crp", close).policy is None
