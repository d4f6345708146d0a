"""Runs a rule over market data to produce target weights, for every engine."""

import sys
from time import perf_counter

import numpy as np
import pandas as pd

from .. import progress
from ..compiled import Flags, Floats, Integers
from ..errors import DataError, RuleError, SettingError
from ..formats import format_truncated_list
from .account import AccountAccess, AccountView
from .bars import AssetChange, Bars, Market
from .history import History
from .ledger import Ledger
from .market_data import MarketData
from .prices import format_timestamp
from .rule import Rule
from .schedule import Schedule, compute_due_mask, is_period_end
from .targets import PENDING, Targets, WeightBounds, describe_invalid_weights
from .universe import AssetSet, Universe

# Blocks fit in the CPU cache, and are short enough for a progress bar and Ctrl-C.
FIRST_BLOCK_BARS, MAX_BLOCK_CELLS, BLOCK_SECONDS = 32, 32_768, 0.1
MAX_QUADRATIC_CELLS = 2**23  # limits the first block, since a bar may take O(asset_count**2) time


class RuleRunner:
    """Passes unprocessed bars to a rule, and records its decisions in `targets`.

    When the universe changes, the rule resizes its state. If it cannot, a new copy starts on the
    new universe and replays the recent bars.

    Args:
        ledger: Supplies the market data, and the account for a rule that requires it.
        observed: Feeds that are observed but not traded, on the same bars.
        rebalance: A period, such as "monthly", a number of bars, or a mask of the due rows.
        trade_from: Trading starts at the last close before this time.
        allowed_mask: The assets that may be in the universe; by default, all.
        market: The bars that the rule sees, if they are not those of `ledger`.
    """

    def __init__(
        self,
        rule: Rule,
        ledger: Ledger,
        observed: MarketData | None = None,
        rebalance: Schedule = "every-bar",
        trade_from: pd.Timestamp | None = None,
        allowed_mask: Flags | None = None,
        market: MarketData | None = None,
    ) -> None:
        self.needs = needs = rule.needs
        self.ledger, self.market = ledger, ledger.market if market is None else market
        self.targets = Targets(
            self.market.asset_count, rule.buy_and_hold, WeightBounds.from_limits(ledger.limits)
        )
        self.start: int | None = None
        """The first row at which the rule may trade, once that is known."""
        self.earliest_row: int | None = 0
        """The row at which the strategy's indicators are ready; None until that is known."""
        self.uses_fill_targets = True
        """False once the rule's weights have been modified externally."""
        self._block_bars = min(
            1 + MAX_QUADRATIC_CELLS // self.market.asset_count**2, FIRST_BLOCK_BARS
        )
        self._observed, self._schedule = (
            observed,
            "every-bar" if rule.applies_schedule else rebalance,
        )
        self._is_once = isinstance(self._schedule, str) and self._schedule == "once"
        self._trade_from = None if trade_from is None else trade_from.to_datetime64()
        self._universe = Universe(self.market, needs.warm_up, allowed_mask, needs.assets)
        self._access = AccountAccess(ledger, self.targets, needs.account, needs.costs)
        self._history = History(self.market, observed, AssetSet(0, np.empty(0, np.int64), 0))
        self._scheduled_row_count = 0
        self._rule_ready_row: int | None = None
        self.rule = rule.bind_to_account(self._access, observed, allowed_mask)
        """The rule instance that made the latest decision, with its learned state."""

    @property
    def used_account(self) -> bool:
        """Whether the rule read the account. If not, the targets are valid for any costs."""
        return self._access.was_used

    def check_fields(self) -> None:
        for field in self.needs.fields:
            if not self.market.has_field(field):
                raise DataError(f"{self.rule.get_label()} needs {field}s, which these prices lack.")

    def find_start(self) -> int:
        """Return the start row in a full history. Raise `SettingError` if no bar is tradable."""
        market, needs = self.market, self.needs
        if len(market) < 2:
            raise SettingError("A backtest needs at least two bars; there is only one.")
        self.check_fields()
        self._update_start()
        if self.start is not None and self.start < len(market) - 1:
            return self.start
        last_timestamp = format_timestamp(market.times[len(market) - 1])
        if self.earliest_row is None or self.earliest_row >= len(market) - 1:
            raise SettingError(
                f"The indicators of {self.rule.get_label()} are not ready before the last bar, "
                f"{last_timestamp}. Give every feed more history."
            )
        if needs.find_earliest_row(market.times[: len(market)]) >= len(market) - 1:
            condition = (
                f"needs {needs.min_row + 1:,} bars before its first decision"
                if needs.min_row >= len(market) - 1
                else f"can decide only after {format_timestamp(needs.starts_after)[:10]}"
            )
            raise SettingError(
                f"{self.rule.get_label()} {condition}, and the last bar is {last_timestamp}. "
                "Give it more prices."
            )
        self.find_ready_row()
        if self._rule_ready_row in (None, len(market) - 1):
            raise SettingError(
                f"{self.rule.get_label()} needs {self.rule.describe_warm_up()} before the last "
                f"bar, {last_timestamp}. Give it more history."
            )
        if (ready_row := self._universe.first_row) is not None and ready_row < len(market) - 1:
            raise SettingError(
                f"trade_from is {format_timestamp(self._trade_from)}, but the last bar is "
                f"{last_timestamp}. Give an earlier date."
            )
        if needs.assets and ready_row is None and self._universe.awaited_mask.any():
            names = [market.assets[i] for i in np.flatnonzero(self._universe.awaited_mask)]
            raise SettingError(
                f"{self.rule.get_label()} starts when all of its assets have prices, and there are "
                f"too few for {format_truncated_list(names)} before the last bar, {last_timestamp}."
            )
        if needs.warm_up > 1:
            raise SettingError(
                f"{self.rule.get_label()} needs a warm-up of {needs.warm_up:,} bars, and no asset "
                f"has that many before the last bar, {last_timestamp}. Give it more history."
            )
        raise SettingError(
            f"No asset is both priced and a member before the last bar, {last_timestamp}."
        )

    def find_ready_row(self) -> int | None:
        """Return the first row that meets the rule's `needs`, or None if there is none yet."""
        self._universe.process_new_bars()
        if self._rule_ready_row is None and len(self.market):
            self._rule_ready_row = self.rule.find_ready_row(self.market)
        if (row := self._universe.first_row) is None or self._rule_ready_row is None:
            return None
        row = max(row, self._rule_ready_row)
        row = max(row, self.needs.find_earliest_row(self.market.times[: len(self.market)]))
        return row if row < len(self.market) else None

    def start_at(self, row: int) -> None:
        """Start trading at `row`, or at the first later row at which an asset is ready."""
        ready_row = self.find_ready_row()
        if self.start is None and ready_row is not None and self.earliest_row is not None:
            self.start = max(row, ready_row, self.earliest_row)
            self._open_account(self.start)
            if self.start < len(self.targets):
                self.targets.make_due(self.start)

    def decide_all(self, stop: int | None = None) -> None:
        """Decide on a full history, or on its rows before `stop`, and report progress."""
        if self.start is None:
            self.find_start()
        self.decide_remaining(stop)

    def decide_remaining(self, stop: int | None = None) -> None:
        """Run `decide_all` without raising an error if no bar is tradable."""
        stop = len(self.market) if stop is None else stop
        with progress.track_task(f"Deciding {self.rule.get_label()}", stop) as advance:
            self.decide(stop, advance)
        if self.targets.first_row is None and self.start is not None:
            self.targets.first_row = (
                self.start
            )  # a rule that never decides holds cash from the start

    def decide_new_bars(self, stop: int, wait_for_start: bool = True) -> None:
        """Decide on the rows before `stop`, for bars that arrive incrementally.

        Only the next bar shows whether the latest is the last close before `trade_from`. Until
        trading starts, the latest bar is therefore deferred if `wait_for_start`, and is otherwise
        decided as not due.
        """
        self._update_start()
        defers_last_bar = wait_for_start and self.start is None
        self.decide(min(stop, len(self.market) - 1) if defers_last_bar else stop)

    def expect_bar(self, row: int, next_time: np.datetime64 | None) -> None:
        """Start trading at `row` if `next_time`, the time of the next bar, reaches `trade_from`."""
        if next_time is not None and self._trade_from is not None and next_time >= self._trade_from:
            self.start_at(row)

    def decide_live_bar(self, latest_row: int, may_trade: bool) -> None:
        """Decide on `latest_row` now. Trading starts at the first due row with `may_trade`."""
        next_day = self.market.times[latest_row] + np.timedelta64(1, "D")
        if may_trade and (self._trade_from is None or next_day >= self._trade_from):
            self.start_at(latest_row)
        self.decide(latest_row + 1)

    def decide(self, stop: int, advance: progress.AdvanceCallback | None = None) -> None:
        """Decide on the rows before `stop`."""
        if stop > self._scheduled_row_count:
            self._extend_schedule(stop if self.start is None else len(self.market))
        changes, start = self._universe.changes, len(self.targets)
        while start < stop:
            # With "once", each bar is due until the rule has given its first target.
            awaits_target = self._is_once and self.targets.first_row is None
            if awaits_target and start >= self._first_traded:
                self.targets.due[start] = True
            if changes and changes[0].row == start and self._change_assets(changes.popleft()):
                end = start + 1
            else:
                end = min(start + self._block_bars, stop, changes[0].row if changes else stop)
                if awaits_target:
                    end = min(end, max(start, self._first_traded) + 1)
                self._run_block(start, end)
            if advance:
                advance(end - start)
            start = end
        if self.rule.applies_schedule and self.uses_fill_targets:
            self.targets.fill_targets = self.rule.get_fill_targets(len(self.targets))

    def _update_start(self) -> None:
        if self.start is None:
            times = self.market.times[: len(self.market)]
            if self._trade_from is None:
                self.start_at(0)
            elif times[-1] >= self._trade_from:
                self.start_at(max(int(np.searchsorted(times, self._trade_from)) - 1, 0))
            else:
                self._universe.process_new_bars()

    def _extend_schedule(self, stop: int) -> None:
        self._universe.process_new_bars()
        self.targets.reserve_rows(stop)
        begin, start = self._scheduled_row_count, self._first_traded
        self.targets.due[begin:stop] = compute_due_mask(
            self._schedule, self.market, begin, stop, start
        )
        if start < begin and is_period_end(self._schedule) and not self.targets.due[begin - 1]:
            # If the previous bar ended its period unexpectedly, the rebalance is made up now.
            (was_end,) = compute_due_mask(self._schedule, self.market, begin - 1, begin, start)
            self.targets.due[begin] |= was_end
        self._scheduled_row_count = stop

    def _open_account(self, row: int) -> None:
        self.ledger.open_at(row)

    def _make_account_view(
        self, block: tuple[Floats, Flags, int], start: int, is_current: bool = True
    ) -> AccountView:
        return AccountView(self._access, self._history.columns, block, start, is_current)

    @property
    def _fill_delay(self) -> int:
        """The number of bars after a decision whose returns it does not earn."""
        return int(self.ledger.fill == "next-close")

    @property
    def _first_traded(self) -> int:
        return sys.maxsize if self.start is None else self.start

    def _run_block(self, start: int, stop: int) -> None:
        start_time, history = perf_counter(), self._history
        raw_weights, hold = self._get_output_buffers(start, stop)
        if len(history.columns):
            account = self._make_account_view((raw_weights, hold, start), start)
            self.rule.learn(
                Bars(history, start, stop, self._first_traded, account), raw_weights, hold
            )
        else:
            hold[:] = True
        self._record_weights(raw_weights, hold, start)
        if perf_counter() - start_time > BLOCK_SECONDS:
            self._block_bars = max(self._block_bars // 2, 1)
        elif stop - start == self._block_bars:
            max_block_bars = max(MAX_BLOCK_CELLS // self.market.asset_count, FIRST_BLOCK_BARS)
            self._block_bars = min(4 * self._block_bars, max_block_bars)

    def _change_assets(self, asset_set: AssetSet) -> bool:
        """Switch to `asset_set`. Return True if that also made the decision at its first row."""
        previous_columns, row = self._history.columns, asset_set.row
        self._history = History(self.market, self._observed, asset_set)
        if not len(asset_set.columns):
            return False
        source = _find_indices(asset_set.columns, previous_columns, self.market.asset_count)
        if (source >= 0).any():
            change = AssetChange(
                self._make_market(self._make_replay_bars(row - 1, row, row), row), source
            )
            if self.rule.resize(change):
                return False
        return self._restart_rule(row)

    def _restart_rule(self, row: int) -> bool:
        rule = self.rule = self.rule.copy_for_restart()
        replay_start = 0 if rule.replay is None else max(row - rule.replay, 0)
        if replay_start == row:
            raw_weights, hold = self._get_output_buffers(row, row + 1)
            account = self._make_account_view((raw_weights, hold, row), row)
            bar = Bars(self._history, row, row + 1, self._first_traded, account)
        else:
            raw_weights = np.empty((row - replay_start, len(self._history.columns)))
            hold, bar = (
                np.zeros(row - replay_start, np.bool_),
                self._make_replay_bars(replay_start, replay_start + 1, row),
            )
        market = self._make_market(bar, row)
        rule.prepare(market)
        initial_weights = rule.get_initial_weights(market)
        raw_weights[0], hold[0] = (
            (0.0, True) if initial_weights is None else (initial_weights, False)
        )
        if replay_start + 1 < row:
            rule.learn(
                self._make_replay_bars(replay_start + 1, row, row), raw_weights[1:], hold[1:]
            )
        if hold.all():  # the restarted rule cannot reproduce the pending target
            self.targets.cursor[PENDING] = False
        if replay_start == row:
            self._record_weights(raw_weights, hold, row)
        return replay_start == row

    def _make_replay_bars(self, start: int, stop: int, current_row: int) -> Bars:
        """Return bars whose decisions are not traded, with the account at `current_row`."""
        block = (*self._get_output_buffers(current_row, current_row), current_row)
        account = self._make_account_view(block, current_row, is_current=False)
        return Bars(self._history, start, stop, self._first_traded, account)

    def _make_market(self, bar: Bars, row: int) -> Market:
        if not self.needs.future:
            return Market(bar, None)
        first_return_row = max(row, self.start or 0) + 1 + self._fill_delay
        return Market(
            bar,
            self._make_replay_bars(min(first_return_row, len(self.market)), len(self.market), row),
        )

    def _get_output_buffers(self, start: int, stop: int) -> tuple[Floats, Flags]:
        asset_count, hold = len(self._history.columns), np.zeros(stop - start, np.bool_)
        if asset_count == self.market.asset_count:
            return self.targets.weights[start:stop], hold
        return np.empty((stop - start, asset_count)), hold

    def _record_weights(self, raw_weights: Floats, hold: Flags, start: int) -> None:
        if (
            row := self.targets.record_weights(self._history.columns, raw_weights, hold, start)
        ) is not None:
            description, hint = describe_invalid_weights(
                raw_weights[row - start], self._history.assets, self.targets.arrays.bounds
            )
            raise RuleError(
                f"{self.rule.get_label()} gave {description} on "
                f"{format_timestamp(self.market.times[row])}. {hint}"
            )


def _find_indices(columns: Integers, previous_columns: Integers, asset_count: int) -> Integers:
    """Return the index of each of `columns` in `previous_columns`, or -1 if it is absent."""
    indices = np.full(asset_count, -1)
    indices[previous_columns] = np.arange(len(previous_columns))
    return indices[columns]
