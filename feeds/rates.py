"""Loader for interest rates specified as a number, `tbill`, a file or a Series."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TypeGuard, Unpack, cast

import numpy as np
import pandas as pd

from ..backtrader_adapter import bond_feed
from ..backtrader_adapter.bond_feed import BondCalendar
from ..backtrader_adapter.column_feed import FeedParams, reject_unknown_params
from ..compiled import Floats, Times
from ..core.calendar import NOMINAL_YEAR, Calendar
from ..core.interest import Rate, RateSeries, check_rate, compute_mean_rate
from ..errors import DataError, SettingError, make_unknown_name_error
from ..files import resolve_paths
from ..formats import format_truncated_list
from .bundled import DATA_DIRECTORY
from .reader import build_load_options, open_tables, reject_keywords
from .sources import (
    Columns,
    DateOrder,
    Filters,
    PandasTable,
    PathLike,
    RatePeriod,
    RateSource,
    RateUnit,
    TableKeywords,
)
from .tables.date_formats import TIME_DTYPE
from .tables.headers import normalize_header
from .tables.schema import Schema, record_findings
from .tables.table import Table
lazy from .adjustment.evidence import estimate_rounding_step
lazy from .dated_numbers import ValueColumns, read_dated_numbers

TBILL, BILL_DAYS = "tbill", 91
_BILL_HEADERS = ("DTB3", "TB3MS", "WTB3MS")
_PERCENT_HEADER = re.compile(r"(?i)DGS\d+(MO)?|DTB\w+|DFF|FEDFUNDS|EFFR|SOFR|.*(%|per ?cent|pct).*")
_PLAIN_HEADER = re.compile(
    r"(?i)rate|yield|(?<!obs_)value|interest|close|price|cash|bond|bill|risk|^(r?f?|0)$"
)
_RETURN_HEADER = re.compile(r"(?i)^rf\b|^rf_|ret(urn)?s?\b|daily|weekly|monthly|quarterly")
_MAX_FRACTIONAL_RATE, _MAX_TYPICAL_RATE = 0.25, 0.08
UNITS = {"fraction": 1, "percent": 100}
PERIODS_PER_YEAR = {"year": 1, "quarter": 4, "month": 12, "week": 52, "day": 365}
_QUOTE_HEADERS = "value adjclose close pxlast last price"
"""Headers that do not name the series, which the file's name then may."""
RATES = Schema(
    "rates", {"date": "", "rate": f"obsvalue rate rf riskfree riskfreerate yield {_QUOTE_HEADERS}"}
)


def load_rate(
    source: RateSource,
    date_order: DateOrder | None = None,
    *,
    unit: RateUnit | None = None,
    period: RatePeriod | None = None,
    column: str | int | None = None,
    columns: Columns | None = None,
    filters: Filters | None = None,
    encoding: str | None = None,
    date_format: str | None = None,
) -> Rate:
    """Load a constant annual interest rate or a time series of rates.

    Args:
        source: A fraction, "tbill", or a file or pandas data of rates by date.
        date_order: "dmy", "mdy" or "ymd", for ambiguous dates such as 01/02/2024.
        unit: "percent" or "fraction", where the table does not show it.
        period: What each rate is earned over: "year", "quarter", "month", "week" or "day".
        column: The header or zero-based index of the rates, among several numeric columns.
        columns, filters, encoding, date_format: As for `load_prices`. The roles are `date` and
            `rate`.

    Returns:
        The annual rate as a fraction, or a `RateSeries` of such rates.

    Raises:
        DataError: If the table is unreadable, or its column, unit or period is ambiguous.
        SettingError: If `source` is neither a valid rate nor an existing file.
    """
    keywords = TableKeywords(
        columns=columns, filters=filters, encoding=encoding, date_format=date_format
    )
    if isinstance(source, pd.Series | pd.DataFrame) or is_rate_file(source):
        keywords["date_order"] = date_order
        return read_rate_series(source, unit=unit, period=period, column=column, **keywords)
    reject_keywords(source, unit=unit, period=period, column=column is not None, **keywords)
    if isinstance(source, str):
        if source.lower() == TBILL:
            return _load_bundled_bills()
        source = _parse_rate(source)
    check_rate(source)
    return cast(Rate, source)


def is_rate_file(source: object) -> TypeGuard[PathLike]:
    if isinstance(source, str):
        return source.lower() != TBILL and os.path.exists(os.path.expanduser(source))
    return isinstance(source, os.PathLike)


