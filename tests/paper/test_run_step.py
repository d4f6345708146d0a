"""A step from a `Run`, against the same step in Cerebro."""

from dataclasses import replace

import backtrader as bt
import numpy as np
import pytest
from markets import make_ragged_prices, make_random_prices
from paper_accounts import dump_account, slice_through_row

from btfolio.paper import AccountError, LocalBroker
from btfolio.paper.run_step import collect_inputs, step_run
from btfolio.paper.settings import collect_settings, describe_changes
from btfolio.research.run import Run

PRICES = make_random_prices(4, 45, opens=True)


@pytest.mark.parametrize(
    ("strategy", "prices", "options"),
    [
        ("cwmr", make_ragged_prices(opens=True, bars=45), {"delisting_return": -0.3}),
        ("tco", PRICES, {"fill": "close", "lot": 1, "cash_rate": 0.03, "impact": 1}),
        ("crp", PRICES.with_bond(), {"weights": "A0:0.6,bond:0.4", "max_weight": 0.5}),
        ("blend", PRICES, {"benchmark": "A1", "rebalance": "weekly"}),
        ("crp", PRICES, {"observe": "A3", "benchmark": "A3"}),
    ],
)
def test_step_without_cerebro_writes_same_file(tmp_path, monkeypatch, strategy, prices, options):
    for row in (20, 21, 25, 44):
        run = Run.from_options(strategy, slice_through_row(prices, row), cost_bps=10, **options)
        direct_broker, cerebro_broker = (
            LocalBroker(tmp_path / name, allow_missing=True, benchmark=run.benchmark)
            for name in ("direct", "cerebro")
        )
        run.build_cerebro(cerebro_broker, run.observed, fill=run.fill).run()
        with monkeypatch.context() as patch:
            patch.delattr(bt.Cerebro, "run")
            step, _ = step_run(run, direct_broker, run.fill, run.observed)
        assert step == cerebro_broker.step
    assert dump_account(tmp_path / "direct") == dump_account(tmp_path / "cerebro")


def test_observed_asset_without_newest_price_stops_step(account):
    close = PRICES.close.copy()
    close.iloc[-1, 3] = np.nan
    prices = replace(PRICES, close=close)
    run = Run.from_options("crp", prices, observe="A3")
    with pytest.raises(AccountError, match="missing for A3"):
        step_run(run, LocalBroker(account), None, prices.select(["A3"]))


@pytest.mark.parametrize(("value", "expected"), [(1, []), (2, ["leverage was 1 and is now 2"])])
def test_option_absent_from_stored_settings_is_compared_with_its_default(value, expected):
    inputs = collect_inputs(Run.from_options("crp", PRICES), None, None)
    stored, strategy = collect_settings(inputs, inputs.market, 0), inputs.strategy
    strategy = replace(
        strategy,
        options={**strategy.options, "leverage": value},
        defaults={**strategy.defaults, "leverage": 1},
    )
    current = collect_settings(replace(inputs, strategy=strategy), inputs.market, 0)
    assert describe_changes(stored, current, strategy) == expected
