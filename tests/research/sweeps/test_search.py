import os
import sys

import numpy as np
import pandas as pd
import pytest
from markets import make_random_prices

from btfolio.core.rule_runner import RuleRunner
from btfolio.errors import RuleError, SettingError
from btfolio.research import backtest, sweep
from btfolio.strategies import PortfolioStrategy

PRICES = make_random_prices(bars=120, opens=True)


class FailingRule(PortfolioStrategy):
    params = dict(divisor=1)

    def decide(self, prices):
        if self.p.divisor == "exit":
            os._exit(1)
        return [1 / self.p.divisor, 0, 0, 0]


@pytest.fixture
def decision_passes(monkeypatch):
    """Return a list that gains one item each time a rule is run over the prices."""
    calls, decide_all = [], RuleRunner.decide_all
    monkeypatch.setattr(
        RuleRunner, "decide_all", lambda *args: calls.append(1) or decide_all(*args)
    )
    return calls


@pytest.mark.parametrize("workers", [1, 3])
def test_rows_match_single_runs_in_grid_order(workers):
    grid = {"cost_bps": [0, 25], "eps": np.array([-1, -0.1]), "seed": range(2), "lot": [None, 10]}
    table = sweep("cwmr", PRICES, grid, sample=True, workers=workers)
    assert len(table) == 16
    assert table.params[1] == {"sample": True, "cost_bps": 0, "eps": -1, "seed": 0, "lot": 10}
    for row in table.rows:
        assert backtest("cwmr", PRICES, **row["params"]).measures.items() <= row.items()
    assert table.sort_values("rank").sharpe.is_monotonic_decreasing


def test_large_grid_keeps_order_across_workers():
    grid = {"cost_bps": [0, 5], "eps": np.linspace(-0.1, 0, 201)}
    table = sweep("cwmr", PRICES, grid, workers=2)
    for row in table.rows[::7]:
        assert row["wealth"] == backtest("cwmr", PRICES, **row["params"]).wealth


def test_cost_axis_reuses_decisions(decision_passes):
    sweep("cwmr", PRICES, {"commission": ["ibkr", "alpaca", "flat:1"], "eps": [-1, 0]})
    assert (
        len(decision_passes) == 2 + 1
    )  # the best combination is rerun for the benchmark comparison


def test_cost_aware_learner_recomputes_decisions_at_each_cost():
    table = sweep("model-based", grid={"cost_bps": [0, 5, 20]})
    assert table.wealth.tolist() == [backtest("model-based", cost_bps=c).wealth for c in (0, 5, 20)]


def test_failed_combinations_do_not_affect_other_rows():
    table = sweep(FailingRule, PRICES, {"divisor": [2, 0, 0.5, 4]}, workers=2)
    errors = [row["error"] for row in table.rows]
    assert errors[1].startswith("ZeroDivisionError")
    assert "sum to 2" in errors[2]
    assert table["rank"].isna().tolist() == [False, True, True, False]
    assert table.wealth[3] == backtest(FailingRule, PRICES, divisor=4).wealth


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux runs rules in other processes")
def test_worker_process_exit_raises_rule_error():
    with pytest.raises(RuleError, match="worker process died"):
        sweep(FailingRule, PRICES, {"divisor": [2, "exit"]}, workers=2)


def test_csv_output_escapes_formulas(tmp_path):
    close = PRICES.close.rename(columns={"A0": "=1+1"})
    sweep("cwmr", close, {"observe": ["=1+1", "A1"]}, out=tmp_path)
    assert pd.read_csv(tmp_path / "sweep.csv").observe[0] == "'=1+1"


@pytest.mark.parametrize("option", ["out", "report"])
def test_unwritable_path_raises_before_any_run(tmp_path, decision_passes, option):
    (tmp_path / "file").touch()
    with pytest.raises(SettingError, match="Cannot write"):
        sweep("cwmr", PRICES, {"eps": [0]}, **{option: tmp_path / "file" / "inside"})
    assert not decision_passes


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({}, {}, "Give a grid"),
        ({"esp": [1]}, {}, "Did you mean 'eps'"),
        ({"eps": []}, {}, "no values"),
        ({"eps": [1]}, {"eps": 2}, "both in the grid and fixed"),
        ({"phi": [-1, -2]}, {}, "Every combination failed.*phi must be"),
        ({"seed": range(10**12)}, {}, "limit is 100,000"),
        ({"seed": range(1000), "eps": range(1000)}, {}, "limit is 100,000"),
    ],
)
def test_invalid_arguments_raise_setting_error(grid, options, message):
    with pytest.raises(SettingError, match=message):
        sweep("cwmr", PRICES, grid, **options)