def read_rate_series(
    source: PathLike | PandasTable,
    unit: str | None = None,
    period: str | None = None,
    column: str | int | None = None,
    **keywords: Unpack[TableKeywords],
) -> RateSeries:
    """Read a table of rates as annual fractions. The arguments are those of `load_rate`."""
    for name, value, choices in (("unit", unit, UNITS), ("period", period, PERIODS_PER_YEAR)):
        if value is not None and value not in choices:
            raise make_unknown_name_error(f"rate {name}", str(value), choices)
    if column is not None:
        if "rate" in (columns := RATES.check_columns(keywords.get("columns"))):
            raise SettingError(f"The column of rates is named twice: {column!r} and {columns}.")
        keywords["columns"] = {**columns, "rate": column}
    inputs = resolve_paths(source) if isinstance(source, str | os.PathLike) else ()
    label, options = (
        str(source) if inputs else "the given series",
        build_load_options(RATES, **keywords),
    )
    selected: list[tuple[Table, int]] = []

    def select_column(table: Table, roles: dict[str, int], indices: list[int]) -> ValueColumns:
        selected.append((table, _find_rate_column(table, roles, indices)))
        return ValueColumns([selected[-1][1]], name="the rate")

    if isinstance(source, pd.Series):  # a Series named DTB3 may have been converted already
        is_unnamed = not source.name or str(source.name).upper() in _BILL_HEADERS
        source = source.to_frame("rate" if is_unnamed else source.name)
    with open_tables(source, label, options) as tables:
        frame = read_dated_numbers(tables, options, select_column)
        (table, index), dates = selected[0], frame.index.to_numpy(TIME_DTYPE)
        rates, header = frame.to_numpy()[:, 0], table.headers[index]
        if has_signs := "%" in table.get_first_value(index):
            if unit == "fraction":
                raise DataError("its rates have per cent signs, which contradict unit='fraction'.")
            unit = "percent"
        name = table.name if normalize_header(header) in ("", *_QUOTE_HEADERS.split()) else header
        is_bill = name.upper() in _BILL_HEADERS and not has_signs
        unit = unit or (
            "percent" if is_bill else _infer_unit(table, header, name, rates, bool(inputs))
        )
        record_findings(unit=unit)
        rates = rates / (1 if has_signs else UNITS[unit])
        period = period or _infer_period(header, dates, rates)
        record_findings(period=period)
        if is_bill and period == "year":
            return _convert_discount_rates(label, dates, rates, inputs)
        is_business_daily = period == "day" and np.is_busday(dates.astype("M8[D]")).all()
        period_count = NOMINAL_YEAR if is_business_daily else PERIODS_PER_YEAR[period]
        with np.errstate(over="ignore"):
            annual_rates = (
                rates if period_count == 1 else np.maximum(1 + rates, 0) ** period_count - 1
            )
        if (max_rate := abs(annual_rates).max()) >= 1:
            raise DataError(
                f"with unit={unit!r} and period={period!r}, it has a rate of {max_rate:.0%}, which "
                "is not an annual rate. Give rates, not prices, or correct --rate-unit and "
                "--rate-period."
            )
    return RateSeries(label, dates, annual_rates, inputs)


def _find_rate_column(table: Table, roles: dict[str, int], indices: list[int]) -> int:
    filled = [index for index in indices if table.get_first_value(index)]
    if "rate" in roles or len(filled) == 1:
        return roles.get("rate", filled[0] if filled else 0)
    names = format_truncated_list([table.headers[index] or str(index) for index in filled], 8)
    raise DataError(
        f"it has {len(filled)} columns of numbers ({names}). Name the one with the rates, as in "
        "--rate-column NAME (in Python, rate_column=, or column= in load_rate)."
    )


