"""The market benchmark: equal-weight buy-and-hold."""

from dataclasses import replace

import numpy as np

from ..compiled import Flags, Floats
from .bars import AssetChange, Bars, Market
from .costs import Costs
from .financing import CASH_ACCOUNT, AccountTerms
from .ledger import Ledger
from .market_data import MarketData
from .rule import Rule
from .rule_runner import RuleRunner
from .simulate import AccountHistory, book_targets
from .trade_limits import TradeLimits


class EqualHoldings(Rule):
    """Decides only when assets are added. The ledger derives the trades from actual holdings.

    Between decisions it outputs the weights of a cost-free account, for rules that wrap it.
    """

    replay: int | None = 0
    buy_and_hold = True
    _equal_weights: Floats

    def prepare(self, market: Market) -> None:
        self._reset_equal_weights(market)
        self._units = np.zeros(market.size)

    def get_initial_weights(self, market: Market) -> Floats:
        if market.trading:
            self._buy_added_assets(market.bar.prices[0])
        return self._equal_weights

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        training_count = min(max(bars.first_traded - bars.start, 0), len(bars))
        weights[:training_count], hold[:] = self._equal_weights, True
        if training_count == len(bars):
            return
        prices, holdings = bars.prices[training_count:], weights[training_count:]
        if self._has_added_assets:
            self._buy_added_assets(prices[0])
            hold[training_count] = False
        np.multiply(prices, self._units, out=holdings)
        if self._units.any():
            holdings /= holdings.sum(axis=1, keepdims=True)

    def resize(self, change: AssetChange) -> bool:
        self._reset_equal_weights(change.market)
        self._units = change.carry(self._units, 0.0)
        return True

    def _reset_equal_weights(self, market: Market) -> None:
        stock_mask = np.arange(market.size) != market.bond
        self._equal_weights, self._has_added_assets = stock_mask / max(stock_mask.sum(), 1), True

    def _buy_added_assets(self, prices: Floats) -> None:
        values = self._units * prices
        held_mask = values > 0
        values[~held_mask & (self._equal_weights > 0)] = (
            values[held_mask].mean() if held_mask.any() else 1.0
        )
        self._units, self._has_added_assets = values / prices, False


class Benchmark:
    """The market benchmark from the close of `first_row` on, for any costs and fill mode."""

    def __init__(self, market: MarketData, first_row: int) -> None:
        self._market = market
        runner = RuleRunner(EqualHoldings(), self._build_ledger(None, 1.0, "close"))
        runner.start_at(first_row)
        runner.decide(len(market))
        self._targets, self._targets.first_row = runner.targets, first_row

    def compute_values(
        self, costs: Costs | None = None, cash: float = 1.0, fill: str = "close"
    ) -> Floats:
        """Return the account value at each close. `costs=None` means no costs."""
        return self.simulate_history(costs, cash, fill, CASH_ACCOUNT).values

    def simulate_history(
        self, costs: Costs | None, cash: float, fill: str, terms: AccountTerms
    ) -> AccountHistory:
        """Return the history of an account with the cash flows of `terms`, and without margin."""
        ledger = self._build_ledger(costs, cash, fill, replace(terms, borrow_fees=None))
        history = book_targets(self._targets, ledger, cash)
        return history.extend_past_depletion(lambda: self.compute_values(costs, cash, fill))

    def _build_ledger(
        self, costs: Costs | None, cash: float, fill: str, terms: AccountTerms = CASH_ACCOUNT
    ) -> Ledger:
        asset_count = self._market.asset_count
        costs, limits = (
            costs or Costs.from_proportional_rate(0, asset_count),
            TradeLimits(np.zeros(asset_count)),
        )
        return Ledger(self._market, costs, limits, cash, fill, terms=terms, buy_and_hold=True)
