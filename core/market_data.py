"""Prices in the form that the engines read, with each asset's status on each bar."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiled import Flags, Floats, Integers, Times, python_or_inlined, vector_kernel
from ..errors import DataError
from ..formats import format_truncated_list
from .arrays import as_read_only, grow_array
from .calendar import REAL_DATES, Calendar, NextTimeFinder
from .interest import Rate, accrue_interest
from .liquidity import Liquidity
from .membership import Membership
from .prices import BOND, TOTAL_LOSS, Prices, format_timestamp

Statuses = NDArray[np.int8]
"""Sums of these bits. 0 means that the asset has a price and is in the universe."""
CLOSED = 1  # no price to trade at
STALE = 2  # closed, though the data repeats its last price
SUSPENDED = 4  # closed beyond its timeout, and removed from the universe
UNLISTED = 8  # before its first price, or delisted
EXCLUDED = 16  # not a member according to `members`

MUST_SELL = UNLISTED | EXCLUDED
"""A position must be sold."""
NOT_IN_UNIVERSE = SUSPENDED | MUST_SELL
"""Not in the rule's universe."""

SUSPENSION_DAYS, SUSPENSION_INTERVALS, DELISTING_DAYS = 14.0, 5, 366.0
RECENT_INTERVALS = 21
PRICE_TOLERANCE = 1e-9

UpcomingBars = Callable[[int], Iterable[tuple[np.datetime64, float, float]]]
"""Maps an asset's column to the `(time, close, volume)` of each of its future bars."""


def get_no_upcoming_bars(asset: int) -> tuple[()]:
    return ()


