"""Trades an externally generated table of target weights."""

from copy import copy as shallow_copy
from os import PathLike
from typing import Self

import numpy as np
import pandas as pd

from ..compiled import Flags, Floats, python_or_inlined, vector_kernel
from ..core.account import AccountArrays, update_account
from ..core.algorithm import Algorithm
from ..core.bars import AssetChange, Bars, Market
from ..core.cutoff_times import CutoffTimes
from ..core.parameters import parameter
from ..core.prices import find_asset_indices
from ..core.rule import Rule
from ..errors import SettingError
from ..feeds.weights import WeightTable, check_weight_table, load_weights
from ..formats import format_truncated_list
from .base import PortfolioStrategy
from .benchmarks import reindex_weights
from .simplex import copy

type WeightsSource = str | PathLike[str] | pd.DataFrame | WeightTable

HOLDINGS_TOLERANCE = 1e-9
REPEAT_TOLERANCE = 1e-13
"""Relative, and below the sizer's cash reserve, by which a filled target differs from itself."""


class ReplayRule(Algorithm):
    class Parameters(Algorithm.Parameters):
        weights: WeightsSource | None = parameter(None)

    p: Parameters

    replay = 0
    needs_account = may_defer_first_decision = True

    def check_parameters(self) -> None:
        if self.p.weights is not None:
            self.table = check_weight_table(load_weights(self.p.weights), self.config)

    def copy_for_restart(self) -> Self:
        """Return a copy that shares the loaded table."""
        return shallow_copy(self)

    def prepare(self, market: Market) -> None:
        if self.p.weights is None:
            raise SettingError(
                "replay requires the weights parameter, as in --param weights=weights.csv."
            )
        table, assets = self.table, market.bar.history.market.assets
        self._indices = find_asset_indices(table.assets, assets, "asset in weights")
        self._cutoffs = CutoffTimes(table.times)
        self._row = -1
        self._absent: dict[str, None] = {}
        self._previous_weights, self._was_holdings = np.zeros(market.size), np.zeros(1, np.bool_)

    def resize(self, change: AssetChange) -> bool:
        self._previous_weights = change.carry(self._previous_weights, 0.0)
        return True

    def get_initial_weights(self, market: Market) -> Floats | None:
        weights, hold = np.empty((1, market.size)), np.zeros(1, np.bool_)
        self._read_rows(market.bar, weights, hold)
        self._previous_weights[:] = weights[0]
        return None if hold[0] else weights[0]

    def learn(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        self._read_rows(bars, weights, hold)
        state = self._previous_weights, self._was_holdings
        if _hold_restated_rows(bars.account.get_untracked_arrays(), *state, weights, hold):
            bars.account.mark_used()

    def get_run_notes(self) -> list[str]:
        notes = Rule.get_run_notes(self)
        if getattr(self, "_row", 0) < 0:
            notes.append(
                f"Every row of {self.table} is dated after the last bar, so none is traded."
            )
        if absent := list(getattr(self, "_absent", ())):
            notes.append(
                f"{self.table} wants {format_truncated_list(absent)} at times without a recent "
                "price, or as no member. The other assets share that weight."
            )
        return notes

    def _read_rows(self, bars: Bars, weights: Floats, hold: Flags) -> None:
        """Write the latest row of the table for each bar, and hold where that row is not new."""
        table, history = self.table, bars.history
        cutoffs = self._cutoffs.get_times(history.market.times, bars.start, bars.stop)
        rows = np.searchsorted(table.times, cutoffs, side="right") - 1
        hold[:] = np.diff(rows, prepend=self._row) == 0
        targets = table.weights[np.maximum(rows, 0)] * (rows >= 0)[:, None]
        weights[:] = reindex_weights(targets, self._indices, history)
        is_absent = ~np.isin(self._indices, history.columns) & (self._indices >= 0)
        is_absent &= targets[~hold & bars.trading].any(axis=0)
        self._absent |= dict.fromkeys(table.assets[index] for index in np.flatnonzero(is_absent))
        self._row = int(rows[-1])


class Replay(PortfolioStrategy):
    """Trades the `weights` of a file or DataFrame, each row at the first close from its date on.

    A row that only restates the holdings, as a run's weights.csv does between rebalances, is not
    traded.
    """

    name = "replay"
    source = "Weights made elsewhere"
    rule_class = ReplayRule
    p: ReplayRule.Parameters


@vector_kernel
def _hold_restated_rows(
    account: AccountArrays, previous: Floats, was_holdings: Flags, weights: Floats, hold: Flags
) -> bool:
    """Set `hold` on each new row that restates holdings. Return whether the account decided any.

    Such a row is the previous one after the bar's returns, or equals the account's weights. A
    repeated row is of the same kind as the previous one, which `was_holdings[0]` records.
    """
    used_account = False
    for t in range(len(weights)):
        if hold[t]:
            continue
        if not _is_repeated(weights[t], previous):
            was_holdings[0] = _has_drifted(account, t, weights[t], previous)
            # With late fills, the holdings do not yet show the previous decision.
            if not (was_holdings[0] or account.ledger.is_delayed):
                update_account(account, t)
                was_holdings[0] = _equals_holdings(weights[t], account.weights)
                used_account |= was_holdings[0]
        hold[t] = was_holdings[0]
        copy(weights[t], previous)
    return used_account


@python_or_inlined
def _is_repeated(weights: Floats, previous: Floats) -> bool:
    mismatch_count = 0
    for i in range(len(weights)):
        mismatch_count += abs(weights[i] - previous[i]) > REPEAT_TOLERANCE * abs(previous[i])
    return mismatch_count == 0


@python_or_inlined
def _equals_holdings(weights: Floats, holdings: Floats) -> bool:
    mismatch_count = 0
    for i in range(len(weights)):
        mismatch_count += abs(weights[i] - holdings[i]) > HOLDINGS_TOLERANCE
    return mismatch_count == 0


@python_or_inlined
def _has_drifted(account: AccountArrays, bar: int, weights: Floats, previous: Floats) -> bool:
    """Return whether `weights` are `previous` after the returns of `bar`. Uses account.weights."""
    ledger, row, drifted = account.ledger, account.start + bar, account.weights
    total = cash_growth = ledger.cash_growth[row]
    for i in range(len(weights)):
        previous_close, close = (
            ledger.last_closes[row - 1, account.columns[i]],
            ledger.last_closes[row, account.columns[i]],
        )
        drifted[i] = previous[i] * close / previous_close if previous_close > 0 else 0.0
        total += drifted[i] - previous[i] * cash_growth
    for i in range(len(weights)):
        drifted[i] /= total
    return _equals_holdings(weights, drifted)
