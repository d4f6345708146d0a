"""Analyzer base classes that record the account on each step of any strategy."""

from array import array
from collections.abc import Callable
from typing import Any

import backtrader as bt
import numpy as np

from ..compiled import Floats, Integers, Times
from ..core.calendar import Calendar
from ..core.cash_flows import compute_trading_capital
from ..core.interest import Rate
from ..core.measures import EquityCurve, Measures, remove_cash_flows
from ..errors import BtfolioError
from .deferred_observers import AccountSteps
from .executor import get_executor
from .feed_reader import FeedReader, get_bond_rate, get_feeds_by_name
from .staggered_reader import create_reader
from .timestamps import get_calendar, get_period_indices, get_timezone, is_daily, to_times
from .user_classes import is_library_class


class Recorder(bt.Analyzer):
    """Base analyzer. Subclasses implement `compute_metrics`; the finished analyzer pickles."""

    params: Any = dict(periods_per_year=None, risk_free_rate=None)

    def compute_metrics(self) -> Measures:
        raise NotImplementedError

    def get_risk_free_rate(
        self, account_rates: list[Rate | None], times: Times, calendar: Calendar
    ) -> Rate:
        """Return the rate for `curve`. A recorder that reports no ratio needs none."""
        return 0.0

    def start(self) -> None:
        self._step_records = array("d")
        self._clock = self.strategy.lines.datetime
        self._is_running = True
        self._has_listeners = bool(self._children) or not is_library_class(type(self))
        executor = get_executor(self.strategy)
        self._staggered_reader = executor.reader if executor and executor.reader.staggered else None
        self._rows = array("q")

    def _notify_cashvalue(self, cash: float, value: float) -> None:
        if self._has_listeners:
            super()._notify_cashvalue(cash, value)

    def _notify_fund(self, cash: float, value: float, fundvalue: float, shares: float) -> None:
        if self._has_listeners:
            super()._notify_fund(cash, value, fundvalue, shares)
        clock = self._clock
        if (reader := self._staggered_reader) is not None:
            self._rows.append(reader.row)
            adjustment = _compute_repricing_adjustment(reader, self.strategy.broker)
            value, fundvalue = value + adjustment, fundvalue + adjustment / shares
        self._step_records.fromlist([clock.array[clock._idx], value, fundvalue, shares])

    def record_steps(self, steps: AccountSteps) -> None:
        """Record a whole run at once, instead of each step."""
        shares = steps.fund_shares
        columns = steps.date_numbers, steps.values, steps.values / shares, shares
        self._step_records.frombytes(np.column_stack(columns).tobytes())

    def stop(self) -> None:
        self.get_analysis()
        self._is_running = False
        del self._clock, self._step_records, self._staggered_reader, self._rows

    def get_analysis(self) -> Measures:
        if self._is_running and self._step_records:
            self._build_curve()
            self.rets = self.compute_metrics()
        analysis: Measures = self.rets
        return analysis

    def _build_curve(self) -> None:
        """Set `curve`, and the step index, date number and account value of each of its points."""
        date_numbers, values, unit_values, units = np.array(self._step_records).reshape(-1, 4).T
        feeds = self.strategy.datas
        times = to_times(date_numbers, get_timezone(feeds[0]))
        # Different time zones or holidays give Cerebro several steps per bar; keep the last.
        timeframe = min(feed._timeframe for feed in feeds)
        bars = get_period_indices(times, timeframe) if all(map(is_daily, feeds)) else times
        is_included = np.append(bars[1:] != bars[:-1], True)
        if (reader := self._staggered_reader) is not None and reader.row >= 0:
            rows = np.array(self._rows)
            is_included = np.diff(rows, prepend=-1) > 0
            date_numbers, times = np.array(reader.date_numbers)[rows], reader.market.times[rows]
        if (executor := get_executor(self.strategy)) is not None:
            first_row = executor.rule_runner.targets.first_row
            is_included &= date_numbers >= (
                date_numbers[-1] if first_row is None else executor.reader.date_numbers[first_row]
            )
        self.step_indices: Integers = np.flatnonzero(is_included)
        self.date_numbers: Floats = date_numbers[is_included]
        self.account_values: Floats = values[is_included]

        executors = filter(None, map(get_executor, self.strategy.env.runningstrats))
        if any(not item.live for item in executors) and (np.ptp(units) or not values[-1]):
            without_deposits = unit_values * units[self.step_indices[0]]
        else:  # Backtrader issues units for a deposit at the previous step's unit value
            deposits = np.append(0.0, np.diff(units) * unit_values[:-1])
            without_deposits = remove_cash_flows(values, deposits)
        periods_per_year, calendar = self.p.periods_per_year, get_calendar(feeds[0])
        if periods_per_year and calendar.nominal_year:
            calendar = Calendar(periods_per_year)
        account_rates = [
            *map(get_bond_rate, feeds),
            executor.market.cash_rate if executor else None,
        ]
        rate = self.get_risk_free_rate(account_rates, times[is_included], calendar)
        self.curve = EquityCurve(
            times[is_included], without_deposits[is_included], periods_per_year, rate, calendar
        )


