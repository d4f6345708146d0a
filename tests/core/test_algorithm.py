"""An algorithm is a plain object, which runs without a strategy."""

import backtrader as bt
import numpy as np
import pytest
from markets import make_random_prices

from btfolio.core.config import RunConfig
from btfolio.core.costs import Costs
from btfolio.core.ledger import Ledger
from btfolio.core.market_data import MarketData
from btfolio.core.rule_runner import RuleRunner
from btfolio.core.simulate import simulate
from btfolio.core.trade_limits import TradeLimits
from btfolio.errors import SettingError
from btfolio.research import backtest
from btfolio.strategies import CWMR, registered
from btfolio.strategies.cwmr import CWMRRule


def test_no_algorithm_has_a_backtrader_base():
    for strategy in registered().values():
        assert not issubclass(strategy.rule_class, bt.metabase.ParamsBase | bt.Strategy)
        assert strategy.get_parameter_defaults() == strategy.rule_class.Parameters.get_defaults()


def test_algorithm_alone_gives_the_result_of_its_strategy():
    prices = make_random_prices()
    rule = CWMRRule(CWMRRule.Parameters(eps=0.0, sample=True), RunConfig(seed=3))
    account = Costs.from_proportional_rate(0, 4), TradeLimits(np.zeros(4)), 1.0
    _, history = simulate(RuleRunner(rule, Ledger(MarketData.from_prices(prices), *account)))
    expected = backtest("cwmr", prices, eps=0.0, sample=True, seed=3, fill="close")
    assert history.values[-1] == pytest.approx(expected.wealth, rel=1e-12)


def test_parameters_are_validated_on_construction():
    with pytest.raises(SettingError, match="variant must be var or stdev, not 'mean'"):
        CWMRRule.Parameters(variant="mean")
    with pytest.raises(SettingError, match="give phi or confidence, not both"):
        CWMRRule(CWMRRule.Parameters(phi=1, confidence=0.9))


def test_parameter_with_a_plain_default_is_used():
    class EagerRule(CWMRRule):
        class Parameters(CWMRRule.Parameters):
            eps: float = 0.0

    prices, strategy = make_random_prices(), type("Eager", (CWMR,), {"rule_class": EagerRule})
    assert backtest(strategy, prices).wealth == backtest(CWMR, prices, eps=0.0).wealth


def test_parameter_without_annotation_or_with_an_options_name_is_rejected():
    with pytest.raises(SettingError, match=r"Parameters\.eps needs a type annotation"):
        type("Parameters", (CWMRRule.Parameters,), {"eps": 0.0})

    class BandedRule(CWMRRule):
        class Parameters(CWMRRule.Parameters):
            band: float = 0.5

    with pytest.raises(SettingError, match="BandedRule declares the parameter band"):
        type("Banded", (CWMR,), {"rule_class": BandedRule})
