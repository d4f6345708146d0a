"""The price table that every part of btfolio reads."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Required, TypedDict, cast

import numpy as np
import pandas as pd

from ..compiled import Floats, Integers, Times
from ..errors import DataError, SettingError, make_unknown_name_error
from ..formats import format_truncated_list
from .calendar import NOMINAL_YEAR, Calendar
from .interest import Rate, accrue_interest

FIELDS = ("close", "open", "high", "low", "volume")
TABLES = (*FIELDS, "as_traded", "money_traded")
BOND = "bond"
BOND_VOLUME = 1e30  # so that no volume filler limits orders for the synthetic bond
TOTAL_LOSS = 1e-9
"""The price relative used for a return of -100%, since a price must be positive."""

CURRENCY_SYMBOLS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN",
    "¥": "JPY CNY",
    "kr": "SEK NOK DKK ISK",
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "₩": "KRW",
    "₽": "RUB",
    "zł": "PLN",
}
CURRENCY_OPTION = "--currency USD --fx-rates FILE (in Python, currency= and fx_rates=)"

DateLike = str | date | np.datetime64


class PriceTables(TypedDict, total=False):
    """The keywords of `Prices` that are listed in `TABLES`."""

    close: Required[pd.DataFrame]
    open: pd.DataFrame
    high: pd.DataFrame
    low: pd.DataFrame
    volume: pd.DataFrame
    as_traded: pd.DataFrame
    money_traded: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Prices:
    """Adjusted prices: a row per bar, oldest first, and a column per asset. NaN means no price.

    Times are local and have no time zone. Every table that is present has the shape of `close`.
    """

    close: pd.DataFrame
    open: pd.DataFrame | None = None
    high: pd.DataFrame | None = None
    low: pd.DataFrame | None = None
    volume: pd.DataFrame | None = None
    source: str = "prices"
    notes: tuple[str, ...] = ()
    """Caveats reported with every result, such as the column used or a suspected split."""
    nominal_dates: bool = False
    """The source has no dates, so the index is synthetic business days."""
    trade_from: pd.Timestamp | None = None
    """The default start of trading."""
    bond_rate: Rate | None = None
    """Set when the column named `BOND` is the synthetic bond."""
    nominal_year: float = NOMINAL_YEAR
    """The bars in a year, if the dates are nominal."""
    as_traded: pd.DataFrame | None = None
    """The unadjusted closes, for the assets whose source has them."""
    money_traded: pd.DataFrame | None = None
    """Each bar's dollar volume, for the assets where it is not `volume` times `as_traded`."""
    nominal_prices: bool = False
    """Every price starts at 1, so share counts are undefined."""
    inputs: tuple[Path, ...] = ()
    """The files and directories that were read, which no output may replace."""
    assumes_close_fill: bool = False
    """The set is from a paper that trades at the deciding close, which is then the default fill."""
    with_delisting_return: tuple[str, ...] = ()
    """The assets whose last price includes a delisting return that the source states."""
    currency: str | None = None
    """The currency of every price, as a code or a symbol, if the source or the user states it."""

    def __post_init__(self) -> None:
        dates = self.close.index
        if self.close.empty:
            raise DataError(f"{self.source} has no prices.")
        if not isinstance(dates, pd.DatetimeIndex) or dates.tz is not None:
            raise DataError(
                "Prices need an index of dates without a time zone, but close.index has dtype "
                f"{dates.dtype}; use load_prices()."
            )
        if not (dates.is_monotonic_increasing and dates.is_unique and self.close.columns.is_unique):
            raise DataError(
                "Prices need increasing dates and unique column names in close; use load_prices()."
            )
        original_columns = self.close.columns
        columns = [str(name) for name in original_columns]
        for field, table in self.tables().items():
            # One row-major block lets the engines read the table without a copy.
            if not (table.index.equals(dates) and table.columns.equals(original_columns)):
                table = table.reindex(index=dates, columns=original_columns)
            values = table.to_numpy(dtype=float)
            block = np.array(values, order="C")
            frame = pd.DataFrame(block, dates.rename("date"), columns, copy=False)
            object.__setattr__(self, field, frame)
        if BOND not in columns:
            object.__setattr__(self, "bond_rate", None)

    def __len__(self) -> int:
        return len(self.close)

    def __repr__(self) -> str:
        span = f"{format_timestamp(self.dates[0])} to {format_timestamp(self.dates[-1])}"
        return f"<Prices {self.source}: {len(self.assets)} assets, {len(self)} bars, {span}>"

    @property
    def assets(self) -> list[str]:
        return list(self.close.columns.tolist())

    @property
    def dates(self) -> pd.DatetimeIndex:
        return cast(pd.DatetimeIndex, self.close.index)

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.nominal_year if self.nominal_dates else None)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are present, by field name."""
        return {name: table for name in TABLES if (table := getattr(self, name)) is not None}

    @cached_property
    def share_ratios(self) -> Floats:
        """The unadjusted shares per adjusted share on each bar; 1 if unknown."""
        if self.as_traded is None:
            return np.ones(self.close.shape)
        return (self.close / self.as_traded).ffill().bfill().fillna(1.0).to_numpy()

    @cached_property
    def volume_ratios(self) -> Floats:
        """The adjusted shares per share of `volume` on each bar."""
        default_ratios = 1 / self.share_ratios
        if self.money_traded is None or self.volume is None:
            return default_ratios
        stated_ratios = (self.money_traded / (self.volume * self.close)).to_numpy()
        return np.where(np.isfinite(stated_ratios), stated_ratios, default_ratios)

    def without_as_traded(self) -> list[str]:
        """Return the assets, other than the synthetic bond, that have no unadjusted closes."""
        covered_assets: Iterable[str] = (
            [] if self.as_traded is None else self.as_traded.dropna(axis=1, how="all").columns
        )
        skipped = {*covered_assets, BOND if self.bond_rate is not None else None}
        return [name for name in self.assets if name not in skipped]

    def aligned(self) -> Prices:
        """Return these prices without empty rows, realigned if a table was modified in place.

        Raises:
            DataError: A column was added to `close` but not to `open`.
        """
        close = self.close
        is_aligned = (self.bond_rate is None or BOND in close.columns) and all(
            table.columns.equals(close.columns) and table.index.equals(close.index)
            for table in self.tables().values()
        )
        values = close.to_numpy(dtype=float)
        candidate_rows = np.flatnonzero(np.isnan(values[:, :1]).all(axis=1))
        empty_rows = candidate_rows[np.isnan(values[candidate_rows]).all(axis=1)]
        if is_aligned and close.index.is_monotonic_increasing and not len(empty_rows):
            return self
        if self.open is not None and len(added := close.columns.difference(self.open.columns)):
            raise DataError(
                f"{self.source} has closes for {format_truncated_list([*map(str, added)])} but no "
                "opens. Add those too, or use the closes alone: load_prices(prices.close)."
            )
        return replace(self, close=close.drop(close.index[empty_rows]))

    def between(self, start: DateLike | None = None, end: DateLike | None = None) -> Prices:
        """Return the bars from `start` to `end` inclusive, dropping assets with no price in them.

        Raises:
            SettingError: A date is invalid, or the range contains no bars.
        """
        if start is None and end is None:
            return self
        row_mask = np.ones(len(self), dtype=bool)
        if start is not None:
            row_mask &= self.dates >= parse_timestamp(start, "start")
        if end is not None:
            row_mask &= self.dates <= parse_period_end(end)
        if not row_mask.any():
            raise SettingError(
                f"No bars from {start or 'the start'} to {end or 'the end'}: {self.source} runs "
                f"from {format_timestamp(self.dates[0])} to {format_timestamp(self.dates[-1])}."
            )
        return self._select_subset(row_mask, self.close.columns[self.close[row_mask].notna().any()])

    def head(self, bars: int) -> Prices:
        """Return the first `bars` bars of every asset."""
        return self._select_subset(np.arange(len(self)) < bars, self.assets)

    def select(self, assets: Sequence[str]) -> Prices:
        """Return `assets` in the given order, dropping bars on which none of them has a price.

        Raises:
            SettingError: A name is unknown.
        """
        for name in assets:
            if name not in self.close.columns:
                raise make_unknown_name_error("asset", name, self.assets)
        return self._select_subset(
            self.close[list(assets)].notna().any(axis=1).to_numpy(), list(assets)
        )

    def join(self, other: Prices) -> Prices:
        """Return these prices with the assets of `other` appended, on this table's dates.

        Raises:
            DataError: Both have an asset of the same name, only one has month-start dates, or
                their currencies differ.
        """
        if duplicates := set(self.assets) & set(other.assets):
            raise DataError(f"Both {self.source} and {other.source} have {min(duplicates)}.")
        self.check_same_currency(other)
        check_monthly_timestamps({table.source: table.dates.to_numpy() for table in (self, other)})

        def join_table(field: str, table: pd.DataFrame) -> pd.DataFrame:
            extra = getattr(other, field)
            return table if extra is None else table.join(extra)

        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return self._map_tables(join_table, notes=notes, inputs=self.inputs + other.inputs)

    def check_same_currency(self, other: Prices) -> None:
        """Raise `DataError` if both tables state a currency, and the two differ."""
        codes = [list_currency_codes(table.currency) for table in (self, other) if table.currency]
        if len(codes) == 2 and not codes[0] & codes[1]:
            raise DataError(
                f"{self.source} is in {self.currency} and {other.source} is in {other.currency}. "
                f"Convert both with {CURRENCY_OPTION}."
            )

    def with_bond(self, rate: Rate = 0.02) -> Prices:
        """Return these prices with an additional asset, a bond that earns the annual `rate`.

        Raises:
            DataError: Another asset is named "bond".
        """
        if self.bond_rate is None and BOND in self.close.columns:
            raise DataError(f"{self.source} has an asset named {BOND!r}; give it another name.")
        bond = compute_bond_prices(rate, self.dates.to_numpy(), self.calendar)

        def add_bond_column(field: str, table: pd.DataFrame) -> pd.DataFrame:
            return table.assign(
                **{BOND: BOND_VOLUME if field in ("volume", "money_traded") else bond}
            )

        return self._map_tables(add_bond_column, bond_rate=rate)

    def _select_subset(self, rows: Any, assets: Any) -> Prices:
        dates = self.dates[rows]
        is_in_range = self.trade_from is not None and dates[0] < self.trade_from <= dates[-1]
        return self._map_tables(
            lambda field, table: table.loc[rows, assets],
            trade_from=self.trade_from if is_in_range else None,
        )

    def _map_tables(
        self, transform: Callable[[str, pd.DataFrame], pd.DataFrame], **overrides: Any
    ) -> Prices:
        tables: dict[str, Any] = {
            field: transform(field, table) for field, table in self.tables().items()
        }
        return replace(self, **tables, **overrides)


def list_currency_codes(currency: str) -> set[str]:
    """Return the codes that `currency`, a code or a symbol, may stand for."""
    return set(CURRENCY_SYMBOLS.get(currency, currency).split())


def compute_bond_prices(rate: Rate, times: Any, calendar: Calendar) -> Any:
    """Return the bond's price at `times`. It is 100 at the start of 2000 or of the rate series."""
    return 100.0 * accrue_interest(rate, times, calendar)


