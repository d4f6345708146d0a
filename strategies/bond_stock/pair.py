"""Base classes of the bond/stock rules and strategies."""

import numpy as np
import pandas as pd

from ...backtrader_adapter.user_classes import find_overridden_methods
from ...compiled import Floats, Times
from ...core.algorithm import Algorithm
from ...core.bars import Market
from ...core.market_data import MarketData
from ...core.prices import format_timestamp
from ...core.rule import Rule
from ...core.sleeves import Sleeve, Sleeves
from ...errors import SettingError
from ...formats import format_count
from ..base import PortfolioStrategy
from ..training import find_midpoint
from ..wrappers.limits import apply_limits
from ..wrappers.resampled import apply_resampling

MAX_STOCKS = 50
"""Each sleeve's account spans every stock, so memory grows with the square of their number."""
CUSTOM_RULE_METHODS = ("decide", "as_rule", "__init__")
"""A subclass that overrides any of these is a single rule, and cannot be copied for each stock."""


class BondStockRule(Algorithm):
    """Chooses the stock's weight, and keeps the rest in the bond."""

    replay = None

    _initial_stock_weight = 0.0
    """The stock's weight at the first close."""

    def prepare(self, market: Market) -> None:
        if market.bond is None:
            raise SettingError(
                f"{self.get_label()} needs a bond beside the stock, and has none on "
                f"{format_timestamp(market.time)}. Give --bond-rate or, in your own Cerebro, add "
                "one with cerebro.adddata(BondFeed(stock)), where BondFeed comes from "
                "btfolio.feeds."
            )
        self._bond_index = market.bond
        self._stock_index = 1 - market.bond if market.size > 1 else None

    def get_initial_weights(self, market: Market) -> Floats:
        weights = np.empty((1, market.size))
        self._write_weights(self._initial_stock_weight, weights)
        return weights.ravel()

    def _write_weights(self, stock_weights: Floats | float, weights: Floats) -> None:
        """Write rows of weights. Before the stock lists and after it delists, all is bond."""
        if self._stock_index is None:
            weights[:] = 1.0
        else:
            weights[:, self._stock_index] = stock_weights
            weights[:, self._bond_index] = 1 - stock_weights


class BondStockStrategy(PortfolioStrategy):
    """Trains on the first half of the bars by default, and runs several stocks as sleeves."""

    source = "The bond/stock reinforcement-learning paper"
    needs_bond = True
    default_data = "wmt"

    def get_default_trade_from(self, times: Times | None) -> pd.Timestamp | None:
        return find_midpoint(times)

    def choose_assets(
        self, available: list[str], bond: str | None = None
    ) -> tuple[list[str], list[str]]:
        traded, observed = super().choose_assets(available, bond)
        cls, stocks = type(self), [name for name in traded if name != bond]
        overrides = find_overridden_methods(cls, *CUSTOM_RULE_METHODS)
        max_stocks = 1 if overrides or cls.get_cerebro_requirement(self) else MAX_STOCKS
        if len(stocks) > max_stocks:
            stock_list = ", ".join(stocks[:5]) + (" and more" if len(stocks) > 5 else "")
            raise SettingError(
                f"{cls.get_label()} trades at most {format_count(max_stocks, 'stock')} against a "
                f"bond, but has {len(stocks)}: {stock_list}. Choose with assets={stocks[0]!r} (on "
                f"the command line, --param assets={stocks[0]}), or use a strategy for many "
                "assets, such as cwmr."
            )
        return traded, observed

    def adapt_to_market(self, rule: Rule, market: MarketData) -> Rule:
        """Return `rule`, or for several stocks, equal sleeves with a copy of the rule each."""
        stocks = [name for index, name in enumerate(market.assets) if index != market.bond]
        if len(stocks) < 2:
            return rule
        bond = () if market.bond is None else (market.assets[market.bond],)
        cls, config, share = type(self), self._run_config, 1 / len(stocks)
        stock_rule = cls.create_standalone(config, **cls.get_settings(self)).as_rule()
        stock_rule = apply_resampling(stock_rule, config)
        sleeves = [
            Sleeve(name, share, stock_rule, config.rebalance, (name, *bond)) for name in stocks
        ]
        return apply_limits(Sleeves(cls.get_label(), sleeves), config)
