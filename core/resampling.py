"""Weekly or monthly bars, and a runner that passes them to a rule."""

from collections.abc import Sequence

import numpy as np

from ..compiled import Flags, Floats, Integers, Times
from .account import AccountAccess, AccountView
from .calendar import DAY
from .market_data import CLOSED, NOT_IN_UNIVERSE, UNLISTED, MarketData
from .rule import Rule
from .rule_runner import RuleRunner
from .schedule import find_period_ends
from .targets import Targets


class ResampledMarket(MarketData):
    """A bar for each finished period of `source`, dated at that period's last bar.

    An asset is in the universe if it is in that of `source` on that bar, and is closed if it has no
    price in the whole period.

    Args:
        frequency: "weekly" or "monthly".
        fields: The fields to aggregate in addition to the closes.
    """

    def __init__(self, source: MarketData, frequency: str, fields: Sequence[str]) -> None:
        super().__init__(
            source.assets,
            bond=source.bond,
            calendar=source.calendar,
            cash_rate=source.cash_rate,
        )
        self.source_rows: Integers = np.empty(0, np.int64)
        """The row of `source` at which each bar is complete."""
        self._source, self._frequency = source, frequency
        self._field_names, self._scanned_row_count = [f for f in fields if f != "close"], 0

    def append_finished_periods(self) -> None:
        """Append a bar for each period that the new bars of `source` complete."""
        source, begin, stop = self._source, self._scanned_row_count, len(self._source)
        if begin == stop:
            return
        self._scanned_row_count = stop
        first_row = int(self.source_rows[-1]) + 1 if len(self) else 0
        # If the previous bar ended its period unexpectedly, this one completes that period.
        scan_start = max(begin - 1, first_row)
        is_end = find_period_ends(source, self._frequency, scan_start, stop)
        if len(ends := scan_start + np.flatnonzero(is_end)):
            self._append_periods(first_row, ends)
            self.source_rows = np.append(self.source_rows, ends)

    def get_next_times(self, start: int, stop: int) -> Times:
        """Return times that do not depend on later periods, whose last bars may be unknown."""
        if self._frequency == "weekly":
            return self.times[start:stop] + 7 * DAY
        rows = self.source_rows[start:stop]
        next_times: Times = self._source.get_next_times(rows[0], rows[-1] + 1)[rows - rows[0]]
        return next_times

    def _append_periods(self, first_row: int, ends: Integers) -> None:
        source, start, stop = self._source, len(self), int(ends[-1]) + 1
        offsets = np.append(first_row, ends[:-1] + 1) - first_row
        is_priced = source.status[first_row:stop] & CLOSED == 0
        has_price = np.logical_or.reduceat(is_priced, offsets) & (
            source.status[ends] & UNLISTED == 0
        )
        tables = {
            field: _aggregate_field(
                field, source.get_window(field, first_row, stop), is_priced, offsets
            )
            if source.has_field(field)
            else np.full(has_price.shape, np.nan)
            for field in self._field_names
        }
        closes = source.last_closes[ends]
        self.append_bars(
            source.times[ends], tables | {"close": np.where(has_price, closes, np.nan)}
        )
        rows = slice(start, len(self))
        self._last[rows] = closes
        self._status[rows] = source.status[ends] & NOT_IN_UNIVERSE | CLOSED * ~has_price
        self._irregular[rows] = self._status[rows].any(axis=1)


def _aggregate_field(field: str, values: Floats, is_priced: Flags, offsets: Integers) -> Floats:
    """Aggregate the priced rows of `values` over the periods that begin at `offsets`."""
    aggregated: Floats
    if field == "open":
        rows = np.where(is_priced, np.arange(len(values))[:, None], len(values) - 1)
        aggregated = np.take_along_axis(values, np.minimum.reduceat(rows, offsets), axis=0)
    elif field == "volume":
        aggregated = np.add.reduceat(values, offsets)
    else:
        extreme = np.fmax if field == "high" else np.fmin
        aggregated = extreme.reduceat(np.where(is_priced, values, np.nan), offsets)
    return aggregated


class PeriodRunner(RuleRunner):
    """Runs a rule on a `ResampledMarket`. The rule reads the account on the source's bars.

    Args:
        access: The account, whose ledger and targets have a row for each bar of the source.
    """

    market: ResampledMarket

    def __init__(
        self,
        rule: Rule,
        frequency: str,
        access: AccountAccess,
        observed: MarketData | None,
        allowed_mask: Flags | None,
    ) -> None:
        fields = list(dict.fromkeys(rule.needs.fields + rule.needs.optional_fields))
        super().__init__(
            rule,
            access.ledger,
            None if observed is None else MarketData(observed.assets),
            allowed_mask=allowed_mask,
            market=ResampledMarket(access.ledger.market, frequency, fields),
        )
        self._access, self._source_observed = access, observed
        self.account_row = 0
        """The row of the source at which the rule reads the account."""

    def read_new_bars(self) -> None:
        """Append the periods that have finished since the last call."""
        self.market.append_finished_periods()
        observed, source = self._observed, self._source_observed
        if observed is not None and source is not None and len(observed) < len(self.market):
            rows = self.market.source_rows[len(observed) :]
            closes = source.last_closes[rows]
            observed.append_bars(
                source.times[rows], {"close": np.where(closes > 0, closes, np.nan)}
            )

    @property
    def _fill_delay(self) -> int:
        return 0  # a later fill is still within the first period

    def _open_account(self, row: int) -> None:
        """Do nothing, since the runner on the source's bars opens the account."""

    def _make_account_view(
        self, block: tuple[Floats, Flags, int], start: int, is_current: bool = True
    ) -> AccountView:
        view = _PeriodView(self._access, self._history.columns, block, self.account_row, is_current)
        view.period_targets, view.period_row = self.targets, start
        return view


class _PeriodView(AccountView):
    """The account at one bar of the source, with the schedule of the periods from `period_row`."""

    __slots__ = ("period_row", "period_targets")

    period_row: int
    period_targets: Targets

    @property
    def timing(self) -> tuple[str, bool]:
        """The fill on the scale of periods, in which a bar's delay is negligible."""
        return "open" if self.ledger.fill == "open" else "close", False

    def slice_from(self, row: int) -> AccountView:
        view = _PeriodView(self._access, self._columns, self._block, self._start, self.is_current)
        view.period_targets = self.period_targets
        view.period_row = self.period_row + row * self.is_current
        return view

    def is_due(self, row: int) -> bool:
        return self.is_current and bool(self.period_targets.due[self.period_row + row])

    def get_due_mask(self, row_count: int) -> Flags:
        if not self.is_current:
            return np.zeros(row_count, np.bool_)
        return self.period_targets.due[self.period_row : self.period_row + row_count].copy()