def notify_account_value(strategy: bt.Strategy) -> None:
    """Send the broker's cash and value to the analyzers again, after they changed within a bar."""
    broker = strategy.broker
    cash, value = broker.getcash(), broker.getvalue()
    for analyzer in (*strategy.analyzers, *strategy._slave_analyzers):
        analyzer._notify_cashvalue(cash, value)
        analyzer._notify_fund(cash, value, broker.fundvalue, broker.fundshares)


def _compute_repricing_adjustment(reader: FeedReader, broker: Any) -> float:
    """Return the change in account value from repricing positions at the reader's current row.

    The broker values a position at its feed's latest close, which may have a later date.
    """
    if reader.row < 0 or not isinstance(broker, bt.brokers.BackBroker):
        return 0.0
    positions, closes = (
        broker.positions,
        zip(reader.feeds, reader.market.last_closes[reader.row], strict=True),
    )
    return float(
        np.nansum(
            [
                positions[feed].size * (close - feed.close[0])
                for feed, close in closes
                if feed in positions
            ]
        )
    )


class TradeRecorder(Recorder):
    """Also records the value traded and the fees paid, from orders and from baskets."""

    def start(self) -> None:
        super().start()
        self._traded = self._fees = 0.0
        self._activity = array("d")

    def notify_order(self, order: bt.Order) -> None:
        for execution in order.executed.iterpending():
            self._traded += abs(execution.size) * execution.price
            self._fees += execution.comm

    notify_order.knows_baskets = True  # type: ignore[attr-defined]

    def _notify_fund(self, cash: float, value: float, fundvalue: float, shares: float) -> None:
        super()._notify_fund(cash, value, fundvalue, shares)
        broker = self.strategy.broker
        traded, fees = getattr(broker, "basket_traded", 0.0), getattr(broker, "basket_fees", 0.0)
        self._activity.fromlist([self._traded + traded, self._fees + fees])
        self._traded = self._fees = 0.0

    def record_steps(self, steps: AccountSteps) -> None:
        super().record_steps(steps)
        self._activity.frombytes(np.column_stack([steps.traded, steps.fees]).tobytes())

    def _build_curve(self) -> None:
        super()._build_curve()
        self.traded, self.fees = np.add.reduceat(
            np.append(self._activity, [0, 0]).reshape(-1, 2), self.step_indices + 1
        )[:-1].T
        """Value traded and fees paid on each bar after the first."""
        self.financing, self.flows = np.zeros((2, len(self.traded)))
        if (executor := get_executor(self.strategy)) is not None and executor.reader.row >= 0:
            rows = np.searchsorted(executor.reader.date_numbers, self.date_numbers, "right") - 1
            entries = np.vstack([executor.get_cash_entries(), [0.0, 0.0]])
            sums = np.add.reduceat(entries, rows + 1)[:-1] * (np.diff(rows) > 0)[:, None]
            self.financing, self.flows = sums.T
        self.capital = compute_trading_capital(self.account_values, self.flows)


class MarketRecorder(Recorder):
    """Also reads the assets that a btfolio strategy trades, or all feeds for other strategies."""

    def start(self) -> None:
        super().start()
        executor, cerebro = get_executor(self.strategy), self.strategy.env
        self._owns_reader = executor is None
        self.read_error: str | None = None
        """Why a non-btfolio strategy's feeds cannot be read; the run continues regardless."""
        self.reader: Any = None
        if executor is not None:
            self.reader = executor.reader
            return
        feeds = get_feeds_by_name(cerebro)
        for name, feed in feeds.items():
            if missing_lines := {"close", "open", "volume"} - set(feed.getlinealiases()):
                self.read_error = f"The feed {name} has no {min(missing_lines)} line."
            elif feed.replaying:
                self.read_error = f"The feed {name} is replayed, so its bars keep changing."
        self.reader = self._call_recording_error(create_reader, cerebro, feeds)

    def next(self) -> None:
        if self._owns_reader and not self.read_error:
            self._call_recording_error(self.reader.advance_to, self._clock[0])

    def _call_recording_error(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.read_error else action(*arguments)
        except BtfolioError as error:
            self.read_error = str(error)
            return None

    def stop(self) -> None:
        super().stop()
        del self.reader


class StatementRecorder(TradeRecorder):
    """Records the account for a `Result`, and reports progress to `advance`."""

    params: Any = dict(advance=None)
    PROGRESS_INTERVAL = 64

    def next(self) -> None:
        if self._clock.lencount % self.PROGRESS_INTERVAL == 0:
            self.p.advance(self.PROGRESS_INTERVAL)

    def stop(self) -> None:
        super().stop()
        self.p.advance = None

    def compute_metrics(self) -> Measures:
        return {}
