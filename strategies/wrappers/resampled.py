"""A wrapper that shows its rule weekly or monthly bars."""

import sys
from copy import copy
from typing import Self

import numpy as np

from ...compiled import Flags, Floats
from ...core.account import AccountAccess
from ...core.bars import AssetChange, Bars, Market
from ...core.config import RunConfig
from ...core.market_data import MarketData
from ...core.rule import Requirements, Rule
from .wrapper import Wrapper
lazy from ...core.resampling import PeriodRunner


def apply_resampling(rule: Rule, config: RunConfig) -> Rule:
    """Wrap `rule` for the option `resample` of `config`, if that is set."""
    return rule if config.resample is None else Resampled(rule, config.resample)


class Resampled(Wrapper):
    """Runs `inner` on the last bar of each period, and holds on the other bars.

    If trading starts within a period, the first target is that of the latest finished period.
    """

    _runner: PeriodRunner

    def __init__(self, inner: Rule, frequency: str) -> None:
        super().__init__(inner)
        self.frequency, self.replay, self.buy_and_hold = frequency, 0, inner.buy_and_hold

    @property
    def needs(self) -> Requirements:
        """The needs of `inner`, without those that count its bars."""
        return self.inner.needs._replace(warm_up=0, assets=(), min_row=0)

    def bind_to_account(
        self, access: AccountAccess, observed: MarketData | None, allowed_mask: Flags | None
    ) -> Self:
        rule = copy(self)
        rule._runner = PeriodRunner(self.inner, self.frequency, access, observed, allowed_mask)
        return rule

    def find_ready_row(self, market: MarketData) -> int | None:
        self._runner.read_new_bars()
        period = self._runner.find_ready_row()
        return None if period is None else int(self._runner.market.source_rows[period])

    def describe_warm_up(self) -> str:
        bars = f"{max(self._runner.needs.warm_up, 1):,} of the bars of resample={self.frequency!r}"
        return " and ".join(filter(None, [bars, self.inner.describe_warm_up()]))

    def copy_for_restart(self) -> Self:
        """Return this instance, since its runner handles the changes of universe."""
        return self

    def resize(self, change: AssetChange) -> bool:
        return True

    def prepare(self, market: Market) -> None:
        """Do nothing, since the runner prepares `inner` on its first bar."""

    def get_initial_weights(self, market: Market) -> Floats | None:
        weights, hold = np.empty((1, market.size)), np.zeros(1, np.bool_)
        self.learn(market.bar, weights, hold)
        return None if hold[0] else weights[0]

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        runner = self._runner
        runner.read_new_bars()
        source_rows = runner.market.source_rows
        if runner.start is None and bars.first_traded < sys.maxsize:
            runner.start_at(int(source_rows.searchsorted(bars.first_traded, "right")) - 1)
        period_counts = source_rows.searchsorted(np.arange(bars.start, bars.stop), "right")
        # Until trading starts, it is unknown whether the latest period's target will be traded.
        period_counts = np.maximum(period_counts - ~bars.trading, 0)
        segment_starts = [0]
        if runner.needs.ledger:
            segment_starts += (np.flatnonzero(np.diff(period_counts)) + 1).tolist()
        for start, stop in zip(segment_starts, [*segment_starts[1:], len(bars)], strict=True):
            first_period, stop_period = len(runner.targets), int(period_counts[stop - 1])
            runner.account_row = bars.start + start
            if runner.needs.ledger and first_period < stop_period:
                bars.account.get_weights(start)  # books the decisions before this bar
                for period in range(first_period, stop_period):
                    runner.decide(period + 1)
            runner.decide(stop_period)
            counts, targets = period_counts[start:stop], runner.targets
            weights[start:stop] = 0.0
            if stop_period:
                weights[start:stop] = targets.weights[np.ix_(counts - 1, bars.history.columns)]
                weights[start:stop][counts == 0] = 0.0
            decision_counts = np.append(0, targets.rebalance[first_period:stop_period].cumsum())
            hold[start:stop] = np.diff(decision_counts[counts - first_period], prepend=0) == 0
        self.inner = runner.rule