def _infer_unit(table: Table, header: str, name: str, rates: Floats, is_file: bool) -> str:
    """Return the unit that the headers or the values settle, or raise `DataError`."""
    keys, max_rate = list(map(normalize_header, table.headers)), abs(rates).max()
    stated_units = [
        table.get_first_value(i) for i, key in enumerate(keys) if key.startswith("unit")
    ]
    is_stated = (
        any(map(_PERCENT_HEADER.fullmatch, (header, name)))
        # FRED publishes every rate in per cent, under the code of its series.
        or ("observationdate" in keys and not _PLAIN_HEADER.search(header))
        or any(re.fullmatch(r"(?i)pc(pa)?|%.*|per ?cent.*", text) for text in stated_units)
    )
    if max_rate >= 1 or (is_file and is_stated):
        return "percent"
    # Publishers give per cent to at most three decimals, and name a series by a code.
    doubts = (estimate_rounding_step(rates) >= 1e-3, not _PLAIN_HEADER.search(header))
    is_ambiguous = any(doubts) if max_rate > _MAX_TYPICAL_RATE else all(doubts) and max_rate > 0
    if max_rate > _MAX_FRACTIONAL_RATE or (is_file and is_ambiguous):
        raise DataError(
            f"rates of up to {max_rate:g} could be per cent or fractions. Say which, with "
            "--rate-unit percent or --rate-unit fraction (in Python, rate_unit=, or unit= in "
            "load_rate)."
        )
    return "fraction"


def _infer_period(header: str, dates: Times, rates: Floats) -> str:
    """Return "year", or raise `DataError` if each rate could be the return of its own row."""
    spacing = np.median(np.diff(dates) / np.timedelta64(365, "D")) if len(dates) > 1 else 1.0
    period = min(PERIODS_PER_YEAR, key=lambda name: abs(np.log(spacing * PERIODS_PER_YEAR[name])))
    max_rate = abs(rates).max()
    is_plausible = 0 < max_rate * PERIODS_PER_YEAR[period] < _MAX_FRACTIONAL_RATE
    is_tiny = period == "day" and max_rate < 5e-4 and estimate_rounding_step(rates) < 1e-5
    if period != "year" and is_plausible and (_RETURN_HEADER.search(header) or is_tiny):
        raise DataError(
            f"{header}, of up to {max_rate:.4%}, could be a rate a {period} or a rate a year. Say "
            f"which, with --rate-period {period} or --rate-period year (in Python, rate_period=, "
            "or period= in load_rate)."
        )
    return "year"


def resolve_risk_free_rate(
    requested: Rate | None, account_rates: Iterable[Rate | None], times: Times, calendar: Calendar
) -> Rate:
    """Return `requested`, or else the default risk-free rate of an account on the bars `times`.

    The default is the one of `account_rates` (the bond's and the cash's) that earns most over
    `times`. Without either it is the Treasury bill rate, or 0 if the dates are nominal.
    """
    if requested is not None:
        return requested
    if rates := [rate for rate in account_rates if rate is not None]:
        return max(rates, key=lambda rate: compute_mean_rate(rate, times))
    return _load_default_bills() if calendar.nominal_year is None else 0.0


class BondFeedParams(FeedParams, total=False):
    dataname: BondCalendar
    rate: RateSource


class BondFeed(bond_feed.BondFeed):
    """Data feed of a bond that accrues interest at the annual `rate` by calendar time.

    Add it with `cerebro.adddata(BondFeed(stock, rate="tbill"))`. It has a bar whenever `calendar`
    has one. `calendar` is another feed in the same Cerebro, or dates (a list, an index, or a table
    with a date index). By default it follows all the other feeds.
    """

    def __init__(
        self, calendar: BondCalendar | None = None, **params: Unpack[BondFeedParams]
    ) -> None:
        reject_unknown_params(self, params)
        self.p.rate = load_rate(self.p.rate)
        super().__init__(calendar)


def _parse_rate(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise SettingError(
            f"An interest rate is a fraction a year such as 0.02, or {TBILL}, or a file of dates "
            f"and rates. There is no file {text}."
        ) from None


@cache
def _load_default_bills() -> RateSeries:
    """Load the bills for any dates: a default must not reject prices from before 1954."""
    return replace(_load_bundled_bills(), extends_backward=True)


@cache
def _load_bundled_bills() -> RateSeries:
    with np.load(DATA_DIRECTORY / f"{TBILL}.npz") as archive:
        discounts = archive["units"] / archive["scale"] / 100
        bills = _convert_discount_rates(TBILL, archive["dates"].astype(TIME_DTYPE), discounts, ())
    return replace(bills, extends_forward=True)


def _convert_discount_rates(
    label: str, dates: Times, discounts: Floats, inputs: tuple[Path, ...]
) -> RateSeries:
    """Convert discount quotes to the annual return of 91-day bills that are rolled over.

    Each quote is published, and so applies from, the next day.
    """
    yields = (1 - BILL_DAYS * discounts / 360) ** (-365 / BILL_DAYS) - 1
    return RateSeries(label, dates + np.timedelta64(1, "D"), yields, inputs)