class MarketData:
    """Price tables that grow by bars. Only the first `len(market)` rows of an array are valid.

    Args:
        bond: The synthetic bond's column, if there is one.
        with_opens: Keep `opens`, for fills at the open.
        with_share_ratios: Keep `share_ratios`, supplied as the field "share_ratio".
        nominal_prices: As in `Prices`.
        members: The point-in-time membership; by default, every asset is always a member.
        cash_rate: The interest on cash, if there is any.
        delisting_return: Applied to an asset's price on the bar on which it counts as delisted.
            None means that the return is unknown, and the last price is used.
        with_delisting_return: The assets whose prices already include such a return.
    """

    def __init__(
        self,
        assets: Sequence[str],
        *,
        bond: int | None = None,
        with_opens: bool = False,
        with_share_ratios: bool = False,
        nominal_prices: bool = False,
        calendar: Calendar = REAL_DATES,
        members: Membership | None = None,
        cash_rate: Rate | None = None,
        delisting_return: float | None = None,
        with_delisting_return: Collection[str] = (),
    ) -> None:
        self.cash_rate, self.delisting_return = cash_rate, delisting_return
        self._lacks_delisting_return: Flags = np.array(
            [asset not in with_delisting_return for asset in assets]
        )
        self._last_quotes = np.zeros(len(assets))
        self._cash_growth: Floats = np.empty(0)
        self._liquidity_estimates: Liquidity | None = None
        self.assets, self.bond, self.members = list(assets), bond, members
        self.calendar = calendar
        self.find_next_time: NextTimeFinder | None = None
        """Gives the time of the bar after the newest. Without it, the dates alone predict that."""
        self.asset_count = asset_count = len(assets)
        self._with_opens, self.with_share_ratios = with_opens, with_share_ratios
        self.nominal_prices = nominal_prices
        self._share_ratios = np.empty((0, asset_count))
        self._member_columns = None if members is None else members.find_columns(self.assets)
        self._row_count = 0
        self._times: Times = np.empty(0, "datetime64[us]")
        self._days: Floats = np.empty(0)
        self._last, self._opens = np.empty((0, asset_count)), np.empty((0, asset_count))
        self._status: Statuses = np.empty((0, asset_count), np.int8)
        self._irregular: Flags = np.empty(0, np.bool_)
        self._fields: dict[str, Floats] = {}
        self._available_fields = {"close"}
        self._last_priced_days, self._timeout_days = np.zeros(asset_count), np.zeros(asset_count)
        self._volume_balances: Integers = np.zeros(asset_count, np.int64)
        self._refresh_views()

    @classmethod
    def from_prices(
        cls,
        prices: Prices,
        *,
        with_opens: bool = False,
        members: Membership | None = None,
        cash_rate: Rate | None = None,
        delisting_return: float | None = None,
        is_full_history: bool = True,
    ) -> MarketData:
        """Build from `prices`. Only a full history shows which assets are delisted."""
        assets = prices.assets
        bond = None if prices.bond_rate is None else assets.index(BOND)
        market = cls(
            assets,
            bond=bond,
            with_opens=with_opens,
            with_share_ratios=prices.as_traded is not None,
            nominal_prices=prices.nominal_prices,
            calendar=prices.calendar,
            members=members,
            cash_rate=cash_rate,
            delisting_return=delisting_return,
            with_delisting_return=prices.with_delisting_return,
        )
        tables = {field: table.to_numpy() for field, table in prices.tables().items()}
        tables.pop("money_traded", None)
        if tables.pop("as_traded", None) is not None:
            tables |= {"share_ratio": prices.share_ratios, "volume_ratio": prices.volume_ratios}
        upcoming = get_no_upcoming_bars if is_full_history else None
        market.append_bars(prices.dates.to_numpy(), tables, upcoming)
        return market

    def copy_with_members(self, first_row: int, member_mask: Flags) -> MarketData:
        """Return a read-only view in which the masked assets are members from `first_row` on."""
        market = copy(self)
        market._status = self._status.copy()
        market._status[first_row:, member_mask] &= ~EXCLUDED
        market._refresh_views()
        return market

    def __len__(self) -> int:
        return self._row_count

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._refresh_views()

    def append_bars(
        self, times: Times, fields: Mapping[str, Floats], upcoming: UpcomingBars | None = None
    ) -> None:
        """Append bars. `fields` has the closes, with NaN for no price, and any other fields.

        Without `upcoming` the future is unknown, so an asset is delisted only after a year without
        a price.
        """
        start, stop = self._row_count, self._row_count + len(times)
        fields = {name: as_read_only(np.asarray(table, float)) for name, table in fields.items()}
        for name, table in fields.items():
            if table.shape != (len(times), self.asset_count):
                raise DataError(
                    f"The table of {name}s has the shape {table.shape}, for {len(times)} bars of "
                    f"{self.asset_count} assets. Read the prices again with load_prices."
                )
        self._reserve_rows(stop)
        self._times[start:stop] = times
        self._days[start:stop] = self.calendar.to_days(self._times[start:stop])
        self._cash_growth[start:stop] = 1.0
        if self.cash_rate:
            first_return_row = max(start, 1)
            accrual = accrue_interest(
                self.cash_rate, self._times[first_return_row - 1 : stop], self.calendar
            )
            self._cash_growth[first_return_row:stop] = accrual[1:] / accrual[:-1]
        closes = fields.pop("close")
        if self.delisting_return and start:  # classification compares each close with the quote
            self._last[start - 1] = self._last_quotes
        tables = self._days, self._last, self._status, self._irregular
        state = self._last_priced_days, self._timeout_days, self._volume_balances
        invalid_row, suspension_count = _classify_bars(
            closes, fields.get("volume", closes[:0]), start, *tables, *state
        )
        if invalid_row >= 0:
            asset = int(np.argmax((closes[invalid_row] <= 0) | np.isinf(closes[invalid_row])))
            raise DataError(
                f"{self.assets[asset]} closes at {closes[invalid_row, asset]} on "
                f"{format_timestamp(times[invalid_row])}. A price must be positive and finite; use "
                "NaN where there is none."
            )
        if self._with_opens and "open" in fields:
            _fill_opens(fields["open"], start, self._last, self._status, self._opens)
        if self.with_share_ratios:
            self._share_ratios[start:stop] = fields.pop("share_ratio")
        self._store_fields(fields, start, stop)
        self._row_count = stop
        if suspension_count and upcoming is not None:
            self._mark_delistings(start, upcoming)
        if self.delisting_return:
            self._apply_delisting_return(start, max(1 + self.delisting_return, TOTAL_LOSS))
        if self.members is not None:
            self._exclude_non_members(start)
        if self._liquidity_estimates is not None:
            self.get_impact_scales()

    def head(self, row_count: int) -> MarketData:
        """Return the first `row_count` bars, without reclassifying their statuses."""
        truncated = copy(self)
        truncated._row_count = row_count
        truncated._times = self._times[:row_count]
        truncated._last = self._last[:row_count]
        truncated._refresh_views()
        if row_count < self._row_count:
            truncated.find_next_time = lambda times: self.times[row_count]
        return truncated

    def get_next_times(self, start: int, stop: int) -> Times:
        """Return the time of the bar after each row from `start` to `stop`."""
        times = self.times[: self._row_count]
        if stop < self._row_count or start >= stop:
            return times[start + 1 : stop + 1]
        next_time = (self.find_next_time or self.calendar.predict_next_time)(times)
        return np.append(times[start + 1 :], next_time.astype(times.dtype))

    def has_field(self, field: str) -> bool:
        """Return whether the data has `field` for any asset other than the bond."""
        return field in self._available_fields

    def get_window(self, field: str, start: int, stop: int) -> Floats:
        """Return rows of `field` without gaps. A closed asset has its last close and volume 0."""
        if field == "close":
            return self.last_closes[start:stop]
        closes, table = self._last[start:stop], self._fields.get(field)
        values = np.full_like(closes, np.nan) if table is None else table[start:stop]
        priced = self._status[start:stop] & CLOSED == 0
        if field == "volume":
            return np.where(priced & (values > 0), values, 0.0)
        if field == "open":
            previous_closes = self._last[np.maximum(np.arange(start, stop) - 1, 0)]
            fallback = np.where(priced & (previous_closes > 0), previous_closes, closes)
        else:
            extreme = np.maximum if field == "high" else np.minimum
            fallback = extreme(self.get_window("open", start, stop), closes)
        return np.where(priced & (values > 0), values, fallback)

    def compute_dollar_volumes(self, start: int, stop: int) -> Floats:
        dollar_volumes = self.get_window("volume", start, stop) * self._last[start:stop]
        ratios = self._fields.get("volume_ratio")
        return dollar_volumes if ratios is None else dollar_volumes * ratios[start:stop]

    def get_impact_scales(self) -> Floats:
        """Return `Liquidity.scales`, which `append_bars` updates after the first call."""
        estimates = self._liquidity_estimates = self._liquidity_estimates or Liquidity(
            self.asset_count
        )
        start, stop = estimates.row_count, self._row_count
        if start < stop or len(estimates.scales) < len(self._times):
            closes = self._last[np.maximum(np.arange(start - 1, stop), 0)]
            priced = self._status[start:stop] & CLOSED == 0
            if self.bond is not None:
                priced[:, self.bond] = False
            estimates.append_bars(
                closes, self.compute_dollar_volumes(start, stop), priced, len(self._times)
            )
        return estimates.scales

    def find_assets_without_volume(self) -> list[str]:
        """Return the assets, other than the bond, that have had prices but never a volume."""
        if not self.has_field("volume"):
            return [name for i, name in enumerate(self.assets) if i != self.bond]
        has_volume = (self._fields["volume"][: self._row_count] > 0).any(axis=0)
        return [
            self.assets[i]
            for i in np.flatnonzero(~has_volume & (self._last[self._row_count - 1] > 0))
        ]

    def find_last_priced_row(self, row: int, asset: int) -> int:
        return int(np.flatnonzero(self._status[: row + 1, asset] & CLOSED == 0)[-1])

    def find_suspended_assets(self) -> Flags:
        """Return a mask of the listed assets whose prices may have ended permanently.

        They are SUSPENDED at the last bar, or have been closed for more bars than ever before.
        """
        status = self._status[: self._row_count]
        is_suspended: Flags = status[-1] & (CLOSED | UNLISTED) == CLOSED
        for asset in np.flatnonzero(is_suspended & (status[-1] & SUSPENDED == 0)):
            gaps = np.diff(np.flatnonzero(status[:, asset] & CLOSED == 0), append=self._row_count)
            is_suspended[asset] = gaps[-1] > gaps[:-1].max(initial=1)
        return is_suspended

    def find_delistings(self, start: int, stop: int) -> Flags:
        """Return a mask, by row and asset, of the delisted assets whose data states no return."""
        is_unlisted: Flags = self._status[start:stop] & UNLISTED != 0
        return is_unlisted & (self._last[start:stop] > 0) & self._lacks_delisting_return

    def get_notes(self, first_row: int) -> list[str]:
        """Return the membership and delisting notes for an account opened at `first_row`."""
        times, members = self._times[first_row : self._row_count], self.members
        notes = members.get_notes(times, self.assets, self.bond) if members and len(times) else []
        return notes + [note for note in [self._format_delisting_note(first_row)] if note]

    def _format_delisting_note(self, first_row: int) -> str | None:
        if not self._irregular[first_row : self._row_count].any():
            return None
        unlisted = self._status[first_row : self._row_count - 1] & UNLISTED != 0
        delistings = []
        for offset, asset in zip(*np.nonzero(unlisted[1:] & ~unlisted[:-1]), strict=True):
            row = self.find_last_priced_row(first_row + offset, asset)
            was_member = not self._status[max(row - 1, 0), asset] & EXCLUDED
            if was_member:  # a non-member was sold earlier
                delistings.append(f"{self.assets[asset]} ({format_timestamp(self._times[row])})")
        if not delistings:
            return None
        price = "its last price"
        if self.delisting_return:
            price += f" with a return of {self.delisting_return:+.0%} where the data states none"
        return (
            f"Delisted, so any position was cashed out at {price}: "
            f"{format_truncated_list(delistings, 5)}."
        )

    def _refresh_views(self) -> None:
        self.times: Times = as_read_only(self._times)
        self.last_closes: Floats = as_read_only(self._last)
        """The latest close; 0 before an asset's first."""
        self.opens: Floats = as_read_only(self._opens)
        """The prices for fills at the open. Empty unless `with_opens`."""
        self.share_ratios: Floats = as_read_only(self._share_ratios)
        """The unadjusted shares per adjusted share. Empty if unknown."""
        self.cash_growth: Floats = as_read_only(self._cash_growth)
        """The growth factor of cash since the previous close."""
        self.status: Statuses = as_read_only(self._status)
        self.irregular: Flags = as_read_only(self._irregular)
        """A mask of the bars on which any asset's status is not 0."""

    def _reserve_rows(self, row_count: int) -> None:
        if row_count > len(self._times):
            self._times = grow_array(self._times, row_count)
            self._days = grow_array(self._days, row_count)
            self._last = grow_array(self._last, row_count)
            self._status = grow_array(self._status, row_count)
            self._irregular = grow_array(self._irregular, row_count)
            self._cash_growth = grow_array(self._cash_growth, row_count)
            self._opens = grow_array(self._opens, row_count if self._with_opens else 0)
            self._share_ratios = grow_array(self._share_ratios, row_count * self.with_share_ratios)
            self._refresh_views()

    def _store_fields(self, fields: Mapping[str, Floats], start: int, stop: int) -> None:
        for name, table in fields.items():
            if start:
                self._fields[name] = grow_array(self._fields[name], stop)
                self._fields[name][start:stop] = table
            else:
                self._fields[name] = table
            stocks = (table[:, i] for i in range(self.asset_count) if i != self.bond)
            if name not in self._available_fields and any((column > 0).any() for column in stocks):
                self._available_fields.add(name)

    def _mark_delistings(self, start: int, get_upcoming_bars: UpcomingBars) -> None:
        """Mark a newly suspended asset as delisted if it has no price within a year."""
        status = self._status[max(start - 1, 0) : self._row_count]
        suspended = status & SUSPENDED != 0
        for row_offset, asset in zip(*np.nonzero(suspended[1:] & ~suspended[:-1]), strict=True):
            row = max(start, 1) + row_offset
            closed = self._status[row : self._row_count, asset] & CLOSED != 0
            end = self._row_count if closed.all() else row + int(closed.argmin())
            next_price_day = (
                self._days[end]
                if end < self._row_count
                else self._find_next_price_day(asset, get_upcoming_bars)
            )
            if next_price_day - self._days[self.find_last_priced_row(row, asset)] > DELISTING_DAYS:
                self._status[row:end, asset] |= UNLISTED

    def _apply_delisting_return(self, start: int, factor: float) -> None:
        """Scale delisted prices from row `start` on, and in the row that `append_bars` reset."""
        stop, first_row = self._row_count, max(start - 1, 0)
        self._last_quotes = self._last[stop - 1].copy()
        self._last[first_row:stop][self.find_delistings(first_row, stop)] *= factor
        if self._with_opens:
            is_delisted = self.find_delistings(start, stop)
            self._opens[start:stop][is_delisted] = self._last[start:stop][is_delisted]

    def _find_next_price_day(self, asset: int, get_upcoming_bars: UpcomingBars) -> float:
        """Return the day of the next quoted price of `asset` after these bars, or infinity."""
        last_close = self._last[self._row_count - 1, asset]
        volume_balance = self._volume_balances[asset]
        for time, close, volume in get_upcoming_bars(asset):
            if close == close and not _is_stale_quote(close, last_close, volume, volume_balance):
                return float(self.calendar.to_days(time))
        return np.inf

    def _exclude_non_members(self, start: int) -> None:
        assert self.members is not None and self._member_columns is not None
        rows = slice(start, self._row_count)
        non_members = ~self.members.build_mask(
            self._times[rows], self._member_columns, self.asset_count
        )
        if self.bond is not None:
            non_members[:, self.bond] = False
        self._status[rows] |= non_members * np.int8(EXCLUDED)
        self._irregular[rows] |= non_members.any(axis=1)


