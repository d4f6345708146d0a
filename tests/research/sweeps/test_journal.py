"""A sweep resumes from its journal only if the data, settings and code are unchanged."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from markets import make_random_prices

from btfolio.core.rule_runner import RuleRunner
from btfolio.research import backtest, sweep
from btfolio.strategies import PortfolioStrategy

PRICES = make_random_prices(bars=120, opens=True)

RULE_TEMPLATE = """
from btfolio.strategies import PortfolioStrategy

class Fixed(PortfolioStrategy):
    params = dict(share=0.1)

    def decide(self, prices):
        return [self.p.share, {other}, 0, 0]
"""


@pytest.fixture
def decision_passes(monkeypatch):
    """Return a list that gains one item each time a rule is run over the prices."""
    calls, decide_all = [], RuleRunner.decide_all
    monkeypatch.setattr(
        RuleRunner, "decide_all", lambda *args: calls.append(1) or decide_all(*args)
    )
    return calls


def test_sweep_resumes_from_truncated_journal_and_extended_grid(tmp_path, decision_passes):
    grid = {"eps": [-1, -0.5, -0.1, 0]}
    original = sweep("cwmr", PRICES, grid, out=tmp_path)
    journal = tmp_path / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-50])
    decision_passes.clear()
    assert sweep("cwmr", PRICES, grid, out=tmp_path).rows == original.rows
    assert len(decision_passes) == 1 + 1  # the truncated row, and the rerun of the best
    extended = sweep("cwmr", PRICES, {"eps": [0.01, *grid["eps"]]}, out=tmp_path)
    assert len(decision_passes) == 2 + 2
    saved = pd.read_csv(tmp_path / "sweep.csv")
    assert saved.params.map(json.loads).tolist() == extended.params.tolist()


def perturb_prices(field):
    table = getattr(PRICES, field).copy()
    table.iloc[50, 1] *= 1.01
    return replace(PRICES, **{field: table})


@pytest.mark.parametrize(
    "change",
    [
        {"prices": perturb_prices("close")},
        {"prices": perturb_prices("open")},
        {"prices": perturb_prices("open"), "fill": "next-close"},
        {"cost_bps": 1},
        {"commission": "ibkr"},
        {"fill": "close"},
        {"end": "2020-04"},
        {"trade_from": "2020-02"},
        {"variant": "stdev"},
        {"risk_free_rate": 0.01},
    ],
)
def test_journal_rows_are_not_reused_for_other_data_or_settings(tmp_path, change):
    baseline = {"strategy": "cwmr", "prices": PRICES, "grid": {"eps": [-1, 0]}}
    baseline_table = sweep(**baseline, out=tmp_path)
    assert (
        sweep(**baseline | change, out=tmp_path).rows
        == sweep(**baseline | change).rows
        != baseline_table.rows
    )


class RangeVolumeRule(PortfolioStrategy):
    params = dict(share=0.5)

    def decide(self, prices, context):
        activity = (context.high[-1] - context.low[-1]) * context.volume[-1]
        return self.p.share * activity / activity.sum()


@pytest.mark.parametrize("field", ["high", "low", "volume"])
def test_journal_key_covers_every_price_field(tmp_path, field):
    baseline_table = sweep(RangeVolumeRule, PRICES, {"share": [1]}, out=tmp_path)
    perturbed_table = sweep(RangeVolumeRule, perturb_prices(field), {"share": [1]}, out=tmp_path)
    assert (
        perturbed_table.wealth[0]
        == backtest(RangeVolumeRule, perturb_prices(field), share=1).wealth
        != baseline_table.wealth[0]
    )


def test_edited_rule_invalidates_journal(tmp_path):
    def run_sweep(second_weight):
        (tmp_path / "rule.py").write_text(RULE_TEMPLATE.format(other=second_weight))
        return sweep(str(tmp_path / "rule.py"), PRICES, {"share": [0.2]}, out=tmp_path)

    baseline = run_sweep(0.1)
    assert "Resumed" in run_sweep(0.1).page.notes[-1]
    assert run_sweep(0.25).wealth[0] != baseline.wealth[0]
