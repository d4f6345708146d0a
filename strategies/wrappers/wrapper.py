"""Base class of the rules that modify another rule's targets."""

from copy import copy
from typing import Any, Self

import numpy as np

from ...compiled import Flags, Floats
from ...core.bars import AssetChange, Bars, Market
from ...core.rule import Requirements, Rule


class Wrapper(Rule):
    """A rule that delegates to `inner` and inherits its needs. Subclasses implement `adjust`."""

    def __init__(self, inner: Rule) -> None:
        self.inner, self.replay = inner, inner.replay

    def adjust(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        """Modify, in place, the inner rule's output for `bars`.

        Args:
            bars: The block of bars.
            weights: The targets, of shape (bars, assets).
            hold: Whether each row's target triggers no trade.
        """
        raise NotImplementedError

    @property
    def needs(self) -> Requirements:
        return self.inner.needs

    @property
    def innermost(self) -> Rule:
        return self.inner.innermost

    def get_state(self) -> Any:
        return self.inner.get_state()

    def get_label(self) -> str:
        return self.inner.get_label()

    def get_run_notes(self) -> list[str]:
        return self.inner.get_run_notes()

    def get_run_counts(self) -> dict[str, int]:
        return self.inner.get_run_counts()

    def copy_for_restart(self) -> Self:
        wrapper = copy(self)
        wrapper.inner = self.inner.copy_for_restart()
        return wrapper

    def prepare(self, market: Market) -> None:
        self.inner.prepare(market)

    def get_initial_weights(self, market: Market) -> Floats | None:
        if (initial_weights := self.inner.get_initial_weights(market)) is None:
            return None
        weights = np.array([initial_weights], float)
        self.adjust(market.bar, weights, np.zeros(1, np.bool_))
        return weights.ravel()

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        if not self.inner.needs.ledger:
            self.inner.learn(bars, weights, hold)
            self.adjust(bars, weights, hold)
            return
        # The account must trade each adjusted target before the inner rule reads it again.
        for row in range(len(bars)):
            arguments = bars.get_bar(row), weights[row : row + 1], hold[row : row + 1]
            self.inner.learn(*arguments)
            self.adjust(*arguments)

    def resize(self, change: AssetChange) -> bool:
        return self.inner.resize(change)