@python_or_inlined
def _is_stale_quote(close: float, last_close: float, volume: float, volume_balance: int) -> bool:
    """Return whether the price is unchanged on zero volume, in an asset that mostly has volume."""
    return (
        volume_balance > 0
        and not volume > 0
        and abs(close - last_close) <= PRICE_TOLERANCE * last_close
    )


@vector_kernel
def _classify_bars(
    closes: Floats,
    volumes: Floats,
    start: int,
    days: Floats,
    last_closes: Floats,
    status: Statuses,
    irregular: Flags,
    last_priced_days: Floats,
    timeout_days: Floats,
    volume_balances: Integers,
) -> tuple[int, int]:
    """Write `last_closes`, `status` and `irregular` for the bars from row `start` on.

    Args:
        last_priced_days: For a closed asset, the day of its last price.
        timeout_days: For a closed asset, the days after which it is suspended.
        volume_balances: Each asset's count of bars with volume, minus those without.

    Returns:
        The first row of `closes` with an invalid price, or -1, and the count of new suspensions.
    """
    asset_count, suspension_count = closes.shape[1], 0
    for row in range(len(closes)):
        t = start + row
        valid_count, traded_count = 0, 0 if len(volumes) else asset_count
        for i in range(asset_count):
            last_closes[t, i] = closes[row, i]
            valid_count += (closes[row, i] > 0) & (closes[row, i] < np.inf)
        for i in range(asset_count):
            status[t, i] = 0
        irregular[t] = False
        for i in range(asset_count if len(volumes) else 0):
            traded_count += volumes[row, i] > 0
        if valid_count == asset_count and traded_count == asset_count:
            for i in range(asset_count if len(volumes) else 0):
                volume_balances[i] += 1
            continue
        for i in range(asset_count):
            close, previous_close = closes[row, i], last_closes[t - 1, i] if t else 0.0
            volume = volumes[row, i] if len(volumes) else 0.0
            is_stale = _is_stale_quote(close, previous_close, volume, volume_balances[i])
            if not (is_stale or np.isnan(close)):
                if not 0 < close < np.inf:
                    return row, suspension_count
                volume_balances[i] += 1 if volume > 0 else -1
                continue
            state = (
                status[t - 1, i] & (CLOSED | SUSPENDED | UNLISTED)
                if t
                else CLOSED | SUSPENDED | UNLISTED
            )
            if not state & CLOSED:
                last_priced_days[i], timeout_days[i] = days[t - 1], 0.0
            if not state & UNLISTED and days[t] - last_priced_days[i] > SUSPENSION_DAYS:
                if timeout_days[i] == 0:
                    timeout_days[i] = SUSPENSION_INTERVALS * _compute_median_interval(
                        days, status, t, i
                    )
                if days[t] - last_priced_days[i] > timeout_days[i]:
                    suspension_count += state & SUSPENDED == 0
                    state |= SUSPENDED | UNLISTED * (days[t] - last_priced_days[i] > DELISTING_DAYS)
            last_closes[t, i], status[t, i], irregular[t] = (
                previous_close,
                state | CLOSED | STALE * is_stale,
                True,
            )
    return -1, suspension_count


