"""Base class of the rules that compute a portfolio from a window of past returns."""

from typing import NamedTuple

import numpy as np

from ..compiled import Flags, Floats, Integers
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.history import History
from ..core.parameters import parameter, require_integer
from .simplex import RELATIVE_TIE_TOLERANCE


class ReturnBlock(NamedTuple):
    """The `returns` between the closes of `columns` of `history`, from `first_row` on."""

    returns: Floats
    history: History
    first_row: int
    columns: Integers

    def find_missing(self) -> Flags:
        """Return a mask of the missing or stale closes, with one more row than `returns`."""
        missing = self.history.find_missing(self.first_row, self.first_row + len(self.returns) + 1)
        return missing if len(self.columns) == missing.shape[1] else missing.take(self.columns, 1)


class LookbackRule(Algorithm):
    """Solves only on the bars that are due. It never holds the synthetic bond."""

    class Parameters(Algorithm.Parameters):
        window: int = parameter(252, require_integer(at_least=2, at_most=100_000))

    p: Parameters

    replay = 0

    @property
    def warm_up(self) -> int:
        return int(self.p.window) + 1

    def solve_windows(
        self, returns: Floats, ends: Integers, initial_weights: Floats, portfolios: Floats
    ) -> None:
        """Write into `portfolios` a solution for the `window` returns before each of `ends`.

        `initial_weights` is the portfolio before the first window, or all zeros.
        """
        raise NotImplementedError

    def solve_block(
        self, block: ReturnBlock, ends: Integers, initial_weights: Floats, portfolios: Floats
    ) -> None:
        """Call `solve_windows`. Override it to distinguish missing prices from zero returns."""
        self.solve_windows(block.returns, ends, initial_weights, portfolios)

    def prepare(self, market: Market) -> None:
        self.portfolio = np.zeros(market.size)
        self._set_universe(market)

    def resize(self, change: AssetChange) -> bool:
        self.portfolio = change.carry(self.portfolio, 0.0)
        self._set_universe(change.market)
        return True

    def get_initial_weights(self, market: Market) -> Floats:
        self._write_targets(market.bar, np.ones(1, np.bool_), np.empty((1, market.size)))
        return self.portfolio

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        due = bars.due.copy()
        due[0] |= self._is_new_universe
        self._write_targets(bars, due, weights)

    def _set_universe(self, market: Market) -> None:
        self._bond_index, self._is_new_universe = market.bond if market.size > 1 else None, True

    def _write_targets(self, bars: Bars, due: Flags, weights: Floats) -> None:
        rows, window = np.flatnonzero(due), int(self.p.window)
        portfolios = np.zeros((len(rows) + 1, weights.shape[1]))
        portfolios[0] = self.portfolio
        if len(rows):
            first_row = bars.start + rows[0] - window
            closes = bars.history.get_window("close", first_row, bars.start + rows[-1] + 1)
            columns = np.flatnonzero(np.arange(weights.shape[1]) != self._bond_index)
            closes = closes if self._bond_index is None else closes.take(columns, axis=1)
            solved = np.zeros((len(rows), len(columns)))
            returns = closes[1:] / closes[:-1]
            returns -= 1
            block = ReturnBlock(returns, bars.history, first_row, columns)
            self.solve_block(block, rows - rows[0] + window, self.portfolio[columns], solved)
            portfolios[1:, columns] = solved
        portfolios.take(due.cumsum(), axis=0, out=weights, mode="clip")
        self.portfolio, self._is_new_universe = portfolios[-1], False


MIN_VARIANCE = (100 * RELATIVE_TIE_TOLERANCE) ** 2
"""At or below this variance an asset is stale, not riskless: it has no weight if another varies."""
