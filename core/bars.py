"""The inputs of a rule: the initial market, blocks of bars, and changes of universe."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled import Flags, Floats, Integers, Times
from .account import AccountView
from .calendar import Calendar
from .history import History


class Bars:
    """Consecutive bars of the assets in the rule's universe.

    A decision at row t may use rows up to t.

    Args:
        start, stop: The range of market rows, with `stop` excluded.
        first_traded: The first row whose decision is traded. Earlier bars only train the rule.
    """

    __slots__ = ("_relatives", "account", "first_traded", "history", "start", "stop")

    def __init__(
        self, history: History, start: int, stop: int, first_traded: int, account: AccountView
    ) -> None:
        self.history, self.start, self.stop = history, start, stop
        self.first_traded, self.account = first_traded, account
        self._relatives: Floats | None = None

    def __len__(self) -> int:
        return self.stop - self.start

    def get_bar(self, row: int) -> Bars:
        """Return a block that contains only bar `row` of this one."""
        start = self.start + row
        return Bars(self.history, start, start + 1, self.first_traded, self.account.slice_from(row))

    @property
    def times(self) -> Times:
        return self.history.market.times[self.start : self.stop]

    @property
    def prices(self) -> Floats:
        """The closes (bars x assets), forward-filled, and back-filled before a listing."""
        return self.field("close")

    @property
    def relatives(self) -> Floats:
        """The price relatives (bars x assets): each close divided by the previous close."""
        if self._relatives is None:
            closes = self.history.get_window("close", self.start - 1, self.stop)
            self._relatives = closes[1:] / closes[:-1]
        return self._relatives

    @property
    def observed(self) -> Floats:
        """The price relatives of the feeds that are observed but not traded."""
        observed, start, stop = self.history.observed, self.start, self.stop
        if observed is None:
            return np.empty((len(self), 0))
        closes, previous_closes = (
            observed.last_closes[start:stop],
            observed.last_closes[start - 1 : stop - 1],
        )
        return np.divide(
            closes, previous_closes, out=np.ones_like(closes), where=previous_closes > 0
        )

    @property
    def trading(self) -> Flags:
        """A mask of the bars from `first_traded` on. Earlier bars only train the rule."""
        return np.arange(self.start, self.stop) >= self.first_traded

    @property
    def due(self) -> Flags:
        """A mask of the bars whose target may be traded. A slow rule can skip the others."""
        if self.first_traded == sys.maxsize or not self.account.is_current:
            return np.ones(len(self), np.bool_)  # any bar may become the first traded
        return self.account.get_due_mask(len(self))

    def field(self, name: str) -> Floats:
        """Return the table (bars x assets) for `name`: "open", "high", "low" or "volume"."""
        return self.history.get_window(name, self.start, self.stop)


@dataclass(slots=True)
class Market:
    """The assets in the rule's universe, at the bar on which the rule starts."""

    bar: Bars
    """The starting bar. It has no price relatives, since no return has been observed."""
    future: Bars | None
    """Every bar whose return is still to be earned. None except for hindsight benchmarks."""

    @property
    def assets(self) -> list[str]:
        return list(self.bar.history.assets)

    @property
    def size(self) -> int:
        return len(self.bar.history.assets)

    @property
    def bond(self) -> int | None:
        """The index of the synthetic bond in `assets`, or None."""
        history = self.bar.history
        indices = np.flatnonzero(history.columns == history.market.bond)
        return int(indices[0]) if len(indices) else None

    @property
    def observed(self) -> list[str]:
        """The names of the feeds that are observed but not traded."""
        observed = self.bar.history.observed
        return [] if observed is None else list(observed.assets)

    @property
    def calendar(self) -> Calendar:
        return self.bar.history.market.calendar

    @property
    def time(self) -> np.datetime64:
        time: np.datetime64 = self.bar.times[0]
        return time

    @property
    def trading(self) -> bool:
        """Whether the initial decision is traded, which means that there are no training bars."""
        return self.bar.start >= self.bar.first_traded

    def history(self, bars: int | None = None) -> Floats:
        """Return a copy of the closes up to and including this bar: all, or the last `bars`."""
        stop = self.bar.stop
        start = 0 if bars is None else max(stop - bars, 0)
        return self.bar.history.get_window("close", start, stop).copy()


@dataclass(slots=True)
class AssetChange:
    """A change of universe that retains at least one asset. Assets are on the last axis."""

    market: Market
    """The new universe, at the last bar that the rule has processed."""
    source: Integers
    """Each asset's index in the previous universe, or -1 for an added asset."""

    @property
    def added_mask(self) -> Flags:
        return self.source < 0

    def carry(self, values: NDArray[Any], added_assets: Any = None) -> NDArray[Any]:
        """Reindex `values` from the previous universe to the new one.

        Args:
            values: An array whose last axis is the previous universe.
            added_assets: The value for added assets; by default, the mean over the retained assets.

        Returns:
            A new array whose last axis is the new universe.
        """
        reindexed, added_mask = values.take(self.source, axis=-1), self.added_mask
        if added_mask.any():
            mean = (
                reindexed[..., ~added_mask].mean(axis=-1, keepdims=True)
                if added_assets is None
                else None
            )
            reindexed[..., added_mask] = added_assets if mean is None else mean
        return reindexed

    def reindex_weights(self, portfolios: Floats) -> Floats:
        """Reindex `portfolios`. Added assets get 1/n, and the others keep their proportions."""
        reindexed: Floats = self.carry(portfolios)
        reindexed += reindexed.sum(axis=-1, keepdims=True) == 0  # every held asset was removed
        totals: Floats = reindexed.sum(axis=-1, keepdims=True)
        return reindexed / totals

    def reindex_log_weights(self, log_weights: Floats) -> Floats:
        """Apply `reindex_weights` to weights stored as unnormalised logarithms."""
        retained = log_weights.take(self.source[~self.added_mask], axis=-1)
        log_mean = np.logaddexp.reduce(retained, axis=-1, keepdims=True) - np.log(
            retained.shape[-1]
        )
        return self.carry(log_weights, log_mean)