@vector_kernel
def _compute_median_interval(days: Floats, status: Statuses, row: int, asset: int) -> float:
    """Return the median days between the recent prices of `asset` before `row`, or 0 if none."""
    intervals, interval_count, next_day = np.empty(RECENT_INTERVALS), 0, np.nan
    for t in range(row - 1, -1, -1):
        if status[t, asset] & UNLISTED or interval_count == RECENT_INTERVALS:
            break
        if status[t, asset] & CLOSED:
            continue
        if not np.isnan(next_day):
            index = interval_count
            while index and intervals[index - 1] > next_day - days[t]:
                intervals[index] = intervals[index - 1]
                index -= 1
            intervals[index] = next_day - days[t]
            interval_count += 1
        next_day = days[t]
    return intervals[(interval_count - 1) // 2] if interval_count else 0.0


@vector_kernel
def _fill_opens(
    raw_opens: Floats, start: int, last_closes: Floats, status: Statuses, opens: Floats
) -> None:
    """Write `opens`. A missing open is the bar's close, since the previous one is untradable."""
    for row in range(len(raw_opens)):
        t = start + row
        for i in range(raw_opens.shape[1]):
            is_valid = (
                (status[t, i] & CLOSED == 0)
                & (raw_opens[row, i] > 0)
                & (raw_opens[row, i] < np.inf)
            )
            opens[t, i] = raw_opens[row, i] if is_valid else last_closes[t, i]
