"""Every interface derives its options from `RunConfig`."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest
from markets import make_random_prices

from btfolio.cli.run import run as run_command
from btfolio.core.config import RESERVED_NAMES, RunConfig, get_options
from btfolio.errors import SettingError
from btfolio.research import backtest
from btfolio.strategies import CRP, PortfolioStrategy

ROOT = Path(__file__).parents[2]
PRICES = make_random_prices()


def test_command_line_has_a_flag_for_each_option_that_declares_one():
    flags = {parameter.name: parameter.help for parameter in run_command.params}
    for name, option in get_options().items():
        assert (name in flags) == (option.flag is not None)
        assert flags.get(name, option.description).startswith(option.description)


def test_strategies_take_the_strategy_and_account_options():
    assert PortfolioStrategy.get_defaults() == RunConfig().get_values("strategy", "account")


def test_config_is_frozen_and_validated_on_replacement():
    with pytest.raises(dataclasses.FrozenInstanceError):
        RunConfig().band = 0.1
    with pytest.raises(SettingError, match=r"band must be a number .* not 2"):
        dataclasses.replace(RunConfig(), band=2)


@pytest.mark.parametrize("name", sorted(RESERVED_NAMES))
def test_subclass_cannot_declare_a_reserved_name(name):
    with pytest.raises(SettingError, match=f"declares the parameter {name}.*Rename the parameter"):
        type("Declaring", (CRP,), {"params": {name: 0.3}})


def test_subclass_may_set_the_default_of_a_trading_option():
    weekly = type("Weekly", (CRP,), {"params": {"rebalance": "weekly", "allocation": 0.5}})
    expected = backtest(CRP, PRICES, rebalance="weekly", allocation=0.5)
    assert backtest(weekly, PRICES).wealth == expected.wealth
    assert (
        backtest(weekly, PRICES, rebalance=1, allocation=1).wealth == backtest(CRP, PRICES).wealth
    )


@pytest.mark.parametrize("name", ["cash", "benchmark"])
def test_keyword_that_is_both_a_run_option_and_a_parameter_is_rejected(name):
    strategy = type("Ambiguous", (CRP,), {"params": {name: 1}})
    with pytest.raises(SettingError, match=f"{name} is both an option of the run and a parameter"):
        backtest(strategy, PRICES, **{name: 5})


def test_keyword_types_are_up_to_date():
    pytest.importorskip("ruff")
    script = ROOT / "scripts" / "keyword_types.py"
    expected = subprocess.check_output([sys.executable, script], text=True)
    assert (ROOT / "research" / "keywords.py").read_text("utf-8") == expected