def find_asset_indices(names: Sequence[str], assets: Sequence[str], kind: str) -> Integers:
    """Return each name's index in `assets`, ignoring case; -1 for "cash" unless it is an asset.

    Raises:
        SettingError: A name is unknown. The message calls it a `kind`.
    """
    index_by_name = {"cash": -1} | {asset.casefold(): index for index, asset in enumerate(assets)}
    index_by_name |= {asset: index for index, asset in enumerate(assets)}
    indices = []
    for name in names:
        if (index := index_by_name.get(name, index_by_name.get(name.casefold()))) is None:
            raise make_unknown_name_error(kind, name, assets)
        indices.append(index)
    return np.array(indices, np.int64)


def check_monthly_timestamps(times_by_name: Mapping[str, Times]) -> None:
    """Reject monthly bars dated on the 1st beside series with other dates.

    Many vendors date a month's close on its first day, so aligning by date would show that close
    to a strategy a month early.
    """
    monthly_names = [name for name, times in times_by_name.items() if _has_only_month_starts(times)]
    other_names = [
        name
        for name, times in times_by_name.items()
        if name not in monthly_names and len(times) > 2
    ]
    if monthly_names and other_names:
        raise DataError(
            f"{format_truncated_list(monthly_names)}: every bar is dated on the 1st of a month, "
            f"and {format_truncated_list(other_names)} has other dates. "
            "A monthly close belongs to the end of its month, so the two cannot be "
            "aligned. Write those dates as months, such as 2020-01, or read that file with "
            "--date-format %Y-%m-01 (date_format=); for a DataFrame, pass frame.to_period('M')."
        )


def _has_only_month_starts(times: Times) -> bool:
    return len(times) > 2 and all(
        (part == part.astype("M8[M]")).all() for part in (times[:2], times)
    )


def parse_timestamp(value: DateLike, option: str) -> pd.Timestamp:
    """Parse the date `value` of `option`. Text must be year first: 01/02/2024 is ambiguous."""
    text = value if isinstance(value, date | np.datetime64) else str(value)
    time = pd.to_datetime(text, format="ISO8601", errors="coerce")
    if pd.isna(time):
        raise SettingError(f"{option} must be a date such as 2015-01-31, not {value!r}.")
    return time.tz_localize(None)


def parse_period_end(value: DateLike) -> pd.Timestamp:
    """Return the last instant of `value`: the end of a year, month or day given without a time."""
    time = parse_timestamp(value, "end")
    if time != time.normalize() or ":" in (text := str(value) if isinstance(value, str) else ""):
        return time
    return time.to_period({4: "Y", 6: "M", 7: "M"}.get(len(text), "D")).end_time.floor("us")


def format_timestamp(time: Any) -> str:
    """Format `time` for messages: the date, plus the time of day unless it is midnight."""
    return str(pd.Timestamp(time)).removesuffix(" 00:00:00")
